//! The record of which bytes of some memory are in queued copies.

use std::ops::Range;

use rangemap::RangeSet;

use crate::device::{CopyNumber, Queue, QueueExt};
use crate::storage::AccessMode;

/// The ranges of one piece of memory that queued copies read or write. Dropping this waits for them.
#[derive(Default)]
pub struct PendingCopies(Vec<QueueCopies>);

/// The pending copies of one queue. They run in order, so they cannot disturb each other.
struct QueueCopies {
    queue: Queue,
    last: CopyNumber,
    read: RangeSet<usize>,
    written: RangeSet<usize>,
}

impl PendingCopies {
    /// Whether no copy is pending.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a use of `range`, on a queue or else by the host, could race with one of the copies.
    pub fn conflict(&self, range: &Range<usize>, mode: AccessMode, on: Option<&Queue>) -> bool {
        let meets = |QueueCopies { read, written, .. }: &QueueCopies| {
            written.overlaps(range) || (mode == AccessMode::Write && read.overlaps(range))
        };
        !range.is_empty() && self.0.iter().any(|claim| Some(&claim.queue) != on && meets(claim))
    }

    /// Records that a queued copy reads or writes `range`.
    pub fn add(&mut self, queue: &Queue, copy: CopyNumber, range: Range<usize>, mode: AccessMode) {
        let place = self.0.iter().position(|claim| claim.queue == *queue).unwrap_or_else(|| {
            let (read, written) = Default::default();
            self.0.push(QueueCopies { queue: queue.clone(), last: copy, read, written });
            self.0.len() - 1
        });
        let QueueCopies { last, read, written, .. } = &mut self.0[place];
        *last = copy;
        if !range.is_empty() {
            (if mode == AccessMode::Write { written } else { read }).insert(range);
        }
    }

    /// Forgets a queue's copies, if the program has waited for them all.
    pub fn release(&mut self, queue: &Queue) {
        self.0.retain(|claim| claim.queue != *queue || !queue.has_awaited(claim.last));
    }
}

impl Drop for PendingCopies {
    fn drop(&mut self) {
        // A failure stays with the queue, for its next user to see.
        self.0.iter().for_each(|claim| _ = claim.queue.synchronize());
    }
}
