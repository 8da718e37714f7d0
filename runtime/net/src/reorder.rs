//! Ordered delivery on a network that keeps no order: senders number frames, and early ones wait.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::interfaces::Frame;
use crate::topology::PeId;
use crate::trim::trim;

/// One endpoint's sequence numbers for each peer, and the frames that have come early.
#[derive(Default)]
pub(crate) struct Reorderer {
    sent: FxHashMap<PeId, u64>,
    expected: FxHashMap<PeId, u64>,
    early: FxHashMap<(PeId, u64), Frame>,
    ready: VecDeque<Frame>,
}

impl Reorderer {
    /// Gives back the room that a burst has left.
    pub(crate) fn trim(&mut self) {
        trim!(self.early, self.ready);
    }

    /// The number of the next frame for `to`.
    pub(crate) fn number(&mut self, to: PeId) -> u64 {
        let sent = self.sent.entry(to).or_default();
        std::mem::replace(sent, *sent + 1)
    }

    pub(crate) fn arrived(&mut self, number: u64, frame: Frame) {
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

    /// Replaces `frame` with the next one that is in order, and tells whether there was one.
    pub(crate) fn receive(&mut self, frame: &mut Frame) -> bool {
        self.ready.pop_front().map(|next| *frame = next).is_some()
    }
}
