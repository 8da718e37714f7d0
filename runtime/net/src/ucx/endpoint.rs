//! One PE's endpoint: its UCP worker, its shared-memory rings, and what has arrived through them.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use charmeuse_memory::device::Backend;
use charmeuse_memory::{Buffer, HeapKey, PeerHeap, SharedHeap};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::context::UcpContext;
use super::host::HostState;
use super::memory::{PackedKey, UnpackedKey};
use super::operation::{AmHeader, MessageKind, Rendezvous, UcpWork, WorkerEvent};
use super::shm::{HostRank, ShmReceiver, ShmSender};
use super::tags::TagState;
use super::worker::{Connection, Worker, WorkerPhase};
use crate::endpoint::{Activity, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::{Frame, OfferId, OperationId, Reception, SegmentId};
use crate::lockfree::sleep::DeferredWakeUps;
use crate::peer_map::PeerMap;
use crate::random::random;
use crate::reorder::Reorderer;
use crate::topology::PeId;
use crate::trim::trim;

/// While frames come by rings and UCX has nothing to do, this many idle polls in a row skip UCX, whose
/// progress call takes as long as a frame's whole trip.
const SKIPPED_POLLS: u32 = 15;
/// Long frames stay with their senders while this many bytes of others are here and not yet received.
const LONG_FRAME_BYTES: usize = 16 << 20;

/// A random number that tells an endpoint from all others, in any opening and any process.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct EndpointId(pub(super) u128);

/// All that another PE needs to reach one PE: its UCP worker, its frame rings and its process's heap.
#[derive(Serialize, Deserialize)]
pub(super) struct PeAddress {
    pub(super) endpoint: EndpointId,
    pub(super) worker: Vec<u8>,
    pub(super) segment: Option<PackedKey>,
    pub(super) heap: Option<HeapKey>,
}

/// An endpoint's state for other PEs' segments.
#[derive(Default)]
pub(super) struct Attachments {
    pub(super) keys: FxHashMap<SegmentId, Rc<UnpackedKey>>,
    /// The puts that have been sent to each PE and not yet flushed. One flush serves all of them.
    unflushed: FxHashMap<PeId, Vec<OperationId>>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

/// The connection to another PE. It is made at the first send, since P PEs could need P² of them.
struct UcxPeer {
    shm: Option<ShmSender>,
    connection: Connection,
}

impl UcxPeer {
    /// Tells the peer to poll its ring from `me`. Being an active message, this also wakes the peer.
    #[cold]
    fn notify(&self, worker: &mut Worker, me: PeId) {
        let header = AmHeader::new(MessageKind::PollRing, me, 0);
        worker.send(&self.connection, UcpWork::Send(header, Vec::new()));
    }
}

/// One PE's state in the provider `ucx`.
pub(crate) struct UcxEndpoint {
    pub(super) me: PeId,
    addresses: Arc<[PeAddress]>,
    // Fields drop in this order, and the peers' rings and the remote keys must go before the worker.
    peers: PeerMap<UcxPeer>,
    pub(super) attachments: Attachments,
    pub(super) worker: Worker,
    host: Arc<HostState>,
    shm: Option<ShmReceiver>,
    pub(super) tags: TagState,
    waker: DeferredWakeUps,
    armed: bool,
    skips_left: u32,
    rings_first: bool,

    /// The frames that came as active messages, each with its share of `long_bytes`.
    frames: VecDeque<(Frame, usize)>,
    long_frames: VecDeque<(AmHeader, Rendezvous)>,
    long_bytes: usize,
    pub(super) reorderer: Reorderer,

    /// Offers that wait for their fetch, and fetches that wait for their offer.
    offers: FxHashMap<OfferId, (AmHeader, Rendezvous)>,
    fetches: FxHashMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,
}

// SAFETY: the worker's thread mode is "serialized", and all that the pointers in here reach is used
// only through `&mut self`, or is made for sharing.
unsafe impl Send for UcxEndpoint {}

impl UcxEndpoint {
    /// An endpoint for `me`, which is on `host`, and its address.
    pub(super) fn new(
        context: &Arc<UcpContext>,
        me: PeId,
        host: &Arc<HostState>,
    ) -> Result<(Self, PeAddress)> {
        let (shm, segment) = ShmReceiver::allocate(context, &host.pes).unzip();
        let worker =
            Worker::new(context, &host.workers, shm.as_ref().map(|shm| shm.memory.clone()))?;

        let heap = host.heap.as_ref().map(|heap| heap.key());
        let address =
            PeAddress { endpoint: EndpointId(random()?), worker: worker.address()?, segment, heap };
        let endpoint = Self {
            me,
            host: host.clone(),
            addresses: Arc::default(),
            peers: PeerMap::default(),
            attachments: Attachments::default(),
            worker,

            shm,
            tags: TagState::default(),
            waker: DeferredWakeUps::default(),
            armed: false,
            skips_left: 0,
            rings_first: true,

            frames: VecDeque::new(),
            long_frames: VecDeque::new(),
            long_bytes: 0,
            reorderer: Reorderer::default(),
            offers: FxHashMap::default(),
            fetches: FxHashMap::default(),
            fetched: VecDeque::new(),
            offers_taken: 0,
        };
        Ok((endpoint, address))
    }

    /// Gives the endpoint the addresses of all PEs, which by now know its own.
    pub(super) fn with_addresses(mut self, addresses: Arc<[PeAddress]>) -> Self {
        self.worker.open();
        Self { addresses, ..self }
    }

    #[inline(always)]
    fn index_of(&mut self, id: PeId) -> Result<usize> {
        match self.peers.index_of(id) {
            Some(index) => Ok(index),
            None => self.connect(id),
        }
    }

    #[cold]
    fn connect(&mut self, id: PeId) -> Result<usize> {
        let address = self.addresses.get(id.0 as usize).filter(|_| !self.is_closing());
        let address = address.ok_or(Error::Unreachable(id))?;
        let connection = self.worker.connect(id, &address.worker)?;
        let rank = HostRank::of(id, &self.host.pes).and(HostRank::of(self.me, &self.host.pes));
        // SAFETY: the key is from the peer's own address. A peer is connected once, and its
        // `ShmSender` is dropped before its connection closes.
        let shm = address.segment.as_ref().zip(rank).and_then(|(segment, rank)| unsafe {
            let key = UnpackedKey::new(&self.worker.context, connection.0, id, segment);
            ShmSender::attach(key.ok()?, rank)
        });
        let peer = UcxPeer { shm, connection };
        if peer.shm.is_some() {
            peer.notify(&mut self.worker, self.me);
        }
        Ok(self.peers.add(id, peer))
    }

    /// Identifies the endpoint that `pe` has in this endpoint's opening.
    pub(super) fn endpoint_of(&self, pe: PeId) -> Option<EndpointId> {
        self.addresses.get(pe.0 as usize).map(|address| address.endpoint)
    }

    /// The UCP endpoint that leads to `to`. It stays open until this endpoint disconnects.
    pub(super) fn connection(&mut self, to: PeId) -> Result<*mut ucx_sys::ucp_ep> {
        self.index_of(to).map(|index| self.peers[index].connection.0)
    }

    /// Whether `pe` has mapped this process's heap. It does so some time after the first message to it.
    #[inline]
    pub(crate) fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        let shm = self.peers.index_of(pe).and_then(|index| self.peers[index].shm.as_ref());
        shm.is_some_and(ShmSender::has_mapped_heap)
    }

    pub(crate) fn heap_of(&self, pe: PeId) -> Option<Arc<PeerHeap>> {
        HostRank::of(pe, &self.host.pes)?;
        let key = self.addresses.get(pe.0 as usize)?.heap?;
        self.host.peer_heaps.lock().entry(key).or_insert_with(|| PeerHeap::open(key)).clone()
    }

    /// This process's heap, if another process of the job is on its host.
    pub(crate) fn own_heap(&self) -> Option<Arc<SharedHeap>> {
        self.host.heap.clone()
    }

    /// An id of this host, which is its first PE, if the host has rings and heaps.
    pub(crate) fn shared_memory_host(&self) -> Option<PeId> {
        self.host.pes.first().copied().filter(|_| self.shm.is_some() && self.host.heap.is_some())
    }

    /// Whether UCX moves the memory of this back end's devices.
    pub(crate) fn moves_memory_of(&self, backend: Backend) -> bool {
        self.worker.context.moves_memory_of(backend)
    }

    /// Starts to poll a sender's ring, and maps its heap. So no heap is used where UCX shares no memory.
    fn accept_notification(&mut self, sender: PeId) {
        if self.shm.as_ref().is_some_and(|shm| !shm.is_open(sender)) {
            let has_mapped_heap = self.heap_of(sender).is_some();
            self.shm.iter_mut().for_each(|shm| shm.open(sender, has_mapped_heap));
        }
    }

    /// Notes that a job has all endpoints, and passes a barrier after each step of closing.
    pub(crate) fn promise_orderly_close(&self) {
        self.host.is_reachable.store(false, Relaxed);
    }

    /// How many fetches wait for an offer that has not arrived.
    pub(crate) fn awaited_offers(&self) -> usize {
        self.fetches.len()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.worker.phase() >= WorkerPhase::Draining
    }

    pub(super) fn start(&mut self, to: PeId, work: UcpWork) -> Result<()> {
        let index = self.index_of(to)?;
        self.worker.send(&self.peers[index].connection, work);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let index = self.index_of(to)?;
        let peer = &mut self.peers[index];
        if let Some(shm) = &mut peer.shm
            && shm.write(head, tail)
        {
            if self.waker.sent(index, shm.sleep()) {
                peer.notify(&mut self.worker, self.me);
            }
        } else {
            self.send_active(index, head, tail);
        }
        Ok(())
    }

    #[inline(never)]
    fn send_active(&mut self, index: usize, head: &mut Vec<u8>, tail: &[u8]) {
        // A copy of the right size is sent if the head's own memory is far larger.
        let frame = if head.capacity() > 2 * (head.len() + tail.len()) {
            [head, tail].concat()
        } else {
            head.extend_from_slice(tail);
            std::mem::take(head)
        };
        let header = AmHeader::new(MessageKind::Frame, self.me, 0);
        self.worker.send(&self.peers[index].connection, UcpWork::Send(header, frame));
    }

    #[inline(always)]
    pub(crate) fn receive(&mut self, frame: &mut Frame) -> bool {
        // Rings and active messages take turns, so that a flood on one cannot starve the other.
        self.rings_first = !self.rings_first || self.frames.is_empty();
        if self.rings_first && self.shm.as_mut().is_some_and(|shm| shm.read(frame)) {
            return true;
        }
        let Some((next, long_bytes)) = self.frames.pop_front() else { return false };
        self.long_bytes -= long_bytes;
        *frame = next;
        true
    }

    pub(super) fn fetch(&mut self, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        match self.offers.remove(&offer) {
            Some((header, data)) => self.worker.receive(data, UcpWork::Fetch(header, sink))?,
            None => _ = self.fetches.insert(offer, sink),
        }
        Ok(())
    }

    #[inline(never)]
    fn progress(&mut self) -> Result<Activity> {
        let mut activity = self.worker.progress();
        loop {
            if self.has_room_for_long_frame()
                && let Some((header, data)) = self.long_frames.pop_front()
            {
                self.long_bytes = self.long_bytes.saturating_add(data.bytes);
                self.pull(header, data)?;
            } else if self.worker.has_events() {
                self.worker.next_arrival().and_then(|arrival| self.accept(arrival))?;
            } else if !self.attachments.unflushed.is_empty() {
                self.flush_puts()?;
            } else {
                return Ok(activity);
            }
            activity = Activity::Busy;
        }
    }

    #[inline]
    fn has_room_for_long_frame(&self) -> bool {
        !self.long_frames.is_empty() && self.long_bytes < LONG_FRAME_BYTES
    }

    #[cold]
    fn flush_puts(&mut self) -> Result<()> {
        std::mem::take(&mut self.attachments.unflushed).into_iter().try_for_each(|(to, puts)| {
            let endpoint = self.connection(to)?;
            // SAFETY: a connection stays open until `disconnect`, after which `connection` fails.
            self.worker.start(UcpWork::Flush(puts), |ucp, _, params| unsafe {
                (ucp.ucp_ep_flush_nbx)(endpoint, &params)
            });
            Ok(())
        })
    }

    /// Starts to receive a frame that was announced.
    fn pull(&mut self, header: AmHeader, data: Rendezvous) -> Result<()> {
        let no_memory = |()| Error::OutOfMemory { bytes: data.bytes, from: header.from };
        let target = bytemuck::try_zeroed_vec(data.bytes).map_err(no_memory)?;
        self.worker.receive(data, UcpWork::Receive(header, target))
    }

    fn accept(&mut self, arrival: WorkerEvent) -> Result<()> {
        match arrival {
            WorkerEvent::Announced(_, data) if self.is_closing() => self.worker.decline(data),
            _ if self.is_closing() => {}
            WorkerEvent::Finished(work, sent) => self.finish(work, sent)?,
            WorkerEvent::Whole(header, bytes) => self.deliver(header, bytes, 0)?,
            WorkerEvent::Announced(header, data) => match self.kind_of(header)? {
                MessageKind::Frame => self.long_frames.push_back((header, data)),
                // It is received at once, since frames that are here already may wait for it.
                MessageKind::OrderedFrame => self.pull(header, data)?,
                MessageKind::Offer => match self.fetches.remove(&header.offer()) {
                    Some(sink) => self.worker.receive(data, UcpWork::Fetch(header, sink))?,
                    None => _ = self.offers.insert(header.offer(), (header, data)),
                },
                MessageKind::PollRing => return Err(ProtocolError::Malformed.into()),
            },
        }
        Ok(())
    }

    /// Acts on an operation that UCX is done with, and drops what that has sent.
    fn finish(&mut self, work: UcpWork, sent: Option<usize>) -> Result<()> {
        let Attachments { unflushed, finished, .. } = &mut self.attachments;
        match work {
            UcpWork::Receive(header, bytes) => {
                let long_bytes = bytes.len();
                self.deliver(header, bytes, long_bytes)?;
            }
            UcpWork::Fetch(header, sink) => self.fetched.push_back((header.offer(), sink)),
            UcpWork::Offer(..) => self.offers_taken += 1,
            UcpWork::TaggedSend(_) => self.tags.taken += 1,
            UcpWork::Post(id, sink) => self.tags.received.push_back(Reception { id, sink, sent }),
            // The source is free, but the data may not have reached its target before a flush.
            UcpWork::Put(id, _, key) => unflushed.entry(key.owner).or_default().push(id),
            UcpWork::Flush(puts) => finished.extend(puts.into_iter().map(|id| (id, None))),
            UcpWork::Get(id, sink, _key) => finished.push_back((id, Some(sink))),
            UcpWork::Send(..) | UcpWork::TaggedCopy(_) | UcpWork::Close => {}
        }
        Ok(())
    }

    fn deliver(&mut self, header: AmHeader, bytes: Vec<u8>, long_bytes: usize) -> Result<()> {
        let frame = Frame::new(header.from, bytes);
        match self.kind_of(header)? {
            MessageKind::Frame => self.frames.push_back((frame, long_bytes)),
            MessageKind::OrderedFrame => self.reorderer.arrived(header.serial, frame),
            MessageKind::PollRing => self.accept_notification(header.from),
            MessageKind::Offer => return Err(ProtocolError::Malformed.into()),
        }
        Ok(())
    }

    fn kind_of(&self, header: AmHeader) -> Result<MessageKind> {
        let has_sender = (header.from.0 as usize) < self.addresses.len();
        Ok(header.kind().filter(|_| has_sender).ok_or(ProtocolError::Malformed)?)
    }

    /// Gives back the room that a burst has left, as the PE is about to sleep.
    fn trim(&mut self) {
        trim!(self.frames, self.long_frames, self.offers, self.fetches, self.fetched);
        trim!(
            self.attachments.keys,
            self.attachments.finished,
            self.tags.probed,
            self.tags.received
        );
        self.reorderer.trim();
        self.worker.trim();
    }

    fn finish_step(&mut self) -> Result<bool> {
        loop {
            if self.worker.phase() == WorkerPhase::Draining {
                self.tags.discard(&mut self.worker);
            }
            if self.progress()? == Activity::Idle {
                break;
            }
        }
        Ok(self.worker.is_idle())
    }
}

impl Endpoint for UcxEndpoint {
    #[inline(always)]
    fn poll(&mut self, caller: Activity) -> Result<Activity> {
        self.waker.recheck(
            |index| self.peers[index].shm.as_ref().expect("it was written to").sleep(),
            |index| self.peers[index].notify(&mut self.worker, self.me),
        );
        if let (true, Some(shm)) = (std::mem::take(&mut self.armed), &self.shm) {
            shm.sleep().end();
            self.skips_left = 0;
        }
        let rings_suffice = self.shm.as_ref().is_some_and(ShmReceiver::any_open)
            && self.worker.is_idle()
            && self.fetches.is_empty();
        if caller == Activity::Idle && rings_suffice && self.skips_left > 0 {
            self.skips_left -= 1;
            return Ok(Activity::Idle);
        }
        let activity = self.progress()?;
        self.skips_left = if activity == Activity::Idle { SKIPPED_POLLS } else { 0 };
        Ok(activity)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        self.armed = true;
        self.shm.iter().for_each(|shm| shm.sleep().begin());
        if self.shm.as_ref().is_some_and(ShmReceiver::has_frame) || self.has_room_for_long_frame() {
            return Ok(None);
        }
        self.trim();
        self.worker.arm()
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        let index = self.index_of(to)?;
        let UcxPeer { shm, connection } = &self.peers[index];
        let ring = shm.as_ref().map(|_| "a shared-memory ring".to_owned());
        Ok(Vec::from_iter(ring.into_iter().chain(self.worker.transports(connection))).join(", "))
    }

    fn drain(&mut self) -> Result<bool> {
        if !self.is_closing() {
            let offers = self.offers.drain().map(|(_, offer)| offer);
            let announced = offers.chain(self.long_frames.drain(..));
            announced.for_each(|(_, data)| self.worker.decline(data));
            self.worker.drain();
        }
        self.finish_step()
    }

    fn disconnect(&mut self) -> Result<bool> {
        if self.worker.phase() != WorkerPhase::Disconnecting {
            // The caller may have skipped the first step.
            self.drain()?;

            (self.waker, self.attachments) = Default::default();

            let peers = std::mem::take(&mut self.peers).into_values();
            let connections = Vec::from_iter(peers.into_iter().map(|peer| peer.connection));
            self.worker.disconnect(connections);
        }
        self.finish_step()
    }
}
