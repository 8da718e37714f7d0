//! Fetches the memory of the messages that wait, while earlier ones run.
//!
//! A cache line that another core has written takes as long to come as ten short messages take to run. So a thread that packs a message
//! notes which blocks [leave](Leaving) with it, and its receiver asks for those a few messages ahead.
//! Outside a burst, it asks for the message's data as soon as it sees the message.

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
pub(crate) fn prefetch_to_write<T>(address: *const T) {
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

/// What the receiver of a message does with a block.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BlockUse {
    /// It only reads the block.
    Read = 0,
    /// It reads the block, and then writes it: it frees it, or fills it with a message of its own.
    TakeOver = 1,
}

/// Where a block is, as a hint for a prefetch, so any value is harmless.
///
/// From the top, its bits are the number of the block's first line, how many lines to fetch, its `BlockUse`, and
/// [`SPARE_BITS`](Self::SPARE_BITS) that mean nothing. All zeros are no block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BlockHint(pub usize);

impl BlockHint {
    /// How many of the lowest bits are zero in a new hint, and are ignored in any.
    pub const SPARE_BITS: u32 = 2;
    const COUNT_BITS: u32 = MOST_LINES.ilog2() + 1;

    #[inline]
    fn new(address: usize, bytes: usize, usage: BlockUse) -> Self {
        let lines = bytes.div_ceil(LINE).min(MOST_LINES);
        Self(
            (((address / LINE) << Self::COUNT_BITS | lines) << 1 | usage as usize)
                << Self::SPARE_BITS,
        )
    }

    /// Whether this names a block.
    #[inline(always)]
    pub fn is_some(self) -> bool {
        self.0 >> Self::SPARE_BITS != 0
    }

    /// Asks for the block.
    #[inline]
    pub fn prefetch(self) {
        let lines = self.lines().map(std::ptr::without_provenance::<u8>);
        match self.0 >> Self::SPARE_BITS & 1 == BlockUse::TakeOver as usize {
            true => lines.for_each(prefetch_to_write),
            false => lines.for_each(prefetch),
        }
    }

    #[inline(always)]
    fn lines(self) -> impl Iterator<Item = usize> {
        let word = self.0 >> (Self::SPARE_BITS + 1);
        let (first, count) = (word >> Self::COUNT_BITS, word % (1 << Self::COUNT_BITS));
        (first..first + count).map(|line| line * LINE)
    }
}

/// The last two blocks that were noted for a message to another thread, the later one first. A buffer notes its data last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Leaving(pub [BlockHint; 2]);

thread_local!(static LEAVING: Cell<Leaving> = const { Cell::new(Leaving([BlockHint(0); 2])) });

impl Leaving {
    /// Notes a block of the message that this thread is packing.
    #[inline]
    pub(crate) fn note<T>(start: *const T, bytes: usize, usage: BlockUse) {
        LEAVING.set(Self([BlockHint::new(start.addr(), bytes, usage), LEAVING.get().0[0]]));
    }

    /// Takes the notes for the message that has just been packed, if there are any.
    #[inline(always)]
    pub fn take() -> Option<Self> {
        LEAVING.get().0[0].is_some().then(|| LEAVING.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_two_blocks_are_taken_once() {
        for (address, bytes) in [(0x1000, 1), (0x2000, 65), (0x3000, 1 << 20)] {
            Leaving::note(std::ptr::without_provenance::<u8>(address), bytes, BlockUse::Read);
        }
        let Leaving([last, before]) = Leaving::take().unwrap();
        assert!(last.lines().eq((0x3000..0x3400).step_by(LINE)));
        assert!(BlockHint(before.0 | 3).lines().eq([0x2000, 0x2040]));
        assert_eq!(Leaving::take(), None);
        [last, BlockHint(usize::MAX)].into_iter().for_each(BlockHint::prefetch);
    }
}
