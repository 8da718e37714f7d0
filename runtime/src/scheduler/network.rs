//! A PE's link, under flow control.
//!
//! A sender may have a *window* of frames at each receiver that the receiver has not dequeued. What
//! it sends beyond that stays here, offers included, until credit comes back. Dequeuing depends on no
//! post and no other message, so credit always does come.

use std::collections::VecDeque;
use std::mem::take;
use std::os::fd::BorrowedFd;

use super::Process;
use super::bundles::{BUNDLE, Burst, Gathered, Unbundling};
use crate::buffer::{Buffer, BufferExt, SendBuffer, SendBufferExt, Sink, Source, Task};
use crate::provider::{
    Activity, Endpoint, Error, Frame, OfferId, PeId, PeerMap, Result, Transport,
};

/// A receiver's room, which its senders' windows share, and the limits of one window.
const ROOM: usize = 64 << 20;
const SMALLEST_WINDOW: usize = 64 << 10;
const LARGEST_WINDOW: usize = 1 << 20;
/// About what a frame takes beyond its bytes, and what an offer takes at its receiver. A loan counts
/// as an offer, so that a sender's backlog begins as soon.
const FRAME_COST: usize = 256;
const OFFER_COST: usize = 8 << 10;

/// Begins a frame of credit, and none of the client's. Its class and the amount follow.
const CREDIT: [u8; 4] = (u32::MAX - 1).to_le_bytes();

/// Which of a pair's windows a frame counts against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Prompt,
    /// Of a low priority. A busy receiver may put these off for ever, which must hold up no others.
    Unhurried,
}

/// What dequeuing one frame gives back.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) from: PeId,
    pub(crate) class: Class,
    pub(crate) bytes: usize,
    pub(crate) offers: usize,
}

fn cost(bytes: usize, offers: usize) -> usize {
    bytes + FRAME_COST + offers * OFFER_COST
}

/// How many frames under flow control have gone to a peer, and have been dequeued from it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

#[derive(Default)]
struct Peer {
    traffic: Traffic,
    windows: [Window; 2],
    burst: Burst,
}

#[derive(Default)]
struct Window {
    /// The cost of what has been sent and not credited.
    used: usize,
    /// Each with its cost. Empty unless the window is full.
    held: VecDeque<(Vec<u8>, Offers, usize)>,
    /// The other way: the cost of what has been dequeued and not credited.
    owed: usize,
}

impl Window {
    #[cold]
    fn hold(&mut self, head: &[u8], tail: &[u8], offers: Offers, cost: usize) {
        self.held.push_back(([head, tail].concat(), offers, cost));
    }
}

pub(super) enum Arrival {
    ForClient,
    /// Credit, or a bundle, whose frames come next.
    Other,
}

type Offers = Vec<(u64, Source)>;

pub(crate) struct Network {
    pub(super) link: Transport,
    pes: u32,
    window: usize,
    peers: PeerMap<Peer>,
    /// They go with the next frame.
    offers: Offers,
    loans: usize,
    offers_made: u64,
    /// How many frames have ever been held, and how many of those have gone.
    held: u64,
    released: u64,
    /// Each with the count of released frames that it waits for.
    waiters: VecDeque<(u64, Task)>,
    /// While credit is withheld, the windows that are due some.
    withheld: Option<Vec<(PeId, Class)>>,
    /// A simulation reorders every frame by itself.
    may_bundle: bool,
    /// The peers for which a bundle has been begun.
    bundled: Vec<PeId>,
    unbundling: Unbundling,
}

impl Network {
    pub(super) fn new(link: Transport, process: &Process) -> Self {
        let topology = process.topology;
        Self {
            link,
            pes: topology.pes(),
            window: (ROOM / topology.pes() as usize).clamp(SMALLEST_WINDOW, LARGEST_WINDOW),
            peers: PeerMap::default(),
            offers: Vec::new(),
            loans: 0,
            offers_made: 0,
            held: 0,
            released: 0,
            waiters: VecDeque::new(),
            withheld: None,
            may_bundle: !process.is_simulated(),
            bundled: Vec::new(),
            unbundling: Unbundling::default(),
        }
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
        class: Option<Class>,
        task: u64,
        head: &mut Vec<u8>,
        tail: &[u8],
    ) -> Result<()> {
        let cost = cost(head.len() + tail.len(), self.offers.len() + take(&mut self.loans));
        if let Some(class) = class {
            let peer = self.peers.or_default(to);
            let window = &mut peer.windows[class as usize];
            if window.used >= self.window {
                self.held += 1;
                window.hold(head, tail, take(&mut self.offers), cost);
                return Ok(());
            }
            window.used += cost;
            peer.traffic.sent += 1;
            if self.may_bundle && tail.is_empty() && self.offers.is_empty() {
                match peer.burst.gather(task, head, || self.link.heap_is_read_by(to)) {
                    Gathered::No => {}
                    Gathered::First => {
                        self.bundled.push(to);
                        return Ok(());
                    }
                    Gathered::More => return Ok(()),
                    Gathered::Full => return send_bundle(&mut self.link, to, &mut peer.burst),
                }
            }
        }
        // Order is not promised, but what overtakes a creation, say, has to go round by its home.
        if self.has_bundles() {
            send_bundle(&mut self.link, to, &mut self.peers.or_default(to).burst)?;
        }
        if !self.offers.is_empty() {
            offer_all(&mut self.link, to, take(&mut self.offers))?;
        }
        self.link.send(to, head, tail)
    }

    #[inline]
    pub(super) fn has_bundles(&self) -> bool {
        !self.bundled.is_empty()
    }

    pub(super) fn send_bundles(&mut self) -> Result<()> {
        while let Some(to) = self.bundled.pop() {
            send_bundle(&mut self.link, to, &mut self.peers.or_default(to).burst)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn dequeued(&mut self, Ticket { from, class, bytes, offers }: Ticket) -> Result<()> {
        let peer = self.peers.or_default(from);
        peer.traffic.received += 1;
        let owed = &mut peer.windows[class as usize].owed;
        let before = std::mem::replace(owed, *owed + cost(bytes, offers));
        if before < self.window / 2 && *owed >= self.window / 2 {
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
    fn give_credit(&mut self, to: PeId, class: Class) -> Result<()> {
        let owed = take(&mut self.peers.or_default(to).windows[class as usize].owed);
        let mut frame = [&CREDIT[..], &[class as u8], &(owed as u64).to_le_bytes()].concat();
        self.link.send(to, &mut frame, &[])
    }

    /// Replaces `frame` with one that has arrived, if there is one. Tasks that waited for the
    /// backlog go to `wake`.
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        frame: &mut Frame,
        wake: impl Fn(Task),
    ) -> Result<Option<Arrival>> {
        if self.has_bundles() {
            self.send_bundles()?;
        }
        let unreadable = |from| Error::new(format!("{from} sent an unreadable bundle"));
        if self.unbundling.next(frame).map_err(unreadable)? {
            return Ok(Some(Arrival::ForClient));
        }
        if !self.link.receive(frame) {
            return Ok(None);
        }
        if frame.from.0 >= self.pes {
            return Err(Error::new(format!("a message came from {}, of no job", frame.from)));
        }
        if frame.head.starts_with(&BUNDLE) {
            self.unbundling.begin(frame);
            return Ok(Some(Arrival::Other));
        }
        let Some(credit) = frame.head.strip_prefix(&CREDIT) else {
            return Ok(Some(Arrival::ForClient));
        };
        self.take_credit(frame.from, credit)?;
        let due = self.waiters.partition_point(|(count, _)| *count <= self.released);
        self.waiters.drain(..due).for_each(|(_, task)| wake(task));
        Ok(Some(Arrival::Other))
    }

    #[cold]
    fn take_credit(&mut self, from: PeId, credit: &[u8]) -> Result<()> {
        let Peer { traffic, windows, .. } = self.peers.or_default(from);
        let credited = credit.split_first().and_then(|(&class, amount)| {
            let window = windows.get_mut(usize::from(class))?;
            let amount = u64::from_le_bytes(amount.try_into().ok()?).try_into().ok()?;
            window.used = window.used.checked_sub(amount)?;
            Some(window)
        });
        let window =
            credited.ok_or_else(|| Error::new(format!("{from} sent unreadable credit")))?;
        while window.used < self.window
            && let Some((mut frame, offers, cost)) = window.held.pop_front()
        {
            window.used += cost;
            traffic.sent += 1;
            self.released += 1;
            offer_all(&mut self.link, from, offers)?;
            self.link.send(from, &mut frame, &[])?;
        }
        if window.held.is_empty() {
            window.held = VecDeque::new();
        }
        Ok(())
    }

    /// How many frames it holds.
    pub(super) fn backlog(&self) -> usize {
        (self.held - self.released) as usize
    }

    /// Keeps `task` until as many frames have gone as it holds now, which must be some.
    pub(super) fn after_backlog(&mut self, task: Task) {
        self.waiters.push_back((self.held, task));
    }

    pub(crate) fn traffic(&self) -> impl Iterator<Item = (PeId, Traffic)> {
        self.peers.iter().map(|(id, peer)| (id, peer.traffic))
    }

    pub(crate) fn fetch(&mut self, offer: OfferId, sink: Sink) -> Result<()> {
        self.link.tables.transfers.fetch(&mut *self.link.endpoint, offer, Buffer::from_sink(sink))
    }

    pub(super) fn fetched(&mut self) -> Option<(OfferId, Sink)> {
        let (offer, buffer) = self.link.tables.transfers.fetched(&mut *self.link.endpoint)?;
        Some((offer, buffer.into_sink()))
    }

    pub(super) fn offers_taken(&mut self) -> u64 {
        self.link.tables.transfers.taken(&mut *self.link.endpoint)
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, caller: Activity) -> Result<Activity> {
        self.link.poll(caller)
    }

    pub(super) fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        self.link.endpoint.arm()
    }

    /// What will never be sent, for dropping.
    pub(super) fn take_leftovers(&mut self) -> impl Sized + use<> {
        (take(&mut self.peers), take(&mut self.offers), take(&mut self.waiters))
    }

    pub(super) fn into_endpoint(self) -> Box<dyn Endpoint> {
        self.link.into_endpoint()
    }
}

#[inline(never)]
fn send_bundle(link: &mut Transport, to: PeId, Burst { bundle, .. }: &mut Burst) -> Result<()> {
    if !bundle.is_empty() {
        link.send(to, bundle, &[])?;
        bundle.clear();
    }
    Ok(())
}

#[inline(never)]
fn offer_all(link: &mut Transport, to: PeId, offers: Offers) -> Result<()> {
    offers.into_iter().try_for_each(|(serial, source)| {
        link.tables.transfers.offer(
            &mut *link.endpoint,
            to,
            serial,
            SendBuffer::from_source(source.in_own_memory()),
        )
    })
}
