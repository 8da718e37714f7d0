//! Memory on a device, which counts against the device's limit.

use std::ptr::NonNull;

use super::driver::{BackendError, CopyAddress, NativeMemory, RawMemory};
use super::error::Result;
use super::queue::{Queue, QueueExt};

/// Memory with any contents on the device of its *home* queue. The program's kernels on it run on that
/// queue, so whatever else touches the memory first waits for that queue's work.
pub(crate) struct DeviceAllocation {
    home: Queue,
    raw: RawMemory,
    bytes: usize,
}

impl DeviceAllocation {
    pub(crate) fn new(home: &Queue, bytes: usize) -> Result<Self> {
        let device = home.device();
        device.charge(bytes)?;
        let raw = device.driver().allocate(bytes.max(1)).map_err(|error| {
            device.refund(bytes);
            match error {
                BackendError::OutOfMemory => device.out_of_memory(bytes),
                error => device.failed("allocate", error),
            }
        })?;
        Ok(Self { home: home.clone(), raw, bytes })
    }

    #[inline]
    pub(crate) fn home_queue(&self) -> &Queue {
        &self.home
    }

    pub(crate) fn copy_address(&self, at: usize) -> CopyAddress {
        CopyAddress::Device(self.raw, at)
    }

    /// The address, or for OpenCL just the handle. Only the host device's memory can be read there.
    pub(crate) fn address(&self) -> NonNull<u8> {
        NonNull::new(self.raw.0.cast()).unwrap_or(NonNull::dangling())
    }

    /// The driver's name for the element of `size` bytes that begins at byte `at`.
    pub(crate) fn native(&self, at: usize, size: usize) -> NativeMemory {
        self.home.device().driver().native_memory(self.raw, at / size, size)
    }
}

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        // A failure stays with the queue, for its next user to see.
        _ = self.home.synchronize();
        let device = self.home.device();
        // SAFETY: the home queue has finished, and a copy on any other queue would still hold `self`.
        unsafe { device.driver().free(self.raw, self.bytes.max(1)) };
        device.refund(self.bytes);
    }
}
