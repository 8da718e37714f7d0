//! Finding and loading `libucp`.

use std::error::Error as _;
use std::ffi::{CStr, c_int};
use std::fmt;
use std::ops::Deref;

use ucx_sys::{UCS_OK, Ucp, ucs_status_t};

use charmeuse_memory::device::keeping_handlers;

use crate::error::{Error, Result};

/// The variable that names a library to load instead of the system's.
const OVERRIDE: &str = "CHARMEUSE_LIBUCP";
pub(super) const OLDEST: Version = Version(1, 13, 0);
/// The signals that UCX takes as it loads. That would hide Rust's report of a stack overflow, and keep
/// a hang-up from ending the process.
const TAKEN: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGHUP];

/// UCX's major, minor and patch version.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Version(pub(super) u32, pub(super) u32, pub(super) u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// The functions of a `libucp` that is new enough.
#[derive(Clone, Copy)]
pub(super) struct Library {
    functions: Ucp,
    pub(super) version: Version,
}

impl Library {
    pub(super) fn load() -> Result<Self> {
        let path = std::env::var_os(OVERRIDE)
            .filter(|path| !path.is_empty())
            .unwrap_or_else(|| ucx_sys::LIBRARY_NAME.into());
        let (Version(major, minor, _), shown) = (OLDEST, path.display());
        let unusable = |source| Error::Library {
            problem: format!(
                "more than one process needs UCX {major}.{minor} or later, and {shown} is unusable"
            )
            .into(),
            source,
            advice: "Install the package libucx0, or set CHARMEUSE_LIBUCP to the path of a libucp.so.",
        };
        // SAFETY: the system or the user says that this is UCP.
        let ucp = keeping_handlers(TAKEN, || unsafe { Ucp::load(&path) })
            .map_err(|error| unusable(error.source().unwrap_or(&error).to_string().into()))?;

        let mut version = Version(0, 0, 0);
        // SAFETY: the three pointers are to fields of a live local.
        unsafe { (ucp.ucp_get_version)(&mut version.0, &mut version.1, &mut version.2) };
        if version < OLDEST {
            return Err(unusable(format!("it is version {version}").into()));
        }
        Ok(Self { functions: ucp, version })
    }

    /// Turns a status into a result.
    #[inline]
    pub(super) fn check(&self, doing: &str, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(self.error(doing, status)) }
    }

    #[cold]
    fn error(&self, doing: &str, status: ucs_status_t) -> Error {
        // SAFETY: UCX has a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.ucs_status_string)(status)) };
        Error::Ucx { action: doing.into(), status: cause.to_string_lossy().into() }
    }
}

impl Deref for Library {
    type Target = Ucp;

    fn deref(&self) -> &Ucp {
        &self.functions
    }
}
