//! The process's UCP context, and the registration of memory with it.

use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ucx_sys::*;

use charmeuse_memory::Registrar;
use charmeuse_memory::device::Backend;

use super::library::{Library, OLDEST};
use crate::error::Result;

/// A UCP context. Every worker and registered buffer keeps it alive.
pub(super) struct Context {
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
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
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
                status = (ucp.ucp_init_version)(OLDEST.0, OLDEST.1, &params, config, &mut raw);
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

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: workers and mappings hold the context, so none is left.
        unsafe { (self.ucp.ucp_cleanup)(self.raw) }
    }
}

/// Memory that UCX has registered or allocated, until this is dropped.
pub(super) struct Mapping {
    context: Arc<Context>,
    raw: *mut ucp_mem,
}

// SAFETY: UCX locks the context for each use of the handle.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// # Safety
    ///
    /// Memory that `params` names must outlive the mapping.
    unsafe fn new(context: &Arc<Context>, params: &ucp_mem_map_params_t) -> Option<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive, and the caller keeps any memory that `params` names.
        let status = unsafe { (context.ucp.ucp_mem_map)(context.raw, params, &mut raw) };
        (status == UCS_OK).then(|| Self { context: context.clone(), raw })
    }

    /// Has UCX allocate memory, which is shareable if it has a transport for that.
    pub(super) fn allocate(context: &Arc<Context>, bytes: usize) -> Option<(Self, NonNull<u8>)> {
        let params = ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
            length: bytes,
            flags: UCP_MEM_MAP_ALLOCATE,
            ..Default::default()
        };
        let mut found =
            ucp_mem_attr_t { field_mask: UCP_MEM_ATTR_FIELD_ADDRESS, ..Default::default() };
        // SAFETY: the memory is the mapping's own. A failed query leaves the address null.
        unsafe {
            let mapping = Self::new(context, &params)?;
            (context.ucp.ucp_mem_query)(mapping.raw, &mut found);
            Some((mapping, NonNull::new(found.address.cast())?))
        }
    }

    /// The key with which peers reach the memory.
    pub(super) fn key(&self) -> Option<Vec<u8>> {
        let (ucp, mut packed, mut size) = (&self.context.ucp, ptr::null_mut(), 0);
        // SAFETY: the mapping is alive, and the key is read before it is released.
        unsafe {
            ((ucp.ucp_rkey_pack)(self.context.raw, self.raw, &mut packed, &mut size) == UCS_OK)
                .then(|| {
                    let key = std::slice::from_raw_parts(packed.cast(), size).to_vec();
                    (ucp.ucp_rkey_buffer_release)(packed);
                    key
                })
        }
    }
}

/// A registrar that keeps a block in UCX's registration cache, where transfers find it by its address.
pub(super) struct ContextRegistrar(pub(super) Arc<Context>);

impl Registrar for ContextRegistrar {
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Box<dyn Send + Sync>> {
        let params = ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            address: start.as_ptr().cast(),
            length: bytes,
            ..Default::default()
        };
        // SAFETY: the caller keeps the memory until the mapping is dropped.
        unsafe { Mapping::new(&self.0, &params) }.map(|mapping| Box::new(mapping) as _)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the memory was mapped with this context, which `self` keeps alive.
        unsafe { (self.context.ucp.ucp_mem_unmap)(self.context.raw, self.raw) };
    }
}
