//! What a send can carry beside its arguments.
//!
//! Most messages have no options and no room for them. One that has is wrapped in a task that
//! makes them the PE's current ones, and whatever puts the message off takes them along.

use std::cmp::Ordering;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::integer::{Integer, in_64_bits};
use crate::scheduler::recorder::Stamp;
use crate::scheduler::{Priority, TrafficClass};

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

/// An entry's first argument, of a type that may be an integer under another name.
pub struct FirstArgument<'a, T>(pub &'a T);

impl<T: Integer + Copy> FirstArgument<'_, T> {
    /// As [`refnum`]. For any other type, the call goes to [`NoInteger`].
    pub fn refnum(&self) -> Option<Refnum> {
        refnum(*self.0)
    }
}

/// What a [`FirstArgument`] of any other type gives.
pub trait NoInteger {
    /// No reference number.
    fn refnum(&self) -> Option<Refnum> {
        None
    }
}

impl<T> NoInteger for FirstArgument<'_, T> {}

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
    /// The message is the callback of a quiescence at which some message was unmatched.
    pub(crate) is_suspect: bool,
    /// The message is a member's part of a broadcast, and so no loss if that is destroyed.
    pub(crate) is_broadcast: bool,
    /// Even a simulation must not serialise the message within a process: it returns a buffer, say.
    #[serde(skip)]
    pub(crate) must_move: bool,
    /// The start of its arrow in a trace. A checkpoint must not have that, so messages carry it apart.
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
    #[inline]
    pub(super) fn stamped(sent: Stamp) -> Self {
        Self { sent: Some(sent), ..Self::default() }
    }

    /// What an inline call or a woken async entry keeps of the options that are in force.
    pub(crate) fn inherited(self) -> Self {
        Self { is_suspect: self.is_suspect, ..Self::default() }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    #[inline]
    pub(super) fn traffic_class(&self) -> TrafficClass {
        match self.priority.cmp(&Priority::NORMAL) {
            Ordering::Less => TrafficClass::Urgent,
            Ordering::Greater => TrafficClass::Unhurried,
            Ordering::Equal => TrafficClass::Prompt,
        }
    }
}
