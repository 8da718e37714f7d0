//! [`Network`]: a PE's frames to and from other processes, under [flow control](crate::protocol::flow_control).
//!
//! A frame that does not fit its window stays here, with its offers.

use std::collections::VecDeque;
use std::mem::take;
use std::os::fd::BorrowedFd;

use charmeuse_memory::{Buffer, BufferExt, SendBuffer, SendBufferExt, Sink, Source, Task};
use charmeuse_net::{Activity, Frame, OfferId, PeId, PeerMap, ProtocolError, Result, Transport};

use super::bundles::{BUNDLE, BundleReader, Bundled, Burst};
use crate::protocol::flow_control::{ReceiveWindow, SendWindow};
use crate::world::World;

/// A receiver's room, which its senders' windows share, and the limits of one window.
const ROOM: usize = 64 << 20;
const SMALLEST_WINDOW: usize = 64 << 10;
const LARGEST_WINDOW: usize = 1 << 20;
/// About what a frame takes beyond its bytes, and what an offer takes at its receiver. A loan counts
/// as an offer, so that a sender's backlog begins as soon.
const FRAME_COST: usize = 256;
const OFFER_COST: usize = 8 << 10;

/// The bytes that begin a frame of credit, and no message. Its class and the amount follow.
const CREDIT: [u8; 4] = (u32::MAX - 1).to_le_bytes();

/// Which of a pair's windows a frame counts against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TrafficClass {
    Prompt,
    /// Frames of a high priority, which must not wait behind normal ones that the receiver puts off.
    Urgent,
    /// Frames of a low priority. A busy receiver may put these off for ever, which must hold up no others.
    Unhurried,
    /// System messages, which must not wait behind those that urgent work puts off.
    System,
}

/// What one frame has taken of its sender's window, which dequeuing it gives back.
#[derive(Clone, Copy)]
pub(crate) struct FrameCost {
    pub(crate) from: PeId,
    pub(crate) class: TrafficClass,
    pub(crate) bytes: usize,
    pub(crate) offers: usize,
}

fn cost(bytes: usize, offers: usize) -> usize {
    bytes + FRAME_COST + offers * OFFER_COST
}

/// How many frames under flow control have gone to a peer, and have been dequeued from it.
#[derive(Clone, Copy, Default)]
pub(crate) struct FrameCounts {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

/// What a PE keeps for one PE of another process.
#[derive(Default)]
struct Peer {
    traffic: FrameCounts,
    /// The windows in each direction, by [`TrafficClass`].
    sending: [SendWindow<(Vec<u8>, Offers)>; 4],
    receiving: [ReceiveWindow; 4],
    burst: Burst,
}

/// The most memory that a reusable frame keeps.
const LARGEST_SPARE_FRAME: usize = 64 << 10;

/// Empties a frame for its next use.
#[inline]
pub(crate) fn recycle(frame: &mut Vec<u8>) {
    frame.clear();
    frame.shrink_to(LARGEST_SPARE_FRAME);
}

/// What kind of frame has arrived.
pub(crate) enum FrameKind {
    Message,
    /// Credit, or a bundle, whose frames come next.
    Control,
}

/// The offers of one frame, each with its number.
type Offers = Vec<(u64, Source)>;

/// One PE's connection to the other processes.
pub(crate) struct Network {
    pub(super) transport: Transport,
    world: World,
    window: usize,
    peers: PeerMap<Peer>,
    /// The offers, and the count of loans, that go with the next frame.
    offers: Offers,
    loans: usize,
    offers_made: u64,
    /// How many frames have ever been held, and how many of those have gone.
    held: u64,
    released: u64,
    /// The tasks that wait for the backlog, each with the count of released frames that it needs.
    waiters: VecDeque<(u64, Task)>,
    /// While credit is withheld, the windows that are due some.
    withheld: Option<Vec<(PeId, TrafficClass)>>,
    /// This is false in a simulation, which reorders every frame by itself.
    may_bundle: bool,
    /// The peers for which a bundle has been begun.
    bundled: Vec<PeId>,
    bundle_reader: BundleReader,
}

impl Network {
    pub(super) fn new(transport: Transport, world: &World, may_bundle: bool) -> Self {
        Self {
            transport,
            world: *world,
            window: (ROOM / world.pe_count() as usize).clamp(SMALLEST_WINDOW, LARGEST_WINDOW),
            peers: PeerMap::default(),
            offers: Vec::new(),
            loans: 0,
            offers_made: 0,
            held: 0,
            released: 0,
            waiters: VecDeque::new(),
            withheld: None,
            may_bundle,
            bundled: Vec::new(),
            bundle_reader: BundleReader::default(),
        }
    }

    pub(super) fn longest_inline(&self) -> usize {
        self.transport.longest_inline()
    }

    /// Numbers an offer, which is made when the next frame goes.
    pub(crate) fn attach_offer(&mut self, source: Source) -> u64 {
        self.offers_made += 1;
        self.offers.push((self.offers_made, source));
        self.offers_made
    }

    /// Counts a loan against the next frame's window.
    pub(crate) fn attach_loan(&mut self) {
        self.loans += 1;
    }

    #[inline]
    pub(super) fn is_between_frames(&self) -> bool {
        self.offers.is_empty() && self.loans == 0
    }

    /// Sends a frame of the numbered task, or holds it. Frames of no class are few, and never held.
    #[inline]
    pub(super) fn send(
        &mut self,
        to: PeId,
        class: Option<TrafficClass>,
        task: u64,
        head: &mut Vec<u8>,
        tail: &[u8],
    ) -> Result<()> {
        let cost = cost(head.len() + tail.len(), self.offers.len() + take(&mut self.loans));
        if let Some(class) = class {
            let peer = self.peers.or_default(to);
            let window = &mut peer.sending[class as usize];
            if !window.try_send(self.window, cost) {
                self.held += 1;
                window.hold(([head, tail].concat(), take(&mut self.offers)), cost);
                return Ok(());
            }
            peer.traffic.sent += 1;
            if self.may_bundle && tail.is_empty() && self.offers.is_empty() {
                match peer.burst.gather(task, head, || self.transport.heap_is_read_by(to)) {
                    Bundled::No => {}
                    Bundled::First => {
                        self.bundled.push(to);
                        return Ok(());
                    }
                    Bundled::More => return Ok(()),
                    Bundled::Full => {
                        return send_bundle(&mut self.transport, to, &mut peer.burst.bundle);
                    }
                }
            }
        }
        // Earlier frames go first. No order is promised, but a call that overtakes its chare's creation costs a
        // detour by the chare's home.
        if self.has_bundles() {
            send_bundle(&mut self.transport, to, &mut self.peers.or_default(to).burst.bundle)?;
        }
        if !self.offers.is_empty() {
            offer_all(&mut self.transport, to, take(&mut self.offers))?;
        }
        self.transport.send(to, head, tail)
    }

    #[inline]
    pub(super) fn has_bundles(&self) -> bool {
        !self.bundled.is_empty()
    }

    pub(super) fn send_bundles(&mut self) -> Result<()> {
        while let Some(to) = self.bundled.pop() {
            send_bundle(&mut self.transport, to, &mut self.peers.or_default(to).burst.bundle)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn dequeued(&mut self, frame: FrameCost) -> Result<()> {
        let FrameCost { from, class, bytes, offers } = frame;
        let peer = self.peers.or_default(from);
        peer.traffic.received += 1;
        if peer.receiving[class as usize].on_dequeued(self.window, cost(bytes, offers)) {
            match &mut self.withheld {
                Some(withheld) => withheld.push((from, class)),
                None => self.give_credit(from, class)?,
            }
        }
        Ok(())
    }

    /// Holds credit back, or stops doing so.
    pub(crate) fn withhold_credit(&mut self, withhold: bool) -> Result<()> {
        if withhold {
            self.withheld.get_or_insert_default();
            return Ok(());
        }
        let mut due = self.withheld.take().into_iter().flatten();
        due.try_for_each(|(to, class)| self.give_credit(to, class))
    }

    #[cold]
    fn give_credit(&mut self, to: PeId, class: TrafficClass) -> Result<()> {
        let owed = self.peers.or_default(to).receiving[class as usize].take_credit();
        let mut frame = [&CREDIT[..], &[class as u8], &(owed as u64).to_le_bytes()].concat();
        self.transport.send(to, &mut frame, &[])
    }

    /// Replaces `frame` with one that has arrived, if there is one. Tasks that waited for the
    /// backlog go to `wake`.
    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        frame: &mut Frame,
        wake: impl Fn(Task),
    ) -> Result<Option<FrameKind>> {
        if self.has_bundles() {
            self.send_bundles()?;
        }

        if self.bundle_reader.next(frame).map_err(ProtocolError::BadBundle)? {
            return Ok(Some(FrameKind::Message));
        }
        if !self.transport.receive(frame)? {
            return Ok(None);
        }
        if frame.from.0 >= self.world.pe_count() {
            return Err(ProtocolError::UnknownSender(frame.from).into());
        }
        if frame.head.starts_with(&BUNDLE) {
            self.bundle_reader.begin(frame);
            return Ok(Some(FrameKind::Control));
        }
        let Some(credit) = frame.head.strip_prefix(&CREDIT) else {
            return Ok(Some(FrameKind::Message));
        };
        self.take_credit(frame.from, credit)?;
        let due = self.waiters.partition_point(|(count, _)| *count <= self.released);
        self.waiters.drain(..due).for_each(|(_, task)| wake(task));
        Ok(Some(FrameKind::Control))
    }

    #[cold]
    fn take_credit(&mut self, from: PeId, credit: &[u8]) -> Result<()> {
        let Peer { traffic, sending, .. } = self.peers.or_default(from);
        let credited = credit.split_first().and_then(|(&class, amount)| {
            let window = sending.get_mut(usize::from(class))?;
            let amount = u64::from_le_bytes(amount.try_into().ok()?).try_into().ok()?;
            window.on_credit(amount).ok()?;
            Some(window)
        });
        let window = credited.ok_or(ProtocolError::BadCredit(from))?;
        while let Some((mut frame, offers)) = window.release(self.window) {
            traffic.sent += 1;
            self.released += 1;
            offer_all(&mut self.transport, from, offers)?;
            self.transport.send(from, &mut frame, &[])?;
        }

        Ok(())
    }

    /// How many frames wait here for credit.
    pub(super) fn backlog(&self) -> usize {
        (self.held - self.released) as usize
    }

    /// Keeps `task` until as many frames have gone as it holds now, which must be some.
    pub(super) fn after_backlog(&mut self, task: Task) {
        self.waiters.push_back((self.held, task));
    }

    pub(crate) fn traffic(&self) -> impl Iterator<Item = (PeId, FrameCounts)> {
        self.peers.iter().map(|(id, peer)| (id, peer.traffic))
    }

    pub(crate) fn fetch(&mut self, offer: OfferId, sink: Sink) -> Result<()> {
        self.transport.fetch(offer, Buffer::from_sink(sink))
    }

    pub(crate) fn fetched(&mut self) -> Option<(OfferId, Sink)> {
        let (offer, buffer) = self.transport.fetched()?;
        Some((offer, buffer.into_sink()))
    }

    pub(super) fn offers_taken(&mut self) -> u64 {
        self.transport.offers_taken()
    }

    #[inline]
    pub(crate) fn is_moving_data(&mut self) -> bool {
        self.transport.is_moving_data()
    }

    #[inline(always)]
    pub(crate) fn poll(&mut self, caller: Activity) -> Result<Activity> {
        self.transport.poll(caller)
    }

    pub(super) fn arm(&mut self) -> Result<Option<[Option<BorrowedFd<'_>>; 2]>> {
        self.transport.arm()
    }

    /// What will never be sent, for dropping.
    pub(super) fn take_unsent(&mut self) -> impl Sized + use<> {
        (take(&mut self.peers), take(&mut self.offers), take(&mut self.waiters))
    }
}

#[inline(never)]
fn send_bundle(transport: &mut Transport, to: PeId, bundle: &mut Vec<u8>) -> Result<()> {
    if !bundle.is_empty() {
        transport.send(to, bundle, &[])?;
        bundle.clear();
    }
    Ok(())
}

#[inline(never)]
fn offer_all(transport: &mut Transport, to: PeId, offers: Offers) -> Result<()> {
    for (serial, source) in offers {
        let buffer = SendBuffer::from_source(source.in_own_memory());
        transport.offer(to, serial, buffer)?;
    }
    Ok(())
}
