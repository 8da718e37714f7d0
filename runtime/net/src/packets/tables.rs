//! The tables of a provider whose endpoints are [`PacketEndpoint`]s.

use std::marker::PhantomData;

use charmeuse_memory::device::Backend;
use charmeuse_memory::{Buffer, SendBuffer};

use super::endpoint::PacketEndpoint;
use super::link::Link;
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::interfaces::*;
use crate::private_interfaces::{DeviceMemory, Diagnostics};
use crate::table::{Flags, Table};
use crate::topology::PeId;

/// The tables for the endpoints on links of type `L`.
pub(crate) struct PacketTables<L> {
    /// The answer of [`Transfers::longest_inline`].
    longest_inline: fn() -> usize,
    ordered: Ordered<L>,
}

/// The ordered table of messages. A frame is a numbered packet, and waits for those before it.
struct Ordered<L>(PhantomData<fn(L)>);

fn state<L: Link>(at: &mut dyn Endpoint) -> &mut PacketEndpoint<L> {
    at.state()
}

impl<L: Link> PacketTables<L> {
    pub(crate) const fn new(longest_inline: fn() -> usize) -> Self {
        Self { longest_inline, ordered: Ordered(PhantomData) }
    }

    /// The tables of the public interfaces, then `own`, and then the rest.
    pub(crate) fn list(&'static self, own: impl IntoIterator<Item = Table>) -> Vec<Table> {
        let public = [
            Table::new::<dyn Messages>(self, Flags::NONE),
            Table::new::<dyn Messages>(&self.ordered, Flags::ORDERED),
            Table::new::<dyn Transfers>(self, Flags::NONE),
            Table::new::<dyn Tagged>(self, Flags::NONE),
        ];
        let rest = [
            Table::new::<dyn DeviceMemory>(self, Flags::NONE),
            Table::new::<dyn Diagnostics>(self, Flags::NONE),
        ];
        public.into_iter().chain(own).chain(rest).collect()
    }
}

impl<L: Link> Messages for PacketTables<L> {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        state::<L>(at).send(to, head, tail)
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        state::<L>(at).receive(frame)
    }
}

impl<L: Link> Messages for Ordered<L> {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        state::<L>(at).send_ordered(to, head, tail)
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        state::<L>(at).ordered.receive(frame)
    }
}

impl<L: Link> Transfers for PacketTables<L> {
    fn longest_inline(&self) -> usize {
        (self.longest_inline)()
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        data: SendBuffer<u8>,
    ) -> Result<()> {
        state::<L>(at).offer(to, serial, data)
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        state::<L>(at).fetch(offer, sink)
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        state::<L>(at).fetched.pop_front()
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        state::<L>(at).offers_taken
    }
}

impl<L: Link> Tagged for PacketTables<L> {
    fn send_copy(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        state::<L>(at).send_tagged_copy(to, tag, bytes)
    }

    fn send(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, data: SendBuffer<u8>) -> Result<()> {
        state::<L>(at).send_tagged(to, tag, data)
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        state::<L>(at).tagged_taken
    }

    fn post(
        &self,
        at: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        state::<L>(at).post(tag, (id, sink))
    }

    fn cancel(&self, at: &mut dyn Endpoint, id: OperationId) -> Result<()> {
        state::<L>(at).cancel(id);
        Ok(())
    }

    fn received(&self, at: &mut dyn Endpoint) -> Option<Reception> {
        state::<L>(at).received.pop_front()
    }

    fn unexpected(&self, at: &mut dyn Endpoint) -> Vec<(u64, usize)> {
        state::<L>(at).tags.unexpected().collect()
    }

    fn unexpected_count(&self, at: &mut dyn Endpoint) -> usize {
        state::<L>(at).tags.unexpected().len()
    }
}

/// A link moves what the host can address, and of all devices' memory that is only the host device's.
impl<L: Link> DeviceMemory for PacketTables<L> {
    fn most_devices(&self, _: &mut dyn Endpoint, backend: Backend) -> usize {
        if backend == Backend::Host { usize::MAX } else { 0 }
    }
}

impl<L: Link> Diagnostics for PacketTables<L> {
    fn awaited_offers(&self, at: &mut dyn Endpoint) -> usize {
        state::<L>(at).fetches.len()
    }

    fn is_moving_data(&self, at: &mut dyn Endpoint) -> bool {
        state::<L>(at).is_moving_data()
    }
}
