//! The provider's tables.

use super::context::ContextRegistrar;
use super::segments::OneSided;
use super::settings::has_rdma;
use super::station::Station;
use super::tags::Matching;
use crate::{
    Endpoint, Flags, Frame, Messages, OfferId, PeId, Registrar, Registrations, Result, Segments,
    Table, Tagged, Transfers,
};
use charmeuse_memory::{Buffer, SendBuffer};

pub(super) fn all() -> Vec<Table> {
    vec![
        Table::new::<dyn Messages>(&Unordered, Flags::NONE),
        Table::new::<dyn Messages>(&Ordered, Flags::ORDERED),
        Table::new::<dyn Transfers>(&Rendezvous, Flags::NONE),
        Table::new::<dyn Tagged>(&Matching, Flags::NONE),
        Table::new::<dyn Segments>(&OneSided, Flags::NONE),
        Table::new::<dyn Registrations>(&Mappings, Flags::NONE),
    ]
}

/// Each frame takes a lane if that has room, and an active message if not.
struct Unordered;

impl Messages for Unordered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        at.state::<Station>().send(to, head, tail)
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        at.state::<Station>().receive(frame)
    }
}

/// Each frame is a numbered active message, and waits for those before it.
struct Ordered;

impl Messages for Ordered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        head.extend_from_slice(tail);
        at.state::<Station>().send_ordered(to, std::mem::take(head))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        at.state::<Station>().sequences.receive(frame)
    }
}

struct Rendezvous;

impl Transfers for Rendezvous {
    fn longest_inline(&self) -> usize {
        // Over TCP the round trip that a fetch begins with costs more than copies of this much.
        if has_rdma() { 8 << 10 } else { 64 << 10 }
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        at.state::<Station>().offer(to, serial, source)
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        at.state::<Station>().fetch(offer, sink)
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        at.state::<Station>().fetched.pop_front()
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        at.state::<Station>().offers_taken
    }
}

struct Mappings;

impl Registrations for Mappings {
    fn registrar(&self, at: &mut dyn Endpoint) -> Box<dyn Registrar> {
        Box::new(ContextRegistrar(at.state::<Station>().worker.context.clone()))
    }
}
