//! [`ShmLink`]: one PE's inbox, and the inboxes that it writes to.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use charmeuse_memory::{PeerHeap, SharedHeap};

use super::attachments::Attachments;
use super::doorbell::Doorbell;
use super::host::{Host, InboxHandle};
use super::inbox::WAITER_BITS;
use super::peer::{Peer, Stream};
use super::rendezvous::{RendezvousTable, try_read};
use crate::endpoint::Activity;
use crate::error::{Error, Result};
use crate::interfaces::Frame;
use crate::lockfree::shared_queue::Attempt;
use crate::lockfree::sleep::DeferredWakeUps;
use crate::packets::{Header, Held, Kind, Link, LinkEvent, PacketEndpoint, Target};
use crate::peer_map::PeerMap;
use crate::topology::PeId;
use crate::trim::trim;

/// What reports call the provider's way between processes.
pub(crate) const DESCRIPTION: &str = "shared memory";
/// The most data in a packet, which leaves room for a frame with the longest inline payload.
const LONGEST_BODY: usize = 72 << 10;
/// The most packets that one poll reads, so that a flood of them cannot keep it from returning.
const PACKETS_PER_POLL: usize = 64;

/// One PE's state in the provider.
pub(crate) type ShmEndpoint = PacketEndpoint<ShmLink>;

/// One PE's link to the other PEs of its host.
pub(crate) struct ShmLink {
    pub(super) me: PeId,
    pub(super) host: Arc<Host>,
    inbox: InboxHandle,
    doorbell: Doorbell,
    /// The ring that was read last. Taking turns keeps one sender's flood from starving the others.
    turn: usize,
    is_armed: bool,
    is_closing: bool,

    peers: PeerMap<Peer>,
    wake_ups: DeferredWakeUps,
    /// The indices of the peers for which something waits for room.
    behind: Vec<usize>,

    events: VecDeque<LinkEvent>,
    /// Whether the next poll has more to do than to look at the queue.
    pub(super) has_work: bool,
    rendezvous: RendezvousTable,
    pub(super) attachments: Attachments,
}

impl ShmLink {
    pub(super) fn new(host: &Arc<Host>, me: PeId, doorbell: Doorbell) -> Self {
        let inbox = host.inbox_of(me).expect("a process has its own inboxes");
        let (turn, is_armed, is_closing, peers, wake_ups, behind) = Default::default();
        let (host, (events, has_work, rendezvous, attachments)) =
            (host.clone(), Default::default());
        Self {
            me,
            host,
            inbox,
            doorbell,
            turn,
            is_armed,
            is_closing,
            peers,
            wake_ups,
            behind,
            events,
            has_work,
            rendezvous,
            attachments,
        }
    }

    /// Whether `pe` shares memory with this PE.
    #[inline]
    pub(crate) fn reaches(&self, pe: PeId) -> bool {
        self.peers.is_recent(pe) || self.host.position_of(pe).is_some()
    }

    /// The first of the PEs that share memory with this one, which identifies all of them.
    pub(crate) fn first_neighbour(&self) -> Option<PeId> {
        self.host.pe_at(0)
    }

    /// This process's heap, if another process can read it.
    pub(crate) fn own_heap(&self) -> Option<Arc<SharedHeap>> {
        self.host.heap.clone()
    }

    /// Whether `pe` has mapped this process's heap. It does so some time after the first message to it.
    #[inline]
    pub(crate) fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        self.peers.index_of(pe).is_some_and(|index| self.peers[index].reads_heap)
    }

    /// The heap of `pe`'s process, if this one can map it.
    pub(crate) fn heap_of(&mut self, pe: PeId) -> Option<Arc<PeerHeap>> {
        let index = self.index_of(pe).ok()?;
        self.peers[index].inbox.process.heap().cloned()
    }

    #[inline(always)]
    fn index_of(&mut self, pe: PeId) -> Result<usize> {
        match self.peers.index_of(pe) {
            Some(index) => Ok(index),
            None => self.connect(pe),
        }
    }

    #[cold]
    fn connect(&mut self, pe: PeId) -> Result<usize> {
        if self.is_closing {
            return Err(Error::Unreachable(pe));
        }
        Ok(self.peers.add(pe, Peer::new(self.host.inbox_of(pe)?)))
    }

    /// Wakes a peer that has just been written to, if it is asleep.
    #[inline(always)]
    fn notify(&mut self, index: usize) -> Result<()> {
        let inbox = &self.peers[index].inbox;
        if self.wake_ups.sent(index, inbox.sleep()) { self.host.wake(inbox) } else { Ok(()) }
    }

    /// Has `add` give a peer something to write, and notes if that has to wait for room.
    fn write_to(&mut self, pe: PeId, add: impl FnOnce(&mut Peer)) -> Result<()> {
        let index = self.index_of(pe)?;
        let was_behind = self.peers[index].is_behind();
        add(&mut self.peers[index]);
        if !was_behind && self.peers[index].is_behind() {
            self.behind.push(index);
            self.has_work = true;
        }
        self.notify(index)
    }

    /// Writes what has waited for room. Returns true if nothing could be written, and no lock was in the way, so that
    /// only a receiver can help.
    fn flush(&mut self) -> Result<bool> {
        let mut must_wait = true;
        for index in std::mem::take(&mut self.behind) {
            let finished = |data| self.events.push_back(LinkEvent::Returned(data));
            let attempt = self.peers[index].flush(self.me, finished);
            must_wait &= attempt == Attempt::Full;
            self.behind.extend(self.peers[index].is_behind().then_some(index));
            self.notify(index)?;
        }
        Ok(must_wait)
    }

    #[inline(never)]
    fn work(&mut self) -> Result<Activity> {
        if std::mem::take(&mut self.is_armed) {
            self.inbox.sleep().end();
            self.doorbell.clear();
        }
        let mut has_moved = !self.flush()?;
        let (mut head, mut body) = (Vec::new(), Vec::new());
        for _ in 0..PACKETS_PER_POLL {
            // SAFETY: only the inbox's owner reads, and it is exclusively borrowed.
            if !unsafe { self.inbox.queue.read(&mut head, &mut body) } {
                break;
            }
            self.accept(Header::split(&head)?.0, &mut body)?;
            has_moved = true;
        }
        if self.inbox.has_waiters() && !self.inbox.queue.has_frame() {
            self.wake_waiters()?;
        }
        self.has_work = !self.behind.is_empty();
        let has_finished =
            std::mem::take(&mut self.attachments.has_news) || !self.events.is_empty();
        Ok(Activity::busy_if(has_moved || has_finished))
    }

    fn accept(&mut self, header: Header, body: &mut Vec<u8>) -> Result<()> {
        let index = self.index_of(header.from)?;
        let peer = &mut self.peers[index];
        if !std::mem::replace(&mut peer.was_heard, true)
            && !self.host.is_in_this_process(header.from)
            && peer.inbox.process.heap().is_some()
        {
            self.send(header.from, Header::new(Kind::HeapMapped, self.me), &[])?;
        }
        match header.kind()? {
            Kind::HeapMapped => self.peers[index].reads_heap = true,
            Kind::Return => {
                self.events.push_back(LinkEvent::Returned(self.rendezvous.take(header.rendezvous)?))
            }
            Kind::Request => {
                let stream = Stream {
                    key: header.key,
                    data: self.rendezvous.take(header.rendezvous)?,
                    sent: 0,
                };
                self.write_to(header.from, |peer| peer.streams.push_back(stream))?;
            }
            Kind::Chunk => {
                let whole = self.rendezvous.add_chunk(header, body)?;
                self.events
                    .extend(whole.map(|(announced, target)| LinkEvent::Pulled(announced, target)));
            }
            _ => {
                self.events.push_back(LinkEvent::Arrived(header, header.body(std::mem::take(body))))
            }
        }
        Ok(())
    }

    /// Wakes the senders that sleep until this PE's queue has room.
    #[cold]
    fn wake_waiters(&mut self) -> Result<()> {
        for lowest in self.inbox.take_waiters() {
            let alike = (lowest..).step_by(WAITER_BITS).map_while(|it| self.host.pe_at(it));
            for pe in Vec::from_iter(alike) {
                let index = self.index_of(pe)?;
                self.notify(index)?;
            }
        }
        Ok(())
    }

    /// Wakes the peers that fell asleep as they were written to.
    fn recheck(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.wake_ups.recheck(
            |index| self.peers[index].inbox.sleep(),
            |index| _ = self.host.wake(&self.peers[index].inbox).map_err(|it| outcome = Err(it)),
        );
        outcome
    }
}

impl Link for ShmLink {
    fn longest_body(&self) -> usize {
        LONGEST_BODY
    }

    fn send(&mut self, to: PeId, header: Header, body: &[&[u8]]) -> Result<()> {
        match *body {
            [only] | [only, []] => self.write_to(to, |peer| peer.write_packet(header, only)),
            _ => self.write_to(to, |peer| peer.write_packet(header, &body.concat())),
        }
    }

    fn announce(&mut self, to: PeId, header: Header, data: Held) -> Result<()> {
        let rendezvous = self.rendezvous.keep(data);
        self.send(to, header.about(rendezvous), &[])
    }

    fn pull(&mut self, announced: Header, mut target: Target) -> Result<()> {
        let index = self.index_of(announced.from)?;
        let pid = self.peers[index].inbox.process.pid();
        let was_read = try_read(pid, announced, &mut target, &self.host.must_stream)?;
        // A closed peer may have freed what was just read, and would never answer a request.
        if self.peers[index].inbox.was_closed() {
            return Err(Error::Unreachable(announced.from));
        }
        let reply = if was_read {
            self.events.push_back(LinkEvent::Pulled(announced, target));
            self.has_work = true;
            Header::new(Kind::Return, self.me)
        } else {
            Header::new(Kind::Request, self.me).with(self.rendezvous.expect(announced, target), 0)
        };
        self.send(announced.from, reply.about(announced.rendezvous), &[])
    }

    #[inline(always)]
    fn send_directly(&mut self, to: PeId, head: &[u8], tail: &[u8]) -> Result<bool> {
        let index = self.index_of(to)?;
        if !self.peers[index].write_frame(self.me, head, tail) {
            return Ok(false);
        }
        self.notify(index).map(|()| true)
    }

    #[inline(always)]
    fn receive_directly(&mut self, frame: &mut Frame) -> bool {
        let rings = self.inbox.claimed_rings();
        for _ in 0..rings.len() {
            self.turn = if self.turn + 1 < rings.len() { self.turn + 1 } else { 0 };
            let ring = &rings[self.turn];
            // SAFETY: only the inbox's owner reads, and it is exclusively borrowed.
            if ring.has_frame() && unsafe { ring.read(&mut frame.head, &mut frame.tail) } {
                frame.from = self.inbox.ring_sender(self.turn);
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn poll(&mut self) -> Result<Activity> {
        if self.wake_ups.is_due() {
            self.recheck()?;
        }
        if self.has_work || self.inbox.queue.has_frame() || self.inbox.has_waiters() {
            return self.work();
        }
        Ok(Activity::Idle)
    }

    fn next_event(&mut self) -> Option<LinkEvent> {
        self.events.pop_front()
    }

    #[inline]
    fn is_moving_data(&self) -> bool {
        !self.rendezvous.is_empty() || !self.behind.is_empty()
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        trim!(self.events);
        self.rendezvous.trim();
        self.attachments.trim();
        (self.is_armed, self.has_work) = (true, true);
        // A receiver that takes the request finds this PE asleep, and one that emptied its queue before it could
        // see the request leaves room for the flush below.
        self.inbox.sleep().begin();
        let position = self.host.position_of(self.me).expect("a PE is on its own host");
        self.behind.iter().for_each(|&index| self.peers[index].inbox.add_waiter(position));
        let must_wait = self.flush()?;
        self.recheck()?;
        let has_input = self.inbox.queue.has_frame()
            || self.inbox.has_waiters()
            || self.inbox.claimed_rings().iter().any(|ring| ring.has_frame());
        let has_news = !self.events.is_empty() || self.attachments.has_news;
        Ok((must_wait && !has_input && !has_news).then(|| self.doorbell.as_fd()))
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        if self.reaches(to) { Ok(DESCRIPTION.into()) } else { Err(Error::Unreachable(to)) }
    }

    /// Nothing has to be finished: a peer reads no memory of this process once it is closing too.
    fn drain(&mut self) -> Result<bool> {
        self.is_closing = true;
        Ok(true)
    }

    fn disconnect(&mut self) -> Result<bool> {
        self.is_closing = true;
        (self.peers, self.wake_ups, self.behind) = Default::default();
        self.inbox.close();
        self.rendezvous.end_all();
        Ok(true)
    }
}
