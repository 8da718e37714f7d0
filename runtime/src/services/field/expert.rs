//! The forced copies, and the way back to a tracked status.

use std::ops::Range;

use charmeuse_memory::{AccessMode, DeviceViewMut, Plain};
use ndarray::{ArrayViewMut, Dimension};

use super::error::Result;
use super::host::{self, PROVIDED};
use super::status::Side;
use super::{CopyOptions, Field, FieldError, HostData, Status};

/// The expert tier. A forced copy is made whatever the status is, and leaves that
/// [`Undefined`](Status::Undefined). A side that has no memory is given some, with the initial value.
///
/// ```
/// # use charmeuse::device::{Backend, Device};
/// # use charmeuse::field::{CopyOptions, Field, FieldOptions, ReadOnly};
/// # let device = Device::open(Backend::Host, 0)?;
/// let queues = [device.new_queue()?, device.new_queue()?];
/// let options = FieldOptions::new().pinned().initial(1_u32);
/// let mut field = Field::with_options(&device.new_queue()?, (100, 8), options)?;
///
/// // Ten blocks at a time, and a place on the device for each queue.
/// field.allocate_device(20)?;
/// for part in 0..10 {
///     let (blocks, slot) = (10 * part..10 * (part + 1), part % 2);
///     let copy = CopyOptions::new().queue(&queues[slot]).blocks(blocks).offset(10 * slot);
///     let mut cells = field.get_device_data_force(copy)?;
///     cells.as_mut_slice().unwrap().iter_mut().for_each(|cell| *cell += 1);
///     field.sync_host_force(copy)?;
/// }
/// field.wait()?;
/// field.set_host_fresh()?;
/// assert_eq!(field.get_host_data(ReadOnly)?.sum(), 1600);
/// # Ok::<(), charmeuse::field::FieldError>(())
/// ```
///
/// # Errors
///
/// A forced copy is refused, and changes nothing, if its range, offset or queue is bad, if a side cannot
/// be allocated, or if it could meet a part that is [out](Self::lend) or a pending copy. Only copies on
/// its own queue never meet it.
#[expect(clippy::missing_errors_doc, reason = "above, for all")]
impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// Copies to the host, if the device has any memory.
    pub fn sync_host_force(&mut self, options: CopyOptions<'_>) -> Result<()> {
        self.force(Side::Host, options).map(drop)
    }

    /// Copies to the device.
    pub fn sync_device_force(&mut self, options: CopyOptions<'_>) -> Result<()> {
        self.force(Side::Device, options).map(drop)
    }

    /// As [`sync_host_force`](Self::sync_host_force), and gives the blocks. With a queue, this waits for
    /// that queue.
    pub fn get_host_data_force(
        &mut self,
        options: CopyOptions<'_>,
    ) -> Result<ArrayViewMut<'_, T, D>> {
        let (blocks, _) = self.force(Side::Host, options)?;
        if let Some(queue) = options.queue {
            queue.finish()?;
            self.settle()?;
        }
        let block_range = self.block_range(blocks);
        self.host.elements_mut(block_range)
    }

    /// As [`sync_device_force`](Self::sync_device_force), and gives the blocks. With a queue this does
    /// not wait, and the view is for kernels on that queue.
    pub fn get_device_data_force<'a>(
        &'a mut self,
        options: CopyOptions<'a>,
    ) -> Result<DeviceViewMut<'a, T>> {
        let (_, bytes) = self.force(Side::Device, options)?;
        let queue = options.queue.unwrap_or(&self.home);
        Ok(self.device.as_mut().expect(PROVIDED).view_mut(bytes, queue)?)
    }

    /// Makes the host the only fresh side, with no copy.
    ///
    /// # Errors
    ///
    /// If a copy is pending or a part is out. Also if the host has no memory, unless the field is
    /// [blank](Status::Blank).
    #[doc(alias = "FORCE_HOST_FRESH")]
    pub fn set_host_fresh(&mut self) -> Result<()> {
        self.set_fresh(Side::Host, self.is_on_host())
    }

    /// Makes the device the only fresh side, with no copy.
    ///
    /// # Errors
    ///
    /// Likewise, and if the device has less than the whole field.
    #[doc(alias = "FORCE_DEVICE_FRESH")]
    pub fn set_device_fresh(&mut self) -> Result<()> {
        self.set_fresh(Side::Device, self.is_on_device())
    }
}

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    fn set_fresh(&mut self, side: Side, is_held: bool) -> Result<()> {
        self.check_idle()?;
        if self.status == Status::Blank {
            return self.sync(side, super::access::Mode::ReadWrite);
        }
        if !is_held {
            let side = if side == Side::Host { "host" } else { "device" };
            return Err(FieldError::NotHeld { side });
        }
        self.status = Status::only(side);
        Ok(())
    }

    /// Makes a forced copy to one side. Returns its blocks, and their bytes on the device.
    fn force(
        &mut self,
        to: Side,
        options: CopyOptions<'_>,
    ) -> Result<(Range<usize>, Range<usize>)> {
        let (queue, blocks) = (options.queue, self.checked(options.blocks)?);
        if queue.is_some_and(|queue| queue.device() != self.home.device()) {
            return Err(FieldError::WrongDevice);
        }
        let (here, there) = (self.bytes(&blocks), self.place(&blocks, options.offset)?);
        self.settle()?;
        let (host_usage, device_usage) = match to {
            Side::Host => (AccessMode::Write, AccessMode::Read),
            Side::Device => (AccessMode::Read, AccessMode::Write),
        };
        self.provide_host(Some(self.initial))?;
        match host::store(&mut self.host) {
            Some(store) => store.check(&here, host_usage, queue)?,
            None => self.queued.check_borrowed(&here, host_usage, queue)?,
        }
        if to == Side::Device && self.device.is_none() {
            self.provide_device((blocks != self.all_blocks()).then_some(self.initial))?;
        }
        self.device.as_mut().map_or(Ok(()), |store| store.check(&there, device_usage, queue))?;
        self.status = Status::Undefined;
        match queue {
            _ if self.device.is_none() => {}
            Some(queue) => self.copy_on(queue, to, blocks.clone(), there.start)?,
            None => self.copy_now(to, blocks.clone(), there.start)?,
        }
        Ok((blocks, there))
    }

    /// The bytes of the device's memory that the blocks have, or will have.
    fn place(&self, blocks: &Range<usize>, offset: Option<usize>) -> Result<Range<usize>> {
        let (offset, count) = (offset.unwrap_or(blocks.start), blocks.len());
        let room = match &self.device {
            Some(store) => store.whole().end.checked_div(self.block).unwrap_or(usize::MAX),
            None => self.shape[0],
        };
        match offset.checked_add(count) {
            Some(end) if end <= room => Ok(self.bytes(&(offset..end))),
            _ => Err(FieldError::BadOffset { offset, count, room }),
        }
    }
}
