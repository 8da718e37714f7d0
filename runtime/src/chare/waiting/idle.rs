//! `[whenidle]`: entries that run when their PE has nothing else to do.

use crate::chare::address::ids::ChareId;
use crate::chare::entry::method::Entry;
use crate::chare::object::cell::This;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::outcome::Result;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::Chare;
use crate::scheduler::{PeLocal, Scheduler};

type IdleEntry<C> = fn(This<'_, C>, &Cx<C>) -> Result<bool>;

/// Runs a `[whenidle]` entry whenever the PE is idle, until it returns false or its chare is gone.
pub fn when_idle<E: Entry>(cx: &Cx<E::Chare>, entry: IdleEntry<E::Chare>) {
    cx.record.extras().idle_entries.update(|count| count + 1);
    schedule::<E>(cx.record.id, entry);
}

fn schedule<E: Entry>(id: ChareId, entry: IdleEntry<E::Chare>) {
    Scheduler::with(|scheduler| {
        scheduler.when_idle(Runner::task(move |runner| run::<E>(runner, id, entry)))
    });
}

fn run<E: Entry>(runner: &Runner, id: ChareId, entry: IdleEntry<E::Chare>) {
    let Some(cx) = Directory::with(|directory| directory.get(id)).and_then(Cx::of) else { return };
    let Some(mut chare) = cx.cell.take(E::ATTRIBUTES.access) else {
        let retry = Runner::task(move |runner| run::<E>(runner, id, entry));
        return runner.put_off(&cx.record, E::Chare::KIND, E::INFO, retry);
    };
    let goes_on = runner.run(&cx.record, E::INFO, || entry(chare.this(), &cx)) == Some(true);
    cx.record.extras().idle_entries.update(|count| count.saturating_sub(u32::from(!goes_on)));
    cx.release(chare);
    if goes_on && !cx.record.is_gone() {
        schedule::<E>(id, entry);
    }
}
