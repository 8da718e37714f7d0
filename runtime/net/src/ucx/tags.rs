//! An endpoint's state for tagged messages, and posting a buffer for one.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use charmeuse_memory::Buffer;

use super::operation::UcpWork;
use super::worker::{Probed, Worker};
use crate::interfaces::{OperationId, Reception};

/// The unexpected tagged messages that have been listed, and the table's completions.
#[derive(Default)]
pub(super) struct TagState {
    /// These messages are older than any that UCX has for their tag, and that tag has no post.
    pub(super) probed: FxHashMap<u64, VecDeque<Probed>>,
    /// How many messages `probed` has under all its tags.
    pub(super) probed_count: usize,
    pub(super) received: VecDeque<Reception>,
    pub(super) taken: u64,
}

impl TagState {
    /// UCX shows only the first of its unexpected messages, so listing them means taking them.
    pub(super) fn probe(&mut self, worker: &mut Worker) {
        while let Some((tag, probed)) = worker.probe_tagged() {
            self.probed.entry(tag).or_default().push_back(probed);
            self.probed_count += 1;
        }
    }

    pub(super) fn take_probed(&mut self, tag: u64) -> Option<Probed> {
        let Entry::Occupied(mut queue) = self.probed.entry(tag) else { return None };
        self.probed_count -= 1;
        if queue.get().len() == 1 {
            queue.remove().pop_front()
        } else {
            queue.get_mut().pop_front()
        }
    }

    /// Receives every unexpected message into an empty buffer, which lets its sender finish.
    pub(super) fn discard(&mut self, worker: &mut Worker) {
        self.probe(worker);
        self.probed_count = 0;
        for probed in self.probed.drain().flat_map(|(_, queue)| queue) {
            let empty = UcpWork::Post(OperationId(u64::MAX), Buffer::default());
            worker.post_tagged(0, Some(probed), empty);
        }
    }
}
