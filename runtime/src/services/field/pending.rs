//! A field's record of the queued copies that the program has not waited for.

use std::collections::VecDeque;
use std::ops::Range;

use charmeuse_memory::device::{CopyNumber, Queue, QueueEvent};
use charmeuse_memory::{AccessMode, FieldStore, PendingCopies};

use super::FieldError;
use super::error::Result;
use super::status::Side;

/// The pending copies of one field, by their queues.
#[derive(Default)]
pub(super) struct QueuedCopies {
    pub(super) all: Vec<CopiesOnQueue>,
    /// For a wrapper, which of its borrowed bytes the copies use. An owner's store keeps track of that itself.
    pub(super) borrowed: PendingCopies,
}

/// The pending copies on one queue.
pub(super) struct CopiesOnQueue {
    pub(super) queue: Queue,
    pub(super) last: CopyNumber,
    /// The copies that have yet to be timed, or unpacked.
    pub(super) copies: VecDeque<QueuedCopy>,
}

/// One copy on a queue, with the events before and after it, and a wrapper's staging memory.
pub(super) struct QueuedCopy {
    pub(super) to: Side,
    pub(super) events: [QueueEvent; 2],
    pub(super) staged: Option<(Range<usize>, FieldStore)>,
}

impl QueuedCopies {
    pub(super) fn check_borrowed(
        &self,
        bytes: &Range<usize>,
        usage: AccessMode,
        on: Option<&Queue>,
    ) -> Result<()> {
        if self.borrowed.conflict(bytes, usage, on) { Err(FieldError::CopyPending) } else { Ok(()) }
    }

    pub(super) fn find(&mut self, queue: &Queue) -> Option<&mut CopiesOnQueue> {
        self.all.iter_mut().find(|on_queue| on_queue.queue == *queue)
    }

    pub(super) fn extend(&mut self, queue: &Queue, last: CopyNumber) -> &mut CopiesOnQueue {
        if self.find(queue).is_none() {
            self.all.push(CopiesOnQueue { queue: queue.clone(), last, copies: VecDeque::new() });
        }
        let on_queue = self.find(queue).expect("added above");
        on_queue.last = last;
        on_queue
    }
}
