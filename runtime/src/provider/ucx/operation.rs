//! UCX's callbacks, and the operations that they complete.
//!
//! A callback can run inside any UCP call and must not unwind, so these only append to the
//! worker's [`Inbox`], and the worker holds no borrow of it across a UCP call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;

use ucx_sys::*;

use crate::buffer::{Sink, Source};
use crate::provider::FetchId;

/// An [`OfferId`](crate::provider::OfferId) on the wire: PE, then serial.
pub(super) type OfferHeader = [u64; 2];

/// An operation, and the memory that UCX uses for it.
pub(super) enum Work {
    SendFrame(Vec<u8>),
    ReceiveFrame(Vec<u8>),
    /// UCX does not copy the header.
    Offer(OfferHeader, Source),
    Fetch(FetchId, Sink),
    /// A flush, or the closing of an endpoint.
    Close,
}

/// Stays at one address from before the UCP call until its callback has been seen.
pub(super) struct Operation {
    pub(super) inbox: NonNull<Inbox>,
    pub(super) work: Work,
}

/// Data that waits with its sender until this descriptor is received or released.
pub(super) struct Rendezvous {
    pub(super) descriptor: *mut c_void,
    pub(super) bytes: usize,
}

pub(super) enum Event {
    Frame(Vec<u8>),
    LongFrame(Rendezvous),
    Offer(OfferHeader, Rendezvous),
    Malformed,
    Done { operation: *mut Operation, request: *mut c_void, status: ucs_status_t },
}

pub(super) type Inbox = RefCell<VecDeque<Event>>;

/// Frames have no header; offers have one.
pub(super) unsafe extern "C" fn on_message(
    inbox: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    bytes: usize,
    param: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: UCX passes the worker's inbox and valid parameters. The header, and data that is not
    // a descriptor, are readable for their lengths during this call, with no alignment.
    unsafe {
        let waits = (*param).recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV != 0;
        let rendezvous = Rendezvous { descriptor: data, bytes };
        let (event, status) = match (header_length, waits) {
            (0, false) if bytes > 0 => {
                (Event::Frame(slice::from_raw_parts(data.cast::<u8>(), bytes).to_vec()), UCS_OK)
            }
            (0, true) => (Event::LongFrame(rendezvous), UCS_INPROGRESS),
            (length, true) if length == size_of::<OfferHeader>() => {
                let header = header.cast::<OfferHeader>().read_unaligned();
                (Event::Offer(header, rendezvous), UCS_INPROGRESS)
            }
            _ => (Event::Malformed, UCS_OK),
        };
        (*inbox.cast::<Inbox>()).borrow_mut().push_back(event);
        status
    }
}

pub(super) unsafe extern "C" fn on_done(
    request: *mut c_void,
    status: ucs_status_t,
    data: *mut c_void,
) {
    let operation = data.cast::<Operation>();
    // SAFETY: `data` is the operation that was passed with this callback, and its inbox outlives it.
    let inbox = unsafe { (*operation).inbox.as_ref() };
    inbox.borrow_mut().push_back(Event::Done { operation, request, status });
}

pub(super) unsafe extern "C" fn on_received(
    request: *mut c_void,
    status: ucs_status_t,
    _length: usize,
    data: *mut c_void,
) {
    // SAFETY: the two callbacks are registered alike.
    unsafe { on_done(request, status, data) }
}
