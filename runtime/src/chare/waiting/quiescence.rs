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

part! {
    /// The part of the main PE that has all who wait for the next quiescence.
    pub(crate) struct QuiescenceWaiters {
        uses(scheduler: Scheduler, messenger: Messenger);
        pub(crate) callbacks: RefCell<Vec<Callback<()>>>,
        /// The runtime's own task, which has a quiescence to itself before the callbacks do.
        exclusive: RefCell<Option<Task>>,
        /// Calls are held, so a quiescence is no sign that the program is done. Only this task, if any, waits for one.
        provisional: RefCell<Option<Option<Task>>>,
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

    /// Keeps quiescence from all who wait for it, until [`end_provisional`](Self::end_provisional). If there is a `task`,
    /// it runs as one that is [reserved](Self::reserve_next) does. This replaces any earlier one.
    pub(crate) fn set_provisional(&self, task: Option<Task>) {
        self.provisional.replace(Some(task));
        self.resume();
    }

    pub(crate) fn end_provisional(&self) {
        self.provisional.take();
        self.resume();
    }

    pub(crate) fn is_provisional(&self) -> bool {
        self.provisional.borrow().is_some()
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
            || self.is_provisional()
    }

    /// Tells the waiters of a quiescence. `is_suspect` says that some message is unmatched.
    pub(crate) fn on_quiescence(&self, is_suspect: bool) {
        let provisional = self.provisional.borrow_mut().as_mut().map(Option::take);
        if let Some(reserved) = provisional.or_else(|| self.exclusive.take().map(Some)) {
            self.is_suspended.set(true);
            return reserved.into_iter().for_each(Task::run);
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
    /// Sends `callback` once no entry is running anywhere, and no message or matched transfer is on
    /// its way. Posts, messages that wait for one, `when`s and timers do not delay it.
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
