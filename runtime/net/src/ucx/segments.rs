//! The tables [`Segments`] and [`SegmentRegistrations`].
//!
//! Through UCX, a host's other processes can map only memory that it has allocated. For the rest there are UCP's put
//! and get, which over TCP the owner's worker carries out.

use std::os::fd::AsRawFd;

use std::rc::Rc;
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};

use charmeuse_memory::{Buffer, SendBuffer, SharedMemory};

use super::endpoint::UcxEndpoint;
use super::memory::{MappedMemory, PackedKey, SegmentMemory, UnpackedKey};
use super::operation::UcpWork;

use crate::bound_key;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::interfaces::{OperationId, SegmentId, Segments};
use crate::opening::Caller;
use crate::private_interfaces::SegmentRegistrations;

impl UcxEndpoint {
    fn may_add_segment(&self, serial: u64) -> bool {
        self.process.caller != Caller::OtherProvider
            && !self.is_closing()
            && !self.worker.segments.contains_key(&serial)
    }

    /// Keeps a segment, and returns the key by which others attach to it.
    fn add_segment(
        &mut self,
        serial: u64,
        memory: Arc<MappedMemory>,
        packed: PackedKey,
    ) -> Option<Vec<u8>> {
        let owner = self.endpoint_of(self.me).ok()?;
        self.worker.segments.insert(serial, memory);
        Some(bound_key::bind(owner, serial, packed))
    }

    /// Starts a put or a get of `bytes` bytes.
    fn access(
        &mut self,
        segment: SegmentId,
        (at, bytes): (usize, usize),
        work: impl FnOnce(Rc<UnpackedKey>) -> UcpWork,
    ) -> Result<()> {
        let holds =
            |key: &&Rc<UnpackedKey>| at.checked_add(bytes).is_some_and(|end| end <= key.bytes);
        let key = self.attachments.keys.get(&segment).filter(holds).cloned();
        let key = key.ok_or(Error::OutsideSegment { from: self.me })?;
        let (endpoint, raw, remote) = (self.connection(key.owner)?, key.raw, key.base + at as u64);
        // SAFETY: the endpoint is open, the bytes are the segment's, and `start` keeps key and memory.
        self.worker.start(work(key), |ucp, work, params| unsafe {
            if let UcpWork::Put(..) = work {
                (ucp.ucp_put_nbx)(endpoint, work.data().cast(), bytes, remote, raw, &params)
            } else {
                let target = work.target().cast();
                (ucp.ucp_get_nbx)(endpoint, target, bytes, remote, raw, &params)
            }
        });
        Ok(())
    }
}

/// Whether a segment may take a descriptor. UCX keeps one for each, and cannot connect or map once
/// none is left, so segments leave a quarter of the limit. A new file gets the lowest free number.
fn can_spare_a_file() -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    eventfd(0, EventfdFlags::CLOEXEC).is_ok_and(|next| (next.as_raw_fd() as u64) < limit / 4 * 3)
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
        let this = Some(at.state::<UcxEndpoint>()).filter(|this| this.may_add_segment(serial))?;
        let (registered, packed) = MappedMemory::register(&this.worker.context, memory)?;
        this.add_segment(serial, registered, packed)
    }
}

impl Segments for OneSided {
    fn allocate(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        let (this, bytes) = (at.state::<UcxEndpoint>(), words.checked_mul(size_of::<u64>())?);
        if !can_spare_a_file() || !this.may_add_segment(serial) {
            return None;
        }
        let (memory, packed) = MappedMemory::allocate(&this.worker.context, bytes)?;
        // SAFETY: UCX has just allocated `bytes` bytes there, and no peer has the key yet.
        unsafe { memory.words.cast::<u8>().write_bytes(0, bytes) };
        let key = this.add_segment(serial, memory.clone(), packed)?;
        // SAFETY: the memory has been zeroed above.
        Some((unsafe { SegmentMemory::shared(memory) }, key))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        at.state::<UcxEndpoint>().worker.segments.remove(&serial);
    }

    unsafe fn attach(
        &self,
        at: &mut dyn Endpoint,
        segment: SegmentId,
        key: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        let this = at.state::<UcxEndpoint>();
        let packed = bound_key::check(key, this.endpoint_of(segment.owner)?, segment)?;
        let endpoint = this.connection(segment.owner)?;
        // SAFETY: the connection is open, and by `attach`'s contract the key is the owner's. The endpoint
        // drops its keys before its worker.
        let key =
            unsafe { UnpackedKey::new(&this.worker.context, endpoint, segment.owner, &packed) }?;
        // SAFETY: the owner has initialised the memory before it made the key.
        let mapped = key.mapped.clone().map(|memory| unsafe { SegmentMemory::shared(memory) });
        this.attachments.keys.insert(segment, Rc::new(key));
        Ok(mapped)
    }

    fn detach(&self, at: &mut dyn Endpoint, segment: SegmentId) {
        at.state::<UcxEndpoint>().attachments.keys.remove(&segment);
    }

    fn put(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        source: SendBuffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let span = (at, source.len());
        endpoint.state::<UcxEndpoint>().access(segment, span, |key| UcpWork::Put(id, source, key))
    }

    fn get(
        &self,
        endpoint: &mut dyn Endpoint,
        segment: SegmentId,
        at: usize,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let span = (at, sink.len());
        endpoint.state::<UcxEndpoint>().access(segment, span, |key| UcpWork::Get(id, sink, key))
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        at.state::<UcxEndpoint>().attachments.finished.pop_front()
    }
}
