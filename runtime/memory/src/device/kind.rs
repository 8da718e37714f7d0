//! [`Backend`]: the back ends by name.

use std::fmt;
use std::str::FromStr;

use super::driver::{Fault, Loader, Outcome};
use super::{DeviceError, Result, host};

/// A way to reach devices. It parses from, and shows as, `cuda`, `opencl` or `host`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// NVIDIA's driver, with the Cargo feature `cuda`.
    Cuda,
    /// The installed OpenCL platforms, with the Cargo feature `opencl`. If they have GPUs or
    /// accelerators, their other devices are left out.
    OpenCl,
    /// One device that is always there. Its memory is the host's, apart from any field's own, and
    /// its kernels are loops over slices.
    Host,
}

impl Backend {
    const ALL: [Self; 3] = [Self::Cuda, Self::OpenCl, Self::Host];

    /// The first of CUDA, OpenCL and the host that has a device here.
    ///
    /// One whose driver is installed but fails counts too. Using it then gives the driver's error, so
    /// that a broken GPU does not make a job run on the CPU.
    pub fn best() -> Self {
        let is_present = |it: &Self| {
            !matches!(it.loader().and_then(Loader::count), Ok(0) | Err(Fault::Absent(_)))
        };
        Self::ALL.into_iter().find(is_present).unwrap_or(Self::Host)
    }

    /// How many devices it has, which is at least one. This loads its driver.
    ///
    /// # Errors
    ///
    /// If it has none. The error says what is missing.
    pub fn device_count(self) -> Result<usize> {
        match self.load(Loader::count)? {
            0 => Err(self.unavailable("its driver has no device")),
            count => Ok(count),
        }
    }

    pub(super) fn load<T>(self, work: impl FnOnce(&'static dyn Loader) -> Outcome<T>) -> Result<T> {
        self.loader().and_then(work).map_err(|fault| self.unavailable(fault))
    }

    fn loader(self) -> Outcome<&'static dyn Loader> {
        Ok(match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => &super::cuda::Library,
            #[cfg(feature = "opencl")]
            Self::OpenCl => &super::opencl::Library,
            Self::Host => &host::Library,
            #[cfg(not(all(feature = "cuda", feature = "opencl")))]
            _ => {
                return Err(Fault::Absent(format!("turn on charmeuse's Cargo feature `{self}`")));
            }
        })
    }

    pub(super) fn unavailable(self, cause: impl fmt::Display) -> DeviceError {
        DeviceError::Unavailable { backend: self, cause: cause.to_string() }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::OpenCl => "opencl",
            Self::Host => "host",
        })
    }
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.to_string() == name);
        found.ok_or_else(|| {
            format!("there is no back end `{name}`; there are cuda, opencl and host")
        })
    }
}
