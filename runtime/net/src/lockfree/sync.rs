//! What the lock-free parts are built from. The loom tests build them again from loom's primitives.

use std::cell::Cell;
use std::ops::Range;
pub(super) use std::sync::Arc;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, fence};

/// The standard cell, with the interface of loom's.
#[repr(transparent)]
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(super) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(super) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// Bytes of which different threads may use different ranges at once.
#[repr(transparent)]
pub(super) struct Bytes<const N: usize>([Cell<u8>; N]);

impl<const N: usize> Bytes<N> {
    /// # Safety
    ///
    /// No other thread may use the range meanwhile.
    #[inline]
    pub(super) unsafe fn write(&self, start: usize, bytes: &[u8]) {
        let room = self.0[start..][..bytes.len()].as_ptr().cast::<u8>().cast_mut();
        // SAFETY: the range is in bounds and in cells, and the caller keeps other threads off it.
        unsafe { room.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// # Safety
    ///
    /// No other thread may write the range meanwhile.
    #[inline]
    pub(super) unsafe fn append_to(&self, bytes: &mut Vec<u8>, range: Range<usize>) {
        let cells = &self.0[range];
        // SAFETY: cells have the layout of their bytes, which do not change during this call.
        bytes.extend_from_slice(unsafe {
            std::slice::from_raw_parts(cells.as_ptr().cast(), cells.len())
        });
    }
}

impl<const N: usize> Default for Bytes<N> {
    fn default() -> Self {
        Self([const { Cell::new(0) }; N])
    }
}
