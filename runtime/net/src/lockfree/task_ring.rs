//! A bounded queue of tasks from one thread to one other.
//!
//! Each slot carries a stamp, which marks it as full, in the cache line that holds a short task, so that such a
//! task costs one line transfer. The usual ring, with a shared tail index, costs two in a row.
//!
//! The stamp also says where the task's data is, so that the consumer can ask for that without following pointers first.
//! In a burst it would still wait for each slot in turn, and then for its task's blocks. So it asks for those ahead.

use std::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use super::sync::{Arc, AtomicUsize, Ordering, UnsafeCell};
use charmeuse_memory::{BlockHint, Leaving, Task, prefetch, read_task, write_task};

/// How many tasks ahead the consumer asks for a slot, and for the blocks of the task in one.
const SLOTS_AHEAD: usize = 8;
const BLOCKS_AHEAD: usize = 4;
/// The bit of a stamp that differs from one lap of the ring to the next. It is set in the first, since a new slot has 0.
const LAP: usize = 1;
/// The bit of a stamp which says that the ring has a hint for a second block of its task.
const HAS_SECOND_BLOCK: usize = 2;
const _: () = assert!((LAP | HAS_SECOND_BLOCK) >> BlockHint::SPARE_BITS == 0);

/// The space for one task, which is full when its stamp has the [`LAP`] of its position. The stamp is also the
/// [`BlockHint`] for the task's data.
#[repr(C, align(128))]
struct TaskSlot {
    stamp: AtomicUsize,
    value: UnsafeCell<MaybeUninit<Task>>,
}

/// The memory that a [`Producer`] and a [`Consumer`] share.
struct Ring {
    /// The slots, of which there are a power of two.
    slots: Box<[TaskSlot]>,
    /// For each slot, the [`BlockHint`] for its task's other block, if it has two.
    second_blocks: Box<[AtomicUsize]>,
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
    fn second_block(&self, position: usize) -> &AtomicUsize {
        &self.second_blocks[position & (self.second_blocks.len() - 1)]
    }

    /// The [`LAP`] bit of the task at `position`.
    #[inline(always)]
    fn lap(&self, position: usize) -> usize {
        usize::from(position & self.slots.len() == 0)
    }

    /// The stamp of the task at `position`, if that has been written. The answer is right only for a position that is
    /// less than a lap ahead of `popped`, since the slot then has either that task or the one of the lap before.
    #[inline(always)]
    fn stamp(&self, position: usize) -> Option<usize> {
        let stamp = self.slot(position).stamp.load(Ordering::Acquire);
        (stamp & LAP == self.lap(position)).then_some(stamp)
    }

    /// Prefetches a later slot, and the blocks of the task that is [`BLOCKS_AHEAD`] after `position`. If that task has not been
    /// written yet, it prefetches the data of the one at `position`, which has this stamp. A slot that the producer has not
    /// reached is in this core's cache already. In a tiny ring it may mistake the task, which costs only a useless prefetch.
    #[inline(always)]
    fn look_ahead(&self, position: usize, stamp: usize) {
        let [far, near] = [SLOTS_AHEAD, BLOCKS_AHEAD].map(|ahead| position.wrapping_add(ahead));
        let slot = std::ptr::from_ref(self.slot(far));
        prefetch(slot);
        prefetch(slot.wrapping_byte_add(size_of::<TaskSlot>() / 2));
        let later = self.stamp(near);
        let data = BlockHint(later.unwrap_or(stamp));
        if data.is_some() {
            data.prefetch();
            if later.is_some_and(|stamp| stamp & HAS_SECOND_BLOCK != 0) {
                prefetch(self.second_block(far.wrapping_add(BLOCKS_AHEAD)));
                BlockHint(self.second_block(near).load(Ordering::Relaxed)).prefetch();
            }
        }
    }

    /// # Safety
    ///
    /// Only one thread at a time may pop.
    #[inline]
    unsafe fn pop(&self) -> Option<Task> {
        let position = self.popped.load(Ordering::Relaxed);
        self.look_ahead(position, self.stamp(position)?);
        let slot = self.slot(position);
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
    let second_blocks = (0..capacity).map(|_| AtomicUsize::new(0)).collect();
    let ring =
        Arc::new(Ring { slots, second_blocks, popped: CachePadded::new(AtomicUsize::new(0)) });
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
        let (slot, mut stamp) = (self.ring.slot(position), self.ring.lap(position));
        // SAFETY: the consumer has taken the slot's last task, and waits for the stamp.
        slot.value.with_mut(|room| unsafe { write_task(task, room.cast()) });
        if let Some(Leaving([data, second])) = Leaving::take() {
            stamp |= data.0 & !(LAP | HAS_SECOND_BLOCK);
            if second.is_some() {
                self.ring.second_block(position).store(second.0, Ordering::Relaxed);
                stamp |= HAS_SECOND_BLOCK;
            }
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
        self.ring.stamp(self.ring.popped.load(Ordering::Relaxed)).is_none()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Task> {
        // SAFETY: this is the only consumer, and it is exclusively borrowed.
        unsafe { self.ring.pop() }
    }
}
