//! The sizes of this system's pages. They are 4 KiB and 2 MiB on x86, but 64 KiB and 512 MiB on many ARM servers.

use std::sync::LazyLock;

use crate::element::LARGEST_ALIGNMENT;

/// The file in which the kernel gives the size of a transparent huge page.
const HUGE_PAGE_FILE: &str = "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size";

/// The size of an ordinary page and of a huge one, in bytes. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageSizes {
    pub(crate) page: usize,
    pub(crate) huge: usize,
}

impl PageSizes {
    pub(crate) fn of_system() -> Self {
        static SIZES: LazyLock<PageSizes> = LazyLock::new(|| {
            // SAFETY: `sysconf` has no preconditions. rustix's own way to ask crashes under valgrind.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
            let huge = if cfg!(miri) { None } else { std::fs::read_to_string(HUGE_PAGE_FILE).ok() };
            PageSizes::new(page.try_into().expect("Linux knows its page size"), huge.as_deref())
        });
        *SIZES
    }

    /// `huge` is the text of the kernel's file, which a container may hide. A huge page is then taken to be
    /// what one page of 8-byte page table entries maps, as on x86 and ARM.
    pub(crate) fn new(page: usize, huge: Option<&str>) -> Self {
        let huge = huge.and_then(|text| text.trim().parse::<usize>().ok());
        let huge = huge.filter(|&huge| huge.is_power_of_two() && huge > page);
        Self { page, huge: huge.unwrap_or(page * (page / 8)) }
    }

    /// The alignment of a pool's block: the largest kind of page that it fills, so that registering it pins
    /// few pages and the kernel can give it huge ones. A block smaller than a page shares one with others.
    pub(crate) fn alignment(self, bytes: usize) -> usize {
        let filled = [self.huge, self.page].into_iter().find(|&page| bytes >= page);
        filled.unwrap_or(0).max(LARGEST_ALIGNMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1 << 10;
    const MIB: usize = 1 << 20;

    #[test]
    fn a_huge_page_is_what_the_kernel_says_or_else_follows_from_the_page() {
        assert_eq!(PageSizes::new(64 * KIB, Some("2097152\n")).huge, 2 * MIB);
        for unknown in [None, Some(""), Some("0\n")] {
            let huge = [4, 16, 64].map(|page| PageSizes::new(page * KIB, unknown).huge);
            assert_eq!(huge, [2 * MIB, 32 * MIB, 512 * MIB]);
        }
    }

    #[test]
    fn a_block_is_aligned_to_the_largest_page_that_it_fills() {
        let sizes = [4 * KIB, 60 * KIB, 64 * KIB, 2 * MIB, 512 * MIB];
        let alignments = |page| sizes.map(|size| PageSizes::new(page, None).alignment(size));
        assert_eq!(alignments(4 * KIB), [4 * KIB, 4 * KIB, 4 * KIB, 2 * MIB, 2 * MIB]);
        assert_eq!(alignments(64 * KIB), [4 * KIB, 4 * KIB, 64 * KIB, 64 * KIB, 512 * MIB]);
    }
}
