//! The interfaces that the runtime itself uses.

#![allow(clippy::missing_errors_doc, reason = "any error means that the network has failed")]

use super::{Endpoint, Interface, PeId, Registrar, Result, Task};
use crate::buffer::{Buffer, SendBuffer};

/// Closures, moved reliably between PEs that share memory.
pub trait Tasks: Sync {
    /// The receiver may stay asleep until the sender's next poll.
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
    /// The number that it gave it, and gives no other.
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

/// For a network that moves memory faster once it knows it. A PE's pool of buffers uses this.
pub trait Registrations: Sync {
    /// Registers memory for this endpoint's transfers. It and its registrations may outlive the
    /// endpoint.
    fn registrar(&self, endpoint: &mut dyn Endpoint) -> Box<dyn Registrar>;
}

impl Interface for dyn Registrations {
    const NAME: &str = "registrations";
    const VERSION: u32 = 1;
}
