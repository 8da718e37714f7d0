//! The process's UCP context.

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use ucx_sys::*;

use charmeuse_memory::device::Backend;

use super::library::{Library, OLDEST};
use crate::error::Result;

/// A UCP context. Every worker and registered buffer keeps it alive.
pub(super) struct UcpContext {
    pub(super) ucp: Library,
    pub(super) raw: *mut ucp_context,
    /// A bit for each type of memory that its transports move.
    memory_types: u64,
}

/// UCX's name for the memory of a back end's devices.
pub(super) fn memory_type(backend: Backend) -> Option<u32> {
    match backend {
        Backend::Host => Some(UCS_MEMORY_TYPE_HOST),
        Backend::Cuda => Some(UCS_MEMORY_TYPE_CUDA),
        _ => None,
    }
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for UcpContext {}
// SAFETY: as for `Send`.
unsafe impl Sync for UcpContext {}

impl UcpContext {
    pub(super) fn new(ucp: Library, settings: &[(&str, String)]) -> Result<Arc<Self>> {
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
            features: UCP_FEATURE_AM | UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
            mt_workers_shared: 1,
            ..Default::default()
        };
        let text = |text: &str| CString::new(text).expect("a variable has no NUL");
        let (mut config, mut raw) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the arguments are live locals, and `config` is used only between its read and release.
        unsafe {
            let read = (ucp.ucp_config_read)(ptr::null(), ptr::null(), &mut config);
            ucp.check("read its settings", read)?;
            let mut statuses = settings.iter().map(|(name, value)| {
                (ucp.ucp_config_modify)(config, text(name).as_ptr(), text(value).as_ptr())
            });
            let mut status = statuses.find(|&status| status != UCS_OK).unwrap_or(UCS_OK);
            if status == UCS_OK {
                status = (ucp.ucp_init_version)(OLDEST[0], OLDEST[1], &params, config, &mut raw);
            }
            (ucp.ucp_config_release)(config);
            ucp.check("start (check UCX_TLS and the other UCX_ variables)", status)?;
        }
        let mut found =
            ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES, ..Default::default() };
        // SAFETY: the context is alive. A failed query leaves no type set.
        unsafe { (ucp.ucp_context_query)(raw, &mut found) };
        Ok(Arc::new(Self { ucp, raw, memory_types: found.memory_types }))
    }

    pub(super) fn moves_memory_of(&self, backend: Backend) -> bool {
        memory_type(backend).is_some_and(|bit| self.memory_types >> bit & 1 == 1)
    }
}

impl Drop for UcpContext {
    fn drop(&mut self) {
        // SAFETY: workers and mappings hold the context, so none is left.
        unsafe { (self.ucp.ucp_cleanup)(self.raw) }
    }
}
