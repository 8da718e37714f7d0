//! A bounded queue of frames from one process to another, in memory that both have mapped.
//!
//! A frame takes whole cache lines, and the first carries its sequence number, so a short frame
//! costs one line transfer.

use crossbeam_utils::CachePadded;

use super::sync::{AtomicU32, Ordering, UnsafeCell};

const LINE_BYTES: usize = 56;

#[repr(C, align(64))]
struct Line {
    /// How many lines had been written, this one included.
    stamp: AtomicU32,
    /// In a frame's first line, its length.
    frame_len: AtomicU32,
    bytes: UnsafeCell<[u8; LINE_BYTES]>,
}

/// `LINES` is a power of two. All zeros are an empty lane.
#[repr(C)]
pub(super) struct Lane<const LINES: usize> {
    /// How many lines have been read.
    read: CachePadded<AtomicU32>,
    lines: [Line; LINES],
}

// SAFETY: a line's bytes are the writer's until its frame is stamped, and then the reader's until
// `read` passes it.
unsafe impl<const LINES: usize> Sync for Lane<LINES> {}

/// The writer's own record of how far it is.
#[derive(Default)]
pub(super) struct Position {
    written: u32,
    /// The last value of [`Lane::read`] that it saw.
    read: u32,
}

fn lines_for(frame_len: usize) -> usize {
    frame_len.div_ceil(LINE_BYTES).max(1)
}

impl<const LINES: usize> Lane<LINES> {
    #[inline]
    fn line(&self, position: u32) -> &Line {
        const { assert!(LINES.is_power_of_two()) };
        &self.lines[position as usize % LINES]
    }

    /// Writes `frame` if there is room, and tells whether there was.
    ///
    /// # Safety
    ///
    /// All writes to a lane must use one and the same position.
    #[inline]
    pub(super) unsafe fn write(&self, at: &mut Position, frame: &[u8]) -> bool {
        let count = lines_for(frame.len());
        let fits = |at: &Position| at.written.wrapping_sub(at.read) as usize + count <= LINES;
        if !fits(at) {
            at.read = self.read.load(Ordering::Acquire);
            if !fits(at) {
                return false;
            }
        }
        // The first line goes last: the reader is polling it.
        let (head, rest) = frame.split_at(frame.len().min(LINE_BYTES));
        let (first, mut position) = (at.written, at.written);
        for chunk in rest.chunks(LINE_BYTES) {
            position = position.wrapping_add(1);
            // SAFETY: the line is free.
            unsafe { self.fill(position, chunk) };
            // Keeps an old stamp from coming true again when the count wraps.
            self.line(position).stamp.store(position.wrapping_add(1), Ordering::Relaxed);
        }
        // SAFETY: the line is free.
        unsafe { self.fill(first, head) };
        self.line(first).frame_len.store(frame.len() as u32, Ordering::Relaxed);
        self.line(first).stamp.store(first.wrapping_add(1), Ordering::Release);
        at.written = position.wrapping_add(1);
        true
    }

    /// # Safety
    ///
    /// The line must be the writer's.
    #[inline]
    unsafe fn fill(&self, position: u32, chunk: &[u8]) {
        // SAFETY: the caller's promise.
        self.line(position).bytes.with_mut(|bytes| {
            match (unsafe { &mut *bytes }, chunk.try_into()) {
                (bytes, Ok(whole)) => *bytes = whole,
                (bytes, Err(_)) => bytes[..chunk.len()].copy_from_slice(chunk),
            }
        });
    }

    /// For the reader.
    #[inline]
    pub(super) fn has_frame(&self) -> bool {
        let position = self.read.load(Ordering::Relaxed);
        self.line(position).stamp.load(Ordering::Acquire) == position.wrapping_add(1)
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
        let mut position = self.read.load(Ordering::Relaxed);
        let len = self.line(position).frame_len.load(Ordering::Relaxed) as usize;
        frame.clear();
        for _ in 0..lines_for(len).min(LINES) {
            // SAFETY: the frame's stamp has handed its lines to the reader.
            self.line(position).bytes.with_mut(|bytes| frame.extend_from_slice(unsafe { &*bytes }));
            position = position.wrapping_add(1);
        }
        frame.truncate(len);
        self.read.store(position, Ordering::Release);
        true
    }

    /// An empty lane and its writer's position, after `used` lines have gone through.
    #[cfg(test)]
    pub(super) fn after(used: u32) -> (Self, Position) {
        let line = |_| Line {
            stamp: AtomicU32::new(used),
            frame_len: AtomicU32::new(0),
            bytes: UnsafeCell::new([0; LINE_BYTES]),
        };
        let read = CachePadded::new(AtomicU32::new(used));
        (Self { read, lines: std::array::from_fn(line) }, Position { written: used, read: used })
    }
}
