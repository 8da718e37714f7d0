//! The table [`Segments`]. Every PE that the provider reaches maps a segment, so a put or a get is only a copy.

use std::sync::Arc;

use charmeuse_memory::{Buffer, SendBuffer, SharedMemory, WordAccess};

use super::host::cannot_map;
use super::link::{ShmEndpoint, ShmLink};
use crate::endpoint::Endpoint;
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::{OperationId, SegmentId, Segments};

impl ShmLink {
    fn access(&self, segment: SegmentId, mut access: WordAccess<'_>) -> Result<()> {
        let done = self.attachments.mapped.get(&segment).and_then(|it| it.access(&mut access));
        done.map(drop).ok_or(Error::OutsideSegment { from: self.me })
    }

    fn finish(&mut self, id: OperationId, sink: Option<Buffer<u8>>) {
        self.attachments.finished.push_back((id, sink));
        (self.attachments.has_news, self.has_work) = (true, true);
    }
}

fn link(at: &mut dyn Endpoint) -> &mut ShmLink {
    &mut at.state::<ShmEndpoint>().link
}

/// The table of [`Segments`].
pub(crate) struct ShmSegments;

impl Segments for ShmSegments {
    fn allocate(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        let link = link(at);
        let segment = link.host.segments.allocate(words.checked_mul(size_of::<u64>())?).ok()?;
        let (key, memory) = (postcard::to_stdvec(&segment.key()).ok()?, Arc::new(segment));
        link.attachments.own.insert(serial, memory.clone());
        Some((memory, key))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        link(at).attachments.own.remove(&serial);
    }

    unsafe fn attach(
        &self,
        at: &mut dyn Endpoint,
        segment: SegmentId,
        key: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        let link = link(at);
        let key =
            postcard::from_bytes(key).map_err(|_| ProtocolError::ForeignKey(segment.owner))?;
        let mapped = link.host.segments.map(key).map_err(|it| cannot_map(segment.owner, it))?;
        let memory: Arc<dyn SharedMemory> = Arc::new(mapped);
        link.attachments.mapped.insert(segment, memory.clone().into());
        Ok(Some(memory))
    }

    fn detach(&self, at: &mut dyn Endpoint, segment: SegmentId) {
        link(at).attachments.mapped.remove(&segment);
    }

    fn put(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        source: SendBuffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let link = link(endpoint);
        link.access(segment, WordAccess::Write(at, &source)).map(|()| link.finish(id, None))
    }

    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        mut sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let link = link(endpoint);
        link.access(segment, WordAccess::Read(at, &mut sink)).map(|()| link.finish(id, Some(sink)))
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        link(at).attachments.finished.pop_front()
    }
}
