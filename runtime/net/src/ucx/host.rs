//! What the stations of one process know of their host.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::retired::Retired;
use super::settings::may_share_memory;
use crate::{Opening, PeId};
use charmeuse_memory::{HeapKey, PeerHeap, SharedHeap};

pub(super) struct Host {
    pub(super) pes: Arc<[PeId]>,
    /// This process's.
    pub(super) heap: Option<Arc<SharedHeap>>,
    pub(super) retired: Arc<Retired>,
    others: Mutex<FxHashMap<HeapKey, Option<Arc<PeerHeap>>>>,
}

impl Host {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let pes: Arc<[_]> = opening.on_this_host().into();
        let has_readers = pes.len() > opening.pes().len() && may_share_memory(opening);
        let heap = has_readers.then(SharedHeap::new).flatten();
        Arc::new(Self { pes, heap, retired: Retired::new(opening), others: Mutex::default() })
    }

    /// Maps it the first time.
    pub(super) fn foreign_heap(&self, key: HeapKey) -> Option<Arc<PeerHeap>> {
        self.others.lock().entry(key).or_insert_with(|| PeerHeap::open(key)).clone()
    }
}
