//! Host memory that a device copies to and from by itself. Pinning is slow, so blocks can be reused.

use std::ptr::NonNull;
use std::sync::Arc;

use super::driver::{ALIGN, BackendError, Driver, RawMemory};
use crate::idle_blocks::{IdleBlocks, Reusable, size_class};

/// The most pinned memory that one device keeps idle.
const IDLE_BYTES: usize = 256 << 20;
/// The most blocks that it keeps idle, which an allocation may have to look through.
const IDLE_BLOCKS: usize = 1024;

/// What becomes of pinned memory when it is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinnedReuse {
    /// It is freed.
    Never,
    /// The device keeps it for a later allocation of a similar size.
    Pooled,
}

/// Initialised host memory that a driver has pinned, until this is dropped.
pub(crate) struct PinnedBlock {
    driver: Arc<dyn Driver>,
    raw: RawMemory,
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a block owns its memory as a `Box<[u8]>` does, and only hands out a raw pointer.
unsafe impl Send for PinnedBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for PinnedBlock {}

impl PinnedBlock {
    pub(super) fn cache() -> Arc<IdleBlocks<Self>> {
        IdleBlocks::new(IDLE_BYTES, IDLE_BLOCKS)
    }

    /// Takes at least `bytes` bytes from the driver's `idle` blocks, or pins them. They have any contents.
    pub(super) fn take(
        driver: &Arc<dyn Driver>,
        idle: &Arc<IdleBlocks<Self>>,
        bytes: usize,
        reuse: PinnedReuse,
    ) -> Result<Reusable<Self>, BackendError> {
        let home = (reuse == PinnedReuse::Pooled).then_some(idle);
        let rounded = if home.is_some() { size_class(bytes) } else { Some(bytes) };
        // The extra bytes leave room to align the start.
        let bytes =
            rounded.and_then(|it| it.checked_add(ALIGN)).ok_or(BackendError::OutOfMemory)?;
        if let Some(block) = home.and_then(|idle| idle.take(bytes, |_| true)) {
            return Ok(Reusable::new(block, bytes, home));
        }
        let (raw, start) =
            driver.pin(bytes).inspect_err(|_| idle.clear()).or_else(|_| driver.pin(bytes))?;
        // SAFETY: the driver has just allocated `bytes` bytes there.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Reusable::new(Self { driver: driver.clone(), raw, start, bytes }, bytes, home))
    }

    /// The first byte that is aligned for any element.
    pub(crate) fn aligned_start(&self) -> NonNull<u8> {
        // SAFETY: `take` has allocated `ALIGN` bytes more than it was asked for.
        unsafe { self.start.add(self.start.addr().get().wrapping_neg() % ALIGN) }
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        // SAFETY: this driver has pinned the memory, and each queued copy holds the block that it uses.
        unsafe { self.driver.unpin(self.raw, self.start, self.bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{Backend, Device};

    #[test]
    fn only_pooled_blocks_are_kept_and_only_so_many() {
        let device = Device::open(Backend::Host, 0).unwrap();
        let pin = |bytes, reuse| device.pin(bytes, reuse).unwrap();
        let idle = || device.0.idle_pinned.sizes().len();
        drop(pin(5000, PinnedReuse::Never));
        assert_eq!(idle(), 0);
        let start = pin(5000, PinnedReuse::Pooled).block().start;
        assert_eq!((idle(), pin(6000, PinnedReuse::Pooled).block().start), (1, start));
        drop([(); 3].map(|()| pin(IDLE_BYTES / 8 * 3, PinnedReuse::Pooled)));
        assert_eq!(idle(), 2);
        drop(Vec::from_iter((0..=IDLE_BLOCKS).map(|_| pin(1, PinnedReuse::Pooled))));
        assert_eq!(idle(), IDLE_BLOCKS);
    }
}
