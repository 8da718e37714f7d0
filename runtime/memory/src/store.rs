//! [`FieldStore`]: one side of a field, which knows the parts of it that are lent or in queued copies.
//!
//! It refuses whatever could meet those. They hold no borrow, and a forgotten store keeps its memory.

mod packed;

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::claims::PendingCopies;
use super::copying::DeviceCopy;
use super::element::{ElementType, Plain};
use super::storage::{AccessMode, Sink, Source, Storage, Ticket};
use super::view::{DeviceView, DeviceViewMut};
use crate::device::{self, CopyNumber, Device, DeviceError, PinnedReuse, Queue, QueueExt};

pub enum FieldStoreError {
    Lent,
    Queued,
    Device(DeviceError),
}

impl From<DeviceError> for FieldStoreError {
    fn from(error: DeviceError) -> Self {
        Self::Device(error)
    }
}

type Result<T> = std::result::Result<T, FieldStoreError>;

/// What ndarray's `from_shape` checks of a row-major array, in a tenth of the time.
#[inline]
fn check_shape(shape: &impl Dimension, len: usize) {
    let bound = shape.slice().iter().try_fold(1_usize, |all, &axis| all.checked_mul(axis.max(1)));
    assert!(bound.is_some_and(|it| it <= isize::MAX as usize) && shape.size() == len);
}

/// Its ranges are of bytes.
pub struct FieldStore {
    // Dropped first, which waits for the copies.
    claims: PendingCopies,
    loans: Vec<(Range<usize>, Arc<Ticket>)>,
    storage: Arc<Storage>,
}

impl FieldStore {
    fn new(storage: Storage) -> Self {
        Self { claims: PendingCopies::default(), loans: Vec::new(), storage: Arc::new(storage) }
    }

    pub fn from_vec<T: Plain>(values: Vec<T>) -> Self {
        Self::new(Storage::from_vec(values))
    }

    /// With any contents.
    pub fn pinned<T: Plain>(at: &Device, bytes: usize, reuse: PinnedReuse) -> device::Result<Self> {
        Storage::pinned(at, ElementType::of::<T>(), bytes, reuse).map(Self::new)
    }

    /// With any contents.
    pub fn on_device<T: Plain>(home: &Queue, bytes: usize) -> device::Result<Self> {
        Storage::on_device(home, ElementType::of::<T>(), bytes).map(Self::new)
    }

    #[inline]
    pub fn whole(&self) -> Range<usize> {
        0..self.storage.bytes
    }

    /// Whether `range` is free for a use on a queue, or else by the host.
    #[inline]
    pub fn check(
        &mut self,
        range: &Range<usize>,
        usage: AccessMode,
        on: Option<&Queue>,
    ) -> Result<()> {
        self.storage.check_bounds(range);
        if self.loans.is_empty() && self.claims.is_empty() {
            return Ok(());
        }
        self.check_each(range, usage, on)
    }

    fn check_each(
        &mut self,
        range: &Range<usize>,
        usage: AccessMode,
        on: Option<&Queue>,
    ) -> Result<()> {
        self.check_loans(range, usage)?;
        if self.claims.conflict(range, usage, on) { Err(FieldStoreError::Queued) } else { Ok(()) }
    }

    /// Whether a use of `range` could meet a loan.
    pub fn check_loans(&mut self, range: &Range<usize>, usage: AccessMode) -> Result<()> {
        self.loans.retain(|(_, ticket)| !ticket.is_returned());
        let meets = |(lent, ticket): &(Range<usize>, Arc<Ticket>)| {
            lent.start.max(range.start) < lent.end.min(range.end)
                && (usage == AccessMode::Write || ticket.access == AccessMode::Write)
        };
        if self.loans.iter().any(meets) { Err(FieldStoreError::Lent) } else { Ok(()) }
    }

    /// Whether some part may still be out.
    #[inline]
    pub fn has_loans(&self) -> bool {
        !self.loans.is_empty()
    }

    /// Elements of a store on the host.
    #[inline]
    pub fn get<T: Plain>(&mut self, range: Range<usize>) -> Result<&[T]> {
        self.check(&range, AccessMode::Read, None)?;
        // SAFETY: they are in bounds, nothing writes them, and `self` stays borrowed.
        Ok(bytemuck::cast_slice(unsafe {
            slice::from_raw_parts(self.storage.contiguous().add(range.start).as_ptr(), range.len())
        }))
    }

    #[inline]
    pub fn get_mut<T: Plain>(&mut self, range: Range<usize>) -> Result<&mut [T]> {
        self.check(&range, AccessMode::Write, None)?;
        // SAFETY: they are in bounds, nothing else uses them, and `self` stays borrowed.
        Ok(bytemuck::cast_slice_mut(unsafe {
            let start = self.storage.contiguous().add(range.start);
            slice::from_raw_parts_mut(start.as_ptr(), range.len())
        }))
    }

    /// As [`get`](Self::get), in row-major order.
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

    #[inline]
    pub fn array_mut<T: Plain, D: Dimension>(
        &mut self,
        range: Range<usize>,
        shape: D,
    ) -> Result<ArrayViewMut<'_, T, D>> {
        let elements = self.get_mut::<T>(range)?;
        check_shape(&shape, elements.len());
        // SAFETY: as above.
        Ok(unsafe { ArrayViewMut::from_shape_ptr(shape, elements.as_mut_ptr()) })
    }

    /// Elements of a store on a device, for kernels on `queue`.
    #[inline]
    pub fn view<'a, T: Plain>(
        &'a mut self,
        range: Range<usize>,
        queue: &'a Queue,
    ) -> Result<DeviceView<'a, T>> {
        self.check(&range, AccessMode::Read, Some(queue))?;
        // SAFETY: no loan writes them, and `self` stays borrowed.
        Ok(unsafe { DeviceView::new(&self.storage, range, queue) })
    }

    #[inline]
    pub fn view_mut<'a, T: Plain>(
        &'a mut self,
        range: Range<usize>,
        queue: &'a Queue,
    ) -> Result<DeviceViewMut<'a, T>> {
        self.check(&range, AccessMode::Write, Some(queue))?;
        // SAFETY: no loan has them, and `self` stays borrowed.
        Ok(unsafe { DeviceViewMut::new(&self.storage, range, queue) })
    }

    /// Copies from a store on a device, and blocks until that is done.
    pub fn read(&mut self, at: usize, into: &mut [u8]) -> Result<()> {
        self.check(&(at..at + into.len()), AccessMode::Read, None)?;
        // SAFETY: no loan writes these bytes.
        Ok(unsafe { self.storage.read(at, into) }?)
    }

    /// Copies to a store on a device, and blocks until that is done.
    pub fn write(&mut self, at: usize, from: &[u8]) -> Result<()> {
        self.check(&(at..at + from.len()), AccessMode::Write, None)?;
        // SAFETY: no loan has these bytes.
        Ok(unsafe { self.storage.write(at, from) }?)
    }

    /// The same to the beginning of another store of that device.
    pub fn copy_now(&mut self, range: Range<usize>, to: &mut Self) -> Result<()> {
        let copying = DeviceCopy::start(self.share(range)?, to.lend(to.whole())?)?;
        Ok(copying.finish().map(drop)?)
    }

    pub fn fill<T: Plain>(&mut self, value: T) -> Result<()> {
        let whole = self.whole();
        if self.storage.place.home_queue().is_none() {
            return self.get_mut(whole).map(|elements| elements.fill(value));
        }
        self.check(&whole, AccessMode::Write, None)?;
        // SAFETY: no part is lent.
        Ok(unsafe { self.storage.repeat(bytemuck::bytes_of(&value)) }?)
    }

    /// Queues a copy to byte `at` of another store. Both ranges are claimed until they are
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
        // SAFETY: two stores are apart. The claims keep the host off, and the storages allocated.
        let copy = unsafe { Storage::copy_on(queue, from, into, range.len()) }?;
        self.claims.add(queue, copy, range, AccessMode::Read);
        to.claims.add(queue, copy, target, AccessMode::Write);
        Ok(copy)
    }

    /// Ends a queue's claims, if the program has waited for its copies.
    pub fn release(&mut self, queue: &Queue) -> device::Result<()> {
        // A kernel may have come after that wait.
        let followed =
            self.storage.place.home_queue().map_or(Ok(()), |home| home.wait_for_queue(queue));
        self.claims.release(queue);
        followed
    }

    fn loan(&mut self, range: Range<usize>, usage: AccessMode) -> Result<Storage> {
        self.check(&range, usage, None)?;
        let ticket = Ticket::new(&self.storage, usage);
        self.loans.push((range.clone(), ticket.clone()));
        // SAFETY: nothing conflicts with it, and from here on `check` keeps others off.
        Ok(unsafe { Storage::part(ticket, range) })
    }

    pub fn share(&mut self, range: Range<usize>) -> Result<Source> {
        self.loan(range, AccessMode::Read).map(Source::new)
    }

    pub fn lend(&mut self, range: Range<usize>) -> Result<Sink> {
        self.loan(range, AccessMode::Write).map(Sink::new)
    }
}
