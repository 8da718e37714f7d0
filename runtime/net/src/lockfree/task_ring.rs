//! A bounded queue of tasks from one thread to one other.
//!
//! Each slot carries its own sequence number in the cache line that holds a short task, so that such a
//! task costs one line transfer. The usual ring, with a shared tail index, costs two in a row.

use std::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use super::sync::{Arc, AtomicUsize, Ordering, UnsafeCell};
use charmeuse_memory::{Task, read_task, write_task};

/// The space for one task, which is full when its stamp is one more than its position.
#[repr(C, align(128))]
struct TaskSlot {
    /// How many values had been pushed, this one included.
    stamp: AtomicUsize,
    value: UnsafeCell<MaybeUninit<Task>>,
}

/// The memory that a [`Producer`] and a [`Consumer`] share.
struct Ring {
    /// The slots, of which there are a power of two.
    slots: Box<[TaskSlot]>,
    /// How many tasks have been popped. The producer reads this once per lap.
    popped: CachePadded<AtomicUsize>,
}

// SAFETY: a slot's value is the producer's until it is stamped, and then the consumer's until
// `popped` passes it. Values only move.
unsafe impl Sync for Ring {}

impl Ring {
    #[inline]
    fn slot(&self, position: usize) -> &TaskSlot {
        &self.slots[position & (self.slots.len() - 1)]
    }

    #[inline]
    fn front(&self) -> Option<(usize, &TaskSlot)> {
        let position = self.popped.load(Ordering::Relaxed);
        let (next, slot) = (position.wrapping_add(1), self.slot(position));
        (slot.stamp.load(Ordering::Acquire) == next).then_some((next, slot))
    }

    /// # Safety
    ///
    /// Only one thread at a time may pop.
    #[inline]
    unsafe fn pop(&self) -> Option<Task> {
        let (next, slot) = self.front()?;
        // SAFETY: the stamp says that the value is written, and `popped` that it is not yet taken.
        let value = slot.value.with_mut(|value| unsafe { read_task(value.cast()) });
        self.popped.store(next, Ordering::Release);
        Some(value)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: both ends are gone, so no other thread pops.
        while unsafe { self.pop() }.is_some() {}
    }
}

pub(crate) fn task_ring(capacity: usize) -> (Producer, Consumer) {
    assert!(capacity.is_power_of_two());
    let slot =
        |_| TaskSlot { stamp: AtomicUsize::new(0), value: UnsafeCell::new(MaybeUninit::uninit()) };
    let slots = (0..capacity).map(slot).collect();
    let ring = Arc::new(Ring { slots, popped: CachePadded::new(AtomicUsize::new(0)) });
    (Producer { ring: ring.clone(), pushed: 0, limit: capacity }, Consumer { ring })
}

/// The sending end of a ring.
pub(crate) struct Producer {
    ring: Arc<Ring>,
    pushed: usize,
    /// Slots before this position are known to be free.
    limit: usize,
}

impl Producer {
    pub(crate) fn capacity(&self) -> usize {
        self.ring.slots.len()
    }

    /// How many tasks the consumer has yet to take.
    pub(crate) fn len(&self) -> usize {
        self.pushed.wrapping_sub(self.ring.popped.load(Ordering::Relaxed))
    }

    /// The next slot, unless the ring is full.
    #[inline]
    pub(crate) fn vacancy(&mut self) -> Option<Vacancy<'_>> {
        if self.pushed == self.limit {
            self.limit = self.ring.popped.load(Ordering::Acquire).wrapping_add(self.capacity());
        }
        (self.pushed != self.limit)
            .then(|| Vacancy { slot: self.ring.slot(self.pushed), pushed: &mut self.pushed })
    }
}

/// A free slot. Filling it cannot fail, so the compiler builds the task right there.
pub(crate) struct Vacancy<'a> {
    slot: &'a TaskSlot,
    pushed: &'a mut usize,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub(crate) fn fill(self, task: Task) {
        // SAFETY: the consumer has taken the slot's last task, and waits for the stamp.
        self.slot.value.with_mut(|room| unsafe { write_task(task, room.cast()) });
        *self.pushed = self.pushed.wrapping_add(1);
        self.slot.stamp.store(*self.pushed, Ordering::Release);
    }
}

/// The receiving end of a ring.
pub(crate) struct Consumer {
    ring: Arc<Ring>,
}

impl Consumer {
    #[cfg(test)]
    pub(crate) fn capacity(&self) -> usize {
        self.ring.slots.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ring.front().is_none()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Task> {
        // SAFETY: this is the only consumer, and it is exclusively borrowed.
        unsafe { self.ring.pop() }
    }
}
