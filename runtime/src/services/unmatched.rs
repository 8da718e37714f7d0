//! [`UnmatchedCounts`]: lets a detection round learn what waits in a PE's ranks or channels without visiting them.
//!
//! Each rank or end remembers what it is counted as, and is counted again after whatever may have changed that. A
//! message that meets its receive at once changes nothing.

use std::cell::Cell;

use crate::protocol::quiescence::Unmatched;

/// How many ranks, or ends of channels, have a message that waits, and how many one that cannot be delivered.
#[derive(Default)]
pub(super) struct UnmatchedCounts {
    waiting: Cell<usize>,
    undeliverable: Cell<usize>,
}

impl UnmatchedCounts {
    fn count_of(&self, state: Unmatched) -> Option<&Cell<usize>> {
        match state {
            Unmatched::None => None,
            Unmatched::Waiting => Some(&self.waiting),
            Unmatched::Undeliverable => Some(&self.undeliverable),
        }
    }

    /// Moves one rank or end from the count that it is in to that of `state`.
    pub(super) fn recount(&self, counted_as: &Cell<Unmatched>, state: Unmatched) {
        self.count_of(counted_as.replace(state)).inspect(|it| it.update(|count| count - 1));
        self.count_of(state).inspect(|it| it.update(|count| count + 1));
    }

    pub(super) fn worst(&self) -> Unmatched {
        match (self.undeliverable.get(), self.waiting.get()) {
            (1.., _) => Unmatched::Undeliverable,
            (0, 1..) => Unmatched::Waiting,
            (0, 0) => Unmatched::None,
        }
    }
}
