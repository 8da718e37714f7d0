//! UCX's callbacks, and the operations that they complete.
//!
//! A callback can run inside any UCP call and must not unwind, so these only append to the
//! worker's [`CallbackQueue`], and the worker holds no borrow of it across a UCP call.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_void;

use std::rc::Rc;
use std::slice;

use ucx_sys::*;

use charmeuse_memory::device::Backend;
use charmeuse_memory::{Buffer, BufferExt, SendBuffer, SendBufferExt};

use super::memory::UnpackedKey;
use crate::interfaces::{OfferId, OperationId};
use crate::topology::PeId;

/// What an active message is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MessageKind {
    Frame,
    OrderedFrame,

    Offer,
}

/// The header of every active message.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct AmHeader {
    kind: u32,
    pub(super) from: PeId,
    /// The number of an ordered frame or of an offer.
    pub(super) serial: u64,
}

impl AmHeader {
    pub(super) fn new(kind: MessageKind, from: PeId, serial: u64) -> Self {
        Self { kind: kind as u32, from, serial }
    }

    pub(super) fn offer(self) -> OfferId {
        OfferId { from: self.from, serial: self.serial }
    }

    pub(super) fn kind(self) -> Option<MessageKind> {
        use MessageKind::*;
        [Frame, OrderedFrame, Offer].into_iter().find(|&kind| kind as u32 == self.kind)
    }
}

/// An operation, and the memory that UCX uses for it, headers included.
pub(super) enum UcpWork {
    Send(AmHeader, Vec<u8>),
    Offer(AmHeader, SendBuffer<u8>),
    Receive(AmHeader, Vec<u8>),
    Fetch(AmHeader, Buffer<u8>),
    TaggedCopy(Vec<u8>),
    TaggedSend(SendBuffer<u8>),
    Post(OperationId, Buffer<u8>),
    Put(OperationId, SendBuffer<u8>, Rc<UnpackedKey>),
    Get(OperationId, Buffer<u8>, Rc<UnpackedKey>),
    /// A flush of one connection, which finishes these puts.
    Flush(Vec<OperationId>),
    /// A flush of the worker, or the closing of an endpoint.
    Close,
}

impl UcpWork {
    /// The memory that the operation receives into, which may be on a device.
    pub(super) fn target(&mut self) -> *mut [u8] {
        match self {
            Self::Receive(_, frame) => &mut frame[..],
            Self::Fetch(_, target) | Self::Post(_, target) | Self::Get(_, target, _) => {
                target.sink_mut().raw()
            }
            _ => &mut [],
        }
    }

    /// The memory that the operation sends, which may be on a device.
    pub(super) fn data(&self) -> *const [u8] {
        match self {
            Self::Send(_, bytes) | Self::TaggedCopy(bytes) => &bytes[..],
            Self::Offer(_, data) | Self::TaggedSend(data) | Self::Put(_, data, _) => {
                data.source().raw()
            }
            _ => &[],
        }
    }

    /// The back end of the device that the operation's memory is on, or the host's.
    pub(super) fn backend(&self) -> Backend {
        match self {
            Self::Fetch(_, target) | Self::Post(_, target) => target.sink().backend(),
            Self::Offer(_, data) | Self::TaggedSend(data) => data.source().backend(),
            _ => Backend::Host,
        }
    }
}

/// An operation in flight. It stays at one address from before the UCP call until its callback is seen.
pub(super) struct Operation {
    pub(super) callbacks: *const CallbackQueue,
    pub(super) work: UcpWork,
}

/// Data that waits with its sender until this descriptor is received or released.
pub(super) struct Rendezvous {
    pub(super) descriptor: *mut c_void,
    pub(super) bytes: usize,
}

/// What a worker reports to its endpoint: an incoming message, or a finished operation.
pub(super) enum WorkerEvent {
    /// A message that came with its data.
    Whole(AmHeader, Vec<u8>),
    /// A message whose data waits.
    Announced(AmHeader, Rendezvous),
    /// An operation that has finished. For a post that has met a message, this has the message's length.
    Finished(UcpWork, Option<usize>),
    /// A connection has failed.
    Broken(*mut ucp_ep, ucs_status_t),
}

/// What a callback leaves in the callback queue.
pub(super) enum CallbackEvent {
    Arrived(WorkerEvent),
    Malformed,
    /// An operation has finished. For a post, `sent` is the length of the message that it has met.
    Done {
        operation: *mut Operation,
        request: *mut c_void,
        status: ucs_status_t,
        sent: usize,
    },
}

/// What UCX's callbacks have reported to one worker, oldest first.
pub(super) type CallbackQueue = RefCell<VecDeque<CallbackEvent>>;

pub(super) unsafe extern "C" fn on_message(
    callbacks: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    bytes: usize,
    param: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: UCX passes the worker's callback queue and valid parameters. The header, and data that is not
    // a descriptor, are readable for their lengths during this call, with no alignment.
    unsafe {
        let waits = (*param).recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV != 0;
        let header = (header_length == size_of::<AmHeader>())
            .then(|| header.cast::<AmHeader>().read_unaligned());
        let event = header.map_or(CallbackEvent::Malformed, |header| {
            CallbackEvent::Arrived(match (waits, bytes) {
                (true, _) => WorkerEvent::Announced(header, Rendezvous { descriptor: data, bytes }),
                (false, 0) => WorkerEvent::Whole(header, Vec::new()),
                _ => WorkerEvent::Whole(header, slice::from_raw_parts(data.cast(), bytes).to_vec()),
            })
        });
        (*callbacks.cast::<CallbackQueue>()).borrow_mut().push_back(event);
        // Returning "in progress" has UCX keep the descriptor for a later receive.
        if waits { UCS_INPROGRESS } else { UCS_OK }
    }
}

/// # Safety
///
/// `data` must be the operation that was passed with the callback, and its callback queue must be alive.
unsafe fn report(request: *mut c_void, status: ucs_status_t, data: *mut c_void, sent: usize) {
    let operation = data.cast::<Operation>();
    // SAFETY: the caller passes a live operation, whose callback queue outlives it.
    let callbacks = unsafe { &*(*operation).callbacks };
    callbacks.borrow_mut().push_back(CallbackEvent::Done { operation, request, status, sent });
}

pub(super) unsafe extern "C" fn on_done(
    request: *mut c_void,
    status: ucs_status_t,
    data: *mut c_void,
) {
    // SAFETY: `Worker::start` passes its operation, and the callback queue outlives that.
    unsafe { report(request, status, data, 0) }
}

pub(super) unsafe extern "C" fn on_posted(
    request: *mut c_void,
    status: ucs_status_t,
    info: *const ucp_tag_recv_info_t,
    data: *mut c_void,
) {
    let has_met = matches!(status, UCS_OK | UCS_ERR_MESSAGE_TRUNCATED);
    // SAFETY: `Worker::start` passes its operation. UCX has filled `info` in if a message was met.
    unsafe { report(request, status, data, if has_met { (*info).length } else { 0 }) }
}

pub(super) unsafe extern "C" fn on_received(
    request: *mut c_void,
    status: ucs_status_t,
    _length: usize,
    data: *mut c_void,
) {
    // SAFETY: `Worker::start` passes its operation, and the callback queue outlives that.
    unsafe { report(request, status, data, 0) }
}

pub(super) unsafe extern "C" fn on_broken(
    callbacks: *mut c_void,
    endpoint: *mut ucp_ep,
    status: ucs_status_t,
) {
    let event = CallbackEvent::Arrived(WorkerEvent::Broken(endpoint, status));
    // SAFETY: `Worker::connect` passes its callback queue, which outlives the worker.
    unsafe { &*callbacks.cast::<CallbackQueue>() }.borrow_mut().push_back(event);
}
