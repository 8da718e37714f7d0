//! Arrays that live on the host and on a [device](crate::device), and know which copy is fresh.
//!
//! A [`Field`] is asked for its data on one side, with an [`Access`], and copies only if that side is
//! stale. These calls are synchronous and take the whole field, so its [`Status`] is always true.
//!
//! ```
//! use charmeuse::device::{Backend, Device};
//! use charmeuse::field::{Field, ReadOnly, ReadWrite, Status};
//!
//! let queue = Device::open(Backend::Host, 0)?.new_queue()?;
//! let mut heat = Field::<f64, _>::new(&queue, (4, 100))?;
//! heat.get_host_data(ReadWrite)?[[0, 7]] = 1.5;
//!
//! // On a GPU, a kernel would be launched with `cells.native()`.
//! let mut cells = heat.get_device_data(ReadWrite)?;
//! cells.as_mut_slice().unwrap().iter_mut().for_each(|cell| *cell *= 2.0);
//! assert_eq!(heat.status(), Status::DeviceFresh);
//!
//! assert_eq!(heat.get_host_data(ReadOnly)?.sum(), 3.0);
//! assert_eq!(heat.statistics().to_host.transfers, 1);
//! # Ok::<(), charmeuse::field::FieldError>(())
//! ```
//!
//! The calls whose names end in `force` are for experts. They always copy, can take [a queue and a
//! range](CopyOptions), and leave it to the program to say which side is fresh. Even they cannot reach
//! memory that a queued copy is using.
//!
//! A *block* is one index of the outermost axis. The design follows ECMWF's Field API.

mod access;
mod blocking;
mod error;
mod expert;
mod host;
mod loans;
mod memory;
mod options;
mod queued;
mod serial;
mod statistics;
mod status;
mod tracked;

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

pub use access::{Access, ReadOnly, ReadWrite, WriteOnly};
use charmeuse_memory::device::Queue;
use charmeuse_memory::{FieldStore, Plain};
pub use error::FieldError;
pub use host::{HostData, Owned};
pub use ndarray;
use ndarray::{Array, ArrayViewMut, Dimension, IntoDimension, IxDyn};
pub use options::{CopyOptions, FieldOptions};
use queued::Lanes;
pub(crate) use serial::HomeQueues;
pub use statistics::{Statistics, Traffic};
pub use status::Status;

type Result<T> = std::result::Result<T, FieldError>;

const MOST_AXES: usize = 5;

/// An array of 1 to 5 axes, with one copy on the host and one on a device. The [module](self) has an
/// example.
///
/// `D` is one of ndarray's `Ix1` to `Ix5`, or by default any rank. It owns its host memory, unless it
/// is a [`Wrapper`]. On the device it is row-major, and allocated on first use.
///
/// A call that is refused, or runs out of memory, keeps the fresh copy. A field that owns its memory has
/// serde's traits, so a chare that holds one can be [`Migratable`](crate::Migratable).
pub struct Field<T: Plain, D: Dimension = IxDyn, H: HostData<T, D> = Owned> {
    status: Status,
    shape: D,
    /// The bytes of one block.
    block: usize,
    host: H,
    /// If it is shorter than the field, it is not fresh.
    device: Option<FieldStore>,
    home: Queue,
    initial: T,
    /// Empty unless the status is `Undefined`.
    lanes: Lanes,
    statistics: Statistics,
}

/// A field whose host side is borrowed, and may be strided. [`Field::wrap`] makes one.
///
/// When it is dropped it waits for its queued copies, and then copies back if only the device is
/// fresh. That panics if the device fails; [`sync_host`](Field::sync_host) returns the error instead.
pub type Wrapper<'a, T, D = IxDyn> = Field<T, D, ArrayViewMut<'a, T, D>>;

/// The bytes of one block, if a field can have this shape.
fn block_bytes<T>(shape: &[usize]) -> Result<usize> {
    let bytes = shape.iter().try_fold(size_of::<T>(), |bytes, &len| bytes.checked_mul(len.max(1)));
    if !(1..=MOST_AXES).contains(&shape.len()) || bytes.is_none_or(|it| it > isize::MAX as usize) {
        return Err(FieldError::BadShape { shape: shape.into() });
    }
    Ok(size_of::<T>() * shape[1..].iter().product::<usize>())
}

impl<T: Plain, D: Dimension> Field<T, D> {
    /// A field of zeros, whose kernels will run on `home`.
    ///
    /// # Errors
    ///
    /// If the shape is bad, or the host has no room.
    #[doc(alias = "FIELD_NEW")]
    pub fn new(home: &Queue, shape: impl IntoDimension<Dim = D>) -> Result<Self> {
        Self::with_options(home, shape, FieldOptions::new())
    }

    /// The same with [options](FieldOptions).
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new).
    pub fn with_options(
        home: &Queue,
        shape: impl IntoDimension<Dim = D>,
        options: FieldOptions<T>,
    ) -> Result<Self> {
        let FieldOptions { plan, initial } = options;
        let (shape, host) = (shape.into_dimension(), Owned { store: None, plan });
        let mut field = Self::assemble(home, shape, host, Status::Blank)?;
        field.initial = initial;
        if !plan.is_delayed {
            field.provide_host(Some(initial))?;
        }
        Ok(field)
    }

    /// A field that takes over `array` as its fresh host side. This copies unless that is row-major.
    ///
    /// # Errors
    ///
    /// If the shape is bad.
    pub fn from_array(home: &Queue, array: Array<T, D>) -> Result<Self> {
        let (shape, len) = (array.raw_dim(), array.len());
        let values = if array.is_standard_layout() {
            let (mut values, first) = array.into_raw_vec_and_offset();
            values.drain(..first.unwrap_or(0));
            values.truncate(len);
            values
        } else {
            array.iter().copied().collect()
        };
        let host = Owned { store: Some(FieldStore::from_vec(values)), plan: Default::default() };
        Self::assemble(home, shape, host, Status::HostFresh)
    }

    /// Makes it a new field of another shape, with the same options and statistics. The elements are
    /// discarded.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new), or if any of it is lent or in a queued copy.
    pub fn resize(&mut self, shape: impl IntoDimension<Dim = D>) -> Result<()> {
        self.check_idle()?;
        let mut resized = Self::with_options(&self.home, shape, self.options())?;
        resized.statistics = self.statistics;
        *self = resized;
        Ok(())
    }

    fn options(&self) -> FieldOptions<T> {
        FieldOptions { plan: self.host.plan, initial: self.initial }
    }
}

impl<'a, T: Plain, D: Dimension> Wrapper<'a, T, D> {
    /// A field whose fresh host side is `data`.
    ///
    /// # Errors
    ///
    /// If the shape is bad.
    pub fn wrap(home: &Queue, data: impl Into<ArrayViewMut<'a, T, D>>) -> Result<Self> {
        let data = data.into();
        Self::assemble(home, data.raw_dim(), data, Status::HostFresh)
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    fn assemble(home: &Queue, shape: D, host: H, status: Status) -> Result<Self> {
        Ok(Self {
            status,
            block: block_bytes::<T>(shape.slice())?,
            shape,
            host,
            device: None,
            home: home.clone(),
            initial: T::zeroed(),
            lanes: Lanes::default(),
            statistics: Statistics::default(),
        })
    }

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

    /// Its home queue.
    pub fn queue(&self) -> &Queue {
        &self.home
    }

    /// Which copies are fresh.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its copies between the two sides so far.
    pub fn statistics(&self) -> Statistics {
        self.statistics
    }

    #[inline]
    fn all_blocks(&self) -> Range<usize> {
        0..self.shape[0]
    }

    #[inline]
    fn bytes(&self, blocks: &Range<usize>) -> Range<usize> {
        blocks.start * self.block..blocks.end * self.block
    }

    fn checked(&self, blocks: impl RangeBounds<usize>) -> Result<Range<usize>> {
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

impl<T: Plain, D: Dimension, H: HostData<T, D>> Drop for Field<T, D, H> {
    fn drop(&mut self) {
        if !H::IS_BORROWED {
            return;
        }
        let copied = match self.status {
            Status::DeviceFresh => self.sync_host(ReadOnly),
            _ => self.wait(),
        };
        if let (Err(error), false) = (copied, std::thread::panicking()) {
            panic!("a wrapper cannot copy its data back: {error}");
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
