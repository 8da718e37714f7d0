//! [`Peer`]: what one PE keeps for another of its host, and the writing of packets to that one's inbox.

use std::collections::VecDeque;

use super::host::InboxHandle;
use crate::lockfree::frame_ring::WritePosition;
use crate::lockfree::shared_queue::Attempt;
use crate::packets::{Header, Held, Kind};
use crate::topology::PeId;
use crate::trim::trim;

/// How many frames a sender writes to the queue before it claims a ring. The start of a job sends fewer, and so
/// leaves the rings to the program's own neighbours.
const FRAMES_BEFORE_RING: u32 = 16;
/// How often a sender tries the queue's lock before it leaves its packet for the next poll. It yields between the
/// later tries, since the holder may have lost its core.
const SPINS: u32 = 64;
const YIELDS: u32 = 8;
/// The length of a chunk of a stream, and how many of those one poll writes.
const CHUNK: usize = 32 << 10;
const CHUNKS_PER_POLL: usize = 8;

/// Held data that is being written to its receiver in chunks.
pub(super) struct Stream {
    /// The receiver's name for it.
    pub(super) key: u64,
    pub(super) data: Held,
    pub(super) sent: usize,
}

/// A PE that this one has sent to or heard from.
pub(super) struct Peer {
    pub(super) inbox: InboxHandle,
    /// The index of this PE's ring in the inbox, once it has claimed one, and its position in that.
    ring: Option<(usize, WritePosition)>,
    frames_without_ring: u32,
    /// The packets that the queue has had no room for.
    backlog: VecDeque<(Header, Vec<u8>)>,
    pub(super) streams: VecDeque<Stream>,
    pub(super) was_heard: bool,
    /// Whether the peer has said that it can read this process's heap.
    pub(super) reads_heap: bool,
}

impl Peer {
    pub(super) fn new(inbox: InboxHandle) -> Self {
        let (ring, frames_without_ring, backlog, streams, was_heard, reads_heap) =
            Default::default();
        Self { inbox, ring, frames_without_ring, backlog, streams, was_heard, reads_heap }
    }

    /// Writes a frame to the ring of `me`, if that has one with room, and tells whether it did.
    #[inline(always)]
    pub(super) fn write_frame(&mut self, me: PeId, head: &[u8], tail: &[u8]) -> bool {
        match &mut self.ring {
            // SAFETY: no other sender has claimed this ring, and this is its only position.
            Some((index, position)) => unsafe {
                self.inbox.rings[*index].write(position, head, tail)
            },
            None => {
                self.count_frame(me);
                false
            }
        }
    }

    #[cold]
    fn count_frame(&mut self, me: PeId) {
        self.frames_without_ring = self.frames_without_ring.saturating_add(1);
        if self.frames_without_ring == FRAMES_BEFORE_RING {
            self.ring = self.inbox.claim_ring(me).map(|index| (index, WritePosition::default()));
        }
    }

    /// Writes a packet to the queue, or leaves it for [`flush`](Self::flush).
    pub(super) fn write_packet(&mut self, header: Header, body: &[u8]) {
        if !self.backlog.is_empty() || self.try_write(header, body) != Attempt::Written {
            self.backlog.push_back((header, body.into()));
        }
    }

    fn try_write(&self, header: Header, body: &[u8]) -> Attempt {
        for tries in 0..SPINS + YIELDS {
            match self.inbox.queue.try_write(header.as_bytes(), body) {
                Attempt::Contended if tries < SPINS => std::hint::spin_loop(),
                Attempt::Contended => std::thread::yield_now(),
                outcome => return outcome,
            }
        }
        Attempt::Contended
    }

    /// Whether something waits for room in the queue.
    pub(super) fn is_behind(&self) -> bool {
        !self.backlog.is_empty() || !self.streams.is_empty()
    }

    /// Writes what waits, packets before streams, and gives `finished` the data of each stream that ends. Returns
    /// `Written` if it has written anything, and otherwise why not.
    pub(super) fn flush(&mut self, me: PeId, mut finished: impl FnMut(Held)) -> Attempt {
        let (mut outcome, mut chunks) = (None, 0);
        while chunks < CHUNKS_PER_POLL {
            let attempt = match (self.backlog.front(), self.streams.front()) {
                (Some((header, body)), _) => self.try_write(*header, body),
                (None, Some(Stream { key, data, sent })) => {
                    // SAFETY: the stream keeps the data, which is not written while it is held.
                    let rest = &unsafe { &*data.data() }[*sent..];
                    let header = Header::new(Kind::Chunk, me).with(*key, *sent as u64);
                    self.try_write(header, &rest[..rest.len().min(CHUNK)])
                }
                (None, None) => break,
            };
            if attempt != Attempt::Written {
                return outcome.unwrap_or(attempt);
            }
            outcome = Some(attempt);
            if self.backlog.pop_front().is_none() {
                chunks += 1;
                self.streams[0].sent += CHUNK;
                if self.streams[0].sent >= self.streams[0].data.data().len() {
                    self.streams.pop_front().into_iter().for_each(|stream| finished(stream.data));
                }
            }
        }
        trim!(self.backlog, self.streams);
        Attempt::Written
    }
}
