//! A UCP worker, which owns the memory of each operation until UCX is done with it.

use std::ffi::c_void;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ucx_sys::*;

use super::context::{Context, Mapping, memory_type};
use super::operation;
use super::operation::{Arrival, Event, Inbox, Operation, Rendezvous, Work};
use super::retired::RetiredWorkers;
use crate::endpoint::Activity;
use crate::error::{Error, Result};
use crate::interfaces::{OperationId, Reception};
use crate::topology::PeId;

const MESSAGE_ID: u32 = 0;
/// The longest frame that is sent eagerly. Rendezvous copies less, and counts in 64 bits.
const LONGEST_EAGER_FRAME: usize = 72 << 10;

/// How far a worker is in its life, which decides whether dropping it may destroy it.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// No peer knows the worker yet.
    Private,
    Exposed,
    Disconnecting,
}

/// An open connection of the worker that made it. Only that worker may be given it.
pub(super) struct Connection(*mut ucp_ep);

impl Connection {
    pub(super) fn raw(&self) -> *mut ucp_ep {
        self.0
    }
}

pub(super) fn malformed() -> Error {
    Error::Protocol("a message came that no PE sends".into())
}

/// One PE's UCP worker, and the operations that it has in flight.
pub(super) struct Worker {
    pub(super) context: Arc<Context>,
    pub(super) raw: *mut ucp_worker,
    phase: Phase,
    /// The queue of events: a leaked `Box` that the callbacks share.
    inbox: NonNull<Inbox>,
    wakeup: RawFd,
    /// Operations that have been started and not yet taken from the inbox.
    outstanding: usize,
    /// UCX's requests for the outstanding posts, by which those are cancelled.
    posts: FxHashMap<OperationId, ucs_status_ptr_t>,
    /// Memory whose key went out with the address.
    published: Option<Arc<Mapping>>,
    retired: Arc<RetiredWorkers>,
}

impl Worker {
    pub(super) fn new(context: &Arc<Context>, retired: &Arc<RetiredWorkers>) -> Result<Self> {
        let (ucp, mut raw) = (&context.ucp, ptr::null_mut());
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        // SAFETY: the context is alive, and the other arguments are live locals.
        let status = unsafe { (ucp.ucp_worker_create)(context.raw, &params, &mut raw) };
        ucp.check("make a worker", status)?;
        let inbox = NonNull::from(Box::leak(Box::default()));
        let mut worker = Self {
            context: context.clone(),
            raw,
            phase: Phase::Private,
            inbox,
            wakeup: -1,
            outstanding: 0,
            posts: FxHashMap::default(),
            published: None,
            retired: retired.clone(),
        };
        let handler = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(operation::on_message),
            arg: inbox.as_ptr().cast(),
        };
        // SAFETY: the worker is alive, and the inbox is freed only after it.
        unsafe {
            ucp.check("set a handler", (ucp.ucp_worker_set_am_recv_handler)(raw, &handler))?;
            ucp.check("wait for events", (ucp.ucp_worker_get_efd)(raw, &mut worker.wakeup))?;
        }
        Ok(worker)
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let ucp = &self.context.ucp;
        let mut found = ucp_worker_attr_t {
            field_mask: UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_THREAD_MODE,
            ..Default::default()
        };
        // SAFETY: the worker is alive, and the address is read before it is released.
        let address = unsafe {
            ucp.check("describe a worker", (ucp.ucp_worker_query)(self.raw, &mut found))?;
            let bytes =
                std::slice::from_raw_parts(found.address.cast(), found.address_length).to_vec();
            (ucp.ucp_worker_release_address)(self.raw, found.address);
            bytes
        };
        if found.thread_mode == UCS_THREAD_MODE_SINGLE {
            return Err(Error::new("this UCX lacks threads; build it with --enable-mt"));
        }
        Ok(address)
    }

    /// Notes that peers have the address, and the key to `memory`. From here on, only a disconnected
    /// worker is destroyed.
    pub(super) fn expose(&mut self, memory: Option<Arc<Mapping>>) {
        (self.phase, self.published) = (Phase::Exposed, memory);
    }

    pub(super) fn connect(&mut self, to: PeId, address: &[u8]) -> Result<Connection> {
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
            address: address.as_ptr().cast(),
            ..Default::default()
        };
        let (ucp, mut endpoint) = (&self.context.ucp, ptr::null_mut());
        // SAFETY: the worker is alive, and the address is what a peer's UCX packed.
        let status = unsafe { (ucp.ucp_ep_create)(self.raw, &params, &mut endpoint) };
        ucp.check(&format!("reach {to}"), status).map(|()| Connection(endpoint))
    }

    /// The transports and devices of a connection, as in `posix/memory`.
    pub(super) fn transports(&self, connection: &Connection) -> Vec<String> {
        let (mut start, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the endpoint is open. Closing the stream leaves `len` bytes from `malloc` at `start`.
        let text = unsafe {
            let stream = libc::open_memstream(&mut start, &mut len);
            if stream.is_null() {
                return Vec::new();
            }
            (self.context.ucp.ucp_ep_print_info)(connection.0, stream.cast());
            if libc::fclose(stream) != 0 || start.is_null() {
                return Vec::new();
            }
            let text = String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), len));
            let text = text.into_owned();
            libc::free(start.cast());
            text
        };
        // UCX 1.13 has no query for these. It prints lines like `# ring[0]:  2:posix/memory.0 md[2]`.
        let transport = |line: &str| {
            let resource = line.split_once("lane[")?.1.split_whitespace().nth(1)?;
            Some(resource.split_once(':')?.1.rsplit_once('.')?.0.to_owned())
        };
        let mut transports = Vec::from_iter(text.lines().filter_map(transport));
        transports.dedup();
        transports
    }

    /// Starts an operation by `call`, a UCP call on `work`'s memory. Its end always comes through the inbox.
    pub(super) fn start(
        &mut self,
        work: Work,
        call: impl FnOnce(&Ucp, &mut Work, ucp_request_param_t) -> ucs_status_ptr_t,
    ) {
        let cb = match work {
            Work::Receive(..) | Work::Fetch(..) => operation::on_received as *const c_void,
            Work::Post(..) => operation::on_posted as *const c_void,
            _ => operation::on_done as *const c_void,
        };
        let post = if let Work::Post(id, _) = work { Some(id) } else { None };
        // If UCX is not told the type of memory, it asks a GPU's driver about each buffer.
        let memory_type = memory_type(work.backend()).expect("the runtime asks what UCX reaches");
        let operation = Box::into_raw(Box::new(Operation { inbox: self.inbox, work }));
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK
                | UCP_OP_ATTR_FIELD_USER_DATA
                | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            cb,
            memory_type,
            user_data: operation.cast(),
            ..Default::default()
        };
        self.outstanding += 1;
        // SAFETY: the operation is alive, and a callback reads only its other field.
        let request = call(&self.context.ucp, unsafe { &mut (*operation).work }, params);
        // A status in place of a request means that UCX has finished, and calls nothing back.
        if let Ok(status @ UCS_ERR_LAST..=UCS_OK) = (request.addr() as isize).try_into() {
            let done = Event::Done { operation, request: ptr::null_mut(), status, sent: 0 };
            self.inbox().borrow_mut().push_back(done);
        } else if let Some(id) = post {
            self.posts.insert(id, request);
        }
    }

    /// Cancels one post, or all, unless a message has met it.
    pub(super) fn cancel(&mut self, wanted: Option<OperationId>) {
        // SAFETY: a request leaves `posts` before it is freed.
        let cancel =
            |&request: &_| unsafe { (self.context.ucp.ucp_request_cancel)(self.raw, request) };
        match wanted {
            Some(id) => self.posts.get(&id).into_iter().for_each(cancel),
            None => self.posts.values().for_each(cancel),
        }
    }

    pub(super) fn send(&mut self, to: &Connection, work: Work) {
        self.start(work, |ucp, work, mut params| {
            let (header, protocol) = match &*work {
                Work::Send(header, frame) if frame.len() <= LONGEST_EAGER_FRAME => {
                    (header, UCP_AM_SEND_FLAG_EAGER)
                }
                Work::Send(header, _) | Work::Offer(header, _) => (header, UCP_AM_SEND_FLAG_RNDV),
                _ => unreachable!("not a send"),
            };
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            params.flags = protocol;
            let (header, data) = (bytemuck::bytes_of(header), work.data());
            let (send, head, body) = (ucp.ucp_am_send_nbx, header.as_ptr().cast(), data.cast());
            // SAFETY: the connection is open, and `start` keeps the header and the data.
            unsafe { send(to.0, MESSAGE_ID, head, header.len(), body, data.len(), &params) }
        });
    }

    pub(super) fn receive(&mut self, from: Rendezvous, mut work: Work) -> Result<()> {
        // UCX itself checks the length only in a debug build.
        let (offered, announced) = (from.bytes, work.target().len());
        if offered != announced {
            return Err(Error::LengthMismatch { offered, announced });
        }
        let worker = self.raw;
        self.start(work, |ucp, work, params| {
            let target = work.target().cast();
            // SAFETY: the descriptor is unused, the target has its size, and `start` keeps the target.
            unsafe { (ucp.ucp_am_recv_data_nbx)(worker, from.descriptor, target, offered, &params) }
        });
        Ok(())
    }

    /// Tells the sender that its data is not wanted.
    pub(super) fn decline(&mut self, rendezvous: Rendezvous) {
        // SAFETY: the descriptor is this worker's, and unused.
        unsafe { (self.context.ucp.ucp_am_data_release)(self.raw, rendezvous.descriptor) }
    }

    pub(super) fn flush(&mut self) {
        let worker = self.raw;
        // SAFETY: the worker is alive.
        self.start(Work::Close, |ucp, _, params| unsafe {
            (ucp.ucp_worker_flush_nbx)(worker, &params)
        });
    }

    /// Closes all of the worker's endpoints.
    pub(super) fn disconnect(&mut self, endpoints: Vec<Connection>) {
        self.phase = Phase::Disconnecting;
        for Connection(endpoint) in endpoints {
            // SAFETY: the endpoint is open, and this is its last use.
            self.start(Work::Close, |ucp, _, params| unsafe {
                (ucp.ucp_ep_close_nbx)(endpoint, &params)
            });
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    #[inline]
    fn inbox(&self) -> &Inbox {
        // SAFETY: the inbox lives as long as the worker.
        unsafe { self.inbox.as_ref() }
    }

    #[inline]
    pub(super) fn progress(&mut self) -> Activity {
        // SAFETY: the worker is alive, and no callback calls this.
        Activity::busy_if(unsafe { (self.context.ucp.ucp_worker_progress)(self.raw) } != 0)
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        !self.inbox().borrow().is_empty()
    }

    /// Deals with the next event, and returns what it brought, if anything.
    pub(super) fn next_arrival(&mut self) -> Result<Option<Arrival>> {
        let event = self.inbox().borrow_mut().pop_front();
        let (operation, request, status, sent) = match event {
            Some(Event::Done { operation, request, status, sent }) => {
                (operation, request, status, sent)
            }
            Some(Event::Arrived(arrival)) => return Ok(Some(arrival)),
            Some(Event::Malformed) => return Err(malformed()),
            None => return Ok(None),
        };
        self.outstanding -= 1;
        // SAFETY: each operation of `start` is reported once, when UCX is done with it.
        let work = unsafe {
            if !request.is_null() {
                (self.context.ucp.ucp_request_free)(request);
            }
            Box::from_raw(operation).work
        };
        let mut is_ordinary = false;
        if let Work::Post(id, _) = &work {
            self.posts.remove(id);
            is_ordinary = matches!(status, UCS_ERR_MESSAGE_TRUNCATED | UCS_ERR_CANCELED);
        }
        // Over TCP, a peer that disconnects first makes ours fail, with nothing left to lose.
        if !is_ordinary && self.phase != Phase::Disconnecting {
            self.context.ucp.check("move a message", status)?;
        }
        Ok(match work {
            Work::Receive(header, frame) => Some(Arrival::Received(header, frame)),
            Work::Fetch(header, sink) => Some(Arrival::Fetched(header, sink)),
            Work::Offer(..) => Some(Arrival::OfferTaken),
            Work::TaggedSend(_) => Some(Arrival::TaggedTaken),
            Work::Post(id, sink) => {
                let sent = (status != UCS_ERR_CANCELED).then_some(sent);
                Some(Arrival::Posted(Reception { id, sink, sent }))
            }
            Work::Put(id, _, key) => Some(Arrival::PutSent(id, key.owner)),
            Work::Flush(puts) => Some(Arrival::PutsFlushed(puts)),
            Work::Get(id, sink, _key) => Some(Arrival::Got(id, sink)),
            Work::Send(..) | Work::TaggedCopy(_) | Work::Close => None,
        })
    }

    /// Returns the descriptor that signals the worker's next event, or `None` if there may be one already.
    pub(super) fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        // SAFETY: the worker is alive.
        let status = unsafe { (self.context.ucp.ucp_worker_arm)(self.raw) };
        if status == UCS_ERR_BUSY || self.has_events() {
            return Ok(None);
        }
        self.context.ucp.check("wait for events", status)?;
        // SAFETY: the worker keeps this descriptor open.
        Ok(Some(unsafe { BorrowedFd::borrow_raw(self.wakeup) }))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let (context, published) = (self.context.clone(), self.published.take());
        if self.phase != Phase::Exposed && self.is_idle() {
            // SAFETY: nothing is in flight, and this is the last use.
            unsafe { self.retired.add(context, self.raw, self.inbox, published) }
        } else {
            // A peer may still read or write the operations' memory, so all of it has to stay.
            std::mem::forget((context, published));
        }
    }
}
