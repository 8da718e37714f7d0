//! The table [`Segments`], on memory that UCX allocates.
//!
//! Only such memory can be mapped by the other processes of a host. For the rest there are UCP's put
//! and get, which over TCP the owner's worker carries out.

use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use ucx_sys::*;

use super::address::EndpointId;
use charmeuse_memory::{Buffer, SendBuffer, SharedMemory};

use super::context::Mapping;
use super::endpoint::UcxEndpoint;
use super::operation::Work;
use super::segment_memory::{SegmentMemory, UnpackedKey};
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::interfaces::{OperationId, SegmentId, Segments};

/// What a peer needs to attach to a segment. UCX trusts that `packed` comes from the worker at the
/// far end of the connection, so the key says which endpoint and segment it was made for.
#[derive(Serialize, Deserialize)]
struct PackedKey {
    owner: EndpointId,
    serial: u64,
    base: u64,
    bytes: usize,
    packed: Vec<u8>,
}

impl UcxEndpoint {
    /// Starts a put or a get of `bytes` bytes.
    fn access(
        &mut self,
        segment: SegmentId,
        (at, bytes): (usize, usize),
        work: impl FnOnce(Rc<UnpackedKey>) -> Work,
    ) -> Result<()> {
        let holds =
            |key: &&Rc<UnpackedKey>| at.checked_add(bytes).is_some_and(|end| end <= key.bytes);
        let key = self.attachments.keys.get(&segment).filter(holds).cloned();
        let key = key.ok_or_else(|| Error::new("an access is outside the attached segments"))?;
        let (endpoint, raw, remote) = (self.connection(key.owner)?, key.raw, key.base + at as u64);
        // SAFETY: the endpoint is open, the bytes are the segment's, and `start` keeps key and memory.
        self.worker.start(work(key), |ucp, work, params| unsafe {
            if let Work::Put(..) = work {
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

/// The table of [`Segments`].
pub(super) struct OneSided;

impl Segments for OneSided {
    fn allocate(
        &self,
        at: &mut dyn Endpoint,
        serial: u64,
        words: usize,
    ) -> Option<(Arc<dyn SharedMemory>, Vec<u8>)> {
        if !can_spare_a_file() {
            return None;
        }
        let (this, bytes) = (at.state::<UcxEndpoint>(), words.checked_mul(size_of::<u64>())?);
        let owner = this.endpoint_of(this.me).filter(|_| !this.is_closing())?;
        let (mapping, start) = Mapping::allocate(&this.worker.context, bytes)?;
        // SAFETY: UCX has just allocated `bytes` bytes there.
        unsafe { start.write_bytes(0, bytes) };
        let (base, packed) = (start.addr().get() as u64, mapping.key()?);
        let key = PackedKey { owner, serial, base, bytes, packed };
        let memory = SegmentMemory::new(start, bytes, Some(mapping))?;
        let kept = this.allocations.by_serial.entry(serial).or_insert_with(|| memory.clone());
        Arc::ptr_eq(kept, &memory).then_some((memory, postcard::to_stdvec(&key).ok()?))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        at.state::<UcxEndpoint>().allocations.by_serial.remove(&serial);
    }

    unsafe fn attach(
        &self,
        at: &mut dyn Endpoint,
        segment: SegmentId,
        key: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        let this = at.state::<UcxEndpoint>();
        let PackedKey { owner, serial, base, bytes, packed } =
            postcard::from_bytes(key).map_err(Error::new)?;
        if this.endpoint_of(segment.owner) != Some(owner) || serial != segment.serial {
            return Err(Error::new(format!(
                "a key is not for this segment of this opening's {}",
                segment.owner
            )));
        }
        let (endpoint, context) = (this.connection(segment.owner)?, this.worker.context.clone());
        let (ucp, mut raw, mut start) = (&context.ucp, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the connection is open, and by `attach`'s contract the key is the owner's.
        let is_mapped = unsafe {
            let unpacked = (ucp.ucp_ep_rkey_unpack)(endpoint, packed.as_ptr().cast(), &mut raw);
            ucp.check(&format!("reach a segment of {}", segment.owner), unpacked)?;
            (ucp.ucp_rkey_ptr)(raw, base, &mut start) == UCS_OK
        };
        let start = NonNull::new(start.cast()).filter(|_| is_mapped);
        let mapped = start.and_then(|start| SegmentMemory::new(start, bytes, None));
        let key =
            UnpackedKey { context, raw, owner: segment.owner, base, bytes, mapped: mapped.clone() };
        this.attachments.keys.insert(segment, Rc::new(key));
        Ok(mapped.map(|memory| memory as _))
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
        endpoint.state::<UcxEndpoint>().access(segment, span, |key| Work::Put(id, source, key))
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
        endpoint.state::<UcxEndpoint>().access(segment, span, |key| Work::Get(id, sink, key))
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        at.state::<UcxEndpoint>().attachments.finished.pop_front()
    }
}
