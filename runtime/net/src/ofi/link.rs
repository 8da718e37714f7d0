//! [`OfiLink`]: packets and rendezvous on a [`Worker`].
//!
//! ```text
//! sender ─ announces ─► receiver, which posts its target under a tag ─ Request ─► sender ─ fi_tsend ─► receiver
//! ```
//!
//! A rendezvous that is longer than the provider's longest message takes the last two steps for each piece.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ofi_sys::{FI_ADDR_UNSPEC, FI_MR_LOCAL, fi_addr_t};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::attachments::Attachments;
use super::memory::Region;
use super::operation::{Operation, Work};
use super::packet;
use super::worker::{Posted, Worker};
use crate::bound_key::EndpointId;
use crate::endpoint::Activity;
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::Frame;
use crate::opening::{AddressBook, Caller};
use crate::packets::{Header, Held, Kind, Link, LinkEvent, Rendezvous, Target};
use crate::peer_map::PeerMap;
use crate::topology::PeId;
use crate::trim::trim;
use crate::wait::PollTimer;

/// The longest packet, and how many buffers are kept posted for packets. Each leaves room for a frame with the longest
/// inline payload. The kernel queues for a socket, so a few buffers do, and those stay in the cache. An adapter's are pinned.
const PACKETS_OVER_SOCKETS: (usize, usize) = (72 << 10, 8);
const PACKETS_OTHERWISE: (usize, usize) = (12 << 10, 64);
/// How many registered buffers for outgoing packets are kept idle.
const MOST_SPARE: usize = 32;

/// All that another PE needs to reach one PE.
#[derive(Serialize, Deserialize)]
pub(super) struct OfiAddress {
    id: EndpointId,
    /// The libfabric provider whose format `name` has.
    provider: String,
    name: Vec<u8>,
}

impl OfiAddress {
    pub(super) fn of(worker: &Worker) -> Result<Self> {
        Ok(Self { id: EndpointId::new()?, provider: worker.provider.clone(), name: worker.name()? })
    }
}

/// A PE that this one has sent to.
pub(super) struct OfiPeer {
    pub(super) address: fi_addr_t,
    /// The operations that the provider has had no room for.
    backlog: VecDeque<Box<Operation>>,
}

/// One PE's link to the others, through libfabric.
pub(crate) struct OfiLink {
    pub(super) me: PeId,
    book: AddressBook,
    pub(super) caller: Caller,
    pub(super) is_closing: bool,
    longest_packet: usize,
    /// The packet that is being put together.
    packet: Vec<u8>,
    timer: PollTimer,

    pub(super) peers: PeerMap<OfiPeer>,
    /// The indices of the peers that have a backlog.
    behind: Vec<usize>,
    /// The receives that have yet to be posted, those for packets first.
    receives: VecDeque<Box<Operation>>,
    /// How many pulls are posted, and the most that leaves room for the receives of packets.
    pulls_posted: usize,
    most_pulls: usize,
    /// Registered buffers for outgoing packets, under `FI_MR_LOCAL`.
    spare: Vec<(Arc<Region>, Vec<u8>)>,

    held: FxHashMap<u64, Arc<Held>>,
    rendezvous_made: u64,
    completed: Vec<(Box<Operation>, usize)>,
    events: VecDeque<LinkEvent>,
    /// The frames that came whole in a packet.
    frames: VecDeque<Frame>,
    pub(super) attachments: Attachments,
    // Fields drop in this order, and regions may have to go before the endpoint.
    pub(super) worker: Worker,
}

impl OfiLink {
    pub(super) fn new(me: PeId, worker: Worker, book: AddressBook, caller: Caller) -> Result<Self> {
        let (longest, buffers) =
            if worker.uses_sockets { PACKETS_OVER_SOCKETS } else { PACKETS_OTHERWISE };
        let (longest_packet, half) =
            (longest.min(worker.limits.message), (worker.limits.receives / 2).max(1));
        let receive = |_| {
            Operation::whole(
                FI_ADDR_UNSPEC,
                Work::ReceivePacket(Vec::with_capacity(longest_packet)),
            )
        };
        let receives = (0..buffers.min(half)).map(receive).collect();
        let (is_closing, packet, peers, behind, spare) = Default::default();
        let (held, rendezvous_made, completed, events, attachments) = Default::default();
        let mut link = Self {
            me,
            book,
            caller,
            is_closing,
            longest_packet,
            packet,
            timer: PollTimer::default(),
            peers,
            behind,
            receives,
            pulls_posted: 0,
            most_pulls: half,
            spare,
            held,
            rendezvous_made,
            completed,
            events,
            frames: VecDeque::new(),
            attachments,
            worker,
        };
        link.post_receives().map(|()| link)
    }

    fn address_of(&self, pe: PeId) -> Result<OfiAddress> {
        Ok(postcard::from_bytes(&self.book.look_up(pe)?)
            .map_err(|_| ProtocolError::ForeignAddress)?)
    }

    /// Identifies the endpoint that `pe` has in this endpoint's opening.
    pub(super) fn endpoint_of(&self, pe: PeId) -> Result<EndpointId> {
        self.address_of(pe).map(|address| address.id)
    }

    #[inline]
    pub(super) fn index_of(&mut self, pe: PeId) -> Result<usize> {
        self.peers.index_of(pe).map_or_else(|| self.connect(pe), Ok)
    }

    #[cold]
    fn connect(&mut self, pe: PeId) -> Result<usize> {
        if self.is_closing {
            return Err(Error::Unreachable(pe));
        }
        let OfiAddress { provider: theirs, name, .. } = self.address_of(pe)?;
        if theirs != self.worker.provider {
            return Err(Error::OtherFabric { pe, theirs, mine: self.worker.provider.clone() });
        }
        let address = self.worker.insert(pe, &name)?;
        Ok(self.peers.add(pe, OfiPeer { address, backlog: VecDeque::new() }))
    }

    /// Sends the packet that has been put together.
    fn send_packet(&mut self, to: PeId) -> Result<()> {
        let index = self.index_of(to)?;
        let OfiPeer { address, ref backlog } = self.peers[index];
        if backlog.is_empty() && self.worker.inject(address, &self.packet)? {
            return Ok(());
        }
        // A short packet that has to wait must not keep the memory of a long one.
        let is_wasteful = self.packet.capacity() > 4 * self.packet.len();
        let packet =
            if is_wasteful { self.packet.clone() } else { std::mem::take(&mut self.packet) };
        self.transmit(index, Operation::whole(address, Work::SendPacket(packet)))
    }

    /// Posts a transmission to the peer at `index`, or leaves it for later.
    pub(super) fn transmit(&mut self, index: usize, operation: Box<Operation>) -> Result<()> {
        self.peers[index].backlog.push_back(operation);
        if self.peers[index].backlog.len() == 1 && !self.post_backlog(index)? {
            self.behind.push(index);
        }
        Ok(())
    }

    /// Posts as much of a peer's backlog as the provider takes, and tells whether that was all.
    fn post_backlog(&mut self, index: usize) -> Result<bool> {
        while let Some(mut operation) = self.peers[index].backlog.pop_front() {
            if let Operation { work: Work::SendPacket(packet), region: region @ None, .. } =
                &mut *operation
                && self.worker.domain.demands(FI_MR_LOCAL)
            {
                // A copy costs far less than a registration.
                let (spare, mut buffer) = match self.spare.pop() {
                    Some((region, buffer)) => (Some(region), buffer),
                    None => (None, vec![0; self.longest_packet]),
                };
                buffer[..packet.len()].copy_from_slice(packet);
                (*region, *packet) = (spare, buffer);
            }
            if let Posted::Refused(operation) = self.worker.post(operation)? {
                self.peers[index].backlog.push_front(operation);
                return Ok(false);
            }
        }
        trim!(self.peers[index].backlog);
        Ok(true)
    }

    /// Posts as many of the waiting receives as there is room for, and asks for the data of each pull among them.
    fn post_receives(&mut self) -> Result<()> {
        while let Some(operation) = self.receives.pop_front() {
            let request = match &operation.work {
                Work::Pull(..) if self.is_closing => continue,
                Work::Pull(..) if self.pulls_posted == self.most_pulls => {
                    self.receives.push_front(operation);
                    break;
                }
                Work::Pull(announced, _) => {
                    let rendezvous = Rendezvous {
                        bytes: self.worker.piece_of(&operation),
                        ..announced.rendezvous
                    };
                    Some((announced.from, rendezvous, operation.left.start as u64))
                }
                _ => None,
            };
            match (self.worker.post(operation)?, request) {
                (Posted::Refused(operation), _) => {
                    self.receives.push_front(operation);
                    break;
                }
                (Posted::InFlight(tag), Some((sender, piece, offset))) => {
                    self.pulls_posted += 1;
                    self.send(
                        sender,
                        Header::new(Kind::Request, self.me).with(tag as u64, offset).about(piece),
                        &[],
                    )?;
                }
                (Posted::InFlight(_), None) => {}
            }
        }
        Ok(())
    }

    /// Acts on a completion, in which `received` bytes have come if it is a receive's.
    fn complete(&mut self, mut operation: Box<Operation>, received: usize) -> Result<()> {
        let piece = self.worker.piece_of(&operation);
        let is_registered = operation.region.is_some();
        match &mut operation.work {
            Work::ReceivePacket(buffer) if received <= buffer.capacity() => {
                // SAFETY: the provider has written this many bytes, and they are within the capacity.
                unsafe { buffer.set_len(received) };
                let outcome =
                    if self.is_closing { Ok(()) } else { self.accept(buffer, !is_registered) };
                self.receives.push_front(operation);
                return outcome;
            }
            Work::ReceivePacket(_) => return Err(ProtocolError::Malformed.into()),
            Work::Pull(..) if received != piece => return Err(ProtocolError::Malformed.into()),
            Work::Pull(..) => self.pulls_posted -= 1,
            _ => {}
        }
        operation.left.start += piece;
        if !operation.left.is_empty() {
            return self.resume(operation);
        }
        let Operation { region, work, .. } = *operation;
        // The region goes before its memory is given up, unless both are kept.
        let region =
            region.filter(|_| matches!(work, Work::SendPacket(_)) && self.spare.len() < MOST_SPARE);
        match work {
            Work::SendPacket(buffer) => match region {
                Some(region) => self.spare.push((region, buffer)),
                None => self.packet = buffer,
            },
            Work::Push(data, _) => {
                self.events.extend(Arc::into_inner(data).map(LinkEvent::Returned))
            }
            Work::Pull(announced, target) => {
                self.events.push_back(LinkEvent::Pulled(announced, target))
            }
            Work::Put(id, ..) => self.attachments.finished.push_back((id, None)),
            Work::Get(id, sink, _) => self.attachments.finished.push_back((id, Some(sink))),
            Work::ReceivePacket(_) => unreachable!("it has been posted again"),
        }
        Ok(())
    }

    /// Goes on with the next piece of an operation.
    #[cold]
    fn resume(&mut self, operation: Box<Operation>) -> Result<()> {
        match operation.work {
            Work::Put(_, _, place) | Work::Get(_, _, place) => {
                let index = self.index_of(place.owner)?;
                self.transmit(index, operation)?;
            }
            Work::Pull(..) => self.receives.push_back(operation),
            // The receiver has asked for more than one message can have.
            _ => return Err(ProtocolError::Malformed.into()),
        }
        Ok(())
    }

    /// Acts on the packet in a receive buffer, which is replaced only if it `may_move`.
    fn accept(&mut self, buffer: &mut Vec<u8>, may_move: bool) -> Result<()> {
        let (header, body, tail_len) = packet::read(buffer)?;
        if !self.book.has(header.from) {
            return Err(ProtocolError::UnknownSender(header.from).into());
        }
        match header.kind()? {
            Kind::Frame if !header.is_held() => {
                let (from, head) = (header.from, body.into());
                self.frames.push_back(Frame {
                    from,
                    head,
                    tail: packet::take_tail(buffer, tail_len, may_move),
                });
            }
            Kind::Request => return self.on_request(header),
            Kind::Return => {
                let data =
                    self.held.remove(&header.rendezvous.id).ok_or(ProtocolError::Malformed)?;
                self.events.extend(Arc::into_inner(data).map(LinkEvent::Returned));
            }
            _ => self.events.push_back(LinkEvent::Arrived(header, header.body(body.into()))),
        }
        Ok(())
    }

    fn on_request(&mut self, request: Header) -> Result<()> {
        let (index, start) = (self.index_of(request.from)?, request.sequence as usize);
        let (id, end) = (request.rendezvous.id, start.saturating_add(request.rendezvous.bytes));
        let data = self.held.get(&id).filter(|data| end <= data.data().len());
        let data = data.ok_or(ProtocolError::Malformed)?.clone();
        if end == data.data().len() {
            self.held.remove(&id);
        }
        self.transmit(
            index,
            Operation::new(self.peers[index].address, Work::Push(data, request.key), start..end),
        )
    }
}

impl Link for OfiLink {
    fn longest_body(&self) -> usize {
        self.longest_packet - packet::OVERHEAD
    }

    fn send(&mut self, to: PeId, header: Header, body: &[&[u8]]) -> Result<()> {
        packet::write(&mut self.packet, header, body, &[]);
        self.send_packet(to)
    }

    fn announce(&mut self, to: PeId, header: Header, data: Held) -> Result<()> {
        self.rendezvous_made += 1;
        let rendezvous =
            Rendezvous { id: self.rendezvous_made, address: 0, bytes: data.data().len() };
        self.held.insert(rendezvous.id, Arc::new(data));
        self.send(to, header.about(rendezvous), &[])
    }

    fn pull(&mut self, header: Header, target: Target) -> Result<()> {
        assert!(header.rendezvous.bytes > 0);
        let work = Work::Pull(header, target);
        self.receives.push_back(Operation::new(FI_ADDR_UNSPEC, work, 0..header.rendezvous.bytes));
        self.post_receives()
    }

    fn send_directly(&mut self, to: PeId, head: &[u8], tail: &[u8]) -> Result<bool> {
        if head.len() + tail.len() > self.longest_body() {
            return Ok(false);
        }
        packet::write(&mut self.packet, Header::new(Kind::Frame, self.me), &[head], tail);
        self.send_packet(to).map(|()| true)
    }

    fn receive_directly(&mut self, frame: &mut Frame) -> bool {
        self.frames.pop_front().map(|next| *frame = next).is_some()
    }

    fn poll(&mut self) -> Result<Activity> {
        // Buffers are posted again here and not as they complete, so that this does not delay a reply.
        self.post_receives()?;
        self.worker.read(&mut self.completed)?;
        if self.completed.is_empty() && self.behind.is_empty() {
            self.timer.note(Activity::Idle);
            return Ok(Activity::Idle);
        }
        let mut completed = std::mem::take(&mut self.completed);
        let mut activity = Activity::busy_if(!completed.is_empty());
        completed
            .drain(..)
            .try_for_each(|(operation, received)| self.complete(operation, received))?;
        self.completed = completed;
        for index in std::mem::take(&mut self.behind) {
            let waiting = self.peers[index].backlog.len();
            if !self.post_backlog(index)? {
                self.behind.push(index);
            }
            if self.peers[index].backlog.len() < waiting {
                activity = Activity::Busy;
            }
        }
        self.timer.note(activity);
        Ok(activity)
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        self.events.pop_front()
    }

    fn is_moving_data(&self) -> bool {
        !self.held.is_empty()
            || !self.behind.is_empty()
            || self.pulls_posted > 0
            || !self.worker.is_flushed()
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        trim!(self.events, self.frames, self.held, self.receives);
        self.attachments.trim();
        self.post_receives()?;
        // Nothing signals that the provider has room again.
        let is_refused = !self.behind.is_empty()
            || (!self.receives.is_empty() && self.pulls_posted < self.most_pulls);
        if self.worker.can_wait() && !is_refused {
            Ok(self.worker.arm())
        } else {
            self.timer.arm().map(Some)
        }
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        self.index_of(to).map(|_| self.worker.description.clone())
    }

    fn drain(&mut self) -> Result<bool> {
        let was_drained = self.is_closing && self.behind.is_empty() && self.worker.is_flushed();
        self.is_closing = true;
        match self.poll() {
            // A peer that has passed the barrier may have closed already.
            Err(_) if was_drained => Ok(true),
            polled => polled.map(|_| self.behind.is_empty() && self.worker.is_flushed()),
        }
    }

    fn disconnect(&mut self) -> Result<bool> {
        let is_drained = self.is_closing && self.worker.is_flushed();
        self.is_closing = true;
        (self.peers, self.behind, self.receives, self.spare, self.held) = Default::default();
        self.worker.close(is_drained);
        Ok(true)
    }
}
