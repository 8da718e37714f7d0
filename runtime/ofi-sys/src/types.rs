//! libfabric's objects, their tables of operations, and the structures that those take.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// A peer's number in an address vector.
pub type fi_addr_t = u64;
/// A buffer, a descriptor or a context.
pub type Pointer = *mut c_void;
/// A pointer or a function that Charmeuse leaves alone.
pub type Unused = *const c_void;
/// The type of `fi_send` and `fi_recv`.
pub type Transfer = unsafe extern "C" fn(
    *mut fid_ep,
    buffer: Pointer,
    len: usize,
    descriptor: Pointer,
    fi_addr_t,
    context: Pointer,
) -> isize;
/// The type of `fi_readmsg` and `fi_writemsg`.
pub type RemoteAccess = unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, flags: u64) -> isize;

/// Where a field is, for the test against the C headers.
#[doc(hidden)]
pub struct FieldLayout {
    pub structure: &'static str,
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

macro_rules! declare {
    ($($(#[$derive:meta])? $structure:ident { $($name:ident: $ty:ty,)* })*) => {
        $(
            #[doc = concat!("C's `struct ", stringify!($structure), "`.")]
            #[allow(missing_docs)]
            #[repr(C)]
            $(#[$derive])?
            pub struct $structure { $(pub $name: $ty),* }
        )*

        /// The layout of every field.
        #[doc(hidden)]
        pub const FIELDS: &[FieldLayout] = &[$($(FieldLayout {
            structure: stringify!($structure),
            name: stringify!($name),
            offset: std::mem::offset_of!($structure, $name),
            size: size_of::<$ty>(),
        },)*)*];
    };
}

declare! {
    fi_tx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        inject_size: usize,
        size: usize,
    }
    fi_rx_attr {
        caps: u64,
        mode: u64,
        op_flags: u64,
        msg_order: u64,
        comp_order: u64,
        total_buffered_recv: usize,
        size: usize,
    }
    fi_ep_attr {
        r#type: c_uint,
        protocol: u32,
        protocol_version: u32,
        max_msg_size: usize,
    }
    fi_domain_attr {
        domain: Unused,
        name: *mut c_char,
        threading: c_uint,
        control_progress: c_uint,
        data_progress: c_uint,
        resource_mgmt: c_uint,
        av_type: c_uint,
        mr_mode: c_int,
        mr_key_size: usize,
        cq_data_size: usize,
        cq_cnt: usize,
        ep_cnt: usize,
    }
    fi_fabric_attr {
        fabric: Unused,
        name: *mut c_char,
        prov_name: *mut c_char,
    }
    fi_info {
        next: *mut fi_info,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        dest_addrlen: usize,
        src_addr: Unused,
        dest_addr: Unused,
        handle: Unused,
        tx_attr: *mut fi_tx_attr,
        rx_attr: *mut fi_rx_attr,
        ep_attr: *mut fi_ep_attr,
        domain_attr: *mut fi_domain_attr,
        fabric_attr: *mut fi_fabric_attr,
    }
    fid {
        fclass: usize,
        context: Unused,
        ops: *const fi_ops,
    }
    fid_fabric {
        fid: fid,
        ops: *const fi_ops_fabric,
    }
    fid_domain {
        fid: fid,
        ops: *const fi_ops_domain,
        mr: *const fi_ops_mr,
    }
    fid_av {
        fid: fid,
        ops: *const fi_ops_av,
    }
    fid_cq {
        fid: fid,
        ops: *const fi_ops_cq,
    }
    fid_mr {
        fid: fid,
        mem_desc: Pointer,
        key: u64,
    }
    fid_ep {
        fid: fid,
        ops: Unused,
        cm: *const fi_ops_cm,
        msg: *const fi_ops_msg,
        rma: *const fi_ops_rma,
        tagged: *const fi_ops_tagged,
    }
    fi_ops {
        size: usize,
        close: unsafe extern "C" fn(*mut fid) -> c_int,
        bind: unsafe extern "C" fn(*mut fid, other: *mut fid, flags: u64) -> c_int,
        control: unsafe extern "C" fn(*mut fid, command: c_int, argument: Pointer) -> c_int,
    }
    fi_ops_fabric {
        size: usize,
        domain: unsafe extern "C" fn(*mut fid_fabric, *mut fi_info, *mut *mut fid_domain, Pointer) -> c_int,
        passive_ep: Unused,
        eq_open: Unused,
        wait_open: Unused,
        trywait: unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, count: c_int) -> c_int,
    }
    fi_ops_domain {
        size: usize,
        av_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_av_attr, *mut *mut fid_av, Pointer) -> c_int,
        cq_open: unsafe extern "C" fn(*mut fid_domain, *mut fi_cq_attr, *mut *mut fid_cq, Pointer) -> c_int,
        endpoint: unsafe extern "C" fn(*mut fid_domain, *mut fi_info, *mut *mut fid_ep, Pointer) -> c_int,
    }
    fi_ops_mr {
        size: usize,
        reg: unsafe extern "C" fn(
            domain: *mut fid,
            start: Pointer,
            len: usize,
            access: u64,
            offset: u64,
            requested_key: u64,
            flags: u64,
            region: *mut *mut fid_mr,
            context: Pointer,
        ) -> c_int,
    }
    fi_ops_av {
        size: usize,
        insert: unsafe extern "C" fn(
            *mut fid_av,
            names: *const c_void,
            count: usize,
            *mut fi_addr_t,
            flags: u64,
            Pointer,
        ) -> c_int,
    }
    fi_ops_cq {
        size: usize,
        read: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_msg_entry, count: usize) -> isize,
        readfrom: Unused,
        readerr: unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, flags: u64) -> isize,
        sread: Unused,
        sreadfrom: Unused,
        signal: Unused,
        strerror: unsafe extern "C" fn(
            *mut fid_cq,
            prov_errno: c_int,
            err_data: *const c_void,
            text: *mut c_char,
            len: usize,
        ) -> *const c_char,
    }
    fi_ops_cm {
        size: usize,
        setname: unsafe extern "C" fn(*mut fid, name: Pointer, len: usize) -> c_int,
        getname: unsafe extern "C" fn(*mut fid, name: Pointer, len: *mut usize) -> c_int,
    }
    fi_ops_msg {
        size: usize,
        recv: Transfer,
        recvv: Unused,
        recvmsg: Unused,
        send: Transfer,
        sendv: Unused,
        sendmsg: Unused,
        inject: unsafe extern "C" fn(*mut fid_ep, *const c_void, len: usize, fi_addr_t) -> isize,
    }
    fi_ops_tagged {
        size: usize,
        recv: unsafe extern "C" fn(
            *mut fid_ep,
            Pointer,
            len: usize,
            descriptor: Pointer,
            fi_addr_t,
            tag: u64,
            ignore: u64,
            context: Pointer,
        ) -> isize,
        recvv: Unused,
        recvmsg: Unused,
        send: unsafe extern "C" fn(
            *mut fid_ep,
            Pointer,
            len: usize,
            descriptor: Pointer,
            fi_addr_t,
            tag: u64,
            context: Pointer,
        ) -> isize,
    }
    fi_ops_rma {
        size: usize,
        read: Unused,
        readv: Unused,
        readmsg: RemoteAccess,
        write: Unused,
        writev: Unused,
        writemsg: RemoteAccess,
    }

    // The caller allocates these, so they are whole. Their default is all zeros.
    #[derive(Clone, Copy, Default)]
    fi_av_attr {
        r#type: c_uint,
        rx_ctx_bits: c_int,
        count: usize,
        ep_per_node: usize,
        name: Unused,
        map_addr: Unused,
        flags: u64,
    }
    #[derive(Clone, Copy, Default)]
    fi_cq_attr {
        size: usize,
        flags: u64,
        format: c_uint,
        wait_obj: c_uint,
        signaling_vector: c_int,
        wait_cond: c_uint,
        wait_set: Unused,
    }
    #[derive(Clone, Copy, Default)]
    fi_context2 {
        internal: [Pointer; 8],
    }
    #[derive(Clone, Copy, Default)]
    fi_cq_msg_entry {
        op_context: Pointer,
        flags: u64,
        len: usize,
    }
    #[derive(Clone, Copy, Default)]
    fi_cq_err_entry {
        op_context: Pointer,
        flags: u64,
        len: usize,
        buf: Unused,
        data: u64,
        tag: u64,
        olen: usize,
        err: c_int,
        prov_errno: c_int,
        err_data: Unused,
        err_data_size: usize,
    }
    #[derive(Clone, Copy, Default)]
    iovec {
        iov_base: Pointer,
        iov_len: usize,
    }
    #[derive(Clone, Copy, Default)]
    fi_rma_iov {
        addr: u64,
        len: usize,
        key: u64,
    }
    #[derive(Clone, Copy, Default)]
    fi_msg_rma {
        msg_iov: *const iovec,
        desc: *mut Pointer,
        iov_count: usize,
        addr: fi_addr_t,
        rma_iov: *const fi_rma_iov,
        rma_iov_count: usize,
        context: Pointer,
        data: u64,
    }
}
