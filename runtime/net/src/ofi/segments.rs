//! The tables that register memory: [`Segments`], [`SegmentRegistrations`] and [`Registrations`].
//!
//! A peer never maps a segment. A put or a get is libfabric's, and over TCP the owner's endpoint carries it out.

use std::sync::Arc;

use charmeuse_memory::{Buffer, Registrar, SendBuffer, SharedMemory, SharedWords};
use ofi_sys::{FI_MR_VIRT_ADDR, FI_REMOTE_READ, FI_REMOTE_WRITE};

use super::attachments::RegionKey;
use super::link::OfiLink;
use super::memory::PoolRegistrar;
use super::operation::{Operation, RemotePlace, Work};
use crate::bound_key;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::interfaces::{OperationId, Registrations, SegmentId, Segments};
use crate::opening::Caller;
use crate::packets::PacketEndpoint;
use crate::private_interfaces::SegmentRegistrations;

impl OfiLink {
    /// Starts a put or a get of `bytes` bytes.
    fn access(
        &mut self,
        segment: SegmentId,
        (at, bytes): (usize, usize),
        work: impl FnOnce(RemotePlace) -> Work,
    ) -> Result<()> {
        let fits = |key: &&RegionKey| key.bytes.checked_sub(at).is_some_and(|room| bytes <= room);
        let key = self.attachments.keys.get(&segment).filter(fits);
        let &RegionKey { base, key, .. } = key.ok_or(Error::OutsideSegment { from: self.me })?;
        let (index, place) = (
            self.index_of(segment.owner)?,
            RemotePlace { owner: segment.owner, address: base + at as u64, key },
        );
        self.transmit(index, Operation::whole(self.peers[index].address, work(place)))
    }
}

fn link(at: &mut dyn Endpoint) -> &mut OfiLink {
    &mut at.state::<PacketEndpoint<OfiLink>>().link
}

/// The tables of this module.
pub(super) struct OneSided;

impl SegmentRegistrations for OneSided {
    fn register(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        memory: Arc<dyn SharedMemory>,
    ) -> Option<Vec<u8>> {
        let link = link(at);
        if link.caller == Caller::OtherProvider || link.worker.segments.contains_key(&serial) {
            return None;
        }
        let bytes = std::ptr::slice_from_raw_parts(
            memory.words().as_ptr().cast(),
            size_of_val(memory.words()),
        );
        // SAFETY: the worker keeps the memory beside its region, and drops that first.
        let region =
            unsafe { link.worker.registry.register(bytes, FI_REMOTE_READ | FI_REMOTE_WRITE) }
                .ok()?;
        let base =
            if link.worker.domain.demands(FI_MR_VIRT_ADDR) { bytes.addr() as u64 } else { 0 };
        let key = RegionKey { base, bytes: bytes.len(), key: region.key()? };
        let key = bound_key::bind(link.endpoint_of(link.me).ok()?, serial, key);
        link.worker.segments.insert(serial, (region, memory));
        Some(key)
    }
}

impl Segments for OneSided {
    fn allocate(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        let memory = SharedWords::on_heap(words);
        self.register(at, serial, memory.clone()).map(|key| (memory, key))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        link(at).worker.segments.remove(&serial);
    }

    unsafe fn attach(
        &self,
        at: &mut dyn Endpoint,
        segment: SegmentId,
        key: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        let link = link(at);
        let key = bound_key::check(key, link.endpoint_of(segment.owner)?, segment)?;
        link.attachments.keys.insert(segment, key);
        Ok(None)
    }

    fn detach(&self, at: &mut dyn Endpoint, segment: SegmentId) {
        link(at).attachments.keys.remove(&segment);
    }

    fn put(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        source: SendBuffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        link(endpoint).access(segment, (at, source.len()), |place| Work::Put(id, source, place))
    }

    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        link(endpoint).access(segment, (at, sink.len()), |place| Work::Get(id, sink, place))
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        link(at).attachments.finished.pop_front()
    }
}

impl Registrations for OneSided {
    fn registrar(&self, at: &mut dyn Endpoint) -> Box<dyn Registrar> {
        Box::new(PoolRegistrar(link(at).worker.registry.clone()))
    }
}
