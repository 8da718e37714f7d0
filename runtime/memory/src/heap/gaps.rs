//! [`Gaps`]: the free ranges of a heap, of which the best fit is found in logarithmic time.

use std::collections::BTreeSet;
use std::ops::Range;

use rangemap::RangeSet;

/// Free ranges, of which no two touch.
#[derive(Default)]
pub(super) struct Gaps {
    ranges: RangeSet<usize>,
    /// The length and the start of each of them.
    by_length: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// Takes `len` from the start of the shortest gap that has as much.
    pub(super) fn take(&mut self, len: usize) -> Option<Range<usize>> {
        let (room, start) = self.by_length.extract_if((len, 0).., |_| true).next()?;
        self.ranges.remove(start..start + len);
        self.by_length.extend((room > len).then_some((room - len, start + len)));
        Some(start..start + len)
    }

    /// Frees a range that is in no gap, and joins it to the gaps beside it. Returns the gap that it is in now.
    pub(super) fn add(&mut self, range: Range<usize>) -> Range<usize> {
        let beside = range.start.saturating_sub(1)..range.end + 1;
        for gap in self.ranges.overlapping(&beside) {
            self.by_length.remove(&(gap.len(), gap.start));
        }
        self.ranges.insert(range.clone());
        let gap = self.ranges.get(&range.start).expect("it has just been inserted").clone();
        self.by_length.insert((gap.len(), gap.start));
        gap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_fit_is_taken_and_freed_ranges_join_up() {
        let mut gaps = Gaps::default();
        [0..5, 6..8, 9..12].into_iter().for_each(|range| _ = gaps.add(range));
        assert_eq!([3, 6, 1].map(|len| gaps.take(len)), [Some(9..12), None, Some(6..7)]);
        [9..12, 5..6, 8..9, 6..7].into_iter().for_each(|range| _ = gaps.add(range));
        assert_eq!([13, 12, 1].map(|len| gaps.take(len)), [None, Some(0..12), None]);
    }
}
