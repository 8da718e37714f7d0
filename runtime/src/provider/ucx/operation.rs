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
use crate::provider::{FetchId, PeId};

/// Goes with an offer or a knock. Frames have none.
#[derive(Clone, Copy)]
pub(super) struct Header([u64; 2]);

impl Header {
    pub(super) fn new(from: PeId, serial: u64) -> Self {
        Self([from.0.into(), serial])
    }

    pub(super) fn sender(self) -> PeId {
        PeId(self.0[0] as u32)
    }

    pub(super) fn serial(self) -> u64 {
        self.0[1]
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(&self.0)
    }
}

/// An operation, and the memory that UCX uses for it, headers included.
pub(super) enum Work {
    SendFrame(Vec<u8>),
    Knock(Header),
    Offer(Header, Source),
    ReceiveFrame(Vec<u8>),
    Fetch(FetchId, Sink),
    /// A flush, or the closing of an endpoint.
    Close,
}

impl Work {
    /// Where it receives.
    pub(super) fn room(&mut self) -> &mut [u8] {
        match self {
            Self::ReceiveFrame(frame) => frame,
            Self::Fetch(_, sink) => sink.bytes_mut(),
            _ => &mut [],
        }
    }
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

pub(super) enum Arrival {
    Frame(Vec<u8>),
    LongFrame(Rendezvous),
    Knock(Header),
    Offer(Header, Rendezvous),
    Fetched(FetchId, Sink),
    /// The receiver has all of an offer made here.
    OfferTaken,
}

pub(super) enum Event {
    Arrived(Arrival),
    Malformed,
    Done { operation: *mut Operation, request: *mut c_void, status: ucs_status_t },
}

pub(super) type Inbox = RefCell<VecDeque<Event>>;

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
        let header = (header_length == size_of::<Header>())
            .then(|| Header(header.cast::<[u64; 2]>().read_unaligned()));
        let event = match (header, waits) {
            (Some(header), true) => Event::Arrived(Arrival::Offer(header, rendezvous)),
            (Some(header), false) => Event::Arrived(Arrival::Knock(header)),
            (None, true) => Event::Arrived(Arrival::LongFrame(rendezvous)),
            (None, false) if bytes == 0 => Event::Malformed,
            (None, false) => {
                Event::Arrived(Arrival::Frame(slice::from_raw_parts(data.cast(), bytes).to_vec()))
            }
        };
        (*inbox.cast::<Inbox>()).borrow_mut().push_back(event);
        // "In progress" keeps the descriptor.
        if waits { UCS_INPROGRESS } else { UCS_OK }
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
