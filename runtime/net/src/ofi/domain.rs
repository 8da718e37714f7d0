//! Ownership of libfabric's objects, and the [`Domain`] that all others of one PE are opened in.

use std::ffi::c_int;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ofi_sys::*;

use super::adapter::Adapter;
use super::library::Library;
use crate::error::Result;

/// An open object, whose first field is its `fid`. Dropping this closes it.
pub(super) struct Object<T>(NonNull<T>);

// SAFETY: a domain's objects are used through its one `Worker`, by one thread at a time, and the domain is closed after
// them. The exception is a pool's regions. Those exist only under `FI_MR_LOCAL`, and then the domain is `FI_THREAD_SAFE`.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// Takes the object that `open` stores through its argument.
    ///
    /// # Safety
    ///
    /// If `open` returns no error, it must have stored a new object of libfabric's. What that was opened in must
    /// outlive the result.
    pub(super) unsafe fn open(
        library: &Library,
        doing: &str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        library.check(doing, open(&raw mut raw))?;
        NonNull::new(raw).map(Self).ok_or_else(|| library.error(doing, libc::EINVAL))
    }

    pub(super) fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(super) fn fid(&self) -> *mut fid {
        self.raw().cast()
    }

    /// `fi_ep_bind` or `fi_mr_bind`.
    ///
    /// # Safety
    ///
    /// `other` must be open, and stay so for as long as this is.
    pub(super) unsafe fn bind(&self, other: *mut fid, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other, flags) }
    }

    /// `fi_enable` or `fi_mr_enable`.
    pub(super) fn enable(&self) -> c_int {
        // SAFETY: the object is open, and this command takes no argument.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), FI_ENABLE, ptr::null_mut()) }
    }

    /// Closes it, and tells whether that has worked. If not, it stays open for good.
    pub(super) fn close(self) -> bool {
        let fid = std::mem::ManuallyDrop::new(self).fid();
        // SAFETY: the object is open, and this is its last use.
        unsafe { ((*(*fid).ops).close)(fid) == 0 }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        Self(self.0).close();
    }
}

/// A domain and its fabric. All that is opened in it keeps it alive.
pub(super) struct Domain {
    pub(super) library: Library,
    /// The `FI_MR_` bits that the provider demands.
    mr_mode: c_int,
    // Fields drop in this order, and a domain must be closed before its fabric.
    pub(super) object: Object<fid_domain>,
    pub(super) fabric: Object<fid_fabric>,
}

impl Domain {
    pub(super) fn open(adapter: &Adapter) -> Result<Arc<Self>> {
        let (library, info, no_context) =
            (adapter.info.library, adapter.info.first.as_ptr(), ptr::null_mut());
        // SAFETY: the entry is alive, and each call stores a new object. The fabric is dropped last.
        unsafe {
            let open_fabric = |out| (library.fi_fabric)((*info).fabric_attr, out, no_context);
            let fabric =
                Object::open(&library, &format!("open the fabric of {adapter}"), open_fabric)?;
            let open_domain =
                |out| ((*(*fabric.raw()).ops).domain)(fabric.raw(), info, out, no_context);
            let object = Object::open(&library, &format!("open {adapter}"), open_domain)?;
            Ok(Arc::new(Self { library, mr_mode: adapter.mr_mode, object, fabric }))
        }
    }

    /// Whether the provider demands this MR mode.
    pub(super) fn demands(&self, mode: c_int) -> bool {
        self.mr_mode & mode != 0
    }
}
