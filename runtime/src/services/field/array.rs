//! [`Field`] itself, and its shape. The other files of this module add its operations.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use charmeuse_memory::device::Queue;
use charmeuse_memory::{FieldStore, Plain};
use ndarray::{ArrayViewMut, Dimension, IxDyn};

use super::error::Result;
use super::host::BlockRange;
use super::pending::QueuedCopies;
use super::{FieldError, HostData, Owned, Statistics, Status};

/// An array of 1 to 5 axes, with one copy on the host and one on a device. The [module](super)
/// explains how the two are kept in step.
///
/// `D` is one of ndarray's `Ix1` to `Ix5`, or by default any rank. A field owns its host memory,
/// unless it is a [`Wrapper`]. Its device memory is row-major, and is allocated on first use. A
/// field with no elements behaves like any other.
///
/// ```
/// use charmeuse::device::{Backend, Device};
/// use charmeuse::field::{Field, FieldOptions, ReadOnly};
///
/// let queue = Device::open(Backend::Host, 0)?.new_queue()?;
/// let mut heat = Field::with_options(&queue, (3, 2), FieldOptions::new().initial(280.0))?;
/// for (number, mut block) in heat.blocks_mut()?.enumerate() {
///     block += number as f64;
/// }
///
/// // The second access finds the device fresh, and copies nothing.
/// heat.sync_device(ReadOnly)?;
/// heat.sync_device(ReadOnly)?;
/// assert_eq!(heat.statistics().to_device.transfers, 1);
/// assert_eq!(heat.share(2..3)?.download()?, [282.0, 282.0]);
/// # Ok::<(), charmeuse::field::FieldError>(())
/// ```
pub struct Field<T: Plain, D: Dimension = IxDyn, H: HostData<T, D> = Owned> {
    pub(super) status: Status,
    pub(super) shape: D,
    /// The bytes of one block.
    pub(super) block: usize,
    pub(super) host: H,
    /// The device's memory. If that is shorter than the field, it is not fresh.
    pub(super) device: Option<FieldStore>,
    pub(super) home: Queue,
    pub(super) initial: T,
    /// The pending copies. There are none unless the status is `Undefined`.
    pub(super) queued: QueuedCopies,
    pub(super) statistics: Statistics,
}

/// A field whose host side is borrowed, and may be strided. [`Field::wrap`] makes one.
///
/// When a wrapper is dropped it waits for its queued copies, and then copies back to the host if
/// only the device is fresh. That panics if the device fails; [`sync_host`](Field::sync_host)
/// returns the error instead. Nothing is copied back if a forced copy has left the status
/// [`Undefined`](Status::Undefined).
///
/// A wrapper's queued copies go through pinned memory that it owns, so the device never uses the
/// borrowed data, even if the wrapper is forgotten. They go in pieces of up to 4 MiB, or of one
/// block if that is longer. When one queue has eight pieces, the wrapper waits for the oldest
/// before it adds another.
pub type Wrapper<'a, T, D = IxDyn> = Field<T, D, ArrayViewMut<'a, T, D>>;

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// The length of each axis, the outermost first.
    pub fn shape(&self) -> &[usize] {
        self.shape.slice()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.size()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The field's home queue, on which its kernels run.
    pub fn queue(&self) -> &Queue {
        &self.home
    }

    /// Which copies are fresh.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The field's copies between its two sides so far.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    #[inline]
    pub(super) fn all_blocks(&self) -> Range<usize> {
        0..self.shape[0]
    }

    #[inline]
    pub(super) fn bytes(&self, blocks: &Range<usize>) -> Range<usize> {
        blocks.start * self.block..blocks.end * self.block
    }

    #[inline]
    pub(super) fn block_range(&self, blocks: Range<usize>) -> BlockRange<D> {
        let mut shape = self.shape.clone();
        shape[0] = blocks.len();
        BlockRange { bytes: self.bytes(&blocks), blocks, shape }
    }

    pub(super) fn checked(&self, blocks: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let count = self.shape[0];
        let start = match blocks.start_bound() {
            Bound::Included(&first) => Some(first),
            Bound::Excluded(before) => before.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match blocks.end_bound() {
            Bound::Included(last) => last.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(count),
        };
        match (start, end) {
            (Some(start), Some(end)) if start <= end && end <= count => Ok(start..end),
            _ => {
                let blocks = start.unwrap_or(usize::MAX)..end.unwrap_or(usize::MAX);
                Err(FieldError::BadRange { blocks, count })
            }
        }
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> fmt::Debug for Field<T, D, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Field")
            .field("shape", &self.shape())
            .field("status", &self.status)
            .field("device", self.home.device())
            .finish()
    }
}
