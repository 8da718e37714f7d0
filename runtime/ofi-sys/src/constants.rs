//! libfabric's flags and enumerations.

use std::ffi::{c_int, c_uint};

macro_rules! declare {
    ($($name:ident: $ty:ty = $value:expr;)*) => {
        $(#[doc = concat!("C's `", stringify!($name), "`.")] pub const $name: $ty = $value;)*

        /// Each name with its value, for the test against the C headers.
        #[doc(hidden)]
        pub const VALUES: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

declare! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_TRANSMIT: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_COMPLETION: u64 = 1 << 24;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_KEY_NOTAVAIL: u64 = u64::MAX;

    FI_CONTEXT2: u64 = 1 << 52;
    FI_RX_CQ_DATA: u64 = 1 << 56;
    FI_ASYNC_IOV: u64 = 1 << 57;
    FI_CONTEXT: u64 = 1 << 59;

    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;

    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;

    FI_EAGAIN: c_int = 11;
    FI_ENODATA: c_int = 61;
    FI_EAVAIL: c_int = 259;

    FI_SOCKADDR_IN6: c_uint = 3;
    FI_EP_RDM: c_uint = 3;
    FI_THREAD_SAFE: c_uint = 1;
    FI_THREAD_DOMAIN: c_uint = 3;
    FI_RM_ENABLED: c_uint = 2;
    FI_CQ_FORMAT_MSG: c_uint = 2;
    FI_WAIT_NONE: c_uint = 0;
    FI_WAIT_FD: c_uint = 3;
}
