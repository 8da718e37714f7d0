//! Order on top of a network that keeps none: numbers at the sender, and waiting at the receiver.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Frame, PeId};

/// One endpoint's state for an ordered table.
#[derive(Default)]
pub(super) struct Sequences {
    sent: FxHashMap<PeId, u64>,
    expected: FxHashMap<PeId, u64>,
    early: FxHashMap<(PeId, u64), Frame>,
    ready: VecDeque<Frame>,
}

impl Sequences {
    /// The number of the next frame for `to`.
    pub(super) fn number(&mut self, to: PeId) -> u64 {
        let sent = self.sent.entry(to).or_default();
        std::mem::replace(sent, *sent + 1)
    }

    pub(super) fn arrived(&mut self, number: u64, frame: Frame) {
        let (from, expected) = (frame.from, self.expected.entry(frame.from).or_default());
        if number != *expected {
            self.early.insert((from, number), frame);
            return;
        }
        let mut next = Some(frame);
        while let Some(frame) = next {
            self.ready.push_back(frame);
            *expected += 1;
            next = self.early.remove(&(from, *expected));
        }
    }

    /// As [`Messages::receive`](super::Messages::receive).
    pub(super) fn receive(&mut self, frame: &mut Frame) -> bool {
        self.ready.pop_front().map(|next| *frame = next).is_some()
    }
}
