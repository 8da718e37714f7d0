//! A field's host side: its own memory, or borrowed.

use std::fmt;
use std::ops::Range;

use charmeuse_memory::{FieldStore, Plain};
use ndarray::{ArrayView, ArrayViewMut, Axis, Dimension};

use super::error::Result;
use super::options::HostAllocation;

/// What holds a [`Field`](super::Field)'s host side: [`Owned`], or the view of a [`Wrapper`](super::Wrapper). A
/// function that takes either kind of field is generic over this.
pub trait HostData<T, D>: sealed::HostStorage<T, D> {}

/// The host side of a field that has allocated it, or will.
pub struct Owned {
    /// The memory, once it is allocated. While the field's status is `Blank`, it holds the initial value.
    pub(super) store: Option<FieldStore>,
    pub(super) allocation: HostAllocation,
}

impl fmt::Debug for Owned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owned").finish_non_exhaustive()
    }
}

mod sealed {
    use super::{ArrayView, ArrayViewMut, BlockRange, Owned, Result};

    /// The operations of [`HostData`](super::HostData), which other crates can neither call nor implement.
    pub trait HostStorage<T, D> {
        const IS_BORROWED: bool;

        fn owned(&mut self) -> Option<&mut Owned>;
        fn is_allocated(&self) -> bool;
        fn is_row_major(&self) -> bool;
        fn elements(&mut self, block_range: BlockRange<D>) -> Result<ArrayView<'_, T, D>>;
        fn elements_mut(&mut self, block_range: BlockRange<D>) -> Result<ArrayViewMut<'_, T, D>>;
    }
}

pub(super) const PROVIDED: &str = "a side is allocated before it is used";

#[inline]
pub(super) fn store<T, D>(host: &mut impl HostData<T, D>) -> Option<&mut FieldStore> {
    host.owned()?.store.as_mut()
}

impl<T: Plain, D: Dimension> HostData<T, D> for Owned {}
impl<T: Plain, D: Dimension> HostData<T, D> for ArrayViewMut<'_, T, D> {}

impl<T: Plain, D: Dimension> sealed::HostStorage<T, D> for Owned {
    const IS_BORROWED: bool = false;

    #[inline]
    fn owned(&mut self) -> Option<&mut Owned> {
        Some(self)
    }

    fn is_allocated(&self) -> bool {
        self.store.is_some()
    }

    fn is_row_major(&self) -> bool {
        true
    }

    #[inline]
    fn elements(&mut self, block_range: BlockRange<D>) -> Result<ArrayView<'_, T, D>> {
        Ok(self.store.as_mut().expect(PROVIDED).array(block_range.bytes, block_range.shape)?)
    }

    #[inline]
    fn elements_mut(&mut self, block_range: BlockRange<D>) -> Result<ArrayViewMut<'_, T, D>> {
        Ok(self.store.as_mut().expect(PROVIDED).array_mut(block_range.bytes, block_range.shape)?)
    }
}

impl<T: Plain, D: Dimension> sealed::HostStorage<T, D> for ArrayViewMut<'_, T, D> {
    const IS_BORROWED: bool = true;

    #[inline]
    fn owned(&mut self) -> Option<&mut Owned> {
        None
    }

    fn is_allocated(&self) -> bool {
        true
    }

    fn is_row_major(&self) -> bool {
        self.is_standard_layout()
    }

    #[inline]
    fn elements(&mut self, block_range: BlockRange<D>) -> Result<ArrayView<'_, T, D>> {
        Ok(self.view().slice_axis_move(Axis(0), block_range.blocks.into()))
    }

    #[inline]
    fn elements_mut(&mut self, block_range: BlockRange<D>) -> Result<ArrayViewMut<'_, T, D>> {
        Ok(self.view_mut().slice_axis_move(Axis(0), block_range.blocks.into()))
    }
}

/// A range of a field's blocks, with their bytes and the shape that they have together.
#[derive(Clone)]
pub struct BlockRange<D> {
    pub(super) blocks: Range<usize>,
    pub(super) bytes: Range<usize>,
    pub(super) shape: D,
}

impl<D: Dimension> BlockRange<D> {
    /// A view of these blocks in a store that holds nothing else.
    pub(super) fn packed<'a, T: Plain>(
        &self,
        store: &'a mut FieldStore,
    ) -> Result<ArrayViewMut<'a, T, D>> {
        Ok(store.array_mut(store.whole(), self.shape.clone())?)
    }
}
