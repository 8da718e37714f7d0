//! One PE's endpoint: its UCP worker, and what has arrived through that.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::Buffer;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::memory::UnpackedKey;
use super::operation::{AmHeader, MessageKind, Rendezvous, UcpWork, WorkerEvent};
use super::process::ProcessState;
use super::tags::TagState;
use super::worker::{Connection, Worker, WorkerPhase};
use crate::bound_key::EndpointId;
use crate::endpoint::{Activity, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::{Frame, OfferId, OperationId, Reception, SegmentId};
use crate::opening::AddressBook;
use crate::peer_map::PeerMap;
use crate::reorder::Reorderer;
use crate::topology::PeId;
use crate::trim::trim;

/// Long frames stay with their senders while this many bytes of others are here and not yet received.
const LONG_FRAME_BYTES: usize = 16 << 20;

/// All that another PE needs to reach one PE.
#[derive(Serialize, Deserialize)]
pub(super) struct PeAddress {
    endpoint: EndpointId,
    #[serde(with = "serde_bytes")]
    worker: Vec<u8>,
}

impl PeAddress {
    pub(super) fn of(worker: &Worker) -> Result<Self> {
        Ok(Self { endpoint: EndpointId::new()?, worker: worker.address()? })
    }
}

/// An endpoint's state for other PEs' segments.
#[derive(Default)]
pub(super) struct Attachments {
    pub(super) keys: FxHashMap<SegmentId, Rc<UnpackedKey>>,
    /// The puts that have been sent to each PE and not yet flushed. One flush serves all of them.
    unflushed: FxHashMap<PeId, Vec<OperationId>>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

/// One PE's state in the provider `ucx`.
pub(super) struct UcxEndpoint {
    pub(super) me: PeId,
    addresses: AddressBook,
    /// A connection is made at the first send, since P PEs could need P² of them.
    peers: PeerMap<Connection>,
    // Fields drop in this order, and the remote keys must go before the worker.
    pub(super) attachments: Attachments,
    pub(super) worker: Worker,
    pub(super) process: Arc<ProcessState>,
    pub(super) tags: TagState,

    /// The frames that have come, each with its share of `long_bytes`.
    frames: VecDeque<(Frame, usize)>,
    long_frames: VecDeque<(AmHeader, Rendezvous)>,
    long_bytes: usize,
    pub(super) reorderer: Reorderer,

    /// Offers that wait for their fetch, and fetches that wait for their offer.
    offers: FxHashMap<OfferId, (AmHeader, Rendezvous)>,
    pub(super) fetches: FxHashMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,
}

// SAFETY: the worker's thread mode is "serialized", and all that the pointers in here reach is used
// only through `&mut self`, or is made for sharing.
unsafe impl Send for UcxEndpoint {}

impl UcxEndpoint {
    /// An endpoint on a worker whose address has been published.
    pub(super) fn new(
        me: PeId,
        mut worker: Worker,
        process: &Arc<ProcessState>,
        addresses: AddressBook,
    ) -> Self {
        worker.open();
        Self {
            me,
            addresses,
            peers: PeerMap::default(),
            attachments: Attachments::default(),
            worker,
            process: process.clone(),
            tags: TagState::default(),
            frames: VecDeque::new(),
            long_frames: VecDeque::new(),
            long_bytes: 0,
            reorderer: Reorderer::default(),
            offers: FxHashMap::default(),
            fetches: FxHashMap::default(),
            fetched: VecDeque::new(),
            offers_taken: 0,
        }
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
        if self.is_closing() {
            return Err(Error::Unreachable(id));
        }
        if self.worker.context.maps_memory() {
            self.process.check_room_for(id)?;
        }
        let connection = self.worker.connect(id, &self.address_of(id)?.worker)?;
        Ok(self.peers.add(id, connection))
    }

    fn address_of(&self, pe: PeId) -> Result<PeAddress> {
        Ok(postcard::from_bytes(&self.addresses.look_up(pe)?)
            .map_err(|_| ProtocolError::ForeignAddress)?)
    }

    /// Identifies the endpoint that `pe` has in this endpoint's opening.
    pub(super) fn endpoint_of(&self, pe: PeId) -> Result<EndpointId> {
        self.address_of(pe).map(|address| address.endpoint)
    }

    /// The UCP endpoint that leads to `to`. It stays open until this endpoint disconnects.
    pub(super) fn connection(&mut self, to: PeId) -> Result<*mut ucx_sys::ucp_ep> {
        self.index_of(to).map(|index| self.peers[index].0)
    }

    pub(super) fn is_closing(&self) -> bool {
        self.worker.phase() >= WorkerPhase::Draining
    }

    pub(super) fn start(&mut self, to: PeId, work: UcpWork) -> Result<()> {
        let index = self.index_of(to)?;
        self.worker.send(&self.peers[index], work);
        Ok(())
    }

    pub(super) fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        // A copy of the right size is sent if the head's own memory is far larger.
        let frame = if head.capacity() > 2 * (head.len() + tail.len()) {
            [head, tail].concat()
        } else {
            head.extend_from_slice(tail);
            std::mem::take(head)
        };
        self.start(to, UcpWork::Send(AmHeader::new(MessageKind::Frame, self.me, 0), frame))
    }

    pub(super) fn receive(&mut self, frame: &mut Frame) -> bool {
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
            },
            WorkerEvent::Broken(endpoint, status) => {
                let peer = self.peers.iter().find(|(_, connection)| connection.0 == endpoint);
                let peer = peer.map_or("a peer".into(), |(pe, _)| pe.to_string());
                self.worker.context.ucp.check(format_args!("stay connected to {peer}"), status)?;
            }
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
            MessageKind::OrderedFrame => self.reorderer.arrived(header.from, header.serial, frame),

            MessageKind::Offer => return Err(ProtocolError::Malformed.into()),
        }
        Ok(())
    }

    fn kind_of(&self, header: AmHeader) -> Result<MessageKind> {
        let has_sender = self.addresses.has(header.from);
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
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        self.progress()
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        if self.has_room_for_long_frame() {
            return Ok(None);
        }
        self.trim();
        self.worker.arm()
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        let index = self.index_of(to)?;
        Ok(self.worker.transports(&self.peers[index]).join(", "))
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

            self.attachments = Attachments::default();
            self.worker.disconnect(std::mem::take(&mut self.peers).into_values());
        }
        self.finish_step()
    }
}
