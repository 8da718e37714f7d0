//! Ordered delivery on a network that keeps no order: senders number their messages, and early ones wait.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::interfaces::Frame;
use crate::topology::PeId;
use crate::trim::trim;

/// One endpoint's sequence numbers for each peer, and the messages that have come early.
pub(crate) struct Reorderer<T = Frame> {
    sent: FxHashMap<PeId, u64>,
    expected: FxHashMap<PeId, u64>,
    early: FxHashMap<(PeId, u64), T>,
    ready: VecDeque<T>,
}

impl<T> Default for Reorderer<T> {
    fn default() -> Self {
        let (sent, expected, early, ready) = Default::default();
        Self { sent, expected, early, ready }
    }
}

impl<T> Reorderer<T> {
    /// Gives back the room that a burst has left.
    pub(crate) fn trim(&mut self) {
        trim!(self.early, self.ready);
    }

    /// The number of the next message for `to`.
    pub(crate) fn number(&mut self, to: PeId) -> u64 {
        let sent = self.sent.entry(to).or_default();
        std::mem::replace(sent, *sent + 1)
    }

    pub(crate) fn arrived(&mut self, from: PeId, number: u64, message: T) {
        let expected = self.expected.entry(from).or_default();
        if number != *expected {
            self.early.insert((from, number), message);
            return;
        }
        let mut next = Some(message);
        while let Some(message) = next {
            self.ready.push_back(message);
            *expected += 1;
            next = self.early.remove(&(from, *expected));
        }
    }

    /// The next message that is in order.
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.ready.pop_front()
    }

    /// Replaces `message` with the next one that is in order, and tells whether there was one.
    pub(crate) fn receive(&mut self, message: &mut T) -> bool {
        self.pop().map(|next| *message = next).is_some()
    }
}
