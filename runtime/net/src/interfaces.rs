//! The interfaces that the runtime itself uses.

#![allow(clippy::missing_errors_doc, reason = "any error means that the network has failed")]

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use charmeuse_memory::{Buffer, Registrar, SendBuffer, SharedMemory, Task};

use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::table::Interface;
use crate::topology::PeId;

/// Closures, moved reliably between PEs that share memory.
pub trait Tasks: Sync {
    /// Sends a task without blocking. The receiver may stay asleep until the sender's next poll.
    fn send(&self, endpoint: &mut dyn Endpoint, to: PeId, task: Task);

    /// A task that has arrived.
    fn receive(&self, endpoint: &mut dyn Endpoint) -> Option<Task>;
}

impl Interface for dyn Tasks {
    const NAME: &str = "tasks";
    const VERSION: u32 = 1;
}

/// A message as it is received: a string of bytes in two pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The sender.
    pub from: PeId,
    /// The sender's head, and its tail too unless that is in `tail`.
    pub head: Vec<u8>,
    /// Nothing, or all of the sender's tail.
    pub tail: Vec<u8>,
}

impl Frame {
    /// A message in one piece.
    pub fn new(from: PeId, bytes: Vec<u8>) -> Self {
        Self { from, head: bytes, tail: Vec::new() }
    }
}

/// Strings of bytes of any length, carried reliably to other PEs. They keep their order only with
/// [`Flags::ORDERED`](super::Flags::ORDERED), and are received through the table that sent them.
pub trait Messages: Sync {
    /// Sends `head`, which is not empty, and then `tail`. It may take the head's memory. Bulky data
    /// goes in the tail, which can save a copy on each side. The message may wait for the sender's
    /// later polls.
    fn send(
        &self,
        endpoint: &mut dyn Endpoint,
        to: PeId,
        head: &mut Vec<u8>,
        tail: &[u8],
    ) -> Result<()>;

    /// Replaces `frame` with one that has arrived, and tells whether there was one.
    fn receive(&self, endpoint: &mut dyn Endpoint, frame: &mut Frame) -> bool;
}

impl Interface for dyn Messages {
    const NAME: &str = "messages";
    const VERSION: u32 = 1;
}

/// Names an offer to the PE that it was made to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OfferId {
    /// The PE that made it.
    pub from: PeId,
    /// The number that this PE gave it, and gives no other.
    pub serial: u64,
}

/// Bulk data that stays with its sender until the receiver has somewhere to put it.
pub trait Transfers: Sync {
    /// Up to this many bytes, copying data into a message is better than offering it.
    fn longest_inline(&self) -> usize;

    /// Holds `source`, which is not empty, until `to` has fetched it. An offer that is not fetched
    /// delays nothing else.
    fn offer(
        &self,
        endpoint: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()>;

    /// Starts moving an offer, which need not have arrived yet, into `sink`. If their lengths
    /// differ, this or a later poll fails.
    fn fetch(&self, endpoint: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()>;

    /// A fetch that a poll has completed, with its sink.
    fn fetched(&self, endpoint: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)>;

    /// How many offers made here have been fetched, and their sources dropped.
    fn taken(&self, endpoint: &mut dyn Endpoint) -> u64;
}

impl Interface for dyn Transfers {
    const NAME: &str = "transfers";
    const VERSION: u32 = 1;
}

/// The registration of memory, for a network that then moves it faster. A PE's pool of buffers uses this.
pub trait Registrations: Sync {
    /// Registers memory for this endpoint's transfers. It and its registrations may outlive the endpoint.
    fn registrar(&self, endpoint: &mut dyn Endpoint) -> Box<dyn Registrar>;
}

impl Interface for dyn Registrations {
    const NAME: &str = "registrations";
    const VERSION: u32 = 1;
}

/// Names an operation until it has finished. The caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OperationId(pub u64);

/// A post of [`Tagged`] that has met a message, or was cancelled.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reception {
    /// The id that the post was given.
    pub id: OperationId,
    /// The posted buffer. It begins with the message if that fits, and otherwise may hold anything.
    pub sink: Buffer<u8>,
    /// The message's length, or `None` if the post was cancelled.
    pub sent: Option<usize>,
}

impl Reception {
    /// A reception with these three fields.
    pub fn new(id: OperationId, sink: Buffer<u8>, sent: Option<usize>) -> Self {
        Self { id, sink, sent }
    }
}

/// Data that the network itself matches with a posted buffer, so that no message has to announce it.
/// What one PE sends another under one tag meets that PE's posts on the tag in order.
pub trait Tagged: Sync {
    /// Sends a copy of `bytes`, which may be empty.
    fn send_copy(
        &self,
        endpoint: &mut dyn Endpoint,
        to: PeId,
        tag: u64,
        bytes: &[u8],
    ) -> Result<()>;

    /// Holds `source` until it has met a post, even one that is too short, and then drops it.
    fn send(
        &self,
        endpoint: &mut dyn Endpoint,
        to: PeId,
        tag: u64,
        source: SendBuffer<u8>,
    ) -> Result<()>;

    /// How many sources of [`send`](Self::send) have been dropped.
    fn taken(&self, endpoint: &mut dyn Endpoint) -> u64;

    /// Offers `sink` to the next message with `tag`, from any PE.
    fn post(
        &self,
        endpoint: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()>;

    /// Ends a post early, unless it has met a message. It is [received](Self::received) either way.
    fn cancel(&self, endpoint: &mut dyn Endpoint, id: OperationId) -> Result<()>;

    /// A post that a poll has finished.
    fn received(&self, endpoint: &mut dyn Endpoint) -> Option<Reception>;

    /// The tag and length of each message that has arrived and has met no post.
    fn unexpected(&self, endpoint: &mut dyn Endpoint) -> Vec<(u64, usize)>;

    /// How many messages [`unexpected`](Self::unexpected) would list. Each round of quiescence detection asks, so a
    /// provider should keep a count.
    fn unexpected_count(&self, endpoint: &mut dyn Endpoint) -> usize {
        self.unexpected(endpoint).len()
    }
}

impl Interface for dyn Tagged {
    const NAME: &str = "tagged";
    const VERSION: u32 = 1;
}

/// Names a segment to all PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId {
    /// The PE that allocated it.
    pub owner: PeId,
    /// The number that this PE gave it, and gives no other.
    pub serial: u64,
}

/// One-sided access: memory that other PEs read and write with no help from its owner's program.
/// The owner may still have to poll.
pub trait Segments: Sync {
    /// Allocates `words` zeros, at least one, and returns them with the key by which others attach to
    /// them. `None` if the provider has no such memory left. The endpoint keeps the memory until it is
    /// released.
    fn allocate(
        &self,
        endpoint: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)>;

    /// Lets go of a segment that was allocated here.
    fn release(&self, endpoint: &mut dyn Endpoint, serial: u64);

    /// Prepares for puts and gets. Returns the memory itself, if this process can map it.
    ///
    /// It must refuse a key that its network would trust and that comes from an endpoint of another
    /// opening, or from another than the owner's: `conformance::check`
    /// is safe, and takes whatever endpoints a provider returns.
    ///
    /// # Safety
    ///
    /// `key` must be the one that the segment's owner was given, and the owner must not release the
    /// segment, or be dropped, before this endpoint's operations on it have finished and it has detached.
    /// A job sees to that by [`Messages`], so it holds only if those arrive unchanged and once each.
    unsafe fn attach(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        key: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>>;

    /// Undoes [`attach`](Self::attach). A mapping that the caller has not dropped may be leaked.
    fn detach(&self, endpoint: &mut dyn Endpoint, segment: SegmentId);

    /// Writes `source`, which is not empty, from byte `at`. It has finished when the data is there
    /// and the source is dropped. Out of bounds, this or a later poll fails.
    fn put(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        source: SendBuffer<u8>,
        id: OperationId,
    ) -> Result<()>;

    /// Fills `sink` from byte `at`. Out of bounds, this or a later poll fails.
    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()>;

    /// A put that a poll has finished, or a get with its sink.
    fn finished(&self, endpoint: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)>;
}

impl Interface for dyn Segments {
    const NAME: &str = "segments";
    const VERSION: u32 = 1;
}
