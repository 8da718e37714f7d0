//! The table [`Segments`], on memory that UCX allocates.
//!
//! Only such memory can be mapped by the other processes of a host. For the rest there are UCP's put
//! and get, which over TCP the owner's worker carries out.

use std::collections::VecDeque;
use std::mem::take;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use ucx_sys::*;

use super::EndpointId;
use super::context::{Context, Mapping};
use super::operation::Work;
use super::station::Station;
use crate::{Endpoint, Error, OperationId, PeId, Result, SegmentId, Segments, SharedMemory};
use charmeuse_memory::{Buffer, SendBuffer};

/// What a peer needs to attach to a segment. UCX trusts that `packed` comes from the worker at the
/// far end of the connection, so the key says which endpoint and segment it was made for.
#[derive(Serialize, Deserialize)]
struct Key {
    owner: EndpointId,
    serial: u64,
    base: u64,
    bytes: usize,
    packed: Vec<u8>,
}

/// A segment as this process sees it.
struct Memory {
    words: NonNull<[AtomicU64]>,
    /// For another's segment, a [`UnpackedKey`] keeps it mapped instead.
    _mapping: Option<Mapping>,
}

// SAFETY: it is a shared slice of atomics, and a mapping.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

impl Memory {
    fn new(start: NonNull<u8>, bytes: usize, _mapping: Option<Mapping>) -> Option<Arc<Self>> {
        let start = Some(start.cast::<AtomicU64>()).filter(|start| start.is_aligned())?;
        let words = NonNull::slice_from_raw_parts(start, bytes / size_of::<u64>());
        Some(Arc::new(Self { words, _mapping }))
    }
}

impl SharedMemory for Memory {
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: it is initialised and aligned, and stays mapped while this lives.
        unsafe { self.words.as_ref() }
    }
}

/// The way to another PE's segment. The operations that use it share it, and it goes before the worker.
pub(super) struct UnpackedKey {
    context: Arc<Context>,
    raw: *mut ucp_rkey,
    pub(super) owner: PeId,
    base: u64,
    bytes: usize,
    mapped: Option<Arc<Memory>>,
}

impl Drop for UnpackedKey {
    fn drop(&mut self) {
        if self.mapped.as_mut().is_none_or(|memory| Arc::get_mut(memory).is_some()) {
            // SAFETY: the worker is alive, and nothing uses the key or its mapping.
            unsafe { (self.context.ucp.ucp_rkey_destroy)(self.raw) }
        }
    }
}

/// An endpoint's state for other PEs' segments.
#[derive(Default)]
pub(super) struct Attachments {
    keys: FxHashMap<SegmentId, Rc<UnpackedKey>>,
    /// One flush serves all the puts that have left for a PE.
    pub(super) unflushed: FxHashMap<PeId, Vec<OperationId>>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

/// An endpoint's own segments. Peers may write to them until it has disconnected.
#[derive(Default)]
pub(super) struct Allocations {
    by_serial: FxHashMap<u64, Arc<Memory>>,
    pub(super) is_disconnected: bool,
}

impl Drop for Allocations {
    fn drop(&mut self) {
        if !self.is_disconnected && !self.by_serial.is_empty() {
            std::mem::forget(take(&mut self.by_serial));
        }
    }
}

impl Station {
    #[cold]
    pub(super) fn flush_puts(&mut self) -> Result<()> {
        take(&mut self.attachments.unflushed).into_iter().try_for_each(|(to, puts)| {
            let endpoint = self.connection(to)?;
            // SAFETY: the endpoint is open.
            self.worker.start(Work::Flush(puts), |ucp, _, params| unsafe {
                (ucp.ucp_ep_flush_nbx)(endpoint, &params)
            });
            Ok(())
        })
    }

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
                let room = work.room().cast();
                (ucp.ucp_get_nbx)(endpoint, room, bytes, remote, raw, &params)
            }
        });
        Ok(())
    }
}

/// UCX keeps a file open for each segment, and cannot connect or map once none is left. So segments
/// leave a quarter of the limit. A new file gets the lowest free number.
fn can_spare_a_file() -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    eventfd(0, EventfdFlags::CLOEXEC).is_ok_and(|next| (next.as_raw_fd() as u64) < limit / 4 * 3)
}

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
        let (station, bytes) = (at.state::<Station>(), words.checked_mul(size_of::<u64>())?);
        let owner = station.endpoint_of(station.me).filter(|_| !station.is_closing())?;
        let (mapping, start) = Mapping::allocate(&station.worker.context, bytes)?;
        // SAFETY: the memory is new, and this long.
        unsafe { start.write_bytes(0, bytes) };
        let key =
            Key { owner, serial, base: start.addr().get() as u64, bytes, packed: mapping.key()? };
        let memory = Memory::new(start, bytes, Some(mapping))?;
        let kept = station.allocations.by_serial.entry(serial).or_insert_with(|| memory.clone());
        Arc::ptr_eq(kept, &memory).then_some((memory, postcard::to_stdvec(&key).ok()?))
    }

    fn release(&self, at: &mut dyn Endpoint, serial: u64) {
        at.state::<Station>().allocations.by_serial.remove(&serial);
    }

    unsafe fn attach(
        &self,
        at: &mut dyn Endpoint,
        segment: SegmentId,
        key: &[u8],
    ) -> Result<Option<Arc<dyn SharedMemory>>> {
        let station = at.state::<Station>();
        let Key { owner, serial, base, bytes, packed } =
            postcard::from_bytes(key).map_err(Error::new)?;
        if station.endpoint_of(segment.owner) != Some(owner) || serial != segment.serial {
            return Err(Error::new(format!(
                "a key is not for this segment of this opening's {}",
                segment.owner
            )));
        }
        let (endpoint, context) =
            (station.connection(segment.owner)?, station.worker.context.clone());
        let (ucp, mut raw, mut start) = (&context.ucp, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the endpoint is open, and the caller vouches for the key.
        let is_mapped = unsafe {
            let unpacked = (ucp.ucp_ep_rkey_unpack)(endpoint, packed.as_ptr().cast(), &mut raw);
            ucp.check(&format!("reach a segment of {}", segment.owner), unpacked)?;
            (ucp.ucp_rkey_ptr)(raw, base, &mut start) == UCS_OK
        };
        let start = NonNull::new(start.cast()).filter(|_| is_mapped);
        let mapped = start.and_then(|start| Memory::new(start, bytes, None));
        let key =
            UnpackedKey { context, raw, owner: segment.owner, base, bytes, mapped: mapped.clone() };
        station.attachments.keys.insert(segment, Rc::new(key));
        Ok(mapped.map(|memory| memory as _))
    }

    fn detach(&self, at: &mut dyn Endpoint, segment: SegmentId) {
        at.state::<Station>().attachments.keys.remove(&segment);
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
        endpoint.state::<Station>().access(segment, span, |key| Work::Put(id, source, key))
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
        endpoint.state::<Station>().access(segment, span, |key| Work::Get(id, sink, key))
    }

    fn finished(&self, at: &mut dyn Endpoint) -> Option<(OperationId, Option<Buffer<u8>>)> {
        at.state::<Station>().attachments.finished.pop_front()
    }
}
