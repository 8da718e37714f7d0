//! UCP's functions, looked up in `libucp`.

use std::ffi::{OsStr, c_char, c_int, c_uint, c_void};

pub use libloading::Error as LoadError;
use libloading::Library;

use crate::types::*;

/// The name under which the dynamic loader finds UCP.
pub const LIBRARY_NAME: &str = "libucp.so.0";

macro_rules! functions {
    ($(fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $result:ty)?;)*) => {
        /// UCP's functions. Either all of them were found or there is no `Ucp`.
        #[derive(Clone, Copy, Debug)]
        pub struct Ucp {$(
            #[doc = concat!("C's `", stringify!($name), "`.")]
            pub $name: unsafe extern "C" fn($($arg: $ty),*) $(-> $result)?,
        )*}

        impl Ucp {
            /// Opens the library at `path`, for good: UCX hooks the allocator and starts a thread,
            /// so it cannot be unloaded.
            ///
            /// # Errors
            ///
            /// If the library cannot be opened, or lacks a function.
            ///
            /// # Safety
            ///
            /// Opening runs the library's initialisers, and any function of a UCP name that it has
            /// must be UCP's.
            pub unsafe fn load(path: &OsStr) -> Result<Self, LoadError> {
                // SAFETY: the caller vouches for the library.
                let library = std::mem::ManuallyDrop::new(unsafe { Library::new(path) }?);
                // SAFETY: the types are those of `ucp.h`, and the library stays loaded.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name))?,)* } })
            }
        }
    };
}

functions! {
    fn ucp_get_version(major: *mut c_uint, minor: *mut c_uint, release: *mut c_uint);
    fn ucs_status_string(status: ucs_status_t) -> *const c_char;

    fn ucp_config_read(
        env_prefix: *const c_char,
        filename: *const c_char,
        config: *mut *mut ucp_config,
    ) -> ucs_status_t;
    fn ucp_config_modify(config: *mut ucp_config, name: *const c_char, value: *const c_char) -> ucs_status_t;
    fn ucp_config_print(config: *const ucp_config, stream: *mut c_void, title: *const c_char, flags: c_uint);
    fn ucp_config_release(config: *mut ucp_config);
    fn ucp_init_version(
        major: c_uint,
        minor: c_uint,
        params: *const ucp_params_t,
        config: *const ucp_config,
        context: *mut *mut ucp_context,
    ) -> ucs_status_t;
    fn ucp_context_query(context: *mut ucp_context, attributes: *mut ucp_context_attr_t) -> ucs_status_t;
    fn ucp_context_print_info(context: *mut ucp_context, stream: *mut c_void);
    fn ucp_cleanup(context: *mut ucp_context);

    fn ucp_mem_map(
        context: *mut ucp_context,
        params: *const ucp_mem_map_params_t,
        memory: *mut *mut ucp_mem,
    ) -> ucs_status_t;
    fn ucp_mem_unmap(context: *mut ucp_context, memory: *mut ucp_mem) -> ucs_status_t;
    fn ucp_mem_query(memory: *mut ucp_mem, attributes: *mut ucp_mem_attr_t) -> ucs_status_t;
    fn ucp_rkey_pack(
        context: *mut ucp_context,
        memory: *mut ucp_mem,
        packed: *mut *mut c_void,
        size: *mut usize,
    ) -> ucs_status_t;
    fn ucp_rkey_buffer_release(packed: *mut c_void);
    fn ucp_ep_rkey_unpack(endpoint: *mut ucp_ep, packed: *const c_void, key: *mut *mut ucp_rkey) -> ucs_status_t;
    fn ucp_rkey_ptr(key: *mut ucp_rkey, remote: u64, local: *mut *mut c_void) -> ucs_status_t;
    fn ucp_rkey_destroy(key: *mut ucp_rkey);

    fn ucp_worker_create(
        context: *mut ucp_context,
        params: *const ucp_worker_params_t,
        worker: *mut *mut ucp_worker,
    ) -> ucs_status_t;
    fn ucp_worker_destroy(worker: *mut ucp_worker);
    fn ucp_worker_query(worker: *mut ucp_worker, attributes: *mut ucp_worker_attr_t) -> ucs_status_t;
    fn ucp_worker_release_address(worker: *mut ucp_worker, address: *mut ucp_address);
    fn ucp_worker_set_am_recv_handler(
        worker: *mut ucp_worker,
        params: *const ucp_am_handler_param_t,
    ) -> ucs_status_t;
    fn ucp_worker_progress(worker: *mut ucp_worker) -> c_uint;
    fn ucp_worker_get_efd(worker: *mut ucp_worker, fd: *mut c_int) -> ucs_status_t;
    fn ucp_worker_arm(worker: *mut ucp_worker) -> ucs_status_t;
    fn ucp_worker_flush_nbx(worker: *mut ucp_worker, params: *const ucp_request_param_t) -> ucs_status_ptr_t;

    fn ucp_ep_create(
        worker: *mut ucp_worker,
        params: *const ucp_ep_params_t,
        endpoint: *mut *mut ucp_ep,
    ) -> ucs_status_t;
    fn ucp_ep_print_info(endpoint: *mut ucp_ep, stream: *mut c_void);
    fn ucp_ep_flush_nbx(endpoint: *mut ucp_ep, params: *const ucp_request_param_t) -> ucs_status_ptr_t;
    fn ucp_ep_close_nbx(endpoint: *mut ucp_ep, params: *const ucp_request_param_t) -> ucs_status_ptr_t;

    fn ucp_am_send_nbx(
        endpoint: *mut ucp_ep,
        id: c_uint,
        header: *const c_void,
        header_length: usize,
        buffer: *const c_void,
        count: usize,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    fn ucp_am_recv_data_nbx(
        worker: *mut ucp_worker,
        descriptor: *mut c_void,
        buffer: *mut c_void,
        count: usize,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    fn ucp_am_data_release(worker: *mut ucp_worker, data: *mut c_void);

    fn ucp_tag_send_nbx(
        endpoint: *mut ucp_ep,
        buffer: *const c_void,
        count: usize,
        tag: u64,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    fn ucp_tag_send_sync_nbx(
        endpoint: *mut ucp_ep,
        buffer: *const c_void,
        count: usize,
        tag: u64,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    fn ucp_tag_recv_nbx(
        worker: *mut ucp_worker,
        buffer: *mut c_void,
        count: usize,
        tag: u64,
        mask: u64,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    fn ucp_tag_probe_nb(
        worker: *mut ucp_worker,
        tag: u64,
        mask: u64,
        remove: c_int,
        info: *mut ucp_tag_recv_info_t,
    ) -> *mut ucp_recv_desc;
    fn ucp_tag_msg_recv_nbx(
        worker: *mut ucp_worker,
        buffer: *mut c_void,
        count: usize,
        message: *mut ucp_recv_desc,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;

    fn ucp_put_nbx(
        endpoint: *mut ucp_ep,
        buffer: *const c_void,
        count: usize,
        remote: u64,
        key: *mut ucp_rkey,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;
    fn ucp_get_nbx(
        endpoint: *mut ucp_ep,
        buffer: *mut c_void,
        count: usize,
        remote: u64,
        key: *mut ucp_rkey,
        params: *const ucp_request_param_t,
    ) -> ucs_status_ptr_t;

    fn ucp_request_cancel(worker: *mut ucp_worker, request: *mut c_void);
    fn ucp_request_free(request: *mut c_void);
}
