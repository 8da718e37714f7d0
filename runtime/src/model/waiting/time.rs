//! Timers, and entries that run when their PE is idle.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use slab::Slab;

use super::reply::Reply;
use crate::model::call::callback::Callback;
use crate::model::call::method::Entry;
use crate::model::chare::{Chare, Cx, Result, This};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::provider::PeId;
use crate::scheduler::TimerId;

/// Longer delays are cut to this, which an `Instant` can always hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A timer, for [`Cx::cancel_timer`]. Dropping it leaves the timer running.
#[derive(Clone, Copy, Debug)]
pub struct Timer(PeId, TimerId, usize);

/// The program's timers on one PE.
#[derive(Default)]
pub(crate) struct Alarms(RefCell<Slab<(Instant, Callback<()>)>>);

impl Alarms {
    pub(crate) fn set(&self, pe: &Pe, delay: Duration, callback: Callback<()>) -> Timer {
        let delay = delay.min(CENTURY);
        let (due, really_due) = (pe.scheduler.now() + delay, Instant::now() + delay);
        let place = self.0.borrow_mut().insert((due, callback));
        let ring = move |pe: &Pe| {
            // A simulated clock can run ahead.
            std::thread::sleep(really_due.saturating_duration_since(Instant::now()));
            pe.alarms.0.borrow_mut().remove(place);
            callback.send(());
        };
        let id = pe.scheduler.set_timer(due, Pe::task(move |pe| pe.pause.admit(pe, ring)));
        Timer(pe.scheduler.id(), id, place)
    }

    /// Each with the time that it has left, the shortest first.
    pub(crate) fn pending(&self, pe: &Pe) -> Vec<(Duration, Callback<()>)> {
        let (now, mut all) =
            (pe.scheduler.now(), Vec::from_iter(self.0.borrow().iter().map(|(_, it)| *it)));
        all.sort_by_key(|(due, _)| *due);
        all.into_iter()
            .map(|(due, callback)| (due.saturating_duration_since(now), callback))
            .collect()
    }
}

impl<C: Chare> Cx<C> {
    /// Sends `callback` once `delay` has passed and this PE is between two entries.
    ///
    /// Quiescence does not wait for a timer, but a job that has one is not stalled.
    #[doc(alias = "CcdCallFnAfter")]
    pub fn after(&self, delay: Duration, callback: Callback<()>) -> Timer {
        Pe::with(|pe| pe.alarms.set(pe, delay, callback))
    }

    /// Stops a timer. False if it has fired or was cancelled before, or is another PE's.
    pub fn cancel_timer(&self, timer: Timer) -> bool {
        let Timer(owner, id, place) = timer;
        Pe::with(|pe| {
            let task = (owner == pe.scheduler.id()).then(|| pe.scheduler.cancel_timer(id));
            task.flatten().map(|_| pe.alarms.0.borrow_mut().remove(place)).is_some()
        })
    }

    /// As [`after`](Self::after), for a `[threaded]` entry to await.
    pub fn sleep(&self, delay: Duration) -> Reply<()> {
        let (callback, reply) = Callback::future();
        self.after(delay, callback);
        reply
    }
}

type IdleEntry<C> = fn(This<'_, C>, &Cx<C>) -> Result<bool>;

/// Runs a `[whenidle]` entry whenever the PE is idle, until it returns false or its chare is gone.
pub fn when_idle<E: Entry>(cx: &Cx<E::Chare>, entry: IdleEntry<E::Chare>) {
    cx.seat.extras().idlers.update(|count| count + 1);
    Pe::with(|pe| schedule::<E>(pe, cx.seat.key, entry));
}

fn schedule<E: Entry>(pe: &Pe, key: Key, entry: IdleEntry<E::Chare>) {
    pe.scheduler.when_idle(Pe::task(move |pe| run::<E>(pe, key, entry)));
}

fn run<E: Entry>(pe: &Pe, key: Key, entry: IdleEntry<E::Chare>) {
    let Some(cx) = pe.directory.get(key).and_then(Cx::of) else { return };
    let Some(mut chare) = cx.lodging.take(pe, E::MANNER.access) else {
        return cx.put_off(pe, E::INFO, Pe::task(move |pe| run::<E>(pe, key, entry)));
    };
    let goes_on = cx.seat.run(pe, E::INFO, || entry(chare.this(), &cx));
    cx.seat.extras().idlers.update(|count| count.saturating_sub(u32::from(goes_on != Some(true))));
    cx.release(pe, chare);
    if goes_on == Some(true) && !cx.seat.is_gone() {
        schedule::<E>(pe, key, entry);
    }
}
