//! The process's UCP context, and the registration of memory with it.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use ucx_sys::*;

use super::library::{Library, OLDEST};
use crate::buffer::{Registrar, Registration};
use crate::provider::Result;

/// Lives as long as any worker or registered buffer.
pub(super) struct Context {
    pub(super) ucp: Library,
    pub(super) raw: *mut ucp_context,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn new(ucp: Library) -> Result<Arc<Self>> {
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
            features: UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
            mt_workers_shared: 1,
            ..Default::default()
        };
        let (mut config, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointers are valid, and `config` is used only between its read and release.
        unsafe {
            let read = (ucp.ucp_config_read)(ptr::null(), ptr::null(), &mut config);
            ucp.check("read its settings", read)?;
            // UCX's TCP has no authentication, and all of the job is on this host.
            let mut status =
                (ucp.ucp_config_modify)(config, c"NET_DEVICES".as_ptr(), c"lo".as_ptr());
            if status == UCS_OK {
                status = (ucp.ucp_init_version)(OLDEST.0, OLDEST.1, &params, config, &mut raw);
            }
            (ucp.ucp_config_release)(config);
            ucp.check("start (check UCX_TLS and the other UCX_ variables)", status)?;
        }
        Ok(Arc::new(Self { ucp, raw }))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: workers and mappings hold the context, so none is left.
        unsafe { (self.ucp.ucp_cleanup)(self.raw) }
    }
}

/// Keeps a block in UCX's registration cache, where transfers find it by its address.
struct Mapping {
    context: Arc<Context>,
    raw: *mut ucp_mem,
}

// SAFETY: the handle is used once, to unmap, which any thread may do.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Registrar for Arc<Context> {
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Registration> {
        let params = ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            address: start.as_ptr().cast(),
            length: bytes,
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the caller keeps the memory until the mapping is dropped.
        let status = unsafe { (self.ucp.ucp_mem_map)(self.raw, &params, &mut raw) };
        (status == UCS_OK).then(|| Box::new(Mapping { context: self.clone(), raw }) as _)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: mapped with this context, which is alive.
        unsafe { (self.context.ucp.ucp_mem_unmap)(self.context.raw, self.raw) };
    }
}
