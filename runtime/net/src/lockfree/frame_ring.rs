//! A bounded queue of frames from one process to another, in memory that both have mapped.
//!
//! Each frame takes a slot: a cache line with its sequence number, its lengths and, if it is short,
//! its head. So a short frame costs one line transfer. Tails and longer heads lie in a ring of *bulk*
//! bytes beside the slots. There is one writer and one reader, and zeroed memory is a valid empty ring.

use charmeuse_memory::prefetch;
use crossbeam_utils::CachePadded;

use super::sync::{AtomicU32, Bytes, Ordering};

const CACHE_LINE: usize = 64;
const SHORT: usize = 56;
/// How many slots, and how many bulk bytes, the reader asks for ahead. Those that the writer has not reached are in its cache already.
const SLOTS_AHEAD: u32 = 4;
const BULK_AHEAD: usize = 1024;

/// One frame's entry in the ring, which fills a cache line: its stamp, its lengths and a short head.
#[repr(C, align(64))]
struct FrameSlot {
    /// How many frames had been written, this one included.
    stamp: AtomicU32,
    /// The head's length, and in the upper bits the tail's.
    lens: AtomicU32,
    bytes: Bytes<SHORT>,
}

/// A ring of `SLOTS` frames and `BULK` further bytes. Both are powers of two.
#[repr(C)]
pub(crate) struct FrameRing<const SLOTS: usize, const BULK: usize> {
    read: CachePadded<Counts<AtomicU32>>,
    slots: [FrameSlot; SLOTS],
    bulk: Bytes<BULK>,
}

// SAFETY: a frame's bytes are the writer's until its slot is stamped, and then the reader's until
// `read` passes them.
unsafe impl<const SLOTS: usize, const BULK: usize> Sync for FrameRing<SLOTS, BULK> {}

/// The numbers of frames and of bulk bytes that have been written or read. Both wrap.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Counts<T> {
    frames: T,
    bulk: T,
}

/// The writer's record of how far it is in a ring. Zeros are the position in a new one.
#[derive(Default)]
#[repr(C)]
pub(crate) struct WritePosition {
    written: Counts<u32>,
    /// The reader's counts, as the writer last loaded them.
    read: Counts<u32>,
}

/// How much of the bulk ring `len` bytes take.
#[inline]
fn padded(len: usize) -> usize {
    len.next_multiple_of(CACHE_LINE)
}

impl<const SLOTS: usize, const BULK: usize> FrameRing<SLOTS, BULK> {
    /// How many bits of a slot's `lens` are the head's. The others can count all of the bulk ring.
    const HEAD_BITS: u32 = u32::BITS - (BULK.ilog2() + 1);

    #[inline]
    fn slot(&self, position: u32) -> &FrameSlot {
        const {
            assert!(
                SLOTS.is_power_of_two() && BULK.is_power_of_two() && SHORT < 1 << Self::HEAD_BITS
            )
        };
        &self.slots[position as usize % SLOTS]
    }

    /// Writes a frame if there is room, and tells whether there was. A large ring never has room for a long head.
    ///
    /// # Safety
    ///
    /// All writes to a ring must use one and the same position.
    #[inline]
    pub(crate) unsafe fn write(
        &self,
        WritePosition { written, read }: &mut WritePosition,
        head: &[u8],
        tail: &[u8],
    ) -> bool {
        let bulk = padded(tail.len()) + if head.len() > SHORT { padded(head.len()) } else { 0 };
        if BULK >> Self::HEAD_BITS > 0 && head.len() >> Self::HEAD_BITS > 0 {
            return false;
        }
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
            if head.len() <= SHORT {
                slot.bytes.write(0, head);
            } else {
                self.write_bulk(&mut written.bulk, head);
            }
            if !tail.is_empty() {
                self.write_bulk(&mut written.bulk, tail);
            }
        }
        written.frames = written.frames.wrapping_add(1);
        slot.lens.store((tail.len() << Self::HEAD_BITS | head.len()) as u32, Ordering::Relaxed);
        slot.stamp.store(written.frames, Ordering::Release);
        true
    }

    /// # Safety
    ///
    /// The reader must have passed the part of the bulk ring that `bytes` take from `position` on.
    #[inline(never)]
    unsafe fn write_bulk(&self, position: &mut u32, bytes: &[u8]) {
        let start = *position as usize % BULK;
        let (first, wrapped) = bytes.split_at(bytes.len().min(BULK - start));
        // SAFETY: the caller has checked that this part of the bulk ring is the writer's.
        unsafe {
            self.bulk.write(start, first);
            self.bulk.write(0, wrapped);
        }
        *position = position.wrapping_add(padded(bytes.len()) as u32);
    }

    /// Whether the reader has a frame to read.
    #[inline]
    pub(crate) fn has_frame(&self) -> bool {
        let position = self.read.frames.load(Ordering::Relaxed);
        // Frames often come in pairs, such as a receipt and a reply. This way their lines cross together.
        prefetch(self.slot(position.wrapping_add(1)));
        self.slot(position).stamp.load(Ordering::Acquire) == position.wrapping_add(1)
    }

    /// Replaces `head` and `tail` with the next frame's, and tells whether there was one.
    ///
    /// # Safety
    ///
    /// Only one thread at a time may read.
    #[inline]
    pub(crate) unsafe fn read(&self, head: &mut Vec<u8>, tail: &mut Vec<u8>) -> bool {
        if !self.has_frame() {
            return false;
        }
        let position = self.read.frames.load(Ordering::Relaxed);
        let slot = self.slot(position);
        prefetch(self.slot(position.wrapping_add(SLOTS_AHEAD)));
        let lens = slot.lens.load(Ordering::Relaxed) as usize;
        let (head_len, tail_len) = (lens % (1 << Self::HEAD_BITS), lens >> Self::HEAD_BITS);
        head.clear();
        tail.clear();
        // SAFETY: the stamp has handed the slot and its bulk to the reader. The lengths come from another process,
        // but `append_to` checks each range.
        unsafe {
            if head_len <= SHORT {
                // A copy of fixed size needs no call.
                slot.bytes.append_to(head, 0..SHORT);
                head.truncate(head_len);
            } else {
                self.read_bulk(head, head_len);
            }
            if tail_len > 0 {
                self.read_bulk(tail, tail_len);
            }
        }
        self.read.frames.store(position.wrapping_add(1), Ordering::Release);
        true
    }

    /// # Safety
    ///
    /// The next `len` bytes must be the reader's.
    #[inline(never)]
    unsafe fn read_bulk(&self, bytes: &mut Vec<u8>, len: usize) {
        let position = self.read.bulk.load(Ordering::Relaxed);
        let start = position as usize % BULK;
        let first = len.min(BULK - start);
        bytes.reserve_exact(len);
        for line in (start..start + len.min(BULK_AHEAD)).step_by(CACHE_LINE) {
            prefetch((&raw const self.bulk).wrapping_byte_add((line + BULK_AHEAD) % BULK));
        }
        // SAFETY: a stamp has handed this part of the bulk ring to the caller, and `append_to` checks each range.
        unsafe {
            self.bulk.append_to(bytes, start..start + first);
            self.bulk.append_to(bytes, 0..len - first);
        }
        self.read.bulk.store(position.wrapping_add(padded(len) as u32), Ordering::Release);
    }

    /// An empty ring and its writer's position, just before both counts wrap.
    #[cfg(test)]
    pub(crate) fn about_to_wrap() -> (Self, WritePosition) {
        let Counts { frames, bulk } = Counts { frames: u32::MAX, bulk: 0_u32.wrapping_sub(64) };
        let slot = |_| FrameSlot { stamp: frames.into(), lens: 0.into(), bytes: Bytes::default() };
        let read = CachePadded::new(Counts { frames: frames.into(), bulk: bulk.into() });
        let position =
            WritePosition { written: Counts { frames, bulk }, read: Counts { frames, bulk } };
        (Self { read, slots: std::array::from_fn(slot), bulk: Bytes::default() }, position)
    }
}
