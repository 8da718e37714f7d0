//! Fetches the memory of the messages that wait, while earlier ones run.
//!
//! A cache line that another core has written takes as long to come as ten short messages take to run. So a thread that packs a message
//! notes which blocks [leave](Leaving) with it, and its receiver asks for those a few messages ahead.

use std::cell::Cell;

const LINE: usize = 64;
/// The most lines of one block that are fetched ahead. The processor notices a longer read by itself.
const MOST_LINES: usize = 16;

/// Asks for the cache line at `address`, to read it. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::asm!("prefetcht0 [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
    };
    // SAFETY: as above.
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
    };
    _ = address;
}

/// Asks for the beginning of some bytes that another core may have written, and that will soon be copied.
#[inline]
pub(crate) fn prefetch_bytes(start: *const u8, bytes: usize) {
    (0..bytes.min(4 << 10)).step_by(LINE).for_each(|offset| prefetch(start.wrapping_add(offset)));
}

/// As [`prefetch`], and takes the line away from other cores.
#[inline(always)]
fn prefetch_to_write<T>(address: *const T) {
    // SAFETY: a prefetch changes nothing that a program can see, and never faults.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
    };
    // SAFETY: as above.
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
    };
    _ = address;
}

/// The last two blocks that a message takes to another thread. This is only a hint, so any value is harmless.
///
/// Each word is the address of a block's first line plus its number of lines, or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Leaving(pub [usize; 2]);

thread_local!(static LEAVING: Cell<Leaving> = const { Cell::new(Leaving([0; 2])) });

impl Leaving {
    /// Notes a block of the message that this thread is packing. The receiver will take it out of this core's cache.
    #[inline]
    pub(crate) fn note<T>(start: *const T, bytes: usize) {
        let lines = bytes.div_ceil(LINE).min(MOST_LINES);
        LEAVING.set(Self([start.addr() / LINE * LINE + lines, LEAVING.get().0[0]]));
    }

    /// Takes the notes for the message that has just been packed, if there are any.
    #[inline(always)]
    pub fn take() -> Option<Self> {
        (LEAVING.get().0[0] != 0).then(|| LEAVING.take())
    }

    /// Asks for the blocks. The receiver reads them, and then fills them with a message of its own.
    #[inline]
    pub fn prefetch(self) {
        self.lines().for_each(|line| prefetch_to_write(std::ptr::without_provenance::<u8>(line)));
    }

    #[inline(always)]
    fn lines(self) -> impl Iterator<Item = usize> {
        let lines_of = |word: usize| {
            (0..word % LINE).map(move |line| (word / LINE).wrapping_add(line).wrapping_mul(LINE))
        };
        self.0.into_iter().flat_map(lines_of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_two_blocks_are_taken_once() {
        for (address, bytes) in [(0x1000, 1), (0x2000, 65), (0x3000, 1 << 20)] {
            Leaving::note(std::ptr::without_provenance::<u8>(address), bytes);
        }
        let leaving = Leaving::take().unwrap();
        leaving.prefetch();
        assert!(leaving.lines().eq((0x3000..0x3400).step_by(LINE).chain([0x2000, 0x2040])));
        assert_eq!(Leaving::take(), None);
    }
}
