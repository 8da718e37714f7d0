//! What a send can carry beside its arguments.
//!
//! Most messages have no options and no room for them. One that has is wrapped in a task that
//! makes them the PE's current ones, and whatever puts the message off takes them along.

use serde::{Deserialize, Serialize};

use crate::buffer::Task;
use crate::matching::{Integer, in_64_bits};
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::recorder::Stamp;
use crate::scheduler::{Class, Priority};

/// A reference number: 64 bits, signed or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Refnum(pub(crate) i64);

impl Refnum {
    #[inline]
    #[track_caller]
    pub(crate) fn new(value: impl Integer) -> Self {
        Self(in_64_bits(value, "a reference number") as i64)
    }
}

/// The reference number that an entry's first argument gives.
#[inline]
pub fn refnum(value: impl Integer) -> Option<Refnum> {
    Some(Refnum::new(value))
}

#[track_caller]
pub(crate) fn priority(value: impl Integer) -> Priority {
    match i64::try_from(value.widen()).map(Priority) {
        Ok(priority) => priority.max(Priority(Priority::EXPEDITED.0 + 1)),
        Err(_) => panic!("a priority must fit an `i64`, which {} does not", value.widen()),
    }
}

/// The options of one send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options {
    pub(crate) priority: Priority,
    pub(crate) refnum: Option<Refnum>,
    /// Where a `[createhere]` entry wants its element.
    pub(crate) caller: Option<PeId>,
    /// It is the callback of a quiescence at which some message was unmatched.
    pub(crate) is_suspect: bool,
    /// It is a member's part of a broadcast, and so no loss if that is destroyed.
    pub(crate) is_broadcast: bool,
    /// Even a simulation must not serialise it within a process: it returns a buffer, say.
    #[serde(skip)]
    pub(crate) must_move: bool,
    /// The start of its arrow in a trace. A checkpoint must not have that, so letters carry it apart.
    #[serde(skip)]
    pub(crate) sent: Option<Stamp>,
}

/// Options that are serialised with their stamp.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(Options, Option<Stamp>)", into = "(Options, Option<Stamp>)")]
pub(crate) struct Stamped(pub(crate) Options);

impl From<(Options, Option<Stamp>)> for Stamped {
    fn from((options, sent): (Options, Option<Stamp>)) -> Self {
        Self(Options { sent, ..options })
    }
}

impl From<Stamped> for (Options, Option<Stamp>) {
    fn from(Stamped(options): Stamped) -> Self {
        (options, options.sent)
    }
}

impl Options {
    /// What an inline call or a woken async entry keeps of the current ones.
    pub(crate) fn inherited(pe: &Pe) -> Self {
        Self { is_suspect: pe.options.get().is_suspect, ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Whether what is sent with these goes to `to` as it is.
    #[inline]
    pub(crate) fn moves_to(&self, pe: &Pe, to: PeId) -> bool {
        pe.scheduler.moves_to(to) || (self.must_move && pe.scheduler.is_near(to))
    }

    #[inline]
    pub(super) fn class(&self) -> Class {
        if self.priority > Priority::NORMAL { Class::Unhurried } else { Class::Prompt }
    }

    /// Makes these the current options during `work`.
    #[inline]
    pub(crate) fn apply<R>(self, pe: &Pe, work: impl FnOnce() -> R) -> R {
        let outer = pe.options.replace(self);
        let result = work();
        pe.options.set(outer);
        result
    }

    /// Has this PE run `task` under these options, when their priority says.
    pub(crate) fn queue(self, pe: &Pe, task: Task) {
        if self.is_plain() {
            return pe.scheduler.enqueue(task);
        }
        pe.scheduler.enqueue_with(self.priority, Pe::task(move |pe| self.apply(pe, || task.run())));
    }

    /// A task that [queues](Self::queue) `task`.
    fn queueing(self, task: Task) -> Task {
        Pe::task(move |pe| self.queue(pe, task))
    }

    /// As [`queue`](Self::queue), on any PE of this process.
    pub(crate) fn queue_on(self, pe: &Pe, to: PeId, task: Task) {
        if to == pe.scheduler.id() {
            self.queue(pe, task);
        } else if self.priority.is_urgent() {
            pe.submit(to, move |pe| self.queue(pe, task));
        } else {
            pe.run_on(to, move |pe| self.queue(pe, task));
        }
    }
}

impl Pe {
    /// A task that goes on with the current message later, under the same options.
    #[inline]
    pub(crate) fn later(&self, work: impl FnOnce(&Self) + Send + 'static) -> Task {
        let (options, task) = (self.options.get(), Self::task(work));
        if options.is_plain() { task } else { options.queueing(task) }
    }
}
