//! Timers, and entries that run when their PE is idle.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alarms::AlarmId;
use super::reply::Reply;
use crate::model::call::callback::Callback;
use crate::model::call::method::Entry;
use crate::model::chare::{Chare, Cx, Kind, Result, This};
use crate::model::pe::Pe;
use crate::model::place::address::{JobId, Key};

/// A timer, for [`Cx::cancel_timer`]. Dropping it leaves the timer running. The chare that has set the
/// timer can keep this in its state, and use it after a move or a restart.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timer(JobId, AlarmId);

impl<C: Chare> Cx<C> {
    /// Sends `callback` once `delay` has passed and this chare's PE is between two entries. If the
    /// chare moves, the timer goes along.
    ///
    /// Quiescence does not wait for a timer, but a job that has one is not stalled.
    #[doc(alias = "CcdCallFnAfter")]
    pub fn after(&self, delay: Duration, callback: Callback<()>) -> Timer {
        // A branch never leaves its PE, so its timers are the PE's.
        let owner = (!matches!(C::KIND, Kind::Group | Kind::NodeGroup)).then_some(self.seat.key);
        Pe::with(|pe| Timer(pe.program.job, pe.alarms.set(pe, owner, delay, callback)))
    }

    /// Stops a timer. False if it has fired or was cancelled before, or is on another PE.
    pub fn cancel_timer(&self, timer: Timer) -> bool {
        let Timer(job, id) = timer;
        Pe::with(|pe| job == pe.program.job && pe.alarms.cancel(pe, id))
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
