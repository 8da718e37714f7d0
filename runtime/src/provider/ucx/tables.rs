//! The provider's tables.

use std::sync::Arc;

use super::segments::OneSided;
use super::station::Station;
use super::tags::Matching;
use crate::backend::Backend;
use crate::buffer::{Buffer, ForeignHeap, Heap, SendBuffer};
use crate::provider::direct::Direct;
use crate::provider::heaps::Heaps;
use crate::provider::{
    Endpoint, Flags, Frame, Messages, OfferId, PeId, Registrar, Registrations, Result, Segments,
    Table, Tagged, Transfers,
};

pub(super) fn all() -> Vec<Table> {
    vec![
        Table::new::<dyn Messages>(&Unordered, Flags::NONE),
        Table::new::<dyn Messages>(&Ordered, Flags::ORDERED),
        Table::new::<dyn Transfers>(&Rendezvous, Flags::NONE),
        Table::new::<dyn Tagged>(&Matching, Flags::NONE),
        Table::new::<dyn Segments>(&OneSided, Flags::NONE),
        Table::new::<dyn Registrations>(&Mappings, Flags::NONE),
        Table::new::<dyn Direct>(&Mappings, Flags::NONE),
        Table::new::<dyn Heaps>(&Mappings, Flags::NONE),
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
        8 << 10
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
        Box::new(at.state::<Station>().worker.context.clone())
    }
}

impl Direct for Mappings {
    fn reaches(&self, at: &mut dyn Endpoint, backend: Backend) -> bool {
        at.state::<Station>().worker.context.reaches(backend)
    }
}

impl Heaps for Mappings {
    fn own(&self, at: &mut dyn Endpoint) -> Option<Arc<Heap>> {
        at.state::<Station>().host.heap.clone()
    }

    fn is_read_by(&self, at: &mut dyn Endpoint, pe: PeId) -> bool {
        at.state::<Station>().heap_is_read_by(pe)
    }

    fn of(&self, at: &mut dyn Endpoint, pe: PeId) -> Option<Arc<ForeignHeap>> {
        at.state::<Station>().heap_of(pe)
    }
}
