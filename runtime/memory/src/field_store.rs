//! The memory of one side of a field, with a record of the parts that are lent or in queued copies.
//!
//! Every access is checked against that record, since loans and copies hold no Rust borrow.

use std::ops::Range;
use std::slice;

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use crate::device::{CopyNumber, Device, DeviceError, PinnedReuse, Queue, SubBuffer};
use crate::device_copy::DeviceCopy;
use crate::element::{ElementType, Plain};
use crate::handles::{Sink, Source};
use crate::loans::Loans;
use crate::packing::{PackContext, UnpackContext};
use crate::pending_copies::PendingCopies;
use crate::pooled::PooledArc;
use crate::storage::{AccessMode, LoanToken, MemoryKind, Storage};
use crate::view::{DeviceView, DeviceViewMut};

/// Why a [`FieldStore`] refuses an access.
pub enum FieldStoreError {
    /// Some of the range is lent to a buffer that is still alive.
    Lent,
    /// Some of the range is in a queued copy that the program has not waited for.
    Queued,
    /// The device has failed.
    Device(DeviceError),
}

impl From<DeviceError> for FieldStoreError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

type Result<T, E = FieldStoreError> = std::result::Result<T, E>;

/// Checks what ndarray's `from_shape` does for a row-major array, in a tenth of the time.
#[inline]
fn check_shape(shape: &impl Dimension, len: usize) {
    let bound = shape.slice().iter().try_fold(1_usize, |all, &axis| all.checked_mul(axis.max(1)));
    assert!(bound.is_some_and(|it| it <= isize::MAX as usize) && shape.size() == len);
}

/// A field's memory on the host or on the device. Its methods take ranges of bytes.
pub struct FieldStore {
    // This field is dropped before the storage, which waits for the queued copies.
    pending: PendingCopies,
    loans: Loans,
    /// The sub-buffer of the latest view, which borrows it from here.
    viewed: Option<SubBuffer>,
    storage: PooledArc<Storage>,
}

impl FieldStore {
    fn new(storage: Storage) -> Self {
        Self {
            pending: PendingCopies::default(),
            loans: Loans::default(),
            viewed: None,
            storage: PooledArc::new(storage),
        }
    }

    /// Takes over a vector's elements.
    pub fn from_vec<T: Plain>(values: Vec<T>) -> Self {
        Self::new(Storage::from_vec(values))
    }

    /// Allocates pinned host memory, with any contents.
    pub fn pinned<T: Plain>(
        at: &Device,
        bytes: usize,
        reuse: PinnedReuse,
    ) -> Result<Self, DeviceError> {
        Storage::pinned(at, ElementType::of::<T>(), bytes, reuse).map(Self::new)
    }

    /// Allocates device memory, with any contents.
    pub fn on_device<T: Plain>(home: &Queue, bytes: usize) -> Result<Self, DeviceError> {
        Storage::on_device(home, ElementType::of::<T>(), bytes).map(Self::new)
    }

    /// The range of all its bytes.
    #[inline]
    pub fn whole(&self) -> Range<usize> {
        0..self.storage.bytes
    }

    /// Fails if a loan or a queued copy conflicts with this use of `range`, on a queue or by the host.
    #[inline]
    pub fn check(
        &mut self,
        range: &Range<usize>,
        mode: AccessMode,
        on: Option<&Queue>,
    ) -> Result<()> {
        self.storage.check_bounds(range);
        if self.has_loans() {
            self.check_loans(range, mode)?;
        }
        let is_queued = !self.pending.is_empty() && self.pending.conflict(range, mode, on);
        if is_queued { Err(FieldStoreError::Queued) } else { Ok(()) }
    }

    /// Fails if a loan conflicts with this use of `range`.
    pub fn check_loans(&mut self, range: &Range<usize>, mode: AccessMode) -> Result<()> {
        self.loans.forget_returned();
        self.loans
            .conflict(&range.clone().into(), mode)
            .map_or(Ok(()), |_| Err(FieldStoreError::Lent))
    }

    /// Whether some part may still be lent.
    #[inline]
    pub fn has_loans(&self) -> bool {
        !self.loans.is_empty()
    }

    /// The elements in a range of a store on the host.
    #[inline]
    pub fn get<T: Plain>(&mut self, range: Range<usize>) -> Result<&[T]> {
        self.check(&range, AccessMode::Read, None)?;
        // SAFETY: `check` has found the range in bounds with no writer, and `self` stays borrowed.
        Ok(bytemuck::cast_slice(unsafe {
            slice::from_raw_parts(self.storage.contiguous().add(range.start).as_ptr(), range.len())
        }))
    }

    /// The elements in a range of a store on the host, for writing.
    #[inline]
    pub fn get_mut<T: Plain>(&mut self, range: Range<usize>) -> Result<&mut [T]> {
        self.check(&range, AccessMode::Write, None)?;
        // SAFETY: `check` has found the range in bounds with no other user, and `self` stays borrowed.
        Ok(bytemuck::cast_slice_mut(unsafe {
            let start = self.storage.contiguous().add(range.start);
            slice::from_raw_parts_mut(start.as_ptr(), range.len())
        }))
    }

    /// The elements that [`get`](Self::get) gives, as a row-major array.
    #[inline]
    pub fn array<T: Plain, D: Dimension>(
        &mut self,
        range: Range<usize>,
        shape: D,
    ) -> Result<ArrayView<'_, T, D>> {
        let elements = self.get::<T>(range)?;
        check_shape(&shape, elements.len());
        // SAFETY: the shape covers just those elements, whose borrow the view takes over.
        Ok(unsafe { ArrayView::from_shape_ptr(shape, elements.as_ptr()) })
    }

    /// The elements that [`get_mut`](Self::get_mut) gives, as a row-major array.
    #[inline]
    pub fn array_mut<T: Plain, D: Dimension>(
        &mut self,
        range: Range<usize>,
        shape: D,
    ) -> Result<ArrayViewMut<'_, T, D>> {
        let elements = self.get_mut::<T>(range)?;
        check_shape(&shape, elements.len());
        // SAFETY: the shape covers just those elements, whose borrow the view takes over.
        Ok(unsafe { ArrayViewMut::from_shape_ptr(shape, elements.as_mut_ptr()) })
    }

    /// The elements in a range of a store on a device, for kernels on `queue` to read.
    #[inline]
    pub fn view<'a, T: Plain>(
        &'a mut self,
        range: Range<usize>,
        queue: &'a Queue,
    ) -> Result<DeviceView<'a, T>> {
        self.check(&range, AccessMode::Read, Some(queue))?;
        self.prepare_view(&range, queue)?;
        // SAFETY: `check` has found the range in bounds with no writer, and `self` stays borrowed.
        Ok(unsafe { DeviceView::new(&self.storage, range, queue) }.through(self.viewed.as_ref()))
    }

    /// The elements in a range of a store on a device, for kernels on `queue` to write.
    #[inline]
    pub fn view_mut<'a, T: Plain>(
        &'a mut self,
        range: Range<usize>,
        queue: &'a Queue,
    ) -> Result<DeviceViewMut<'a, T>> {
        self.check(&range, AccessMode::Write, Some(queue))?;
        self.prepare_view(&range, queue)?;
        // SAFETY: `check` has found the range in bounds with no other user, and `self` stays borrowed.
        Ok(unsafe { DeviceViewMut::new(&self.storage, range, queue) }.through(self.viewed.as_ref()))
    }

    /// Makes the sub-buffer for a view, if that needs one.
    #[inline]
    fn prepare_view(&mut self, range: &Range<usize>, queue: &Queue) -> Result<(), DeviceError> {
        self.viewed = match &self.storage.location {
            MemoryKind::Device(allocation, _) if allocation.home_queue() != queue => {
                allocation.sub_buffer(queue, range.clone(), self.storage.element.size)?
            }
            _ => None,
        };
        Ok(())
    }

    /// Copies from a store on a device, and blocks until that is done.
    pub fn read(&mut self, at: usize, into: &mut [u8]) -> Result<()> {
        self.check(&(at..at + into.len()), AccessMode::Read, None)?;
        // SAFETY: `check` has found no loan or copy that writes these bytes.
        Ok(unsafe { self.storage.read(at, into) }?)
    }

    /// Copies to a store on a device, and blocks until that is done.
    pub fn write(&mut self, at: usize, from: &[u8]) -> Result<()> {
        self.check(&(at..at + from.len()), AccessMode::Write, None)?;
        // SAFETY: `check` has found no loan or copy that uses these bytes.
        Ok(unsafe { self.storage.write(at, from) }?)
    }

    /// Copies a range to the beginning of another store of the same device, and blocks until that is done.
    pub fn copy_now(&mut self, range: Range<usize>, to: &mut Self) -> Result<()> {
        let copying = DeviceCopy::start(self.share(range)?, to.lend(to.whole())?)?;
        Ok(copying.finish().map(drop)?)
    }

    /// Sets every element to `value`.
    pub fn fill<T: Plain>(&mut self, value: T) -> Result<()> {
        let whole = self.whole();
        if self.storage.location.home_queue().is_none() {
            return self.get_mut(whole).map(|elements| elements.fill(value));
        }
        self.check(&whole, AccessMode::Write, None)?;
        // SAFETY: `check` has found no loan or copy that uses any of the storage.
        Ok(unsafe { self.storage.repeat(bytemuck::bytes_of(&value)) }?)
    }

    /// Queues a copy to byte `at` of another store. Both ranges stay pending until they are
    /// [released](Self::release).
    pub fn copy_on(
        &mut self,
        queue: &Queue,
        range: Range<usize>,
        to: &mut Self,
        at: usize,
    ) -> Result<CopyNumber> {
        let target = at..at + range.len();
        self.check(&range, AccessMode::Read, Some(queue))?;
        to.check(&target, AccessMode::Write, Some(queue))?;
        let (from, into) = ((&*self.storage, range.start), (&*to.storage, at));
        // SAFETY: two stores are apart. Their `pending` lists keep the host off and the storages alive.
        let copy = unsafe { Storage::copy_on(queue, from, into, range.len()) }?;
        self.pending.add(queue, copy, range, AccessMode::Read);
        to.pending.add(queue, copy, target, AccessMode::Write);
        Ok(copy)
    }

    /// Forgets a queue's pending copies, if the program has waited for them.
    pub fn release(&mut self, queue: &Queue) -> Result<(), DeviceError> {
        // The home queue must still wait, as the program may have launched a kernel after its own wait.
        let followed = match &self.storage.location {
            MemoryKind::Device(allocation, _) => allocation.wait_for_queue(queue),
            _ => Ok(()),
        };
        self.pending.release(queue);
        followed
    }

    fn loan(&mut self, range: Range<usize>, mode: AccessMode) -> Result<Storage> {
        self.check(&range, mode, None)?;
        let token = LoanToken::new(&self.storage, mode, None);
        self.loans.add(&[self.storage.bytes], (range.clone().into(), token.clone()));
        // SAFETY: nothing conflicts with the range, and from here on `check` sees the loan.
        Ok(unsafe { Storage::loan(token, range, None) })
    }

    /// Lends a range for reading.
    pub fn share(&mut self, range: Range<usize>) -> Result<Source> {
        self.loan(range, AccessMode::Read).map(Source::new)
    }

    /// Lends a range for writing.
    pub fn lend(&mut self, range: Range<usize>) -> Result<Sink> {
        self.loan(range, AccessMode::Write).map(Sink::new)
    }

    /// A copy of the first `len` elements, and the ranges that are lent, which the copy has zeros for.
    /// Only a store on the host can have any, and only within a [`PackContext`], which then expects their
    /// buffers. On a device, this blocks until the home queue's work is done.
    pub fn pack<T: Plain>(&self, len: usize) -> Result<(Vec<T>, Vec<Range<usize>>)> {
        if !self.pending.is_empty() {
            return Err(FieldStoreError::Queued);
        }
        let loans = self.loans.live(AccessMode::Write).into_iter();
        let mut loans =
            Vec::from_iter(loans.map(|(lent, token)| (lent.to_vec().remove(0), token.clone())));
        loans.sort_by_key(|(range, _)| (range.start, range.end));
        let (lent, tokens): (Vec<_>, Vec<_>) = loans.into_iter().unzip();
        let is_on_host = self.storage.location.home_queue().is_none();
        let loans_can_follow =
            tokens.is_empty() || (is_on_host && PackContext::expect_loans(tokens));
        if !loans_can_follow {
            return Err(FieldStoreError::Lent);
        }
        let mut values = bytemuck::zeroed_vec(len);
        // SAFETY: no copy is pending, only the loans in `lent` write, and `self` is borrowed.
        unsafe { self.storage.read_around(lent.clone(), bytemuck::cast_slice_mut(&mut values)) }?;
        Ok((values, lent))
    }

    /// Lends the ranges that [`pack`](Self::pack) gave again, for the buffers that are unpacked next.
    pub fn restore_loans(&mut self, lent: Vec<Range<usize>>) -> Result<()> {
        lent.into_iter().try_for_each(|range| self.lend(range).map(UnpackContext::offer_loan))
    }
}
