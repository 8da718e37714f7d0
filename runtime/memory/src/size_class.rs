//! [`SizeClass`]: the sizes by which small allocations are cached.

/// One of the sizes from one to eight `UNIT`s, and from there four to each doubling. They are numbered from 0.
#[derive(Clone, Copy)]
pub(crate) struct SizeClass<const UNIT: usize>(pub(crate) usize);

impl<const UNIT: usize> SizeClass<UNIT> {
    /// The smallest class that holds so many bytes.
    #[inline(always)]
    pub(crate) const fn of(bytes: usize) -> Self {
        let last_unit = bytes.saturating_sub(1) / UNIT;
        let doublings = (last_unit | 4).ilog2() as usize - 2;
        Self(4 * doublings + (last_unit >> doublings))
    }

    #[inline]
    pub(crate) const fn bytes(self) -> usize {
        let doublings = (self.0 / 4).saturating_sub(1);
        ((self.0 - 4 * doublings + 1) * UNIT) << doublings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_the_smallest_class_that_holds_it() {
        let sizes = Vec::from_iter((0..24).map(|class| SizeClass::<64>(class).bytes()));
        assert_eq!((&sizes[6..10], sizes[23]), (&[448, 512, 640, 768][..], 8192));
        for bytes in (0..=8192).step_by(if cfg!(miri) { 61 } else { 1 }) {
            assert_eq!(SizeClass::<64>::of(bytes).0, sizes.partition_point(|&size| size < bytes));
        }
    }
}
