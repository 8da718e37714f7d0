//! [`Allocation`]: memory on a device.

use std::ptr::NonNull;

use super::driver::{Fault, RawMemory};
use super::{CopyAddress, NativeMemory, Queue, QueueExt, Result};

/// Bytes of any value on the device of its *home* queue. The program's kernels on it run there, so
/// whatever else touches it follows that queue's work.
pub struct Allocation {
    home: Queue,
    raw: RawMemory,
    bytes: usize,
}

impl Allocation {
    pub fn new(home: &Queue, bytes: usize) -> Result<Self> {
        let device = home.device();
        device.charge(bytes)?;
        let raw = device.driver().allocate(bytes.max(1)).map_err(|fault| {
            device.refund(bytes);
            match fault {
                Fault::OutOfMemory => device.out_of_memory(bytes),
                fault => device.failed("allocate", fault),
            }
        })?;
        Ok(Self { home: home.clone(), raw, bytes })
    }

    #[inline]
    pub fn home_queue(&self) -> &Queue {
        &self.home
    }

    pub fn spot(&self, at: usize) -> CopyAddress {
        CopyAddress::Device(self.raw, at)
    }

    /// Where it lies, if it shares an address space with the host. Only the host device's can be
    /// read there.
    pub fn address(&self) -> Option<NonNull<u8>> {
        self.home.device().driver().address(self.raw)
    }

    /// The element of `size` bytes that begins at byte `at`.
    pub fn native(&self, at: usize, size: usize) -> NativeMemory {
        self.home.device().driver().native_memory(self.raw, at / size, size)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A failure stays with the queue, for its next user to see.
        _ = self.home.synchronize();
        let device = self.home.device();
        // SAFETY: the home queue is done with it, and a copy on another would still hold it.
        unsafe { device.driver().free(self.raw, self.bytes.max(1)) };
        device.refund(self.bytes);
    }
}
