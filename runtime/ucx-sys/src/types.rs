//! UCP's handles, callbacks and parameter structures.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// The outcome of a call: zero, "in progress", or a negative error. One byte, as C packs it.
pub type ucs_status_t = i8;
/// Null (finished), a negative status cast to a pointer, or a request.
pub type ucs_status_ptr_t = *mut c_void;

/// Called for each incoming active message.
pub type ucp_am_recv_callback_t = unsafe extern "C" fn(
    arg: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    length: usize,
    param: *const ucp_am_recv_param_t,
) -> ucs_status_t;

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[doc = concat!("C's opaque `", stringify!($name), "`.")]
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}

opaque!(ucp_config, ucp_context, ucp_worker, ucp_ep, ucp_mem, ucp_rkey, ucp_address, ucp_recv_desc);

/// A structure's name, size and alignment, and each field's name, offset and size.
#[doc(hidden)]
pub type Layout = (&'static str, usize, usize, &'static [(&'static str, usize, usize)]);

macro_rules! structures {
    ($($name:ident { $($field:ident: $ty:ty,)* })*) => {
        $(
            #[doc = concat!("C's `", stringify!($name), "`. The default is all zeros.")]
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default)]
            #[allow(missing_docs)]
            pub struct $name { $(pub $field: $ty,)* }
        )*

        /// Every structure's layout, for the test against the C headers.
        #[doc(hidden)]
        pub const LAYOUTS: &[Layout] = &[$((
            stringify!($name),
            size_of::<$name>(),
            align_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$ty>()),)*],
        ),)*];
    };
}

// Unions and callbacks that Charmeuse leaves unset are plain pointers here.
structures! {
    ucp_params_t {
        field_mask: u64,
        features: u64,
        request_size: usize,
        request_init: *const c_void,
        request_cleanup: *const c_void,
        tag_sender_mask: u64,
        mt_workers_shared: c_int,
        estimated_num_eps: usize,
        estimated_num_ppn: usize,
        name: *const c_char,
    }
    ucp_context_attr_t {
        field_mask: u64,
        request_size: usize,
        thread_mode: c_uint,
        memory_types: u64,
        name: [c_char; 32],
    }
    ucp_worker_params_t {
        field_mask: u64,
        thread_mode: c_uint,
        cpu_mask: [u64; 16],
        events: c_uint,
        user_data: *mut c_void,
        event_fd: c_int,
        flags: u64,
        name: *const c_char,
        am_alignment: usize,
        client_id: u64,
    }
    ucp_worker_attr_t {
        field_mask: u64,
        thread_mode: c_uint,
        address_flags: u32,
        address: *mut ucp_address,
        address_length: usize,
        max_am_header: usize,
        name: [c_char; 32],
        max_debug_string: usize,
    }
    ucp_err_handler_t {
        cb: *const c_void,
        arg: *mut c_void,
    }
    ucs_sock_addr_t {
        addr: *const c_void,
        addrlen: u32,
    }
    ucp_ep_params_t {
        field_mask: u64,
        address: *const ucp_address,
        err_mode: c_uint,
        err_handler: ucp_err_handler_t,
        user_data: *mut c_void,
        flags: c_uint,
        sockaddr: ucs_sock_addr_t,
        conn_request: *mut c_void,
        name: *const c_char,
        local_sockaddr: ucs_sock_addr_t,
    }
    ucp_mem_map_params_t {
        field_mask: u64,
        address: *mut c_void,
        length: usize,
        flags: c_uint,
        prot: c_uint,
        memory_type: c_uint,
    }
    ucp_mem_attr_t {
        field_mask: u64,
        address: *mut c_void,
        length: usize,
        mem_type: c_uint,
    }
    ucp_am_handler_param_t {
        field_mask: u64,
        id: c_uint,
        flags: u32,
        cb: Option<ucp_am_recv_callback_t>,
        arg: *mut c_void,
    }
    ucp_am_recv_param_t {
        recv_attr: u64,
        reply_ep: *mut ucp_ep,
    }
    ucp_tag_recv_info_t {
        sender_tag: u64,
        length: usize,
    }
    ucp_request_param_t {
        op_attr_mask: u32,
        flags: u32,
        request: *mut c_void,
        cb: *const c_void,
        datatype: u64,
        user_data: *mut c_void,
        reply_buffer: *mut c_void,
        memory_type: c_uint,
        recv_info: *mut c_void,
        memh: *mut ucp_mem,
    }
}
