//! Where the bytes of a column or a face lie, and copying between such layouts.

use std::ptr::NonNull;

use smallvec::SmallVec;

/// One level of repetition: `count` copies of the level inside, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Repeat {
    pub(crate) count: usize,
    pub(crate) stride: usize,
}

/// Equal runs of bytes at regular distances.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Strides {
    /// The bytes in each run.
    pub(crate) run: usize,
    /// The levels of repetition, innermost first. There are none if there is just one run.
    pub(crate) repeats: SmallVec<[Repeat; 2]>,
}

/// A position in strided or contiguous memory.
pub(crate) struct Cursor<'a> {
    start: NonNull<u8>,
    run: usize,
    repeats: &'a [Repeat],
    counters: SmallVec<[usize; 2]>,
    /// Where the current run begins, and how much of it is done.
    offset: usize,
    done: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn contiguous(start: NonNull<u8>) -> Self {
        let counters = SmallVec::new();
        Self { start, run: usize::MAX, repeats: &[], counters, offset: 0, done: 0 }
    }

    pub(crate) fn strided(start: NonNull<u8>, strides: &'a Strides) -> Self {
        let counters = SmallVec::from_elem(0, strides.repeats.len());
        Self { start, run: strides.run, repeats: &strides.repeats, counters, offset: 0, done: 0 }
    }

    /// How many pieces of `bytes` bytes lie ahead at one distance from each other, and that distance.
    /// The current run must have room for one.
    #[inline]
    fn ahead(&self, bytes: usize) -> Repeat {
        match self.repeats.first() {
            Some(inner) if bytes == self.run => {
                Repeat { count: inner.count - self.counters[0], stride: inner.stride }
            }
            _ => Repeat { count: (self.run - self.done) / bytes, stride: bytes },
        }
    }

    /// Steps over `count` of the pieces that [`ahead`](Self::ahead) found, and returns where the first
    /// begins.
    #[inline]
    fn skip(&mut self, bytes: usize, count: usize) -> *mut u8 {
        let Some(inner) = self.repeats.first().filter(|_| bytes == self.run) else {
            return self.advance(bytes * count);
        };
        self.counters[0] += count - 1;
        self.offset += (count - 1) * inner.stride;
        self.advance(bytes).wrapping_sub((count - 1) * inner.stride)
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
/// The first `bytes` bytes of `from` must be readable, and those of `to` writable and disjoint from them.
pub(crate) unsafe fn copy_strided(mut from: Cursor<'_>, mut to: Cursor<'_>, mut bytes: usize) {
    while bytes > 0 {
        let step = bytes.min(from.run - from.done).min(to.run - to.done);
        let (read, written) = (from.ahead(step), to.ahead(step));
        let count = read.count.min(written.count).min(bytes / step);
        let (from, to) = (from.skip(step, count), to.skip(step, count));
        // The loop is kept tight, so that the cache misses of a column overlap.
        let pieces = |step| {
            for at in 0..count {
                // SAFETY: each piece lies within a run of each side, for which the caller vouches.
                unsafe {
                    to.add(at * written.stride)
                        .copy_from_nonoverlapping(from.add(at * read.stride), step)
                }
            }
        };
        // A column is one number per run, too little for a call to `memcpy`.
        match step {
            4 => pieces(4),
            8 => pieces(8),
            _ => pieces(step),
        }
        bytes -= step * count;
    }
}
