//! What the endpoints of one process share.
//!
//! An address or a key names descriptors. Once those are closed, it leads a peer that is still open to
//! whatever file has that number next, and UCX would write to it. So a process's workers are destroyed
//! together, after its last endpoint, and never while another process could still connect.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use charmeuse_memory::{HeapKey, PeerHeap, SharedHeap};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::settings::may_share_memory;
use super::worker::WorkerHandle;
use crate::opening::Opening;
use crate::topology::PeId;

/// The PEs of this host, the heaps of its processes, and this process's workers.
pub(super) struct HostState {
    pub(super) pes: Arc<[PeId]>,
    /// This process's heap, if another process may read it.
    pub(super) heap: Option<Arc<SharedHeap>>,
    /// The heaps of the other processes, each of which is mapped when it is first needed.
    pub(super) peer_heaps: Mutex<FxHashMap<HeapKey, Option<Arc<PeerHeap>>>>,
    pub(super) workers: Mutex<Vec<Arc<WorkerHandle>>>,
    /// Whether another process could still connect when this one's endpoints are gone.
    pub(super) is_reachable: AtomicBool,
}

impl HostState {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let (pes, own) = (Arc::<[_]>::from(opening.on_this_host()), opening.pes().len());
        let heap = (pes.len() > own && may_share_memory(opening)).then(SharedHeap::new).flatten();
        let (is_reachable, (peer_heaps, workers)) = (own < opening.pe_count(), Default::default());
        Arc::new(Self { pes, heap, peer_heaps, workers, is_reachable: is_reachable.into() })
    }
}

impl Drop for HostState {
    fn drop(&mut self) {
        if *self.is_reachable.get_mut() {
            std::mem::forget(std::mem::take(self.workers.get_mut()));
        }
    }
}
