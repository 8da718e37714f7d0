//! Taking censuses: one after another while a callback waits, and otherwise now and then, to find
//! a stall. A PE answers only when it is idle, so a busy job hardly notices.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::survey::{self, Occasion};
use super::timer_hold::{Attempts, TimerCommand};
use crate::model::call::callback::Callback;
use crate::model::chare::{Chare, Cx};
use crate::model::collective::wave::{self, Question, WaveId};
use crate::model::letter::options::Options;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::model::waiting::reply::Reply;
use crate::scheduler::{Census, Judge, Unmatched, Verdict};

/// The pause between censuses that nobody has asked for doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Between censuses that a callback waits for, while only a message in transit is in the way.
const TRANSIT_PAUSE: Duration = Duration::from_millis(1);

/// PE 0's state.
pub(crate) struct Watch {
    judge: RefCell<Judge>,
    attempts: RefCell<Attempts>,
    pub(crate) callbacks: RefCell<Vec<Callback<()>>>,
    /// The runtime's own, which has a quiescence before they do.
    chore: Cell<Option<fn(&Pe)>>,
    is_counting: Cell<bool>,
    pause: Cell<Duration>,
    /// A report on a signal is being gathered.
    pub(super) is_surveying: Cell<bool>,
}

impl Watch {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self {
            judge: RefCell::new(Judge::new(timeout)),
            attempts: RefCell::new(Attempts::new()),
            callbacks: RefCell::default(),
            chore: Cell::new(None),
            is_counting: Cell::new(false),
            pause: Cell::new(SHORTEST_PAUSE),
            is_surveying: Cell::new(false),
        }
    }
}

impl<C: Chare> Cx<C> {
    /// Sends `callback` once no entry is running anywhere, and no message or matched transfer is on
    /// its way. Posts, messages that wait for one, `when`s and timers do not delay it.
    #[doc(alias = "CkStartQD")]
    pub fn on_quiescence(&self, callback: Callback<()>) {
        Pe::with(|pe| subscribe(pe, callback));
    }

    /// As [`on_quiescence`](Self::on_quiescence), for a `[threaded]` entry to await.
    #[doc(alias = "CkWaitQD")]
    pub fn quiescence(&self) -> Reply<()> {
        let (callback, reply) = Callback::future();
        self.on_quiescence(callback);
        reply
    }
}

pub(crate) fn subscribe(pe: &Pe, callback: Callback<()>) {
    Subscription(callback).send(pe, crate::provider::ROOT_PE);
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subscription(Callback<()>);

impl Letter for Subscription {
    fn open(self, pe: &Pe) {
        pe.watch.callbacks.borrow_mut().push(self.0);
        pe.scheduler.when_idle(Pe::task(count));
    }

    encoded_by_serde!();
}

/// Has PE 0 take a census after a while.
pub(crate) fn patrol(pe: &Pe) {
    let pause = pe.watch.pause.replace(LONGEST_PAUSE.min(2 * pe.watch.pause.get()));
    pe.scheduler.patrol_at(pe.scheduler.now() + pause, Pe::task(count));
}

/// Has PE 0 run `chore` at the next quiescence, and take no census until it is told to [`go_on`].
pub(crate) fn use_next(pe: &Pe, chore: fn(&Pe)) {
    pe.watch.chore.set(Some(chore));
    pe.scheduler.when_idle(Pe::task(count));
}

pub(crate) fn go_on(pe: &Pe) {
    pe.watch.is_counting.set(false);
    pe.scheduler.when_idle(Pe::task(count));
}

fn count(pe: &Pe) {
    if !pe.watch.is_counting.replace(true) {
        let command = pe.watch.attempts.borrow_mut().command(pe.scheduler.now());
        wave::start(pe, Count(command));
    }
}

fn unmatched(pe: &Pe) -> Unmatched {
    if pe.whereabouts.any_held_for_destroyed() || !pe.outbox.is_clear() {
        Unmatched::Undeliverable
    } else if pe.matcher.transfers.any_waiting()
        || pe.unclaimed.get() > 0
        || pe.whereabouts.any_held()
    {
        Unmatched::Waiting
    } else {
        Unmatched::None
    }
}

fn answer_when_idle(pe: &Pe, wave: WaveId) {
    pe.scheduler.when_idle(Pe::task(move |pe| {
        // An exit that waits for its survey is as good as a handle.
        let can_wake = pe.external.has_clones() || pe.is_exiting();
        let census = || {
            let tally = pe.service.tally(pe)?;
            let census = pe.scheduler.census(can_wake, unmatched(pe).max(tally.unmatched))?;
            Some(census.with_received(tally.received))
        };
        match (!pe.matcher.transfers.is_fetching()).then(census).flatten() {
            Some(census) => wave::answer::<Count>(pe, wave, census),
            None => answer_when_idle(pe, wave),
        }
    }));
}

/// Asks for a census.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Count(TimerCommand);

impl Question for Count {
    type Answer = Census;
    const IS_WORK: bool = false;

    fn ask(self, pe: &Pe, wave: WaveId) {
        match self.0 {
            TimerCommand::Run => pe.scheduler.hold_timers(None),
            TimerCommand::Hold(limit) => pe.scheduler.hold_timers(Some(pe.scheduler.now() + limit)),
            TimerCommand::KeepHolding => {}
        }
        answer_when_idle(pe, wave);
    }

    fn merge(all: &mut Census, more: Census) {
        all.merge(more);
    }

    fn conclude(self, pe: &Pe, census: Census) {
        let watch = &pe.watch;
        watch.is_counting.set(false);
        let is_awaited = !watch.callbacks.borrow().is_empty() || watch.chore.get().is_some();
        let now = pe.scheduler.now();
        let verdict = watch.judge.borrow_mut().hear(census, now);
        // A timer or a thread may have started something, and subscribed, during the census.
        let is_found = verdict == Verdict::Quiescent && pe.scheduler.has_rested();
        if is_awaited && !is_found {
            watch.attempts.borrow_mut().on_activity(now, census.has_timer_fired);
        }
        match verdict {
            Verdict::Active if is_awaited => pe.scheduler.when_idle(Pe::task(count)),
            // A patrol waits until PE 0 is about to sleep, which a timer may never let it be.
            Verdict::InTransit if is_awaited && census.can_wake => {
                pe.scheduler.when_idle(Pe::task(count));
            }
            Verdict::InTransit if is_awaited => {
                pe.scheduler.patrol_at(now + TRANSIT_PAUSE, Pe::task(count));
            }
            Verdict::Quiescent if census.unmatched == Unmatched::Undeliverable => {
                survey::request(pe, Occasion::Undeliverable);
            }
            Verdict::Quiescent if is_awaited && is_found => {
                let are_timers_held = watch.attempts.borrow_mut().on_quiescence(now);
                if let Some(chore) = watch.chore.take() {
                    watch.is_counting.set(true);
                    return chore(pe);
                }
                let options = Options {
                    is_suspect: census.unmatched != Unmatched::None,
                    ..Options::default()
                };
                watch.callbacks.take().iter().for_each(|callback| callback.send_with(options, ()));
                if are_timers_held { count(pe) } else { patrol(pe) }
            }
            Verdict::Quiescent if is_awaited => pe.scheduler.when_idle(Pe::task(count)),
            Verdict::Quiescent if !census.can_wake => survey::request(pe, Occasion::Stall),
            Verdict::Lost => {
                let (Census { sent, received, .. }, timeout) =
                    (census, watch.judge.borrow().patience);
                survey::request(pe, Occasion::Loss { sent, received, timeout });
            }
            Verdict::Active | Verdict::InTransit | Verdict::Quiescent => patrol(pe),
        }
    }
}
