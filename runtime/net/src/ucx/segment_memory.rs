//! What an endpoint holds for one-sided access: its own segments, and its keys to those of others.

use std::collections::VecDeque;
use std::mem::take;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_memory::{Buffer, SharedMemory};
use rustc_hash::FxHashMap;
use ucx_sys::ucp_rkey;

use super::context::{Context, Mapping};
use crate::interfaces::{OperationId, SegmentId};
use crate::topology::PeId;

/// A segment's memory, as it is mapped in this process.
pub(super) struct SegmentMemory {
    words: NonNull<[AtomicU64]>,
    /// UCX's allocation, for a segment of this PE. An [`UnpackedKey`] keeps another PE's mapped.
    _mapping: Option<Mapping>,
}

// SAFETY: the value is in effect a shared slice of atomics, and a `Mapping`, which is `Send` and `Sync`.
unsafe impl Send for SegmentMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for SegmentMemory {}

impl SegmentMemory {
    pub(super) fn new(
        start: NonNull<u8>,
        bytes: usize,
        _mapping: Option<Mapping>,
    ) -> Option<Arc<Self>> {
        let start = Some(start.cast::<AtomicU64>()).filter(|start| start.is_aligned())?;
        let words = NonNull::slice_from_raw_parts(start, bytes / size_of::<u64>());
        Some(Arc::new(Self { words, _mapping }))
    }
}

impl SharedMemory for SegmentMemory {
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is initialised and aligned, and stays mapped while `self` lives.
        unsafe { self.words.as_ref() }
    }
}

/// UCX's key to another PE's segment. Operations share it, and it is dropped before the worker.
pub(super) struct UnpackedKey {
    pub(super) context: Arc<Context>,
    pub(super) raw: *mut ucp_rkey,
    pub(super) owner: PeId,
    pub(super) base: u64,
    pub(super) bytes: usize,
    pub(super) mapped: Option<Arc<SegmentMemory>>,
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
    pub(super) keys: FxHashMap<SegmentId, Rc<UnpackedKey>>,
    /// The puts that have been sent to each PE and not yet flushed. One flush serves all of them.
    pub(super) unflushed: FxHashMap<PeId, Vec<OperationId>>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

/// An endpoint's own segments. Peers may write to them until it has disconnected.
#[derive(Default)]
pub(super) struct Allocations {
    pub(super) by_serial: FxHashMap<u64, Arc<SegmentMemory>>,
    pub(super) is_disconnected: bool,
}

impl Drop for Allocations {
    fn drop(&mut self) {
        if !self.is_disconnected && !self.by_serial.is_empty() {
            std::mem::forget(take(&mut self.by_serial));
        }
    }
}
