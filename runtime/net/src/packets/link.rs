//! [`Link`]: what a provider supplies to have the tables of [`PacketTables`](super::PacketTables).

use std::os::fd::BorrowedFd;

use charmeuse_memory::{Buffer, BufferExt, SendBuffer, SendBufferExt};

use crate::endpoint::Activity;
use crate::error::{ProtocolError, Result};
use crate::interfaces::{Frame, OperationId};
use crate::topology::PeId;

/// What a packet is. Those from `Request` on pass between links, and no table sees them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Frame,
    OrderedFrame,
    Offer,
    Tagged,
    /// Asks for `bytes` bytes of a rendezvous from the offset `sequence`, to be sent under the name `key`.
    Request,
    /// Ends a rendezvous whose data has been read, or is not wanted.
    Return,
    /// Has the bytes from the offset `sequence` of what was requested under the name `key`.
    Chunk,
    /// Says that the sender can read the heap of the receiver's process.
    HeapMapped,
}

/// The beginning of every packet.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    kind: u16,
    /// This is 1 if the packet announces held data, and 0 if the data follows.
    is_held: u16,
    pub(crate) from: PeId,
    /// An offer's serial, or a tag.
    pub(crate) key: u64,
    /// The position of an ordered frame or a tagged message among those from its sender to its receiver.
    pub(crate) sequence: u64,
    pub(crate) rendezvous: Rendezvous,
}

/// Data that waits with its sender.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Rendezvous {
    /// The sender's number for it.
    pub(crate) id: u64,
    /// The data's address in the sender's process, for a link that can read that.
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

impl Header {
    pub(crate) fn new(kind: Kind, from: PeId) -> Self {
        Self {
            kind: kind as u16,
            is_held: 0,
            from,
            key: 0,
            sequence: 0,
            rendezvous: Rendezvous::default(),
        }
    }

    #[must_use]
    pub(crate) fn with(self, key: u64, sequence: u64) -> Self {
        Self { key, sequence, ..self }
    }

    /// This header, for a packet that announces a rendezvous or is about one.
    #[must_use]
    pub(crate) fn about(self, rendezvous: Rendezvous) -> Self {
        Self { is_held: 1, rendezvous, ..self }
    }

    /// Whether the packet announces a rendezvous or is about one.
    pub(crate) fn is_held(self) -> bool {
        self.is_held != 0
    }

    pub(crate) fn kind(self) -> Result<Kind> {
        use Kind::*;
        let all = [Frame, OrderedFrame, Offer, Tagged, Request, Return, Chunk, HeapMapped];
        Ok(*all.get(usize::from(self.kind)).ok_or(ProtocolError::Malformed)?)
    }

    /// The header as it is sent. A short frame's has only its first fields, so that more such packets can be injected.
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(self)[..self.sent_len()]
    }

    fn sent_len(&self) -> usize {
        let is_short_frame = self.kind == Kind::Frame as u16 && !self.is_held();
        if is_short_frame { std::mem::offset_of!(Self, key) } else { size_of::<Self>() }
    }

    /// Splits a packet into its header and the rest.
    pub(crate) fn split(packet: &[u8]) -> Result<(Self, &[u8])> {
        let (mut bytes, len) = ([0; size_of::<Self>()], packet.len().min(size_of::<Self>()));
        bytes[..len].copy_from_slice(&packet[..len]);
        let len = bytemuck::cast::<_, Self>(bytes).sent_len();
        bytes[len..].fill(0);
        Ok((bytemuck::cast(bytes), packet.get(len..).ok_or(ProtocolError::Malformed)?))
    }

    /// What a packet with this header and these bytes carries.
    pub(crate) fn body(self, bytes: Vec<u8>) -> Body {
        if self.is_held() { Body::Held(self.rendezvous) } else { Body::Here(bytes) }
    }
}

/// The data of a packet that has arrived.
pub(crate) enum Body {
    Here(Vec<u8>),
    Held(Rendezvous),
}

impl Body {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Here(bytes) => bytes.len(),
            Self::Held(rendezvous) => rendezvous.bytes,
        }
    }
}

/// Data that a link keeps until its receiver has pulled or declined it.
pub(crate) enum Held {
    /// A long frame, or the copy of a long tagged message.
    Copy(Vec<u8>),
    Offer(SendBuffer<u8>),
    Tagged(SendBuffer<u8>),
}

impl Held {
    /// The memory, which the host can address even if it is the host device's.
    pub(crate) fn data(&self) -> *const [u8] {
        match self {
            Self::Copy(bytes) => &bytes[..],
            Self::Offer(source) | Self::Tagged(source) => source.source().raw(),
        }
    }
}

/// Memory that a link keeps until it has pulled a rendezvous into its beginning.
pub(crate) enum Target {
    Frame(Vec<u8>),
    Fetch(Buffer<u8>),
    Post(OperationId, Buffer<u8>),
}

impl Target {
    /// The memory, which the host can address even if it is the host device's.
    pub(crate) fn room(&mut self) -> *mut [u8] {
        match self {
            Self::Frame(bytes) => &mut bytes[..],
            Self::Fetch(sink) | Self::Post(_, sink) => sink.sink_mut().raw(),
        }
    }
}

/// What a link reports.
pub(crate) enum LinkEvent {
    Arrived(Header, Body),
    /// The rendezvous that this header has announced is in its target.
    Pulled(Header, Target),
    Returned(Held),
}

/// One PE's way to send packets and announce data. No operation waits for another PE, and none fails for want of room.
pub(crate) trait Link: Send + 'static {
    /// The most data that one packet has.
    fn longest_body(&self) -> usize;

    /// Sends a packet whose body is the pieces of `body`, one after another.
    fn send(&mut self, to: PeId, header: Header, body: &[&[u8]]) -> Result<()>;

    /// Keeps `data`, and sends a packet that announces it.
    fn announce(&mut self, to: PeId, header: Header, data: Held) -> Result<()>;

    /// Starts to move the rendezvous that `header` has announced into `target`.
    ///
    /// # Panics
    ///
    /// If the rendezvous is empty or does not fit.
    fn pull(&mut self, header: Header, target: Target) -> Result<()>;

    /// Sends a frame by a faster way than a packet, if there is one now, and tells whether there was.
    fn send_directly(&mut self, to: PeId, head: &[u8], tail: &[u8]) -> Result<bool>;

    /// Replaces `frame` with one that was sent directly, and tells whether there was one.
    fn receive_directly(&mut self, frame: &mut Frame) -> bool;

    /// Makes progress, and is `Busy` if there is an event.
    fn poll(&mut self) -> Result<Activity>;

    fn next_event(&mut self) -> Option<LinkEvent>;

    /// Whether it has data that is held, being pulled or waiting for room.
    fn is_moving_data(&self) -> bool;

    /// As [`Endpoint::arm`](crate::Endpoint::arm).
    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>>;

    /// As [`Endpoint::route`](crate::Endpoint::route).
    fn route(&mut self, to: PeId) -> Result<String>;

    /// As [`Endpoint::drain`](crate::Endpoint::drain).
    fn drain(&mut self) -> Result<bool>;

    /// As [`Endpoint::disconnect`](crate::Endpoint::disconnect).
    fn disconnect(&mut self) -> Result<bool>;
}
