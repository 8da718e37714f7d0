//! Allocating and freeing a field's two sides.

use charmeuse_memory::device::DeviceError;
use charmeuse_memory::{FieldStore, Plain};
use ndarray::Dimension;

use super::error::Result;
use super::{Field, FieldError, HostData, ReadOnly, Status};

impl<T: Plain, D: Dimension, H: HostData<T, D>> Field<T, D, H> {
    /// Whether the host side has memory, which a [delayed](super::FieldOptions::delayed) one may not.
    pub fn is_on_host(&self) -> bool {
        self.host.is_allocated()
    }

    /// Whether the device has memory for the whole field.
    pub fn is_on_device(&self) -> bool {
        let needed = self.bytes(&self.all_blocks()).end;
        self.device.as_ref().is_some_and(|device| device.whole().end >= needed)
    }

    /// Frees the device's memory. If only that is fresh, it is copied to the host first.
    ///
    /// # Errors
    ///
    /// If there is such memory and the status is [`Undefined`](Status::Undefined), if a part is
    /// [out](Self::lend), or if the copy fails.
    #[doc(alias = "DELETE_DEVICE_DATA")]
    pub fn free_device(&mut self) -> Result<()> {
        if self.device.is_none() {
            return Ok(());
        }
        self.check_idle()?;
        if self.status != Status::Blank {
            self.sync_host(ReadOnly)?;
            self.status = Status::HostFresh;
        }
        self.device = None;
        Ok(())
    }

    /// [Frees](Self::free_device) the device's memory, and allocates so many blocks of the initial
    /// value instead. Forced copies can then stream a larger field through them.
    ///
    /// # Errors
    ///
    /// As for `free_device`, or if the device has no room.
    pub fn allocate_device(&mut self, blocks: usize) -> Result<()> {
        self.free_device()?;
        self.replace_device(blocks.saturating_mul(self.block), Some(self.initial))
    }

    /// Allocates the host side if it has no memory, with `value` or with any contents.
    pub(super) fn provide_host(&mut self, value: Option<T>) -> Result<()> {
        let (len, bytes) = (self.len(), self.bytes(&self.all_blocks()).end);
        let Some(owned) = self.host.owned().filter(|owned| owned.store.is_none()) else {
            return Ok(());
        };
        let (mut store, value) = match owned.allocation.pinning {
            Some(reuse) => (FieldStore::pinned::<T>(self.home.device(), bytes, reuse)?, value),
            None => {
                let zeros = bytemuck::try_zeroed_vec::<T>(len)
                    .map_err(|()| FieldError::Device(DeviceError::OutOfHostMemory { bytes }))?;
                // Zeros are not written, so that the pages stay untouched until they are used.
                let is_not_zero = |value: &T| bytemuck::bytes_of(value).iter().any(|&it| it != 0);
                (FieldStore::from_vec(zeros), value.filter(is_not_zero))
            }
        };
        value.map_or(Ok(()), |value| store.fill(value))?;
        owned.store = Some(store);
        Ok(())
    }

    /// Allocates the device's side if that has too little memory, with `value` or with any contents.
    pub(super) fn provide_device(&mut self, value: Option<T>) -> Result<()> {
        if self.is_on_device() {
            return Ok(());
        }
        self.replace_device(self.bytes(&self.all_blocks()).end, value)
    }

    fn replace_device(&mut self, bytes: usize, value: Option<T>) -> Result<()> {
        let mut store = FieldStore::on_device::<T>(&self.home, bytes)?;
        value.map_or(Ok(()), |value| store.fill(value))?;
        self.device = Some(store);
        Ok(())
    }
}
