//! What the endpoints of one process share.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use charmeuse_memory::{HeapKey, PeerHeap, SharedHeap};

use super::retired::RetiredWorkers;
use super::settings::may_share_memory;
use crate::opening::Opening;
use crate::topology::PeId;

/// The PEs of this host, the heaps of its processes, and this process's closed workers.
pub(super) struct HostState {
    pub(super) pes: Arc<[PeId]>,
    /// This process's heap, if another process may read it.
    pub(super) heap: Option<Arc<SharedHeap>>,
    pub(super) retired: Arc<RetiredWorkers>,
    others: Mutex<FxHashMap<HeapKey, Option<Arc<PeerHeap>>>>,
}

impl HostState {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let pes: Arc<[_]> = opening.on_this_host().into();
        let has_readers = pes.len() > opening.pes().len() && may_share_memory(opening);
        let heap = has_readers.then(SharedHeap::new).flatten();
        Arc::new(Self {
            pes,
            heap,
            retired: RetiredWorkers::new(opening),
            others: Mutex::default(),
        })
    }

    /// Another process's heap, which is mapped at the first call.
    pub(super) fn foreign_heap(&self, key: HeapKey) -> Option<Arc<PeerHeap>> {
        self.others.lock().entry(key).or_insert_with(|| PeerHeap::open(key)).clone()
    }
}
