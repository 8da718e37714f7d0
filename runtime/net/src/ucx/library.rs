//! Finding and loading `libucp`.

use std::ffi::{CStr, c_int};
use std::fmt::Display;
use std::ops::Deref;

use ucx_sys::{UCS_OK, Ucp, ucs_status_t};

use charmeuse_memory::device::keeping_handlers;

use crate::error::{Error, Result};

/// The variable that names a library to load instead of the system's.
const OVERRIDE: &str = "CHARMEUSE_LIBUCP";
pub(super) const OLDEST: UcxVersion = [1, 13, 0];
/// The signals that UCX takes as it loads. That would hide Rust's report of a stack overflow, and keep
/// a hang-up from ending the process.
const TAKEN: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGHUP];

/// UCX's major, minor and patch version.
pub(super) type UcxVersion = [u32; 3];

/// Shows a version as in `1.13.1`.
pub(super) fn dotted([major, minor, patch]: UcxVersion) -> String {
    format!("{major}.{minor}.{patch}")
}

/// The functions of a `libucp` that is new enough.
#[derive(Clone, Copy)]
pub(super) struct Library {
    functions: Ucp,
    pub(super) version: UcxVersion,
}

impl Library {
    pub(super) fn load() -> Result<Self> {
        let path = std::env::var_os(OVERRIDE)
            .filter(|path| !path.is_empty())
            .unwrap_or_else(|| ucx_sys::LIBRARY_NAME.into());
        let ([major, minor, _], shown) = (OLDEST, path.display());
        let problem = format!("`ucx` needs UCX {major}.{minor} or later, and {shown} is unusable");
        let advice =
            "Install the package libucx0, or set CHARMEUSE_LIBUCP to the path of a libucp.so.";
        let unusable = |source| Error::Library { problem: problem.as_str().into(), source, advice };
        // SAFETY: the system or the user says that this is UCP.
        let ucp = keeping_handlers(TAKEN, || unsafe { Ucp::load(&path) })
            .map_err(|error| unusable(error.into()))?;

        let mut version = [0; 3];
        let [major, minor, patch] = &mut version;
        // SAFETY: the three pointers are to items of a live local.
        unsafe { (ucp.ucp_get_version)(major, minor, patch) };
        if version < OLDEST {
            return Err(unusable(format!("it is version {}", dotted(version)).into()));
        }
        Ok(Self { functions: ucp, version })
    }

    /// Turns a status into a result.
    #[inline]
    pub(super) fn check(&self, doing: impl Display, status: ucs_status_t) -> Result<()> {
        if status == UCS_OK {
            return Ok(());
        }
        // SAFETY: UCX has a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.ucs_status_string)(status)) };
        Err(Error::Ucx { action: doing.to_string(), status: cause.to_string_lossy().into() }
            .naming_limit())
    }
}

impl Deref for Library {
    type Target = Ucp;

    fn deref(&self) -> &Ucp {
        &self.functions
    }
}
