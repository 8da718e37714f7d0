//! The provider's tables. Each operation locks the whole network.

use std::sync::Arc;

use charmeuse_memory::{Buffer, SendBuffer, SharedMemory, SharedWords};

use super::endpoint::SimEndpoint;
use super::network::{Event, SimNetwork};
use super::segments::{AccessData, AccessEvent};
use super::tags::{Message, TagEvent};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::interfaces::{
    Frame, Messages, OfferId, OperationId, Reception, SegmentId, Segments, Tagged, Transfers,
};
use crate::table::{Flags, Table};
use crate::topology::PeId;

pub(super) fn all() -> Vec<Table> {
    vec![
        Table::new::<dyn Messages>(&Unordered, Flags::NONE),
        Table::new::<dyn Messages>(&Ordered, Flags::ORDERED),
        Table::new::<dyn Transfers>(&Operations, Flags::NONE),
        Table::new::<dyn Tagged>(&Operations, Flags::NONE),
        Table::new::<dyn Segments>(&Operations, Flags::NONE),
    ]
}

fn with_network<R>(at: &mut dyn Endpoint, work: impl FnOnce(&mut SimNetwork, PeId) -> R) -> R {
    let endpoint = at.state::<SimEndpoint>();
    work(&mut endpoint.network.lock(), endpoint.me)
}

/// Frames that overtake each other, and that faults can lose or change.
struct Unordered;

impl Messages for Unordered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        with_network(at, |network, me| network.send(Frame::new(me, [head, tail].concat()), to))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        let next = with_network(at, |network, me| network.node(me).frames.pop_front());
        next.map(|next| *frame = next).is_some()
    }
}

/// Frames that are numbered, and wait at the receiver for those before them.
struct Ordered;

impl Messages for Ordered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let bytes = [head, tail].concat();
        with_network(at, |network, me| network.send_ordered(Frame::new(me, bytes), to))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        with_network(at, |network, me| network.node(me).reorderer.receive(frame))
    }
}

/// The tables other than those of messages.
struct Operations;

impl Transfers for Operations {
    fn longest_inline(&self) -> usize {
        0
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        with_network(at, |network, from| network.offer(OfferId { from, serial }, to, source))
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        with_network(at, |network, me| network.fetch(me, offer, sink))
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        with_network(at, |network, me| network.node(me).fetched.pop_front())
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        with_network(at, |network, me| network.node(me).offers_taken)
    }
}

fn send_tagged(
    network: &mut SimNetwork,
    me: PeId,
    to: PeId,
    tag: u64,
    message: Message,
) -> Result<()> {
    let now = network.now;
    let arrivals = &mut network.node(me).tags.arrivals;
    if arrivals.len().is_power_of_two() {
        arrivals.retain(|_, time| *time > now);
    }
    let earliest = arrivals.get(&(to, tag)).copied().unwrap_or_default();
    let event = Event::Tagged(TagEvent::Arrive(tag, message));
    let due = network.dispatch_after(earliest, to, event)?;
    network.node(me).tags.arrivals.insert((to, tag), due);
    Ok(())
}

impl Tagged for Operations {
    fn send_copy(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        let message = Message { data: bytes.into(), sender: None };
        with_network(at, |network, me| send_tagged(network, me, to, tag, message))
    }

    fn send(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, data: SendBuffer<u8>) -> Result<()> {
        with_network(at, |network, me| {
            send_tagged(network, me, to, tag, Message { data, sender: Some(me) })
        })
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        with_network(at, |network, me| network.node(me).tags.taken)
    }

    fn post(
        &self,
        at: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        with_network(at, |network, me| {
            let finish = network.node(me).tags.post(tag, (id, sink));
            finish.map_or(Ok(()), |event| network.dispatch(me, Event::Tagged(event)))
        })
    }

    fn cancel(&self, at: &mut dyn Endpoint, id: OperationId) -> Result<()> {
        with_network(at, |network, me| {
            let finish = network.node(me).tags.cancel(id);
            finish.map_or(Ok(()), |event| network.dispatch(me, Event::Tagged(event)))
        })
    }

    fn received(&self, at: &mut dyn Endpoint) -> Option<Reception> {
        with_network(at, |network, me| network.node(me).tags.received.pop_front())
    }

    fn unexpected(&self, at: &mut dyn Endpoint) -> Vec<(u64, usize)> {
        with_network(at, |network, me| {
            let messages = network.node(me).tags.messages.iter();
            messages
                .flat_map(|(&tag, queue)| queue.iter().map(move |it| (tag, it.data.len())))
                .collect()
        })
    }
}

fn start_access(
    endpoint: &mut dyn Endpoint,
    SegmentId { owner, serial }: SegmentId,
    at: usize,
    data: AccessData,
    id: OperationId,
) -> Result<()> {
    with_network(endpoint, |network, from| {
        network.dispatch(owner, Event::Access(AccessEvent::Arrive { from, serial, at, data, id }))
    })
}

impl Segments for Operations {
    fn allocate(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        let memory = SharedWords::on_heap(words);
        let kept = memory.clone().into();
        with_network(at, |network, me| network.node(me).segments.allocated.insert(serial, kept));
        Some((memory, Vec::new()))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        with_network(at, |network, me| network.node(me).segments.allocated.remove(&serial));
    }

    unsafe fn attach(
        &self,
        _: &mut dyn Endpoint,
        _: SegmentId,
        _: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        Ok(None)
    }

    fn detach(&self, _: &mut dyn Endpoint, _: SegmentId) {}

    fn put(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        source: SendBuffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        start_access(endpoint, segment, at, AccessData::Put(source), id)
    }

    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        start_access(endpoint, segment, at, AccessData::Get(sink), id)
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        with_network(at, |network, me| network.node(me).segments.finished.pop_front())
    }
}
