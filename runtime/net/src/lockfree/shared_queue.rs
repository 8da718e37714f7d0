//! A bounded queue of frames from any number of processes to one: a [`FrameRing`] whose writers take turns.
//!
//! A writer only ever tries the lock, so one that has lost its core delays the others and blocks none. The reader takes
//! no lock. Zeroed memory is a valid empty queue.

use crossbeam_utils::CachePadded;

use super::frame_ring::{FrameRing, WritePosition};
use super::sync::{AtomicBool, Ordering, UnsafeCell};

/// The position that all writers use, and its lock.
#[repr(C)]
struct Writers {
    is_locked: AtomicBool,
    position: UnsafeCell<WritePosition>,
}

/// A queue of `SLOTS` frames and `BULK` further bytes.
#[repr(C)]
pub(crate) struct SharedQueue<const SLOTS: usize, const BULK: usize> {
    writers: CachePadded<Writers>,
    ring: FrameRing<SLOTS, BULK>,
}

// SAFETY: the position is used only under its lock, and the ring is `Sync`.
unsafe impl<const SLOTS: usize, const BULK: usize> Sync for SharedQueue<SLOTS, BULK> {}

/// The outcome of an attempt to write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attempt {
    Written,
    Full,
    /// Another writer has the lock.
    Contended,
}

impl<const SLOTS: usize, const BULK: usize> SharedQueue<SLOTS, BULK> {
    pub(crate) fn try_write(&self, head: &[u8], tail: &[u8]) -> Attempt {
        let Writers { is_locked, position } = &*self.writers;
        if is_locked.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return Attempt::Contended;
        }
        // SAFETY: the lock gives this writer the ring's only position.
        let fits =
            position.with_mut(|position| unsafe { self.ring.write(&mut *position, head, tail) });
        is_locked.store(false, Ordering::Release);
        if fits { Attempt::Written } else { Attempt::Full }
    }

    /// Whether the reader has a frame to read.
    #[inline]
    pub(crate) fn has_frame(&self) -> bool {
        self.ring.has_frame()
    }

    /// As [`FrameRing::read`].
    ///
    /// # Safety
    ///
    /// Only one thread at a time may read.
    pub(crate) unsafe fn read(&self, head: &mut Vec<u8>, tail: &mut Vec<u8>) -> bool {
        // SAFETY: the caller is the only reader.
        unsafe { self.ring.read(head, tail) }
    }

    /// An empty queue, just before its counts wrap.
    #[cfg(test)]
    #[allow(dead_code, reason = "only the copy that is built on loom's primitives uses it")]
    pub(crate) fn about_to_wrap() -> Self {
        let (ring, position) = FrameRing::about_to_wrap();
        let writers =
            Writers { is_locked: AtomicBool::new(false), position: UnsafeCell::new(position) };
        Self { writers: CachePadded::new(writers), ring }
    }
}
