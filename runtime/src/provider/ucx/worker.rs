//! One PE's UCP worker, as the tables of a [`Link`].

use std::collections::VecDeque;
use std::ffi::c_void;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ucx_sys::*;

use super::Address;
use super::context::Context;
use super::operation::{self, Event, Inbox, Operation, Rendezvous, Work};
use crate::buffer::{Registrar, Sink, Source};
use crate::provider::{
    Activity, Closing, Error, FetchId, Link, Messages, OfferId, PeId, Result, Transfers,
};

const MESSAGE_ID: u32 = 0;
/// Longer frames go by rendezvous, which copies less and counts in 64 bits.
const LONGEST_EAGER_FRAME: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// No peer knows the worker yet.
    New,
    Open,
    Draining,
    Disconnecting,
}

pub(super) struct Worker {
    context: Arc<Context>,
    raw: *mut ucp_worker,
    me: PeId,
    phase: Phase,
    /// A leaked `Box`, shared with the callbacks.
    inbox: NonNull<Inbox>,
    wakeup: RawFd,
    addresses: Arc<[Address]>,
    /// Opened on first use: a job has the square of its PEs in pairs.
    endpoints: FxHashMap<PeId, *mut ucp_ep>,
    /// Operations that UCX has yet to complete.
    outstanding: usize,
    offers_made: u64,
    /// Offers that wait for their fetch, and fetches that wait for their offer.
    offers: FxHashMap<OfferId, Rendezvous>,
    fetches: FxHashMap<OfferId, (FetchId, Sink)>,
    frames: VecDeque<Vec<u8>>,
    fetched: VecDeque<(FetchId, Sink)>,
}

// SAFETY: the worker's thread mode is "serialized", and every use of it or of what the pointers
// reach goes through `&mut self`, or `&self` on a type that is not `Sync`.
unsafe impl Send for Worker {}

impl Worker {
    pub(super) fn new(context: &Arc<Context>, me: PeId) -> Result<Self> {
        let ucp = &context.ucp;
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE,
            thread_mode: UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive and the pointers are valid.
        ucp.check("make a worker", unsafe {
            (ucp.ucp_worker_create)(context.raw, &params, &mut raw)
        })?;
        let mut worker = Self {
            context: context.clone(),
            raw,
            me,
            phase: Phase::New,
            inbox: NonNull::from(Box::leak(Box::default())),
            wakeup: -1,
            addresses: Arc::default(),
            endpoints: FxHashMap::default(),
            outstanding: 0,
            offers_made: 0,
            offers: FxHashMap::default(),
            fetches: FxHashMap::default(),
            frames: VecDeque::new(),
            fetched: VecDeque::new(),
        };
        let handler = ucp_am_handler_param_t {
            field_mask: UCP_AM_HANDLER_PARAM_FIELD_ID
                | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | UCP_AM_HANDLER_PARAM_FIELD_CB
                | UCP_AM_HANDLER_PARAM_FIELD_ARG,
            id: MESSAGE_ID,
            flags: UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(operation::on_message),
            arg: worker.inbox.as_ptr().cast(),
        };
        // SAFETY: the worker is alive, and the inbox is freed only after it.
        unsafe {
            ucp.check("set a handler", (ucp.ucp_worker_set_am_recv_handler)(raw, &handler))?;
            ucp.check("wait for events", (ucp.ucp_worker_get_efd)(raw, &mut worker.wakeup))?;
        }
        Ok(worker)
    }

    pub(super) fn address(&self) -> Result<Address> {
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
            return Err(Error("this UCX lacks threads; build it with --enable-mt".into()));
        }
        Ok(address)
    }

    /// Opens the worker to the PEs whose addresses these are.
    pub(super) fn knowing(mut self, addresses: Arc<[Address]>) -> Self {
        (self.addresses, self.phase) = (addresses, Phase::Open);
        self
    }

    fn endpoint(&mut self, to: PeId) -> Result<*mut ucp_ep> {
        if let Some(&endpoint) = self.endpoints.get(&to) {
            return Ok(endpoint);
        }
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
            address: self.addresses[to.0 as usize].as_ptr().cast(),
            ..Default::default()
        };
        let (ucp, mut endpoint) = (&self.context.ucp, ptr::null_mut());
        // SAFETY: the worker is alive, and the address is what a peer's UCX packed.
        let status = unsafe { (ucp.ucp_ep_create)(self.raw, &params, &mut endpoint) };
        ucp.check(&format!("reach {to}"), status)?;
        self.endpoints.insert(to, endpoint);
        Ok(endpoint)
    }

    /// Runs `call`, a UCP call on `work`'s memory, and keeps that memory until UCX is done.
    #[inline]
    fn start(
        &mut self,
        work: Work,
        call: impl FnOnce(&Ucp, &mut Work, ucp_request_param_t) -> ucs_status_ptr_t,
    ) -> Result<()> {
        let cb = match work {
            Work::ReceiveFrame(_) | Work::Fetch(..) => operation::on_received as *const c_void,
            _ => operation::on_done as *const c_void,
        };
        let operation = Box::into_raw(Box::new(Operation { inbox: self.inbox, work }));
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
            cb,
            user_data: operation.cast(),
            ..Default::default()
        };
        // SAFETY: the operation is alive, and a callback reads only its other field.
        let request = call(&self.context.ucp, unsafe { &mut (*operation).work }, params);
        match request.addr() as isize {
            // SAFETY: UCX has finished or failed, and calls nothing back.
            status @ ..=0 if status >= UCS_ERR_LAST.into() => unsafe {
                self.finish(operation, status as ucs_status_t)
            },
            _ => {
                self.outstanding += 1;
                Ok(())
            }
        }
    }

    /// # Safety
    ///
    /// `operation` must come from `start`, and UCX must be done with it.
    #[inline]
    unsafe fn finish(&mut self, operation: *mut Operation, status: ucs_status_t) -> Result<()> {
        // SAFETY: the caller's promise.
        let work = unsafe { Box::from_raw(operation) }.work;
        // Over TCP, a peer that disconnects first makes ours fail, with nothing left to lose.
        if self.phase != Phase::Disconnecting {
            self.context.ucp.check("move a message", status)?;
        }
        match work {
            Work::ReceiveFrame(frame) => self.frames.push_back(frame),
            Work::Fetch(id, sink) => self.fetched.push_back((id, sink)),
            Work::SendFrame(_) | Work::Offer(..) | Work::Close => {}
        }
        Ok(())
    }

    #[inline]
    fn transmit(&mut self, to: PeId, work: Work) -> Result<()> {
        let endpoint = self.endpoint(to)?;
        self.start(work, |ucp, work, mut params| {
            let (header, data): (&[u8], &[u8]) = match work {
                Work::SendFrame(frame) => (&[], frame),
                Work::Offer(header, source) => (bytemuck::bytes_of(header), source.bytes()),
                _ => unreachable!("not a send"),
            };
            let eager = header.is_empty() && data.len() <= LONGEST_EAGER_FRAME;
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            params.flags = if eager { UCP_AM_SEND_FLAG_EAGER } else { UCP_AM_SEND_FLAG_RNDV };
            let (head, body) = (header.as_ptr().cast(), data.as_ptr().cast());
            // SAFETY: the endpoint is open, and `start` keeps header and data.
            unsafe {
                (ucp.ucp_am_send_nbx)(
                    endpoint,
                    MESSAGE_ID,
                    head,
                    header.len(),
                    body,
                    data.len(),
                    &params,
                )
            }
        })
    }

    fn receive(&mut self, from: Rendezvous, work: Work) -> Result<()> {
        // UCX itself checks the length only in a debug build.
        if let Work::Fetch(_, sink) = &work
            && sink.byte_len() != from.bytes
        {
            let (offered, announced) = (from.bytes, sink.byte_len());
            return Err(Error(format!("{offered} bytes came where {announced} were announced")));
        }
        let worker = self.raw;
        self.start(work, |ucp, work, params| {
            let room = match work {
                Work::ReceiveFrame(frame) => frame,
                Work::Fetch(_, sink) => sink.bytes_mut(),
                _ => unreachable!("not a receive"),
            };
            let (start, bytes) = (room.as_mut_ptr().cast(), room.len());
            // SAFETY: the descriptor is unused, the room is its size, and `start` keeps the room.
            unsafe { (ucp.ucp_am_recv_data_nbx)(worker, from.descriptor, start, bytes, &params) }
        })
    }

    /// Tells the sender that its data is not wanted.
    fn decline(&self, rendezvous: Rendezvous) {
        // SAFETY: the descriptor is this worker's, and unused.
        unsafe { (self.context.ucp.ucp_am_data_release)(self.raw, rendezvous.descriptor) }
    }

    #[inline]
    fn next_event(&self) -> Option<Event> {
        // SAFETY: the inbox lives as long as the worker.
        unsafe { self.inbox.as_ref() }.borrow_mut().pop_front()
    }

    #[inline]
    fn progress(&mut self) -> Result<Activity> {
        // SAFETY: the worker is alive, and no callback calls this.
        let mut busy = unsafe { (self.context.ucp.ucp_worker_progress)(self.raw) } != 0;
        while let Some(event) = self.next_event() {
            busy = true;
            self.handle(event)?;
        }
        Ok(Activity::busy_if(busy))
    }

    #[inline]
    fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Frame(frame) => self.frames.push_back(frame),
            Event::LongFrame(data) | Event::Offer(_, data) if self.phase != Phase::Open => {
                self.decline(data);
            }
            Event::LongFrame(data) => {
                let room = vec![0; data.bytes];
                self.receive(data, Work::ReceiveFrame(room))?;
            }
            Event::Offer([from, serial], data) => {
                let offer = OfferId { from: PeId(from as u32), serial };
                match self.fetches.remove(&offer) {
                    Some((id, sink)) => self.receive(data, Work::Fetch(id, sink))?,
                    None => _ = self.offers.insert(offer, data),
                }
            }
            Event::Malformed => return Err(Error("a message came that no PE sends".into())),
            // SAFETY: UCX reports each request once, when it is done with it and the operation.
            Event::Done { operation, request, status } => unsafe {
                self.outstanding -= 1;
                (self.context.ucp.ucp_request_free)(request);
                self.finish(operation, status)?;
            },
        }
        Ok(())
    }
}

impl Messages for Worker {
    type Message = Vec<u8>;

    fn send(&mut self, to: PeId, frame: Vec<u8>) -> Result<()> {
        self.transmit(to, Work::SendFrame(frame))
    }

    fn poll(&mut self, arrived: &mut VecDeque<Vec<u8>>) -> Result<Activity> {
        let activity = self.progress()?;
        if !self.frames.is_empty() {
            arrived.append(&mut self.frames);
        }
        Ok(activity)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        // SAFETY: the worker is alive.
        let status = unsafe { (self.context.ucp.ucp_worker_arm)(self.raw) };
        if status == UCS_ERR_BUSY {
            return Ok(None);
        }
        self.context.ucp.check("wait for events", status)?;
        // SAFETY: the worker keeps this descriptor open.
        Ok(Some(unsafe { BorrowedFd::borrow_raw(self.wakeup) }))
    }
}

impl Transfers for Worker {
    fn offer(&mut self, to: PeId, source: Source) -> Result<OfferId> {
        self.offers_made += 1;
        let offer = OfferId { from: self.me, serial: self.offers_made };
        self.transmit(to, Work::Offer([offer.from.0.into(), offer.serial], source))?;
        Ok(offer)
    }

    fn fetch(&mut self, offer: OfferId, sink: Sink, id: FetchId) -> Result<()> {
        match self.offers.remove(&offer) {
            Some(data) => self.receive(data, Work::Fetch(id, sink))?,
            None => _ = self.fetches.insert(offer, (id, sink)),
        }
        Ok(())
    }

    fn next_fetched(&mut self) -> Option<(FetchId, Sink)> {
        self.fetched.pop_front()
    }
}

impl Link for Worker {
    fn registrar(&self) -> Box<dyn Registrar> {
        Box::new(self.context.clone())
    }

    fn close(&mut self, step: Closing) -> Result<bool> {
        let worker = self.raw;
        match (self.phase, step) {
            (Phase::Open, Closing::Drain) => {
                self.phase = Phase::Draining;
                std::mem::take(&mut self.offers).into_values().for_each(|data| self.decline(data));
                // SAFETY: the worker is alive.
                self.start(Work::Close, |ucp, _, params| unsafe {
                    (ucp.ucp_worker_flush_nbx)(worker, &params)
                })?;
            }
            (Phase::Draining, Closing::Disconnect) => {
                self.phase = Phase::Disconnecting;
                for endpoint in std::mem::take(&mut self.endpoints).into_values() {
                    // SAFETY: the endpoint is open, and this is its last use.
                    self.start(Work::Close, |ucp, _, params| unsafe {
                        (ucp.ucp_ep_close_nbx)(endpoint, &params)
                    })?;
                }
            }
            _ => {}
        }
        while self.progress()? == Activity::Busy {
            self.frames.clear();
        }
        Ok(self.outstanding == 0)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if matches!(self.phase, Phase::New | Phase::Disconnecting) && self.outstanding == 0 {
            // SAFETY: nothing is in flight, and no callback outlives the worker.
            unsafe {
                (self.context.ucp.ucp_worker_destroy)(self.raw);
                drop(Box::from_raw(self.inbox.as_ptr()));
            }
        } else {
            // A peer may still read or write the operations' memory, so all of it has to stay.
            std::mem::forget(self.context.clone());
        }
    }
}
