//! Finding and opening a [`Device`], and counting the memory that is in use on it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::backend::Backend;
use super::driver::{BackendError, BackendResult, Driver, Loader};
use super::error::{DeviceError, Result};
use super::pinned::{PinnedBlock, PinnedReuse};
use crate::idle_blocks::{IdleBlocks, Reusable};

/// An open device. Clones share it, and so does all that is made on it.
///
/// In a job, `Cx::device` gives each PE one. Memory and work belong to a [`Queue`](super::Queue),
/// so the next step is [`new_queue`](Self::new_queue).
///
/// ```
/// # use charmeuse_memory::device::{Backend, Device, DeviceError};
/// let device = Device::open(Backend::Host, 0)?;
/// device.set_memory_limit(1 << 20);
///
/// let queue = device.new_queue()?;
/// let _half = queue.zeroed::<u8>(1 << 19)?;
/// assert_eq!(device.memory_in_use(), 1 << 19);
/// assert!(matches!(queue.zeroed::<u8>(1 << 20), Err(DeviceError::OutOfMemory { .. })));
/// # Ok::<(), DeviceError>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(super) Arc<DeviceInner>);

/// What the clones of a [`Device`] share.
pub(super) struct DeviceInner {
    backend: Backend,
    number: usize,
    name: String,
    driver: Arc<dyn Driver>,
    in_use: AtomicUsize,
    limit: AtomicUsize,
    pub(super) idle_pinned: Arc<IdleBlocks<PinnedBlock>>,
}

impl Backend {
    /// The first of CUDA, OpenCL and the host that has a device here.
    ///
    /// One whose driver is installed but fails counts too. Using it then gives the driver's error, so
    /// that a broken GPU does not make a job run on the CPU.
    pub fn best() -> Self {
        let is_present = |it: &Self| {
            !matches!(it.loader().and_then(|it| (it.count)()), Ok(0) | Err(BackendError::Absent(_)))
        };
        Self::ALL.into_iter().find(is_present).unwrap_or(Self::Host)
    }

    /// How many devices it has, which is at least one. This loads its driver.
    ///
    /// # Errors
    ///
    /// If it has none. The error says what is missing.
    pub fn device_count(self) -> Result<usize> {
        match self.load(|it| (it.count)())? {
            0 => Err(self.unavailable("its driver has no device")),
            count => Ok(count),
        }
    }

    fn load<T>(self, work: impl FnOnce(Loader) -> BackendResult<T>) -> Result<T> {
        self.loader().and_then(work).map_err(|error| self.unavailable(error))
    }

    fn loader(self) -> BackendResult<Loader> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(super::cuda::LOADER),
            #[cfg(feature = "opencl")]
            Self::OpenCl => Ok(super::opencl::LOADER),
            Self::Host => Ok(super::host::LOADER),
            #[cfg(not(all(feature = "cuda", feature = "opencl")))]
            _ => Err(BackendError::Absent(format!("turn on charmeuse's Cargo feature `{self}`"))),
        }
    }

    fn unavailable(self, cause: impl fmt::Display) -> DeviceError {
        DeviceError::Unavailable { backend: self, cause: cause.to_string() }
    }
}

impl Device {
    /// Opens the device of `backend` that has this number, from 0.
    ///
    /// # Errors
    ///
    /// If the back end is not built, its driver is missing, or it has no such device.
    pub fn open(backend: Backend, number: usize) -> Result<Self> {
        let count = backend.device_count()?;
        if number >= count {
            let cause = format!("there is no device {number}: it has {count}, numbered from 0");
            return Err(backend.unavailable(cause));
        }
        let (driver, name) = backend.load(|loader| (loader.open)(number))?;
        let (in_use, limit, idle_pinned) = (0.into(), usize::MAX.into(), PinnedBlock::cache());
        Ok(Self(Arc::new(DeviceInner {
            backend,
            number,
            name,
            driver,
            in_use,
            limit,
            idle_pinned,
        })))
    }

    /// The back end that drives the device.
    pub fn backend(&self) -> Backend {
        self.0.backend
    }

    /// The device's number among those of its back end.
    pub fn number(&self) -> usize {
        self.0.number
    }

    /// The bytes that fields and buffers have on it, through this handle and its clones.
    pub fn memory_in_use(&self) -> usize {
        self.0.in_use.load(Relaxed)
    }

    /// Refuses any allocation that would take [that](Self::memory_in_use) above `bytes`, so that
    /// others can have the rest.
    pub fn set_memory_limit(&self, bytes: usize) {
        self.0.limit.store(bytes, Relaxed);
    }

    pub(super) fn driver(&self) -> &dyn Driver {
        &*self.0.driver
    }

    /// Allocates at least `bytes` bytes of pinned memory, with any contents.
    pub(crate) fn pin(&self, bytes: usize, reuse: PinnedReuse) -> Result<Reusable<PinnedBlock>> {
        PinnedBlock::take(&self.0.driver, &self.0.idle_pinned, bytes, reuse).map_err(|error| {
            match error {
                BackendError::OutOfMemory => DeviceError::OutOfHostMemory { bytes },
                error => self.failed("pin memory", error),
            }
        })
    }

    pub(super) fn charge(&self, bytes: usize) -> Result<()> {
        let limit = self.0.limit.load(Relaxed);
        let add = |in_use: usize| in_use.checked_add(bytes).filter(|&sum| sum <= limit);
        let charged = self.0.in_use.fetch_update(Relaxed, Relaxed, add);
        charged.map(drop).map_err(|_| self.out_of_memory(bytes))
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.0.in_use.fetch_sub(bytes, Relaxed);
    }

    #[cold]
    pub(super) fn out_of_memory(&self, bytes: usize) -> DeviceError {
        DeviceError::OutOfMemory { device: self.to_string(), bytes }
    }

    #[cold]
    pub(super) fn failed(&self, doing: &'static str, error: BackendError) -> DeviceError {
        DeviceError::Failed { device: self.to_string(), doing, cause: error.to_string() }
    }
}

/// Whether one is a clone of the other.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// As in `cuda device 0 (NVIDIA H100)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} device {} ({})", self.backend(), self.number(), self.0.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
