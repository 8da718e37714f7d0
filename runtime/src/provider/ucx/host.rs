//! What the stations of one process know of their host.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::retired::Retired;
use super::settings::may_share_memory;
use crate::buffer::{ForeignHeap, Heap, HeapKey};
use crate::provider::{Opening, PeId};

pub(super) struct Host {
    pub(super) pes: Arc<[PeId]>,
    /// This process's.
    pub(super) heap: Option<Arc<Heap>>,
    pub(super) retired: Arc<Retired>,
    others: Mutex<FxHashMap<HeapKey, Option<Arc<ForeignHeap>>>>,
}

impl Host {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let pes: Arc<[_]> = opening.on_this_host().into();
        let has_readers = pes.len() > opening.pes().len() && may_share_memory(opening);
        let heap = has_readers.then(Heap::new).flatten();
        Arc::new(Self { pes, heap, retired: Retired::new(opening), others: Mutex::default() })
    }

    /// Maps it the first time.
    pub(super) fn foreign_heap(&self, key: HeapKey) -> Option<Arc<ForeignHeap>> {
        self.others.lock().entry(key).or_insert_with(|| ForeignHeap::open(key)).clone()
    }
}
