//! A bounded queue of tasks from one thread to one other.
//!
//! Each slot carries its own sequence number in the cache line that holds a short task, so that such a
//! task costs one line transfer. The usual ring, with a shared tail index, costs two in a row.
//!
//! In a burst the consumer would still wait for each slot in turn, and then for the blocks that its task owns. So it asks for those ahead.

use std::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use super::sync::{Arc, AtomicUsize, Ordering, UnsafeCell};
use charmeuse_memory::{Leaving, Task, prefetch, read_task, write_task};

/// How many tasks ahead the consumer asks for a slot, and for the blocks of the task in one.
const SLOTS_AHEAD: usize = 8;
const BLOCKS_AHEAD: usize = 4;
/// The bit of a stamp which says that the ring has its task's [`Leaving`] blocks.
const HAS_BLOCKS: usize = 1;

/// The stamp of the task at `position`, without [`HAS_BLOCKS`]. It differs from those of the slot's other laps, and from a new slot's 0.
#[inline(always)]
fn stamp(position: usize) -> usize {
    position.wrapping_add(1) << 1
}

/// The space for one task, which is full when it has the [`stamp`] of its position.
#[repr(C, align(128))]
struct TaskSlot {
    stamp: AtomicUsize,
    value: UnsafeCell<MaybeUninit<Task>>,
}

/// The memory that a [`Producer`] and a [`Consumer`] share.
struct Ring {
    /// The slots, of which there are a power of two.
    slots: Box<[TaskSlot]>,
    /// For each slot, the words of its task's [`Leaving`].
    blocks: Box<[[AtomicUsize; 2]]>,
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
        let slot = self.slot(position);
        (slot.stamp.load(Ordering::Acquire) & !HAS_BLOCKS == stamp(position))
            .then_some((position, slot))
    }

    #[inline]
    fn blocks(&self, position: usize) -> &[AtomicUsize; 2] {
        &self.blocks[position & (self.blocks.len() - 1)]
    }

    /// Asks for the memory of the tasks after `position`. A slot that the producer has not reached is in this core's cache already.
    #[inline(always)]
    fn look_ahead(&self, position: usize) {
        let [far, near] = [SLOTS_AHEAD, BLOCKS_AHEAD].map(|ahead| position.wrapping_add(ahead));
        let slot = std::ptr::from_ref(self.slot(far));
        prefetch(slot);
        prefetch(slot.wrapping_byte_add(size_of::<TaskSlot>() / 2));
        if self.slot(near).stamp.load(Ordering::Relaxed) == stamp(near) | HAS_BLOCKS {
            prefetch(self.blocks(far));
            Leaving(self.blocks(near).each_ref().map(|it| it.load(Ordering::Relaxed))).prefetch();
        }
    }

    /// # Safety
    ///
    /// Only one thread at a time may pop.
    #[inline]
    unsafe fn pop(&self) -> Option<Task> {
        let (position, slot) = self.front()?;
        self.look_ahead(position);
        // SAFETY: the stamp says that the value is written, and `popped` that it is not yet taken.
        let value = slot.value.with_mut(|value| unsafe { read_task(value.cast()) });
        self.popped.store(position.wrapping_add(1), Ordering::Release);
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
    let blocks = (0..capacity).map(|_| [0; 2].map(AtomicUsize::new)).collect();
    let ring = Arc::new(Ring { slots, blocks, popped: CachePadded::new(AtomicUsize::new(0)) });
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
        (self.pushed != self.limit).then(|| Vacancy { ring: &self.ring, pushed: &mut self.pushed })
    }
}

/// A free slot. Filling it cannot fail, so the compiler builds the task right there.
pub(crate) struct Vacancy<'a> {
    ring: &'a Ring,
    pushed: &'a mut usize,
}

impl Vacancy<'_> {
    #[inline(always)]
    pub(crate) fn fill(self, task: Task) {
        let position = std::mem::replace(self.pushed, self.pushed.wrapping_add(1));
        let (slot, mut stamp) = (self.ring.slot(position), stamp(position));
        // SAFETY: the consumer has taken the slot's last task, and waits for the stamp.
        slot.value.with_mut(|room| unsafe { write_task(task, room.cast()) });
        if let Some(Leaving(words)) = Leaving::take() {
            self.ring
                .blocks(position)
                .iter()
                .zip(words)
                .for_each(|(place, word)| place.store(word, Ordering::Relaxed));
            stamp |= HAS_BLOCKS;
        }
        slot.stamp.store(stamp, Ordering::Release);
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
