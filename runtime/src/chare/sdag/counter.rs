//! The values by which a stall report shows how far a loop has come. They are read only for a report.

use std::ops::Range;

use crate::integer::Integer;

/// A variable, or a field of the chare, that tells the turns of one loop apart.
pub struct Counter {
    /// As in `step` or `self.phase`.
    pub name: &'static str,
    /// How it changes.
    pub kind: CounterKind,
    /// The steps of its loop.
    pub steps: Range<u32>,
}

/// How a [`Counter`] changes.
#[derive(Clone, Copy, PartialEq)]
pub enum CounterKind {
    /// A later turn has a greater value.
    Up,
    /// A later turn has a lesser value.
    Down,
    /// The turns run side by side.
    Forall,
}

/// Reads a counter whose type the `.ci` compiler does not know. If that is no integer, a call finds the method of
/// [`PeekFallback`] instead.
pub struct Peek<'a, T>(pub &'a T);

impl<T: Integer> Peek<'_, T> {
    /// The value, unless it has too many bits.
    pub fn integer(&self) -> Option<i64> {
        self.0.widen().try_into().ok()
    }
}

/// What a [`Peek`] gives for a value that is no integer: nothing.
#[expect(missing_docs, reason = "see `Peek`")]
pub trait PeekFallback {
    fn integer(&self) -> Option<i64> {
        None
    }
}

impl<T> PeekFallback for Peek<'_, T> {}
