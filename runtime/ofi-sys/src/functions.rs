//! The functions that `libfabric` exports.

use std::ffi::{OsStr, c_char, c_int, c_void};

use libloading::Library;

use crate::types::{fi_fabric_attr, fi_info, fid_fabric};

/// The name under which the dynamic loader finds libfabric 1 and 2.
pub const LIBRARY_NAME: &str = "libfabric.so.1";

/// libfabric's exported functions, under their C names.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Libfabric {
    pub fi_version: unsafe extern "C" fn() -> u32,
    pub fi_strerror: unsafe extern "C" fn(error: c_int) -> *const c_char,
    pub fi_getinfo: unsafe extern "C" fn(
        version: u32,
        node: *const c_char,
        service: *const c_char,
        flags: u64,
        hints: *const fi_info,
        found: *mut *mut fi_info,
    ) -> c_int,
    pub fi_dupinfo: unsafe extern "C" fn(info: *const fi_info) -> *mut fi_info,
    pub fi_freeinfo: unsafe extern "C" fn(info: *mut fi_info),
    pub fi_fabric:
        unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
}

impl Libfabric {
    /// Opens the library at `path` for good, since its providers hook the allocator and start threads.
    ///
    /// # Errors
    ///
    /// If it cannot be opened, or lacks a function.
    ///
    /// # Safety
    ///
    /// The library's initialisers run, and its functions of these names must be libfabric's.
    pub unsafe fn load(path: &OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: the caller vouches for the library, which is never unloaded. The types are those of `fabric.h`.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new(path)?);
            Ok(Self {
                fi_version: *library.get("fi_version")?,
                fi_strerror: *library.get("fi_strerror")?,
                fi_getinfo: *library.get("fi_getinfo")?,
                fi_dupinfo: *library.get("fi_dupinfo")?,
                fi_freeinfo: *library.get("fi_freeinfo")?,
                fi_fabric: *library.get("fi_fabric")?,
            })
        }
    }
}
