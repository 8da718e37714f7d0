//! Where the bytes of a column or a face lie, and copying between such layouts.

use std::ptr::NonNull;

use smallvec::SmallVec;

/// One level of repetition: `count` copies of the level inside, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Repeat {
    pub(super) count: usize,
    pub(super) stride: usize,
}

/// Equal runs of bytes at regular distances.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Strides {
    pub(super) run: usize,
    /// Innermost first. Empty if there is just one run.
    pub(super) repeats: SmallVec<[Repeat; 2]>,
}

/// A position in strided or contiguous memory.
pub(super) struct Cursor<'a> {
    start: NonNull<u8>,
    run: usize,
    repeats: &'a [Repeat],
    counters: SmallVec<[usize; 2]>,
    /// Where the current run begins, and how much of it is done.
    offset: usize,
    done: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn contiguous(start: NonNull<u8>) -> Self {
        let counters = SmallVec::new();
        Self { start, run: usize::MAX, repeats: &[], counters, offset: 0, done: 0 }
    }

    pub(super) fn strided(start: NonNull<u8>, strides: &'a Strides) -> Self {
        let counters = SmallVec::from_elem(0, strides.repeats.len());
        Self { start, run: strides.run, repeats: &strides.repeats, counters, offset: 0, done: 0 }
    }

    /// Steps over `bytes` bytes of the current run, and returns where they begin.
    #[inline]
    fn advance(&mut self, bytes: usize) -> *mut u8 {
        let here = self.start.as_ptr().wrapping_add(self.offset + self.done);
        self.done += bytes;
        if self.done == self.run {
            self.done = 0;
            for (counter, repeat) in self.counters.iter_mut().zip(self.repeats) {
                if *counter + 1 < repeat.count {
                    *counter += 1;
                    self.offset += repeat.stride;
                    break;
                }
                self.offset -= *counter * repeat.stride;
                *counter = 0;
            }
        }
        here
    }
}

/// Copies `bytes` bytes in the order of the two layouts.
///
/// # Safety
///
/// The first `bytes` bytes of `from` must be readable, and those of `to` writable and disjoint
/// from them.
pub(super) unsafe fn copy(mut from: Cursor<'_>, mut to: Cursor<'_>, mut bytes: usize) {
    while bytes > 0 {
        let step = bytes.min(from.run - from.done).min(to.run - to.done);
        let (from, to) = (from.advance(step), to.advance(step));
        // SAFETY: `step` bytes lie within the current run of each side.
        unsafe {
            // A column is one number per run, too little for a call to `memcpy`.
            match step {
                4 => to.copy_from_nonoverlapping(from, 4),
                8 => to.copy_from_nonoverlapping(from, 8),
                _ => to.copy_from_nonoverlapping(from, step),
            }
        }
        bytes -= step;
    }
}
