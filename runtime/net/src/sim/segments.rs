//! The table [`Segments`]. No simulated process maps another's memory, and accesses land in any order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::network::{self, SimNetwork};
use super::{Sim, with_network};
use crate::{Endpoint, Error, OperationId, PeId, Result, SegmentId, Segments, SharedMemory};
use charmeuse_memory::{Buffer, SendBuffer, SharedWords};

pub(super) enum Data {
    Put(SendBuffer<u8>),
    Get(Buffer<u8>),
}

pub(super) enum Event {
    Land { from: PeId, serial: u64, at: usize, data: Data, id: OperationId },
    Finish(OperationId, Data),
}

#[derive(Default)]
pub(super) struct Node {
    allocated: BTreeMap<u64, SharedWords>,
    finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

/// Returns a source that is done with.
pub(super) fn happen(
    network: &mut SimNetwork,
    me: PeId,
    event: Event,
) -> Result<Option<SendBuffer<u8>>> {
    let node = &mut network.node(me).segments;
    match event {
        Event::Land { from, serial, at, mut data, id } => {
            match (node.allocated.get(&serial), &mut data) {
                (Some(words), Data::Put(source)) if words.holds(at, source.len()) => {
                    words.write(at, source)
                }
                (Some(words), Data::Get(sink)) if words.holds(at, sink.len()) => {
                    words.read(at, sink)
                }
                _ => {
                    return Err(Error::new(format!(
                        "an access from {from} is outside the segments"
                    )));
                }
            }
            network.dispatch(from, network::Event::Access(Event::Finish(id, data)))?;
        }
        Event::Finish(id, Data::Get(sink)) => node.finished.push_back((id, Some(sink))),
        Event::Finish(id, Data::Put(source)) => {
            node.finished.push_back((id, None));
            return Ok(Some(source));
        }
    }
    Ok(None)
}

fn start(
    endpoint: &mut dyn Endpoint,
    SegmentId { owner, serial }: SegmentId,
    at: usize,
    data: Data,
    id: OperationId,
) -> Result<()> {
    with_network(endpoint, |network, from| {
        network.dispatch(owner, network::Event::Access(Event::Land { from, serial, at, data, id }))
    })
}

impl Segments for Sim {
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
        start(endpoint, segment, at, Data::Put(source), id)
    }

    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        start(endpoint, segment, at, Data::Get(sink), id)
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        with_network(at, |network, me| network.node(me).segments.finished.pop_front())
    }
}
