//! A UCP worker, which owns the memory of each operation until UCX is done with it.

use std::ffi::c_void;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use ucx_sys::*;

use super::context::{UcpContext, memory_type};
use super::memory::MappedMemory;
use super::operation::{
    self, CallbackEvent, CallbackQueue, Operation, Rendezvous, UcpWork, WorkerEvent,
};
use super::printed::printed;
use crate::endpoint::Activity;
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::OperationId;
use crate::topology::PeId;
use crate::trim::trim;
use crate::wait::PollTimer;

const MESSAGE_ID: u32 = 0;
/// The longest frame that is sent eagerly. Rendezvous copies less, and counts in 64 bits.
const LONGEST_EAGER_FRAME: usize = 72 << 10;

/// How far a worker is in its life, which decides whether dropping it may destroy it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum WorkerPhase {
    /// No peer knows the worker yet.
    Private,
    Open,
    Draining,
    Disconnecting,
}

/// An open connection of the worker that made it. Only that worker may be given it.
pub(super) struct Connection(pub(super) *mut ucp_ep);

/// A message that a probe has taken out of UCX's queue, and that has yet to be received.
pub(super) struct Probed {
    handle: *mut ucp_recv_desc,
    pub(super) bytes: usize,
}

/// A UCP worker, with all that its address and its callbacks refer to. Dropping this destroys the worker.
pub(super) struct WorkerHandle {
    context: Arc<UcpContext>,
    raw: *mut ucp_worker,
    callbacks: CallbackQueue,
}

// SAFETY: the thread mode is "serialized", so any one thread at a time may use the worker and its callback queue.
unsafe impl Send for WorkerHandle {}
// SAFETY: the fields are private and a handle has no methods, so a shared one can only be kept and dropped. The
// pointer and the `RefCell` are used by the one `Worker`, which is not `Sync`, and by callbacks within its calls.
unsafe impl Sync for WorkerHandle {}

impl Drop for WorkerHandle {
    fn drop(&mut self) {
        // SAFETY: nothing is in flight, or the `Worker` would have leaked its handle. No peer can still connect:
        // `Worker::new` leaves a handle with the `ProcessState`, which outlives the process's endpoints, and leaks its
        // handles while another process can reach them. The callback queue is freed after this.
        unsafe { (self.context.ucp.ucp_worker_destroy)(self.raw) }
    }
}

/// One PE's UCP worker, and the operations that it has in flight.
pub(super) struct Worker {
    pub(super) context: Arc<UcpContext>,
    handle: Arc<WorkerHandle>,
    phase: WorkerPhase,
    /// This PE's segments by their serials. Peers may write to them until the worker has disconnected.
    pub(super) segments: FxHashMap<u64, Arc<MappedMemory>>,
    /// The descriptor that signals events, unless the context has done without that feature.
    wakeup: Option<RawFd>,
    timer: PollTimer,
    /// Operations that have been started and not yet taken from the callback queue.
    outstanding: usize,
    /// UCX's requests for the outstanding posts, by which those are cancelled.
    posts: FxHashMap<OperationId, ucs_status_ptr_t>,
}

impl Worker {
    /// Makes a worker, and adds its handle to `kept`, which must keep it for as long as a peer could connect.
    pub(super) fn new(
        context: &Arc<UcpContext>,
        kept: &Mutex<Vec<Arc<WorkerHandle>>>,
    ) -> Result<Self> {
        let (ucp, mut raw) = (&context.ucp, ptr::null_mut());
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        // SAFETY: the context is alive, and the other arguments are live locals.
        let status = unsafe { (ucp.ucp_worker_create)(context.raw, &params, &mut raw) };
        ucp.check("make a worker", status)?;
        let (callbacks, segments, outstanding, posts) = Default::default();
        let handle = Arc::new(WorkerHandle { context: context.clone(), raw, callbacks });
        let handler = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(operation::on_message),
            arg: ptr::from_ref(&handle.callbacks).cast_mut().cast(),
        };
        let mut wakeup = -1;
        // SAFETY: the worker is alive, and the callback queue is freed only after it.
        unsafe {
            ucp.check("set a handler", (ucp.ucp_worker_set_am_recv_handler)(raw, &handler))?;
            if context.has_wakeup {
                ucp.check("wait for events", (ucp.ucp_worker_get_efd)(raw, &mut wakeup))?;
            }
        }
        kept.lock().push(handle.clone());
        let (wakeup, timer) = (context.has_wakeup.then_some(wakeup), PollTimer::default());
        let (context, phase) = (context.clone(), WorkerPhase::Private);
        Ok(Self { context, handle, phase, segments, wakeup, timer, outstanding, posts })
    }

    pub(super) fn phase(&self) -> WorkerPhase {
        self.phase
    }

    /// Notes that peers know the worker's address.
    pub(super) fn open(&mut self) {
        self.phase = WorkerPhase::Open;
    }

    /// Cancels all posts, and starts to flush what has been sent.
    pub(super) fn drain(&mut self) {
        self.phase = WorkerPhase::Draining;
        self.cancel(None);
        self.flush();
    }

    pub(super) fn address(&self) -> Result<Vec<u8>> {
        let ucp = &self.context.ucp;
        let mut found = ucp_worker_attr_t {
            field_mask: UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_THREAD_MODE,
            ..Default::default()
        };
        // SAFETY: the worker is alive, and the address is read before it is released.
        let address = unsafe {
            ucp.check("describe a worker", (ucp.ucp_worker_query)(self.handle.raw, &mut found))?;
            let bytes =
                std::slice::from_raw_parts(found.address.cast(), found.address_length).to_vec();
            (ucp.ucp_worker_release_address)(self.handle.raw, found.address);
            bytes
        };
        if found.thread_mode == UCS_THREAD_MODE_SINGLE {
            return Err(Error::UcxLacksThreads);
        }
        Ok(address)
    }

    /// Connects to a PE. A failure of the connection is an error of a later poll, where with no handler UCX may abort.
    /// That needs no `UCP_ERR_HANDLING_MODE_PEER`, which rules out shared memory and makes 1 MiB over TCP a third slower.
    pub(super) fn connect(&mut self, to: PeId, address: &[u8]) -> Result<Connection> {
        let arg = ptr::from_ref(&self.handle.callbacks).cast_mut().cast();
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER,
            address: address.as_ptr().cast(),
            err_handler: ucp_err_handler_t { cb: operation::on_broken as *const c_void, arg },
            ..Default::default()
        };
        let (ucp, mut endpoint) = (&self.context.ucp, ptr::null_mut());
        // SAFETY: the worker is alive, and the address is what a peer's UCX packed. The callback queue outlives the worker.
        let status = unsafe { (ucp.ucp_ep_create)(self.handle.raw, &params, &mut endpoint) };
        ucp.check(format_args!("reach {to}"), status).map(|()| Connection(endpoint))
    }

    /// The transports and devices of a connection, as in `posix/memory`.
    pub(super) fn transports(&self, connection: &Connection) -> Vec<String> {
        // SAFETY: the endpoint and the stream are open.
        let text =
            printed(|stream| unsafe { (self.context.ucp.ucp_ep_print_info)(connection.0, stream) });
        // Its lines are like `# lane[0]:  2:posix/memory.0 md[2]`.
        let transport = |line: &str| {
            let resource = line.split_once("lane[")?.1.split_whitespace().nth(1)?;
            Some(resource.split_once(':')?.1.rsplit_once('.')?.0.to_owned())
        };
        let mut transports = Vec::from_iter(text.lines().filter_map(transport));
        transports.dedup();
        transports
    }

    /// Starts an operation by `call`, a UCP call on `work`'s memory. Its end always comes through the callback queue.
    pub(super) fn start(
        &mut self,
        work: UcpWork,
        call: impl FnOnce(&Ucp, &mut UcpWork, ucp_request_param_t) -> ucs_status_ptr_t,
    ) {
        let cb = match work {
            UcpWork::Receive(..) | UcpWork::Fetch(..) => operation::on_received as *const c_void,
            UcpWork::Post(..) => operation::on_posted as *const c_void,
            _ => operation::on_done as *const c_void,
        };
        let post = if let UcpWork::Post(id, _) = work { Some(id) } else { None };
        // If UCX is not told the type of memory, it asks a GPU's driver about each buffer.
        let memory_type = memory_type(work.backend()).expect("the runtime asks what UCX reaches");
        let operation =
            Box::into_raw(Box::new(Operation { callbacks: &self.handle.callbacks, work }));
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
            let done = CallbackEvent::Done { operation, request: ptr::null_mut(), status, sent: 0 };
            self.handle.callbacks.borrow_mut().push_back(done);
        } else if let Some(id) = post {
            self.posts.insert(id, request);
        }
    }

    /// Posts a buffer, for the oldest message with `tag` or for one that was probed.
    pub(super) fn post_tagged(&mut self, tag: u64, probed: Option<Probed>, work: UcpWork) {
        let raw = self.handle.raw;
        self.start(work, |ucp, work, mut params| {
            // Without a callback, UCX 1.13 does not tell the length.
            params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
            let target = work.target();
            let (start, len) = (target.cast(), target.len());
            // SAFETY: the worker is alive, `start` keeps the room, and a handle is used once.
            unsafe {
                match probed {
                    Some(it) => (ucp.ucp_tag_msg_recv_nbx)(raw, start, len, it.handle, &params),
                    None => (ucp.ucp_tag_recv_nbx)(raw, start, len, tag, u64::MAX, &params),
                }
            }
        });
    }

    /// Takes the oldest unexpected tagged message out of UCX's queue, and returns it with its tag.
    pub(super) fn probe_tagged(&mut self) -> Option<(u64, Probed)> {
        let mut info = ucp_tag_recv_info_t::default();
        // SAFETY: the worker is alive. An empty mask matches every tag.
        let handle =
            unsafe { (self.context.ucp.ucp_tag_probe_nb)(self.handle.raw, 0, 0, 1, &mut info) };
        (!handle.is_null()).then_some((info.sender_tag, Probed { handle, bytes: info.length }))
    }

    /// Cancels one post, or all, unless a message has met it.
    pub(super) fn cancel(&mut self, wanted: Option<OperationId>) {
        // SAFETY: a request leaves `posts` before it is freed.
        let cancel = |&request: &_| unsafe {
            (self.context.ucp.ucp_request_cancel)(self.handle.raw, request)
        };
        match wanted {
            Some(id) => self.posts.get(&id).into_iter().for_each(cancel),
            None => self.posts.values().for_each(cancel),
        }
    }

    pub(super) fn send(&mut self, to: &Connection, work: UcpWork) {
        self.start(work, |ucp, work, mut params| {
            let (header, protocol) = match &*work {
                UcpWork::Send(header, frame) if frame.len() <= LONGEST_EAGER_FRAME => {
                    (header, UCP_AM_SEND_FLAG_EAGER)
                }
                UcpWork::Send(header, _) | UcpWork::Offer(header, _) => {
                    (header, UCP_AM_SEND_FLAG_RNDV)
                }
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

    pub(super) fn receive(&mut self, from: Rendezvous, mut work: UcpWork) -> Result<()> {
        // UCX itself checks the length only in a debug build.
        let (offered, announced) = (from.bytes, work.target().len());
        if offered != announced {
            return Err(Error::LengthMismatch { offered, announced });
        }
        let worker = self.handle.raw;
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
        unsafe { (self.context.ucp.ucp_am_data_release)(self.handle.raw, rendezvous.descriptor) }
    }

    fn flush(&mut self) {
        let worker = self.handle.raw;
        // SAFETY: `handle` keeps the worker alive, and only this thread uses it.
        self.start(UcpWork::Close, |ucp, _, params| unsafe {
            (ucp.ucp_worker_flush_nbx)(worker, &params)
        });
    }

    /// Closes all of the worker's endpoints.
    pub(super) fn disconnect(&mut self, endpoints: Vec<Connection>) {
        self.phase = WorkerPhase::Disconnecting;
        for Connection(endpoint) in endpoints {
            // SAFETY: the endpoint is open, and this is its last use.
            self.start(UcpWork::Close, |ucp, _, params| unsafe {
                (ucp.ucp_ep_close_nbx)(endpoint, &params)
            });
        }
    }

    /// Whether an operation other than a post is in flight.
    pub(super) fn is_moving_data(&self) -> bool {
        self.outstanding > self.posts.len()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    #[inline]
    pub(super) fn progress(&mut self) -> Activity {
        // SAFETY: the worker is alive, and no callback calls this.
        let activity = Activity::busy_if(
            unsafe { (self.context.ucp.ucp_worker_progress)(self.handle.raw) } != 0,
        );
        self.timer.note(activity);
        activity
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        !self.handle.callbacks.borrow().is_empty()
    }

    /// Takes the next event, of which there must be one.
    pub(super) fn next_arrival(&mut self) -> Result<WorkerEvent> {
        let event = self.handle.callbacks.borrow_mut().pop_front().expect("there is an event");
        let (operation, request, status, sent) = match event {
            CallbackEvent::Done { operation, request, status, sent } => {
                (operation, request, status, sent)
            }
            CallbackEvent::Arrived(arrival) => return Ok(arrival),

            CallbackEvent::Malformed => return Err(ProtocolError::Malformed.into()),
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
        if let UcpWork::Post(id, _) = &work {
            self.posts.remove(id);
            is_ordinary = matches!(status, UCS_ERR_MESSAGE_TRUNCATED | UCS_ERR_CANCELED);
        }
        // Over TCP, a peer that disconnects first makes ours fail, with nothing left to lose.
        if !is_ordinary && self.phase != WorkerPhase::Disconnecting {
            self.context.ucp.check("move a message", status)?;
        }
        Ok(WorkerEvent::Finished(work, (status != UCS_ERR_CANCELED).then_some(sent)))
    }

    /// Gives back the room that a burst has left.
    pub(super) fn trim(&mut self) {
        let mut callbacks = self.handle.callbacks.borrow_mut();
        trim!(callbacks, self.posts, self.segments);
    }

    /// Returns the descriptor that signals the worker's next event, or `None` if there may be one already.
    pub(super) fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        let Some(wakeup) = self.wakeup else {
            return if self.has_events() { Ok(None) } else { self.timer.arm().map(Some) };
        };
        // SAFETY: `handle` keeps the worker alive, and only this thread uses it.
        let status = unsafe { (self.context.ucp.ucp_worker_arm)(self.handle.raw) };
        if status == UCS_ERR_BUSY || self.has_events() {
            return Ok(None);
        }
        self.context.ucp.check("wait for events", status)?;
        // SAFETY: the worker keeps this descriptor open, and stays borrowed for as long as the result lives.
        Ok(Some(unsafe { BorrowedFd::borrow_raw(wakeup) }))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let is_exposed = matches!(self.phase, WorkerPhase::Open | WorkerPhase::Draining);
        if is_exposed || !self.is_idle() {
            // A peer may still read or write the operations' memory and the segments, so all of it has to stay.
            std::mem::forget((self.handle.clone(), std::mem::take(&mut self.segments)));
        }
    }
}
