//! [`QueueUses`]: the order among the queues that use one OpenCL buffer.
//!
//! OpenCL 1.2 leaves it undefined to write a buffer on one queue while another uses it, even in other bytes. It
//! allows that for sub-buffers that do not overlap. So the home queue uses the buffer itself, and any other
//! queue a sub-buffer. Two uses on different queues are then ordered by an event, if their memory objects
//! overlap and one of them writes:
//!
//! - A use on another queue comes after the home queue's work so far, and is recorded here.
//! - A use on any queue comes after the recorded uses that it conflicts with.

use std::ops::Range;

use rangemap::RangeSet;

use super::queue::{Queue, QueueEvent, QueueExt};

/// One command's use of a buffer.
pub(super) struct Use<'a> {
    pub(super) queue: &'a Queue,
    /// The bytes of the memory object that the command names, and not only those that it touches.
    pub(super) object: Range<usize>,
    pub(super) writes: bool,
}

/// The uses of a buffer on one queue that may not have ended.
struct UsesOnQueue {
    queue: Queue,
    read: RangeSet<usize>,
    written: RangeSet<usize>,
    /// The event after the last use. A kernel has none, since the program launches it later.
    end: Option<QueueEvent>,
}

impl UsesOnQueue {
    fn conflict_with(&self, Use { queue, object, writes }: &Use<'_>) -> bool {
        self.queue != **queue
            && (self.written.overlaps(object) || (*writes && self.read.overlaps(object)))
    }

    fn have_ended(&self) -> bool {
        // An event can fail while earlier work still runs, so the queue is finished then.
        let is_over = |end: &QueueEvent| end.is_complete().inspect_err(|_| finish(&self.queue));
        self.end.as_ref().is_some_and(|end| is_over(end).unwrap_or(true))
    }

    fn precede(&self, later: &Queue) {
        match &self.end {
            Some(end) => later.wait_for_event(end).unwrap_or_else(|_| finish(&self.queue)),
            None => order(&self.queue, later),
        }
    }
}

/// Blocks until a queue uses no memory. A failure stays with the queue, for its next user to see.
fn finish(queue: &Queue) {
    _ = queue.synchronize();
}

/// Has `later` wait for the work so far of `earlier`. If the driver refuses, the host waits instead.
fn order(earlier: &Queue, later: &Queue) {
    later.wait_for_queue(earlier).unwrap_or_else(|_| finish(earlier));
}

/// The uses of one buffer on other queues than its home, which the home queue has yet to wait for.
#[derive(Default)]
pub(super) struct QueueUses(Vec<UsesOnQueue>);

impl QueueUses {
    /// Orders a use that is about to be queued, and whose memory object is not empty.
    pub(super) fn begin(&mut self, home: &Queue, new: &Use<'_>) {
        self.0.retain(|uses| !uses.have_ended());
        if new.queue == home {
            // Every later use comes after the home queue's work, and so after these too.
            let awaited = self.0.extract_if(.., |uses| uses.conflict_with(new));
            return awaited.for_each(|uses| uses.precede(home));
        }
        order(home, new.queue);
        let conflicting = self.0.iter().filter(|uses| uses.conflict_with(new));
        conflicting.for_each(|uses| uses.precede(new.queue));
        if self.on(new.queue).is_none() {
            let (read, written, end) = Default::default();
            self.0.push(UsesOnQueue { queue: new.queue.clone(), read, written, end });
        }
        let UsesOnQueue { read, written, end, .. } = self.on(new.queue).expect("added above");
        (if new.writes { written } else { read }).insert(new.object.clone());
        *end = None;
    }

    /// Notes that the use which has begun on `queue` is queued, so that nothing waits for later work there.
    pub(super) fn mark_end(&mut self, queue: &Queue) {
        if let Some(uses) = self.on(queue) {
            uses.end = queue.record_event().ok();
        }
    }

    /// Forgets the uses on a queue that the home queue has waited for.
    #[cfg(feature = "fields")]
    pub(super) fn forget(&mut self, queue: &Queue) {
        self.0.retain(|uses| uses.queue != *queue);
    }

    fn on(&mut self, queue: &Queue) -> Option<&mut UsesOnQueue> {
        self.0.iter_mut().find(|uses| uses.queue == *queue)
    }
}
