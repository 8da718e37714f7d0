//! Waiting for quiescence. `job/monitor` detects it, on the main PE.

use std::cell::{Cell, RefCell};

use charmeuse_memory::Task;
use serde::{Deserialize, Serialize};

use super::callback::Callback;
use super::reply::Reply;
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::Chare;
use crate::message::{ActiveMessage, Handlers, Messenger, Options, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, Subscription, part};
use crate::world::MAIN_PE;

/// Whether calls are held for a cut. If so, a quiescence is no sign that the program is done, and its waiters are not told.
#[derive(Default)]
pub(crate) enum Hold {
    #[default]
    Off,
    On,
    /// This is called when the job has come to rest, and is told whether some message has no receiver then.
    AwaitingRest(Box<dyn FnOnce(bool)>),
}

part! {
    /// The part of the main PE that has all who wait for the next quiescence.
    pub(crate) struct QuiescenceWaiters {
        uses(scheduler: Scheduler, messenger: Messenger);
        pub(crate) callbacks: RefCell<Vec<Callback<()>>>,
        /// The runtime's own task, which has a quiescence to itself before the callbacks do.
        exclusive: RefCell<Option<Task>>,
        hold: RefCell<Hold>,
/// One of the runtime's tasks has run, and no detection round starts until it calls [`resume`](Self::resume).
        is_suspended: Cell<bool>,
        /// Wakes the detector when a detection round is wanted.
        pub(crate) changed: Subscription,
    }
}

impl QuiescenceWaiters {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<QuiescenceRequest>();
    }

    /// Has the main PE run `task` at the next quiescence, and then start no detection round until it is
    /// [resumed](Self::resume).
    pub(crate) fn reserve_next(&self, task: Task) {
        self.exclusive.replace(Some(task));
        self.changed.notify(&self.scheduler);
    }

    pub(crate) fn set_hold(&self, hold: Hold) {
        self.hold.replace(hold);
        self.resume();
    }

    pub(crate) fn are_calls_held(&self) -> bool {
        !matches!(*self.hold.borrow(), Hold::Off)
    }

    /// Tells the cut of a quiescence while calls are held. No detection round then starts until the hold is set again.
    pub(crate) fn on_rest(&self, has_undeliverable: bool) {
        self.is_suspended.set(true);
        if let Hold::AwaitingRest(then) = self.hold.replace(Hold::On) {
            then(has_undeliverable);
        }
    }

    pub(crate) fn resume(&self) {
        self.is_suspended.set(false);
        self.changed.notify(&self.scheduler);
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.is_suspended.get()
    }

    pub(crate) fn any(&self) -> bool {
        !self.callbacks.borrow().is_empty()
            || self.exclusive.borrow().is_some()
            || self.are_calls_held()
    }

    /// Tells the waiters of a quiescence. `is_suspect` says that some message is unmatched.
    pub(crate) fn on_quiescence(&self, is_suspect: bool) {
        if let Some(task) = self.exclusive.take() {
            self.is_suspended.set(true);
            return task.run();
        }
        let options = Options { is_suspect, ..Options::default() };
        self.callbacks.take().iter().for_each(|callback| callback.send_with(options, ()));
    }

    /// Has `callback` sent at the next quiescence. Any PE can call this.
    pub(crate) fn subscribe(&self, callback: Callback<()>) {
        self.messenger.send(MAIN_PE, QuiescenceRequest(callback));
    }
}

/// Asks the main PE to send a callback at the next quiescence.
#[derive(Serialize, Deserialize)]
struct QuiescenceRequest(Callback<()>);

impl ActiveMessage for QuiescenceRequest {
    type Handler = QuiescenceWaiters;

    fn handle(self, waiters: &QuiescenceWaiters) {
        waiters.callbacks.borrow_mut().push(self.0);
        waiters.changed.notify(&waiters.scheduler);
    }

    encoded_by_serde!();
}

impl<C: Chare> Cx<C> {
    /// Sends `callback` once the job is *quiescent*, which means all of these:
    ///
    /// - No entry is running, and no message is queued or on its way.
    /// - Every transfer that has met its post has finished, and has had its source callback.
    /// - Every `when_done` of a [device's](crate::device) queue has been sent.
    ///
    /// Posts, timers, `[whenidle]` entries, and messages that wait for a post, a `when` or an
    /// element do not delay quiescence. If such a message was waiting, an [`exit`](Self::exit) in
    /// the callback fails.
    ///
    /// Timers that fire faster than the PEs can be polled would hide every quiescent moment. So
    /// while a callback or a checkpoint waits for one, the runtime holds timers back now and then.
    /// A hold lasts for a few rounds of polling and 100 ms at most, and holds take at most a fifth
    /// of the time.
    #[doc(alias = "CkStartQD")]
    pub fn on_quiescence(&self, callback: Callback<()>) {
        QuiescenceWaiters::with(|waiters| waiters.subscribe(callback));
    }

    /// As [`on_quiescence`](Self::on_quiescence), for a `[threaded]` entry to await.
    #[doc(alias = "CkWaitQD")]
    pub fn quiescence(&self) -> Reply<()> {
        let (callback, reply) = Callback::future();
        self.on_quiescence(callback);
        reply
    }
}
