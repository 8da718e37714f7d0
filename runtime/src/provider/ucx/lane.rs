//! A bounded queue of frames from one process to another, in memory that both have mapped.
//!
//! Each frame takes a slot: a cache line with its sequence number, its length and, if it is short,
//! its bytes. So a short frame costs one line transfer. Longer ones lie in a ring of bytes beside
//! the slots, where they are copied in one piece.

use crossbeam_utils::CachePadded;

use super::sync::{AtomicU32, Bytes, Ordering};

const CACHE_LINE: usize = 64;
const SHORT: usize = 56;

#[repr(C, align(64))]
struct Slot {
    /// How many frames had been written, this one included.
    stamp: AtomicU32,
    len: AtomicU32,
    bytes: Bytes<SHORT>,
}

/// `SLOTS` and `BULK` are powers of two. All zeros are an empty lane.
#[repr(C)]
pub(super) struct Lane<const SLOTS: usize, const BULK: usize> {
    read: CachePadded<Counts<AtomicU32>>,
    slots: [Slot; SLOTS],
    bulk: Bytes<BULK>,
}

// SAFETY: a frame's bytes are the writer's until its slot is stamped, and then the reader's until
// `read` passes them.
unsafe impl<const SLOTS: usize, const BULK: usize> Sync for Lane<SLOTS, BULK> {}

/// How much has gone through, wrapping.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Counts<T> {
    frames: T,
    bulk: T,
}

/// The writer's own record of how far it is.
#[derive(Default)]
pub(super) struct Position {
    written: Counts<u32>,
    /// As it last saw them.
    read: Counts<u32>,
}

/// How much of the bulk ring a frame takes.
#[inline]
fn bulk_for(len: usize) -> usize {
    if len <= SHORT { 0 } else { len.next_multiple_of(CACHE_LINE) }
}

impl<const SLOTS: usize, const BULK: usize> Lane<SLOTS, BULK> {
    #[inline]
    fn slot(&self, position: u32) -> &Slot {
        const { assert!(SLOTS.is_power_of_two() && BULK.is_power_of_two()) };
        &self.slots[position as usize % SLOTS]
    }

    /// Writes `frame` if there is room, and tells whether there was.
    ///
    /// # Safety
    ///
    /// All writes to a lane must use one and the same position.
    #[inline]
    pub(super) unsafe fn write(
        &self,
        Position { written, read }: &mut Position,
        frame: &[u8],
    ) -> bool {
        let bulk = bulk_for(frame.len());
        let fits = |read: &Counts<u32>| {
            (written.frames.wrapping_sub(read.frames) as usize) < SLOTS
                && written.bulk.wrapping_sub(read.bulk) as usize + bulk <= BULK
        };
        if !fits(read) {
            read.frames = self.read.frames.load(Ordering::Acquire);
            read.bulk = self.read.bulk.load(Ordering::Acquire);
            if !fits(read) {
                return false;
            }
        }
        let slot = self.slot(written.frames);
        // SAFETY: the reader has passed the slot, and this much of the bulk ring.
        unsafe {
            if bulk == 0 {
                slot.bytes.write(0, frame);
            } else {
                let start = written.bulk as usize % BULK;
                let (first, wrapped) = frame.split_at(frame.len().min(BULK - start));
                self.bulk.write(start, first);
                self.bulk.write(0, wrapped);
            }
        }
        written.frames = written.frames.wrapping_add(1);
        written.bulk = written.bulk.wrapping_add(bulk as u32);
        slot.len.store(frame.len() as u32, Ordering::Relaxed);
        slot.stamp.store(written.frames, Ordering::Release);
        true
    }

    /// For the reader.
    #[inline]
    pub(super) fn has_frame(&self) -> bool {
        let position = self.read.frames.load(Ordering::Relaxed);
        self.slot(position).stamp.load(Ordering::Acquire) == position.wrapping_add(1)
    }

    /// Replaces `frame` with the next one, and tells whether there was one.
    ///
    /// # Safety
    ///
    /// Only one thread at a time may read.
    #[inline]
    pub(super) unsafe fn read(&self, frame: &mut Vec<u8>) -> bool {
        if !self.has_frame() {
            return false;
        }
        let position = self.read.frames.load(Ordering::Relaxed);
        let slot = self.slot(position);
        let len = slot.len.load(Ordering::Relaxed) as usize;
        frame.clear();
        // SAFETY: the stamp has handed the slot and its bulk to the reader.
        unsafe {
            if len <= SHORT {
                // A copy of fixed size needs no call.
                slot.bytes.append_to(frame, 0..SHORT);
                frame.truncate(len);
            } else {
                let passed = self.read.bulk.load(Ordering::Relaxed);
                let start = passed as usize % BULK;
                self.bulk.append_to(frame, start..BULK.min(start + len));
                self.bulk.append_to(frame, 0..len - frame.len());
                self.read.bulk.store(passed.wrapping_add(bulk_for(len) as u32), Ordering::Release);
            }
        }
        self.read.frames.store(position.wrapping_add(1), Ordering::Release);
        true
    }

    /// An empty lane and its writer's position, just before both counts wrap.
    #[cfg(test)]
    #[allow(dead_code, reason = "only the loom tests' copy of this module uses it")]
    pub(super) fn about_to_wrap() -> (Self, Position) {
        let Counts { frames, bulk } = Counts { frames: u32::MAX, bulk: 0_u32.wrapping_sub(64) };
        let slot = |_| Slot { stamp: frames.into(), len: 0.into(), bytes: Bytes::default() };
        let read = CachePadded::new(Counts { frames: frames.into(), bulk: bulk.into() });
        let position = Position { written: Counts { frames, bulk }, read: Counts { frames, bulk } };
        (Self { read, slots: std::array::from_fn(slot), bulk: Bytes::default() }, position)
    }
}
