//! One PE's endpoint: a worker, its lanes, and what has arrived.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::context::Context;
use super::host::Host;
use super::lanes::{Inlets, Outlet, Seat};
use super::operation::{Arrival, Header, Kind, Rendezvous, Work};
use super::segments::{Allocations, Attachments};
use super::tags::Tags;
use super::worker::{Connection, Worker, malformed};
use super::{Address, EndpointId};
use crate::sequence::Sequences;
use crate::sleep::Waker;
use crate::{Activity, CloseStep, Endpoint, Error, Frame, OfferId, PeId, PeerMap, Result, random};
use charmeuse_memory::device::Backend;
use charmeuse_memory::{Buffer, PeerHeap, SendBuffer, SharedHeap};

/// While frames come by lanes and UCX has nothing to do, this many idle polls in a row leave it
/// alone: its progress takes as long as a frame's crossing.
const SKIPPED_POLLS: u32 = 15;
/// Long frames stay with their senders while this much of others is here and not yet received.
const LONG_FRAME_BYTES: usize = 16 << 20;

/// Another PE, once something has been sent to it. A job has the square of its PEs in pairs, so
/// they are not connected in advance.
struct Peer {
    outlet: Option<Outlet>,
    connection: Connection,
}

impl Peer {
    /// Tells it to look at its lane from `me`. Being an active message, this also wakes it.
    #[cold]
    fn knock(&self, worker: &mut Worker, me: PeId) {
        worker.send(&self.connection, Work::Send(Header::new(Kind::Knock, me, 0), Vec::new()));
    }
}

pub struct Station {
    pub(super) me: PeId,
    host: Arc<Host>,
    addresses: Arc<[Address]>,
    // Fields drop in this order, and outlets and keys must go before the worker.
    peers: PeerMap<Peer>,
    pub(super) attachments: Attachments,
    pub(super) worker: Worker,
    pub(super) allocations: Allocations,
    inlets: Option<Inlets>,
    pub(super) tags: Tags,
    waker: Waker,
    armed: bool,
    skips_left: u32,
    lanes_first: bool,
    closing: Option<CloseStep>,

    /// Each with its share of `long_bytes`.
    frames: VecDeque<(Frame, usize)>,
    long_frames: VecDeque<(Header, Rendezvous)>,
    long_bytes: usize,
    pub(super) sequences: Sequences,

    /// Offers that wait for their fetch, and fetches that wait for their offer.
    offers: FxHashMap<OfferId, (Header, Rendezvous)>,
    fetches: FxHashMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,
}

// SAFETY: the worker's thread mode is "serialized", and all that the pointers in here reach is used
// only through `&mut self`, or is made for sharing.
unsafe impl Send for Station {}

impl Station {
    /// An endpoint for `me`, which is on `host`, and its address.
    pub(super) fn new(
        context: &Arc<Context>,
        me: PeId,
        host: &Arc<Host>,
    ) -> Result<(Self, Address)> {
        let worker = Worker::new(context, &host.retired)?;
        let (inlets, segment) = Inlets::allocate(context, &host.pes).unzip();
        let heap = host.heap.as_ref().map(|heap| heap.key);
        let address =
            Address { endpoint: EndpointId(random()?), worker: worker.address()?, segment, heap };
        let station = Self {
            me,
            host: host.clone(),
            addresses: Arc::default(),
            peers: PeerMap::default(),
            attachments: Attachments::default(),
            worker,
            allocations: Allocations::default(),
            inlets,
            tags: Tags::default(),
            waker: Waker::default(),
            armed: false,
            skips_left: 0,
            lanes_first: true,
            closing: None,
            frames: VecDeque::new(),
            long_frames: VecDeque::new(),
            long_bytes: 0,
            sequences: Sequences::default(),
            offers: FxHashMap::default(),
            fetches: FxHashMap::default(),
            fetched: VecDeque::new(),
            offers_taken: 0,
        };
        Ok((station, address))
    }

    /// Opens it to the PEs whose addresses these are.
    pub(super) fn knowing(mut self, addresses: Arc<[Address]>) -> Self {
        self.worker.expose(self.inlets.as_ref().map(|inlets| inlets.mapping.clone()));
        Self { addresses, ..self }
    }

    #[inline(always)]
    fn place_of(&mut self, id: PeId) -> Result<usize> {
        match self.peers.index_of(id) {
            Some(place) => Ok(place),
            None => self.connect(id),
        }
    }

    #[cold]
    fn connect(&mut self, id: PeId) -> Result<usize> {
        let address = self.addresses.get(id.0 as usize).filter(|_| self.closing.is_none());
        let address = address.ok_or_else(|| Error::new(format!("there is no {id} to reach")))?;
        let connection = self.worker.connect(id, &address.worker)?;
        let seat = Seat::of(id, &self.host.pes).and(Seat::of(self.me, &self.host.pes));
        // SAFETY: a peer is connected once, and its outlet is dropped before its connection closes.
        let outlet = address.segment.as_ref().zip(seat).and_then(|(segment, seat)| unsafe {
            Outlet::attach(&self.worker.context, connection.raw(), segment, seat)
        });
        let peer = Peer { outlet, connection };
        if peer.outlet.is_some() {
            peer.knock(&mut self.worker, self.me);
        }
        Ok(self.peers.add(id, peer))
    }

    /// Identifies the endpoint that `pe` has in this endpoint's opening.
    pub(super) fn endpoint_of(&self, pe: PeId) -> Option<EndpointId> {
        self.addresses.get(pe.0 as usize).map(|address| address.endpoint)
    }

    /// It stays open until the station disconnects.
    pub(super) fn connection(&mut self, to: PeId) -> Result<*mut ucx_sys::ucp_ep> {
        self.place_of(to).map(|place| self.peers[place].connection.raw())
    }

    /// Whether `pe` has mapped this process's heap. It does so some time after the first message to it.
    #[inline]
    pub fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        let outlet = self.peers.index_of(pe).and_then(|place| self.peers[place].outlet.as_ref());
        outlet.is_some_and(Outlet::has_mapped_heap)
    }

    pub fn heap_of(&self, pe: PeId) -> Option<Arc<PeerHeap>> {
        Seat::of(pe, &self.host.pes)?;
        self.host.foreign_heap(self.addresses.get(pe.0 as usize)?.heap?)
    }

    /// This process's, if another of the job is on its host.
    pub fn own_heap(&self) -> Option<Arc<SharedHeap>> {
        self.host.heap.clone()
    }

    /// Names this host, by its first PE, if it has lanes and heaps.
    pub fn shared_memory_host(&self) -> Option<PeId> {
        self.host.pes.first().copied().filter(|_| self.inlets.is_some() && self.host.heap.is_some())
    }

    /// Whether UCX moves the memory of this back end's devices.
    pub fn reaches(&self, backend: Backend) -> bool {
        self.worker.context.reaches(backend)
    }

    /// Only a sender with a lane knocks, so where UCX may not share memory, no heap is used.
    fn answer_knock(&mut self, sender: PeId) {
        if self.inlets.as_ref().is_some_and(|inlets| !inlets.is_open(sender)) {
            let has_mapped_heap = self.heap_of(sender).is_some();
            self.inlets.iter_mut().for_each(|inlets| inlets.open(sender, has_mapped_heap));
        }
    }

    /// For a job that alone has all the processes' endpoints, and passes a barrier after each step.
    pub fn close_in_turn(&self) {
        self.host.retired.close_in_turn();
    }

    /// How many fetches wait for an offer that has not arrived.
    pub fn awaited_offers(&self) -> usize {
        self.fetches.len()
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    fn start(&mut self, to: PeId, work: Work) -> Result<()> {
        let place = self.place_of(to)?;
        self.worker.send(&self.peers[place].connection, work);
        Ok(())
    }

    #[inline(always)]
    pub fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let place = self.place_of(to)?;
        let peer = &mut self.peers[place];
        if let Some(outlet) = &mut peer.outlet
            && outlet.write(head, tail)
        {
            if self.waker.sent(place, outlet.sleep()) {
                peer.knock(&mut self.worker, self.me);
            }
        } else {
            self.send_active(place, head, tail);
        }
        Ok(())
    }

    #[inline(never)]
    fn send_active(&mut self, place: usize, head: &mut Vec<u8>, tail: &[u8]) {
        // A copy of the right size, as the head's own memory may be far larger.
        let frame = if head.capacity() > 2 * (head.len() + tail.len()) {
            [head, tail].concat()
        } else {
            head.extend_from_slice(tail);
            std::mem::take(head)
        };
        let header = Header::new(Kind::Frame, self.me, 0);
        self.worker.send(&self.peers[place].connection, Work::Send(header, frame));
    }

    pub(super) fn send_ordered(&mut self, to: PeId, frame: Vec<u8>) -> Result<()> {
        let header = Header::new(Kind::OrderedFrame, self.me, self.sequences.number(to));
        self.start(to, Work::Send(header, frame))
    }

    #[inline(always)]
    pub fn receive(&mut self, frame: &mut Frame) -> bool {
        // The two ways take turns, so that a flood on one cannot starve the other.
        self.lanes_first = !self.lanes_first || self.frames.is_empty();
        if self.lanes_first && self.inlets.as_mut().is_some_and(|inlets| inlets.read(frame)) {
            return true;
        }
        let Some((next, long_bytes)) = self.frames.pop_front() else { return false };
        self.long_bytes -= long_bytes;
        *frame = next;
        true
    }

    pub(super) fn offer(&mut self, to: PeId, serial: u64, source: SendBuffer<u8>) -> Result<()> {
        self.start(to, Work::Offer(Header::new(Kind::Offer, self.me, serial), source))
    }

    pub(super) fn fetch(&mut self, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        match self.offers.remove(&offer) {
            Some((header, data)) => self.worker.receive(data, Work::Fetch(header, sink))?,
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
                self.worker.next_arrival()?.map_or(Ok(()), |arrival| self.accept(arrival))?;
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

    /// Starts to receive a frame that was announced.
    fn pull(&mut self, header: Header, data: Rendezvous) -> Result<()> {
        let room = bytemuck::try_zeroed_vec(data.bytes).map_err(|()| {
            Error::new(format!(
                "no memory for a message of {} bytes from {}",
                data.bytes, header.from
            ))
        })?;
        self.worker.receive(data, Work::Receive(header, room))
    }

    fn accept(&mut self, arrival: Arrival) -> Result<()> {
        let offer = |header: Header| OfferId { from: header.from, serial: header.serial };
        match arrival {
            Arrival::Announced(_, data) if self.closing.is_some() => self.worker.decline(data),
            _ if self.closing.is_some() => {}
            Arrival::OfferTaken => self.offers_taken += 1,
            Arrival::TaggedTaken => self.tags.taken += 1,
            Arrival::Posted(reception) => self.tags.received.push_back(reception),
            Arrival::PutLeft(id, to) => self.attachments.unflushed.entry(to).or_default().push(id),
            Arrival::PutsLanded(puts) => {
                self.attachments.finished.extend(puts.into_iter().map(|id| (id, None)));
            }
            Arrival::Got(id, sink) => self.attachments.finished.push_back((id, Some(sink))),
            Arrival::Fetched(header, sink) => self.fetched.push_back((offer(header), sink)),
            Arrival::Whole(header, bytes) => self.deliver(header, bytes, 0)?,
            Arrival::Received(header, bytes) => {
                let long_bytes = bytes.len();
                self.deliver(header, bytes, long_bytes)?;
            }
            Arrival::Announced(header, data) => match self.kind_of(header)? {
                Kind::Frame => self.long_frames.push_back((header, data)),
                // At once, since frames that are here already may wait for it.
                Kind::OrderedFrame => self.pull(header, data)?,
                Kind::Offer => match self.fetches.remove(&offer(header)) {
                    Some(sink) => self.worker.receive(data, Work::Fetch(header, sink))?,
                    None => _ = self.offers.insert(offer(header), (header, data)),
                },
                Kind::Knock => return Err(malformed()),
            },
        }
        Ok(())
    }

    fn deliver(&mut self, header: Header, bytes: Vec<u8>, long_bytes: usize) -> Result<()> {
        let frame = Frame::new(header.from, bytes);
        match self.kind_of(header)? {
            Kind::Frame => self.frames.push_back((frame, long_bytes)),
            Kind::OrderedFrame => self.sequences.arrived(header.serial, frame),
            Kind::Knock => self.answer_knock(header.from),
            Kind::Offer => return Err(malformed()),
        }
        Ok(())
    }

    fn kind_of(&self, header: Header) -> Result<Kind> {
        let has_sender = (header.from.0 as usize) < self.addresses.len();
        header.kind().filter(|_| has_sender).ok_or_else(malformed)
    }

    fn finish_step(&mut self) -> Result<bool> {
        loop {
            if self.closing == Some(CloseStep::Drain) {
                self.tags.discard(&mut self.worker);
            }
            if self.progress()? == Activity::Idle {
                break;
            }
        }
        Ok(self.worker.is_idle())
    }
}

impl Endpoint for Station {
    #[inline(always)]
    fn poll(&mut self, caller: Activity) -> Result<Activity> {
        self.waker.settle(
            |place| self.peers[place].outlet.as_ref().expect("it was written to").sleep(),
            |place| self.peers[place].knock(&mut self.worker, self.me),
        );
        if let (true, Some(inlets)) = (std::mem::take(&mut self.armed), &self.inlets) {
            inlets.sleep().end();
            self.skips_left = 0;
        }
        let lanes_suffice = self.inlets.as_ref().is_some_and(Inlets::any_open)
            && self.worker.is_idle()
            && self.fetches.is_empty();
        if caller == Activity::Idle && lanes_suffice && self.skips_left > 0 {
            self.skips_left -= 1;
            return Ok(Activity::Idle);
        }
        let activity = self.progress()?;
        self.skips_left = if activity == Activity::Idle { SKIPPED_POLLS } else { 0 };
        Ok(activity)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        self.armed = true;
        self.inlets.iter().for_each(|inlets| inlets.sleep().begin());
        if self.inlets.as_ref().is_some_and(Inlets::has_frame) || self.has_room_for_long_frame() {
            return Ok(None);
        }
        self.worker.arm()
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        let place = self.place_of(to)?;
        let Peer { outlet, connection } = &self.peers[place];
        let lane = outlet.as_ref().map(|_| "a shared-memory lane".to_owned());
        Ok(Vec::from_iter(lane.into_iter().chain(self.worker.transports(connection))).join(", "))
    }

    fn drain(&mut self) -> Result<bool> {
        if self.closing.is_none() {
            self.closing = Some(CloseStep::Drain);
            let offers = self.offers.drain().map(|(_, offer)| offer);
            offers
                .chain(self.long_frames.drain(..))
                .for_each(|(_, data)| self.worker.decline(data));
            self.worker.cancel(None);
            self.worker.flush();
        }
        self.finish_step()
    }

    fn disconnect(&mut self) -> Result<bool> {
        if self.closing != Some(CloseStep::Disconnect) {
            // In case the caller has skipped that step.
            self.drain()?;
            self.closing = Some(CloseStep::Disconnect);
            (self.waker, self.attachments) = Default::default();
            self.allocations.is_disconnected = true;
            let peers = std::mem::take(&mut self.peers).into_values();
            let connections = Vec::from_iter(peers.into_iter().map(|peer| peer.connection));
            self.worker.disconnect(connections);
        }
        self.finish_step()
    }
}
