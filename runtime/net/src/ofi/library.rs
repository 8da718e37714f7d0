//! Finding and loading `libfabric`.

use std::ffi::{CStr, c_int};
use std::fmt::{self, Display};
use std::ops::Deref;

use charmeuse_memory::device::keeping_handlers;
use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
use ofi_sys::Libfabric;

use crate::error::{Error, Result};

/// The variable that names a library to load instead of the system's.
const OVERRIDE: &str = "CHARMEUSE_LIBFABRIC";
/// The version of the interface that is asked for, 1.15, as `FI_VERSION` packs it. HPE's Slingshot stack has that one.
pub(super) const INTERFACE: u32 = 1 << 16 | 15;
/// The signals that the libraries of Omni-Path's providers take as they load, on any host.
pub(super) const TAKEN: [c_int; 6] = [SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM];

/// The functions of a `libfabric` that is new enough. It shows as in `libfabric 1.17`.
#[derive(Clone, Copy)]
pub(super) struct Library {
    functions: Libfabric,
    version: u32,
}

impl Library {
    pub(super) fn major_version(&self) -> u32 {
        self.version >> 16
    }

    pub(super) fn load() -> Result<Self> {
        let named = std::env::var_os(OVERRIDE).filter(|path| !path.is_empty());
        let path = named.unwrap_or_else(|| ofi_sys::LIBRARY_NAME.into());
        let unusable = |source| Error::Library {
            problem: format!(
                "`ofi` needs libfabric 1.15 or later, and {} is unusable",
                path.display()
            )
            .into(),
            source,
            advice: "Install the package libfabric1, or set CHARMEUSE_LIBFABRIC to the path of a libfabric.so.",
        };
        // SAFETY: the system or the user says that this is libfabric.
        let loaded = keeping_handlers(TAKEN, || unsafe { Libfabric::load(&path) });
        let functions = loaded.map_err(|error| unusable(error.into()))?;
        // SAFETY: the function has no preconditions.
        let library = Self { functions, version: unsafe { (functions.fi_version)() } };
        if library.version < INTERFACE {
            return Err(unusable(format!("it is {library}").into()));
        }
        Ok(library)
    }

    /// Turns the result of a call, which is negative for an error, into a `Result`.
    #[inline]
    pub(super) fn check(&self, doing: impl Display, returned: c_int) -> Result<()> {
        if returned >= 0 { Ok(()) } else { Err(self.error(doing, -returned)) }
    }

    #[cold]
    pub(super) fn error(&self, doing: impl Display, number: c_int) -> Error {
        // SAFETY: libfabric has a string for any number, which is copied at once.
        let cause = unsafe { CStr::from_ptr((self.fi_strerror)(number)) }.to_string_lossy().into();
        Error::Fabric { action: doing.to_string(), cause }.naming_limit()
    }
}

impl Deref for Library {
    type Target = Libfabric;

    fn deref(&self) -> &Libfabric {
        &self.functions
    }
}

impl Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "libfabric {}.{}", self.major_version(), self.version & 0xffff)
    }
}
