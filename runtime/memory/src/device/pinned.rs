//! Host memory that a device copies to and from by itself. Pinning is slow, so blocks can be reused.

use std::ptr::NonNull;

use super::driver::{ALIGN, BackendError, PinnedBlock};
use super::error::{DeviceError, Result};
use super::handle::Device;
use crate::idle_blocks::size_class;

/// The most pinned memory that one device keeps idle.
const IDLE_BYTES: usize = 256 << 20;
const IDLE_LIMITS: [usize; 2] = [IDLE_BYTES, usize::MAX];

/// What becomes of pinned memory when it is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinnedReuse {
    /// It is freed.
    Never,
    /// The device keeps it for a later allocation of a similar size.
    Pooled,
}

/// Initialised pinned memory, aligned for any element.
pub(crate) struct Pinned {
    block: Option<PinnedBlock>,
    device: Device,
    reuse: PinnedReuse,
}

impl Pinned {
    /// Allocates at least `bytes` bytes, with any contents.
    pub(crate) fn new(device: &Device, bytes: usize, reuse: PinnedReuse) -> Result<Self> {
        let too_much = || DeviceError::OutOfHostMemory { bytes };
        let rounded = if reuse == PinnedReuse::Pooled { size_class(bytes) } else { Some(bytes) };
        // The extra bytes leave room to align the start.
        let size = rounded.and_then(|it| it.checked_add(ALIGN)).ok_or_else(too_much)?;
        let (driver, idle) = (device.driver(), device.idle_pinned());
        let mut block = (reuse == PinnedReuse::Pooled).then(|| idle.take(size, |_| true)).flatten();
        if block.is_none() {
            let retry = |_| {
                idle.clear(|block| block.free(driver));
                driver.pin(size)
            };
            let (raw, start) = driver.pin(size).or_else(retry).map_err(|error| match error {
                BackendError::OutOfMemory => too_much(),
                error => device.failed("pin memory", error),
            })?;
            // SAFETY: the driver has just allocated `size` bytes there.
            unsafe { start.write_bytes(0, size) };
            block = Some(PinnedBlock { raw, start, bytes: size });
        }
        Ok(Self { block, device: device.clone(), reuse })
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        let start = self.block.as_ref().expect("taken only by `drop`").start;
        // SAFETY: `new` has allocated `ALIGN` bytes more than it was asked for.
        unsafe { start.add(start.addr().get().wrapping_neg() % ALIGN) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Some(block) = self.block.take() else { return };
        let free = |block: PinnedBlock| block.free(self.device.driver());
        match self.reuse {
            PinnedReuse::Never => free(block),
            PinnedReuse::Pooled => {
                self.device.idle_pinned().add(block.bytes, block, IDLE_LIMITS, free)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::backend::Backend;

    #[test]
    fn only_pooled_blocks_are_kept_and_only_so_many() {
        let device = Device::open(Backend::Host, 0).unwrap();
        let pin = |bytes, reuse| Pinned::new(&device, bytes, reuse).unwrap();
        let idle = || device.idle_pinned().sizes().len();
        drop(pin(5000, PinnedReuse::Never));
        assert_eq!(idle(), 0);
        let start = pin(5000, PinnedReuse::Pooled).start();
        assert_eq!((idle(), pin(6000, PinnedReuse::Pooled).start()), (1, start));
        drop([(); 3].map(|()| pin(IDLE_BYTES / 8 * 3, PinnedReuse::Pooled)));
        assert_eq!(idle(), 2);
    }
}
