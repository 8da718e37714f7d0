//! [`Pinned`]: host memory that a device reaches by itself. Pinning is slow, so it can be reused.

use std::collections::VecDeque;
use std::ptr::NonNull;

use parking_lot::Mutex;

use super::driver::{Driver, Fault, RawMemory};
use super::{ALIGN, Device, DeviceError, Result};

/// What one device keeps idle. The blocks that have been idle longest go first.
const IDLE_BYTES: usize = 256 << 20;

/// What becomes of pinned memory when it is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinnedReuse {
    Never,
    Pooled,
}

struct Block {
    raw: RawMemory,
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns its memory as a `Box<[u8]>` does, and only hands out a raw pointer.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn free(self, driver: &dyn Driver) {
        // SAFETY: it is this driver's, and whatever copies to or from a block holds it.
        unsafe { driver.unpin(self.raw, self.start, self.bytes) }
    }
}

/// A device's idle blocks, oldest first, and their bytes.
#[derive(Default)]
pub(super) struct Idle(Mutex<(VecDeque<Block>, usize)>);

impl Idle {
    fn take(&self, bytes: usize) -> Option<Block> {
        let (blocks, total) = &mut *self.0.lock();
        let newest = blocks.iter().rposition(|block| block.bytes == bytes)?;
        *total -= bytes;
        blocks.remove(newest)
    }

    fn add(&self, block: Block) {
        let (blocks, total) = &mut *self.0.lock();
        *total += block.bytes;
        blocks.push_back(block);
    }

    pub(super) fn shrink_to(&self, most: usize, driver: &dyn Driver) {
        let oldest = || {
            let (blocks, total) = &mut *self.0.lock();
            (*total > most).then(|| blocks.pop_front())?.inspect(|block| *total -= block.bytes)
        };
        std::iter::from_fn(oldest).for_each(|block| block.free(driver));
    }
}

/// Initialised bytes, aligned for any element.
pub struct Pinned {
    block: Option<Block>,
    device: Device,
    reuse: PinnedReuse,
}

impl Pinned {
    /// At least `bytes` bytes of any value.
    pub fn new(device: &Device, bytes: usize, reuse: PinnedReuse) -> Result<Self> {
        let too_much = || DeviceError::OutOfHostMemory { bytes };
        // Eight sizes per doubling, and room to align the start.
        let step = ALIGN.max((1 << bytes.max(1).ilog2()) / 8);
        let rounded =
            bytes.checked_next_multiple_of(if reuse == PinnedReuse::Pooled { step } else { 1 });
        let size = rounded.and_then(|it| it.checked_add(ALIGN)).ok_or_else(too_much)?;
        let (driver, idle) = (device.driver(), device.idle());
        let block = match (reuse == PinnedReuse::Pooled).then(|| idle.take(size)).flatten() {
            Some(block) => block,
            None => {
                let retry = |_| {
                    idle.shrink_to(0, driver);
                    driver.pin(size)
                };
                let (raw, start) =
                    driver.pin(size).or_else(retry).map_err(|fault| match fault {
                        Fault::OutOfMemory => too_much(),
                        fault => device.failed("pin memory", fault),
                    })?;
                // SAFETY: the memory is new, and that long.
                unsafe { start.write_bytes(0, size) };
                Block { raw, start, bytes: size }
            }
        };
        Ok(Self { block: Some(block), device: device.clone(), reuse })
    }

    pub fn start(&self) -> NonNull<u8> {
        let start = self.block.as_ref().expect("taken only by `drop`").start;
        // SAFETY: the block has that much to spare.
        unsafe { start.add(start.addr().get().wrapping_neg() % ALIGN) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (driver, idle) = (self.device.driver(), self.device.idle());
        match self.block.take() {
            Some(block) if self.reuse == PinnedReuse::Pooled && block.bytes <= IDLE_BYTES => {
                idle.add(block);
                idle.shrink_to(IDLE_BYTES, driver);
            }
            block => block.into_iter().for_each(|block| block.free(driver)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Backend;

    #[test]
    fn only_pooled_blocks_are_kept_and_only_so_many() {
        let device = Device::open(Backend::Host, 0).unwrap();
        let pin = |bytes, reuse| Pinned::new(&device, bytes, reuse).unwrap();
        let idle = || device.idle().0.lock().0.len();
        drop(pin(5000, PinnedReuse::Never));
        assert_eq!(idle(), 0);
        let start = pin(5000, PinnedReuse::Pooled).start();
        assert_eq!((idle(), pin(6000, PinnedReuse::Pooled).start()), (1, start));
        drop([(); 3].map(|()| pin(IDLE_BYTES / 8 * 3, PinnedReuse::Pooled)));
        assert_eq!(idle(), 2);
    }
}
