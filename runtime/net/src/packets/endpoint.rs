//! [`PacketEndpoint`]: a link, and what has arrived through it.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use charmeuse_memory::{Buffer, BufferExt, SendBuffer};
use rustc_hash::FxHashMap;

use super::link::{Body, Header, Held, Kind, Link, LinkEvent, Target};
use super::tags::{Post, TagTable, TaggedMessage};
use crate::endpoint::{Activity, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::{Frame, OfferId, OperationId, Reception};
use crate::reorder::Reorderer;
use crate::topology::PeId;
use crate::trim::trim;

/// Long frames stay with their senders while this many bytes of others are here and not yet received.
const LONG_FRAME_BYTES: usize = 16 << 20;

/// One PE's state in a provider that is built on a [`Link`].
pub(crate) struct PacketEndpoint<L> {
    pub(crate) link: L,
    me: PeId,
    /// Whether something has finished outside a poll, which the next one must report.
    has_news: bool,
    is_closing: bool,

    /// The frames that came as packets, each with its share of `long_bytes`.
    frames: VecDeque<(Frame, usize)>,
    /// The announcements of the long frames that wait for room.
    long_frames: VecDeque<Header>,
    long_bytes: usize,
    direct_first: bool,
    pub(super) ordered: Reorderer,

    /// Offers that wait for their fetch, and fetches that wait for their offer.
    offers: FxHashMap<OfferId, Header>,
    pub(super) fetches: FxHashMap<OfferId, Buffer<u8>>,
    pub(super) fetched: VecDeque<(OfferId, Buffer<u8>)>,
    pub(super) offers_taken: u64,

    tagged: Reorderer<TaggedMessage>,
    pub(super) tags: TagTable,
    pub(super) received: VecDeque<Reception>,
    pub(super) tagged_taken: u64,
}

impl<L: Link> PacketEndpoint<L> {
    pub(crate) fn new(me: PeId, link: L) -> Self {
        let (frames, long_frames, long_bytes, direct_first, ordered) = Default::default();
        let (offers, fetches, fetched, offers_taken) = Default::default();
        let (tagged, tags, received, tagged_taken) = Default::default();
        Self {
            link,
            me,
            has_news: false,
            is_closing: false,
            frames,
            long_frames,
            long_bytes,
            direct_first,
            ordered,
            offers,
            fetches,
            fetched,
            offers_taken,
            tagged,
            tags,
            received,
            tagged_taken,
        }
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        match self.link.send_directly(to, head, tail)? {
            true => Ok(()),
            false => self.send_frame(to, Header::new(Kind::Frame, self.me), head, tail),
        }
    }

    pub(super) fn send_ordered(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let header = Header::new(Kind::OrderedFrame, self.me).with(0, self.ordered.number(to));
        self.send_frame(to, header, head, tail)
    }

    #[inline(never)]
    fn send_frame(
        &mut self,
        to: PeId,
        header: Header,
        head: &mut Vec<u8>,
        tail: &[u8],
    ) -> Result<()> {
        if head.len() + tail.len() <= self.link.longest_body() {
            self.link.send(to, header, &[head, tail])
        } else {
            head.extend_from_slice(tail);
            self.link.announce(to, header, Held::Copy(std::mem::take(head)))
        }
    }

    #[inline(always)]
    pub(crate) fn receive(&mut self, frame: &mut Frame) -> bool {
        // Direct frames and packets take turns, so that a flood of one cannot starve the other.
        self.direct_first = !self.direct_first || self.frames.is_empty();
        if self.direct_first && self.link.receive_directly(frame) {
            return true;
        }
        let Some((next, long_bytes)) = self.frames.pop_front() else { return false };
        self.long_bytes -= long_bytes;
        self.has_news |= !self.long_frames.is_empty();
        *frame = next;
        true
    }

    #[inline]
    pub(crate) fn is_moving_data(&self) -> bool {
        self.link.is_moving_data() || !self.fetches.is_empty()
    }

    pub(super) fn offer(&mut self, to: PeId, serial: u64, source: SendBuffer<u8>) -> Result<()> {
        self.link.announce(
            to,
            Header::new(Kind::Offer, self.me).with(serial, 0),
            Held::Offer(source),
        )
    }

    pub(super) fn fetch(&mut self, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        match self.offers.remove(&offer) {
            Some(header) => self.pull_offer(header, sink)?,
            None => _ = self.fetches.insert(offer, sink),
        }
        Ok(())
    }

    fn pull_offer(&mut self, header: Header, mut sink: Buffer<u8>) -> Result<()> {
        match (header.rendezvous.bytes, sink.sink_mut().raw().len()) {
            (offered, announced) if offered != announced => {
                Err(Error::LengthMismatch { offered, announced })
            }
            _ => self.pull(header, Target::Fetch(sink)),
        }
    }

    /// Pulls a rendezvous that fits its target. One with no data is only returned.
    fn pull(&mut self, header: Header, target: Target) -> Result<()> {
        if header.rendezvous.bytes > 0 {
            return self.link.pull(header, target);
        }
        self.decline(header)?;
        self.pulled(header, target);
        Ok(())
    }

    fn decline(&mut self, announced: Header) -> Result<()> {
        self.link.send(
            announced.from,
            Header::new(Kind::Return, self.me).about(announced.rendezvous),
            &[],
        )
    }

    fn tagged_header(&mut self, to: PeId, tag: u64) -> Header {
        Header::new(Kind::Tagged, self.me).with(tag, self.tagged.number(to))
    }

    pub(super) fn send_tagged_copy(&mut self, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        let header = self.tagged_header(to, tag);
        if bytes.len() <= self.link.longest_body() {
            self.link.send(to, header, &[bytes])
        } else {
            self.link.announce(to, header, Held::Copy(bytes.into()))
        }
    }

    pub(super) fn send_tagged(&mut self, to: PeId, tag: u64, source: SendBuffer<u8>) -> Result<()> {
        let header = self.tagged_header(to, tag);
        self.link.announce(to, header, Held::Tagged(source))
    }

    pub(super) fn post(&mut self, tag: u64, post: Post) -> Result<()> {
        if self.is_closing {
            return Err(Error::PostWhileClosing);
        }
        self.tags.post(tag, post).map_or(Ok(()), |pair| self.meet(pair))
    }

    pub(super) fn cancel(&mut self, id: OperationId) {
        if let Some(post) = self.tags.cancel(id) {
            self.finish_post(post, None);
        }
    }

    /// Fills a post from its message, unless that is too long.
    fn meet(&mut self, ((id, mut sink), (header, body)): (Post, TaggedMessage)) -> Result<()> {
        let (room, sent) = (sink.sink_mut().raw(), body.len());
        match body {
            Body::Held(_) if sent <= room.len() => {
                return self.pull(header, Target::Post(id, sink));
            }
            Body::Held(_) => self.decline(header)?,
            // SAFETY: the sink is this function's alone, and has room. A link's buffers are addressable by the host.
            Body::Here(bytes) if sent <= room.len() => unsafe {
                room.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), sent)
            },
            Body::Here(_) => {}
        }
        self.finish_post((id, sink), Some(sent));
        Ok(())
    }

    fn finish_post(&mut self, (id, sink): Post, sent: Option<usize>) {
        self.received.push_back(Reception { id, sink, sent });
        self.has_news = true;
    }

    #[inline(never)]
    fn handle_events(&mut self) -> Result<()> {
        loop {
            if self.long_bytes < LONG_FRAME_BYTES
                && let Some(header) = self.long_frames.pop_front()
            {
                self.long_bytes = self.long_bytes.saturating_add(header.rendezvous.bytes);
                self.pull_frame(header)?;
            }
            match self.link.next_event() {
                Some(LinkEvent::Arrived(header, body)) => self.arrived(header, body)?,
                Some(LinkEvent::Pulled(header, target)) => self.pulled(header, target),
                Some(LinkEvent::Returned(Held::Offer(_))) => self.offers_taken += 1,
                Some(LinkEvent::Returned(Held::Tagged(_))) => self.tagged_taken += 1,
                Some(LinkEvent::Returned(Held::Copy(_))) => {}
                None if self.long_bytes < LONG_FRAME_BYTES && !self.long_frames.is_empty() => {}
                None => break,
            }
        }
        self.has_news = false;
        Ok(())
    }

    fn arrived(&mut self, header: Header, body: Body) -> Result<()> {
        let (from, offer) = (header.from, OfferId { from: header.from, serial: header.key });
        match (header.kind()?, body) {
            (Kind::Frame, Body::Here(bytes)) => self.frames.push_back((Frame::new(from, bytes), 0)),
            (Kind::Frame, Body::Held(_)) => self.long_frames.push_back(header),
            (Kind::OrderedFrame, Body::Here(bytes)) => self.pulled(header, Target::Frame(bytes)),
            // It is pulled at once, since frames that are here already may wait for it.
            (Kind::OrderedFrame, Body::Held(_)) => self.pull_frame(header)?,
            (Kind::Offer, Body::Held(_)) => match self.fetches.remove(&offer) {
                Some(sink) => self.pull_offer(header, sink)?,
                None if self.offers.insert(offer, header).is_none() => {}
                None => return Err(ProtocolError::RepeatedOffer(from).into()),
            },
            (Kind::Tagged, body) => {
                self.tagged.arrived(from, header.sequence, (header, body));
                while let Some(message) = self.tagged.pop() {
                    self.tags.arrive(message).map_or(Ok(()), |pair| self.meet(pair))?;
                }
            }
            _ => return Err(ProtocolError::Malformed.into()),
        }
        Ok(())
    }

    fn pull_frame(&mut self, header: Header) -> Result<()> {
        let (bytes, from) = (header.rendezvous.bytes, header.from);
        let room =
            bytemuck::try_zeroed_vec(bytes).map_err(|()| Error::OutOfMemory { bytes, from })?;
        self.pull(header, Target::Frame(room))
    }

    fn pulled(&mut self, header: Header, target: Target) {
        let (from, bytes) = (header.from, header.rendezvous.bytes);
        match target {
            Target::Frame(data) if matches!(header.kind(), Ok(Kind::OrderedFrame)) => {
                self.ordered.arrived(from, header.sequence, Frame::new(from, data))
            }
            Target::Frame(data) => self.frames.push_back((Frame::new(from, data), bytes)),
            Target::Fetch(sink) => {
                self.fetched.push_back((OfferId { from, serial: header.key }, sink))
            }
            Target::Post(id, sink) => self.finish_post((id, sink), Some(bytes)),
        }
        self.has_news = true;
    }

    /// Gives back the room that a burst has left, as the PE is about to sleep.
    fn trim(&mut self) {
        trim!(
            self.frames,
            self.long_frames,
            self.offers,
            self.fetches,
            self.fetched,
            self.received
        );
        self.ordered.trim();
        self.tagged.trim();
        self.tags.trim();
    }
}

impl<L: Link> Endpoint for PacketEndpoint<L> {
    #[inline(always)]
    fn poll(&mut self, _: Activity) -> Result<Activity> {
        if self.link.poll()? == Activity::Idle && !self.has_news {
            return Ok(Activity::Idle);
        }
        self.handle_events().map(|()| Activity::Busy)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        self.trim();
        if self.has_news { Ok(None) } else { self.link.arm() }
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        self.link.route(to)
    }

    fn drain(&mut self) -> Result<bool> {
        self.is_closing = true;
        self.link.drain()
    }

    fn disconnect(&mut self) -> Result<bool> {
        self.is_closing = true;
        self.link.disconnect()
    }
}
