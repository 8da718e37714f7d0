//! [`Backend`]: the back ends by name.

use std::fmt;
use std::str::FromStr;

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
    pub(super) const ALL: [Self; 3] = [Self::Cuda, Self::OpenCl, Self::Host];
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
    type Err = UnknownBackend;

    fn from_str(name: &str) -> Result<Self, UnknownBackend> {
        let found = Self::ALL.into_iter().find(|it| it.to_string() == name);
        found.ok_or_else(|| UnknownBackend(name.into()))
    }
}

/// The error of parsing a name that is no [`Backend`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no back end `{0}`; there are cuda, opencl and host")]
pub struct UnknownBackend(String);
