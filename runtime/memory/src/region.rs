//! [`Region`]: a grid that lends parts of itself. Every access is checked against its [`Loans`].

mod serial;

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::buffer::{Buffer, BufferExt, SendBuffer, SendBufferExt};
use crate::element::Plain;
use crate::handles::{Sink, Source};
use crate::loans::Loans;
use crate::pool::InitialBytes;
use crate::pooled::PooledArc;
use crate::selection::{IndexBox, RegionError, Selection};
use crate::storage::{AccessMode, LoanToken, Storage};

/// A row-major grid of up to six axes that lends boxes of itself as buffers while the rest stays
/// usable, so that halos are sent from it and land in it.
///
/// Rows, columns and faces can all be sent and posted, and a part need not have the same shape on
/// the sender's side as on the receiver's.
///
/// A part is returned when its buffer is dropped. Until then the region refuses any access that
/// could conflict: a [lent](Self::lend) part cannot be touched, and a [shared](Self::share) one can
/// only be read. Only [`SendBuffer::when_sent`] tells a sender when a shared part is free again.
///
/// The buffer of a strided part, such as a column, derefs to a slice like any other. That slice is
/// a packed copy, which is made on first use and written back when the buffer is dropped. To avoid
/// the copy, drop a received halo's buffer and read the halo from the region.
///
/// # Example
///
/// ```
/// # use charmeuse_memory::Region;
/// let mut grid = Region::<f64>::zeroed([4, 4]);
/// // A chare would post this ghost column, and work on the interior meanwhile.
/// let mut column = grid.lend((1..3, 0))?;
/// grid.get_mut((1, 1..3))?.fill(1.0);
/// assert!(grid.as_slice().is_err());
///
/// column.fill(9.0);
/// drop(column);
/// assert_eq!(grid.as_slice()?[4..8], [9.0, 1.0, 1.0, 0.0]);
/// # Ok::<(), charmeuse_memory::RegionError>(())
/// ```
pub struct Region<T> {
    whole: PooledArc<Storage>,
    shape: Box<[usize]>,
    loans: Box<Loans>,
    /// The region and its writable loans share this, so it is gone when nothing can write the memory.
    writers: Arc<()>,
    element: PhantomData<T>,
}

impl<T: Plain> Region<T> {
    pub(crate) fn new(whole: Storage, shape: &[usize]) -> Self {
        Self {
            whole: PooledArc::new(whole),
            shape: shape.into(),
            loans: Box::default(),
            writers: Arc::default(),
            element: PhantomData,
        }
    }

    /// A grid of zeros with these lengths of its axes, from the same pool as [`Buffer::zeroed`].
    #[track_caller]
    pub fn zeroed<const RANK: usize>(shape: [usize; RANK]) -> Self {
        let len = count_of(shape).expect("the region is larger than the address space");
        Self::new(Storage::of_len::<T>(len, InitialBytes::Grid), &shape)
    }

    /// The length of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Arranges the same elements in another shape.
    ///
    /// # Errors
    ///
    /// If the number of elements differs, or any part is out.
    pub fn reshape<const RANK: usize>(&mut self, shape: [usize; RANK]) -> Result<(), RegionError> {
        let len = self.as_mut_slice()?.len();
        if count_of(shape) != Some(len) {
            return Err(RegionError::Shape { len, shape: shape.into() });
        }
        // Only returned and empty loans are left, and their boxes mean nothing in the new shape.
        *self.loans = Loans::default();
        self.shape = shape.into();
        Ok(())
    }

    /// Lends a box as a buffer to post. Its elements are in row-major order.
    ///
    /// # Errors
    ///
    /// If the box is out of bounds, or any of it is out.
    pub fn lend(&mut self, part: impl Selection) -> Result<Buffer<T>, RegionError> {
        let loan = self.loan(part.index_box(&self.shape)?, AccessMode::Write)?;
        Ok(Buffer::from_sink(Sink::new(loan)))
    }

    /// Lends a box as a buffer to send. Shared boxes may overlap.
    ///
    /// # Errors
    ///
    /// If the box is out of bounds, or any of it is [lent](Self::lend).
    pub fn share(&mut self, part: impl Selection) -> Result<SendBuffer<T>, RegionError> {
        let loan = self.loan(part.index_box(&self.shape)?, AccessMode::Read)?;
        Ok(SendBuffer::from_source(Source::new(loan)))
    }

    /// A contiguous box, such as part of a row.
    ///
    /// # Errors
    ///
    /// If the box is out of bounds or strided, or any of it is [lent](Self::lend).
    #[inline]
    pub fn get(&self, part: impl Selection) -> Result<&[T], RegionError> {
        self.read(&part.index_box(&self.shape)?)
    }

    /// A contiguous box, for writing.
    ///
    /// # Errors
    ///
    /// If the box is out of bounds or strided, or any of it is out.
    #[inline]
    pub fn get_mut(&mut self, part: impl Selection) -> Result<&mut [T], RegionError> {
        self.write(&part.index_box(&self.shape)?)
    }

    /// All of the elements.
    ///
    /// # Errors
    ///
    /// If any part is [lent](Self::lend).
    pub fn as_slice(&self) -> Result<&[T], RegionError> {
        self.read(&IndexBox::whole(&self.shape))
    }

    /// All of the elements, for writing.
    ///
    /// # Errors
    ///
    /// If any part is out.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T], RegionError> {
        self.write(&IndexBox::whole(&self.shape))
    }

    #[inline]
    fn read(&self, index_box: &IndexBox) -> Result<&[T], RegionError> {
        // SAFETY: no loan writes these elements, and none can be made while `self` is borrowed.
        self.slice(index_box, AccessMode::Read).map(|slice| unsafe { slice.as_ref() })
    }

    #[inline]
    fn write(&mut self, index_box: &IndexBox) -> Result<&mut [T], RegionError> {
        self.loans.forget_returned();
        // SAFETY: no loan has these elements, and `self` stays exclusively borrowed.
        self.slice(index_box, AccessMode::Write).map(|mut slice| unsafe { slice.as_mut() })
    }

    #[inline]
    fn slice(&self, index_box: &IndexBox, mode: AccessMode) -> Result<NonNull<[T]>, RegionError> {
        self.check(index_box, mode)?;
        let (first, strides) = index_box.locate(&self.shape, size_of::<T>());
        if !strides.repeats.is_empty() {
            return Err(RegionError::Strided(index_box.to_vec()));
        }
        let first =
            self.whole.start.map_addr(|start| start.saturating_add(first * size_of::<T>())).cast();
        Ok(NonNull::slice_from_raw_parts(first, index_box.len()))
    }

    fn loan(&mut self, index_box: IndexBox, mode: AccessMode) -> Result<Storage, RegionError> {
        self.loans.forget_returned();
        self.check(&index_box, mode)?;
        let (first, strides) = index_box.locate(&self.shape, size_of::<T>());
        let writer = (mode == AccessMode::Write).then(|| self.writers.clone());
        let token = LoanToken::new(&self.whole, mode, writer);
        let bytes = first * size_of::<T>()..(first + index_box.len()) * size_of::<T>();
        self.loans.add(&self.shape, (index_box, token.clone()));
        // SAFETY: the box has been checked against the shape, so each of its runs is within the storage. It
        // conflicts with no loan, and from here on `check` keeps others off it.
        Ok(unsafe {
            Storage::loan(token, bytes, Some(strides).filter(|it| !it.repeats.is_empty()))
        })
    }

    #[inline]
    fn check(&self, wanted: &IndexBox, mode: AccessMode) -> Result<(), RegionError> {
        self.loans.conflict(wanted, mode).map_or(Ok(()), |lent| {
            Err(RegionError::Lent { wanted: wanted.to_vec(), lent: lent.to_vec() })
        })
    }
}

fn count_of<const RANK: usize>(shape: [usize; RANK]) -> Option<usize> {
    const { assert!(RANK >= 1 && RANK <= 6, "a region has one to six axes") };
    element_count(&shape)
}

/// The number of elements, or `None` if the product of the non-zero lengths overflows. So no box's size can.
fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1_usize, |count, &len| count.checked_mul(len.max(1)))?;
    Some(shape.iter().product())
}

/// A one-dimensional region, without a copy. [`Region::reshape`] gives it more axes.
impl<T: Plain> From<Vec<T>> for Region<T> {
    fn from(values: Vec<T>) -> Self {
        let shape = [values.len()];
        Self::new(Storage::from_vec(values), &shape)
    }
}

impl<T> fmt::Debug for Region<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let out = [AccessMode::Write, AccessMode::Read]
            .into_iter()
            .flat_map(|mode| self.loans.live(mode));
        let out: Vec<_> = out.map(|(index_box, _)| index_box.to_vec()).collect();
        f.debug_struct("Region").field("shape", &self.shape).field("out", &out).finish()
    }
}

#[cfg(test)]
mod tests;
