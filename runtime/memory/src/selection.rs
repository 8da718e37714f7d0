//! Boxes within a region: how a program writes them, and where they lie in memory.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

use smallvec::SmallVec;

use crate::strides::{Repeat, Strides};

/// Why a [`Region`](crate::Region) refused a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegionError {
    /// The selection does not have one index or range per axis.
    #[error("the selection has {selected} axes, but the region has {rank}")]
    Rank {
        /// The selection's axes.
        selected: usize,
        /// The region's axes.
        rank: usize,
    },
    /// A range runs backwards or past the end of its axis.
    #[error("{range:?} is not within axis {axis}, whose length is {len}")]
    OutOfBounds {
        /// The axis, counted from the outermost.
        axis: usize,
        /// What was selected on it.
        range: Range<usize>,
        /// The length of that axis.
        len: usize,
    },
    /// Part of the selection is lent to or shared with a buffer that has not been dropped.
    #[error(
        "{wanted:?} overlaps {lent:?}, which `lend` or `share` has given to a buffer that is still alive; wait for its message, or for `when_sent`, and drop it"
    )]
    Lent {
        /// The selection.
        wanted: Vec<Range<usize>>,
        /// The loan in its way.
        lent: Vec<Range<usize>>,
    },
    /// A slice was asked for, but the selection has gaps.
    #[error("{0:?} is not contiguous; take it a row at a time, or use `lend` or `share`")]
    Strided(Vec<Range<usize>>),
    /// The new shape has another number of elements.
    #[error("{len} elements cannot have the shape {shape:?}")]
    Shape {
        /// The region's elements.
        len: usize,
        /// The shape asked for.
        shape: Vec<usize>,
    },
}

/// A box in a [`Region`](crate::Region): a tuple with an index or a range for each of up to six
/// axes, such as `(0, 1..=n)`, or a single one for a one-dimensional region.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not select part of a region",
    note = "give a `usize` or a range of `usize` for each axis, as in `(0, 1..=n)`"
)]
pub trait Selection: Axes {}

impl<S: Axes> Selection for S {}

/// Seals [`Selection`].
pub trait Axes {
    fn index_box(self, shape: &[usize]) -> Result<IndexBox, RegionError>;
}

/// What a selection says about one axis.
pub trait Axis {
    /// The selected range on an axis of `len` elements. It may be out of bounds.
    fn range(self, len: usize) -> Range<usize>;
}

impl Axis for usize {
    #[inline]
    fn range(self, len: usize) -> Range<usize> {
        (self..=self).range(len)
    }
}

macro_rules! ranges {
    ($($range:ty),*) => {$(
        impl Axis for $range {
            #[inline]
            fn range(self, len: usize) -> Range<usize> {
                let start = match self.start_bound() {
                    Bound::Included(&start) => start,
                    _ => 0,
                };
                start..match self.end_bound() {
                    Bound::Included(&last) => usize::saturating_add(last, 1),
                    Bound::Excluded(&end) => end,
                    Bound::Unbounded => len,
                }
            }
        }
    )*};
}

ranges!(Range<usize>, RangeInclusive<usize>, RangeFrom<usize>, RangeFull);
ranges!(RangeTo<usize>, RangeToInclusive<usize>);

impl<A: Axis> Axes for A {
    #[inline]
    fn index_box(self, shape: &[usize]) -> Result<IndexBox, RegionError> {
        (self,).index_box(shape)
    }
}

macro_rules! tuples {
    ($(($($axis:ident $at:tt),*))*) => {$(
        impl<$($axis: Axis),*> Axes for ($($axis,)*) {
            #[inline]
            fn index_box(self, shape: &[usize]) -> Result<IndexBox, RegionError> {
                let len = |axis: usize| shape.get(axis).copied().unwrap_or(0);
                IndexBox::checked(smallvec::smallvec![$(self.$at.range(len($at))),*], shape)
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

/// A range for each axis of a region, checked against the region's shape.
#[derive(Clone)]
pub struct IndexBox(Ranges);

/// A range for each axis.
type Ranges = SmallVec<[Range<usize>; 3]>;

/// A box of one axis.
impl From<Range<usize>> for IndexBox {
    fn from(range: Range<usize>) -> Self {
        Self(std::iter::once(range).collect())
    }
}

impl IndexBox {
    #[inline]
    pub(crate) fn checked(ranges: Ranges, shape: &[usize]) -> Result<Self, RegionError> {
        if ranges.len() != shape.len() {
            return Err(RegionError::Rank { selected: ranges.len(), rank: shape.len() });
        }
        for (axis, (range, &len)) in ranges.iter().zip(shape).enumerate() {
            if range.start > range.end || range.end > len {
                return Err(RegionError::OutOfBounds { axis, range: range.clone(), len });
            }
        }
        Ok(Self(ranges))
    }

    /// The selected elements in row-major order, as a range for each run along the last axis.
    pub(crate) fn rows(&self, shape: &[usize]) -> Vec<Range<usize>> {
        let ((last, outer), width) =
            (self.0.split_last().expect("it has an axis"), shape[shape.len() - 1]);
        let rows = outer.iter().zip(shape).fold(vec![0], |rows, (range, len)| {
            rows.iter().flat_map(|row| range.clone().map(move |at| row * len + at)).collect()
        });
        let runs = rows.into_iter().map(|row| row * width + last.start..row * width + last.end);
        runs.filter(|run| !run.is_empty()).collect()
    }

    pub(crate) fn whole(shape: &[usize]) -> Self {
        Self(shape.iter().map(|&len| 0..len).collect())
    }

    pub(crate) fn to_vec(&self) -> Vec<Range<usize>> {
        self.0.to_vec()
    }

    pub(crate) fn rank(&self) -> usize {
        self.0.len()
    }

    /// The first index on one axis.
    pub(crate) fn start(&self, axis: usize) -> usize {
        self.0[axis].start
    }

    /// Grows `bounds` until it holds this box.
    pub(crate) fn add_to(&self, bounds: &mut Option<Self>) {
        let bounds = bounds.get_or_insert_with(|| self.clone());
        for (bound, range) in bounds.0.iter_mut().zip(&self.0) {
            *bound = bound.start.min(range.start)..bound.end.max(range.end);
        }
    }

    /// Shrinks to the half of an axis that has `index`, and tells whether that is the upper one. The end of the
    /// range counts as within it, since an empty box can begin there.
    pub(crate) fn keep_half(&mut self, axis: usize, index: usize) -> bool {
        let range = &mut self.0[axis];
        let middle = range.start.midpoint(range.end);
        *range = if index > middle { middle + 1..range.end } else { range.start..middle };
        index > middle
    }

    /// The number of elements.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    #[inline]
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
    }

    /// The first element's index in row-major order, and the layout from there on for elements of
    /// `size` bytes.
    #[inline]
    pub(crate) fn locate(&self, shape: &[usize], size: usize) -> (usize, Strides) {
        if self.len() == 0 {
            return (0, Strides { run: 0, repeats: SmallVec::new() });
        }
        let mut strides = Strides { run: size, repeats: SmallVec::new() };
        let (mut first, mut step) = (0, 1);
        for (range, len) in self.0.iter().zip(shape).rev() {
            first += range.start * step;
            // The run grows for as long as it covers all of the axes inside this one.
            if strides.run == step * size {
                strides.run *= range.len();
            } else if range.len() > 1 {
                strides.repeats.push(Repeat { count: range.len(), stride: step * size });
            }
            step *= len;
        }
        (first, strides)
    }
}
