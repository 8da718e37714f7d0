//! Timers, and entries that run when their PE is idle.

use std::time::{Duration, Instant};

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
pub struct Timer(PeId, TimerId);

impl<C: Chare> Cx<C> {
    /// Sends `callback` once `delay` has passed and this PE is between two entries.
    ///
    /// Quiescence does not wait for a timer, but a job that has one is not stalled.
    #[doc(alias = "CcdCallFnAfter")]
    pub fn after(&self, delay: Duration, callback: Callback<()>) -> Timer {
        let delay = delay.min(CENTURY);
        let really_due = Instant::now() + delay;
        let task = Pe::task(move |_| {
            // A simulated clock can run ahead.
            std::thread::sleep(really_due.saturating_duration_since(Instant::now()));
            callback.send(());
        });
        Pe::with(|pe| {
            Timer(pe.scheduler.id(), pe.scheduler.set_timer(pe.scheduler.now() + delay, task))
        })
    }

    /// Stops a timer. False if it has fired or was cancelled before, or is another PE's.
    pub fn cancel_timer(&self, timer: Timer) -> bool {
        Pe::with(|pe| timer.0 == pe.scheduler.id() && pe.scheduler.cancel_timer(timer.1).is_some())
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
    cx.release(pe, chare);
    if goes_on == Some(true) && !cx.seat.is_gone() {
        schedule::<E>(pe, key, entry);
    }
}
