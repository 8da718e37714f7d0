//! Memory that UCX has registered or allocated, and the keys by which peers reach it.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_memory::{Registrar, SharedMemory};
use serde::{Deserialize, Serialize};
use ucx_sys::*;

use super::context::UcpContext;
use crate::error::Result;
use crate::topology::PeId;

/// Memory that UCX has registered or allocated, until this is dropped.
struct MemoryHandle {
    context: Arc<UcpContext>,
    raw: *mut ucp_mem,
}

// SAFETY: UCX locks the context for each use of the handle.
unsafe impl Send for MemoryHandle {}
// SAFETY: as for `Send`.
unsafe impl Sync for MemoryHandle {}

impl MemoryHandle {
    /// Registers `length` bytes from `start`, or without that has UCX allocate them.
    ///
    /// # Safety
    ///
    /// The memory at `start` must outlive the handle.
    unsafe fn new(
        context: &Arc<UcpContext>,
        start: Option<NonNull<u8>>,
        length: usize,
    ) -> Option<Self> {
        let params = ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
            address: start.map_or(ptr::null_mut(), |start| start.as_ptr().cast()),
            length,
            flags: if start.is_none() { UCP_MEM_MAP_ALLOCATE } else { 0 },
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the context is alive, and the caller keeps any memory that `params` names.
        let status = unsafe { (context.ucp.ucp_mem_map)(context.raw, &params, &mut raw) };
        (status == UCS_OK).then(|| Self { context: context.clone(), raw })
    }

    /// UCX's remote key to the memory.
    fn pack(&self) -> Option<Vec<u8>> {
        let (ucp, mut buffer, mut size) = (&self.context.ucp, ptr::null_mut(), 0);
        // SAFETY: the handle is alive. UCX's buffer has `size` bytes, and is read before it is released.
        unsafe {
            ((ucp.ucp_rkey_pack)(self.context.raw, self.raw, &mut buffer, &mut size) == UCS_OK)
                .then(|| {
                    let packed = std::slice::from_raw_parts(buffer.cast(), size).to_vec();
                    (ucp.ucp_rkey_buffer_release)(buffer);
                    packed
                })
        }
    }
}

impl Drop for MemoryHandle {
    fn drop(&mut self) {
        // SAFETY: the memory was mapped with this context, which `self` keeps alive.
        unsafe { (self.context.ucp.ucp_mem_unmap)(self.context.raw, self.raw) };
    }
}

/// A registrar that keeps a block in UCX's registration cache, where transfers find it by its address.
pub(super) struct ContextRegistrar(pub(super) Arc<UcpContext>);

impl Registrar for ContextRegistrar {
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Box<dyn Send + Sync>> {
        // SAFETY: the caller keeps the memory until the handle is dropped.
        Some(Box::new(unsafe { MemoryHandle::new(&self.0, Some(start), bytes) }?))
    }
}

/// The memory of some PE's segment, as it is mapped in this process.
pub(super) struct MappedMemory {
    pub(super) words: NonNull<[AtomicU64]>,
    /// UCX's handle, if the memory is this PE's own. An [`UnpackedKey`] keeps another PE's mapped.
    _handle: Option<MemoryHandle>,
    /// What keeps memory that UCX has only registered. Fields drop in this order.
    _owner: Option<Arc<dyn SharedMemory>>,
}

// SAFETY: the value is in effect a shared slice of atomics, and a handle, which is `Send` and `Sync`.
unsafe impl Send for MappedMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for MappedMemory {}

impl MappedMemory {
    fn new(start: *mut AtomicU64, bytes: usize, _handle: Option<MemoryHandle>) -> Option<Self> {
        let start = NonNull::new(start).filter(|start| start.is_aligned())?;
        let words = NonNull::slice_from_raw_parts(start, bytes / size_of::<u64>());
        Some(Self { words, _handle, _owner: None })
    }

    /// Has UCX allocate memory with any contents, which is shareable if it has a transport for that.
    pub(super) fn allocate(
        context: &Arc<UcpContext>,
        bytes: usize,
    ) -> Option<(Arc<Self>, PackedKey)> {
        let mut found =
            ucp_mem_attr_t { field_mask: UCP_MEM_ATTR_FIELD_ADDRESS, ..Default::default() };
        // SAFETY: the memory is the handle's own, and a failed query leaves the address null.
        let handle = unsafe {
            let handle = MemoryHandle::new(context, None, bytes)?;
            (context.ucp.ucp_mem_query)(handle.raw, &mut found);
            handle
        };
        let key = PackedKey { base: found.address.addr() as u64, bytes, packed: handle.pack()? };
        Some((Arc::new(Self::new(found.address.cast(), bytes, Some(handle))?), key))
    }

    /// Registers memory that something else has allocated, and keeps that.
    pub(super) fn register(
        context: &Arc<UcpContext>,
        owner: Arc<dyn SharedMemory>,
    ) -> Option<(Arc<Self>, PackedKey)> {
        let (words, bytes) = (NonNull::from(owner.words()), size_of_val(owner.words()));
        // SAFETY: the owner is dropped after the handle, here and in the result.
        let handle = unsafe { MemoryHandle::new(context, Some(words.cast()), bytes) }?;
        let key = PackedKey { base: words.addr().get() as u64, bytes, packed: handle.pack()? };
        Some((Arc::new(Self { words, _handle: Some(handle), _owner: Some(owner) }), key))
    }
}

/// [`MappedMemory`] of which every word is initialised.
pub(super) struct SegmentMemory(Arc<MappedMemory>);

impl SegmentMemory {
    /// # Safety
    ///
    /// All of the memory must be initialised.
    pub(super) unsafe fn shared(memory: Arc<MappedMemory>) -> Arc<dyn SharedMemory> {
        Arc::new(Self(memory))
    }
}

impl SharedMemory for SegmentMemory {
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is aligned, and by the contract of `shared` it is initialised. This PE's own is kept
        // by its handle. A peer's stays mapped because an `UnpackedKey` leaks its key while this shares the memory.
        unsafe { self.0.words.as_ref() }
    }
}

/// What a peer needs to reach some [`MappedMemory`], as it is sent.
#[derive(Serialize, Deserialize)]
pub(super) struct PackedKey {
    base: u64,
    bytes: usize,
    packed: Vec<u8>,
}

/// UCX's key to another PE's memory, which keeps that mapped if this process can map it.
pub(super) struct UnpackedKey {
    context: Arc<UcpContext>,
    pub(super) raw: *mut ucp_rkey,
    pub(super) owner: PeId,
    pub(super) base: u64,
    pub(super) bytes: usize,
    pub(super) mapped: Option<Arc<MappedMemory>>,
}

impl UnpackedKey {
    /// # Safety
    ///
    /// `key` must be one that `owner` has packed. `endpoint` must be open and lead to `owner`, and its
    /// worker must outlive the result.
    pub(super) unsafe fn new(
        context: &Arc<UcpContext>,
        endpoint: *mut ucp_ep,
        owner: PeId,
        &PackedKey { base, bytes, ref packed }: &PackedKey,
    ) -> Result<Self> {
        let (ucp, mut raw, mut start) = (&context.ucp, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller vouches for the endpoint and the key, and `base` is the key's own.
        let is_mapped = unsafe {
            let status = (ucp.ucp_ep_rkey_unpack)(endpoint, packed.as_ptr().cast(), &mut raw);
            ucp.check(format_args!("reach a segment of {owner}"), status)?;
            (ucp.ucp_rkey_ptr)(raw, base, &mut start) == UCS_OK
        };
        let mapped =
            MappedMemory::new(start.cast(), bytes, None).filter(|_| is_mapped).map(Arc::new);
        Ok(Self { context: context.clone(), raw, owner, base, bytes, mapped })
    }
}

impl Drop for UnpackedKey {
    fn drop(&mut self) {
        // Destroying the key unmaps the memory. So while anything else has that memory, the key is leaked, on which
        // `SegmentMemory::words` relies.
        if self.mapped.as_mut().is_none_or(|memory| Arc::get_mut(memory).is_some()) {
            // SAFETY: by `new`'s contract the worker is alive, and nothing else has the key's mapping.
            unsafe { (self.context.ucp.ucp_rkey_destroy)(self.raw) }
        }
    }
}
