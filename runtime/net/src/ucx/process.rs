//! What the endpoints of one process share.
//!
//! An address or a key names descriptors. Once those are closed, it leads a peer that is still open to
//! whatever file has that number next, and UCX would write to it. So a process's workers are destroyed
//! together, after its last endpoint, and never while another process could still connect.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::worker::WorkerHandle;
use crate::error::{Result, require_maps};

use crate::opening::{Caller, Opening};
use crate::topology::PeId;

/// Over shared memory, UCX takes up to this many memory maps for a connection, and crashes if it gets none.
const MAPS_PER_CONNECTION: usize = 4;
/// The room for maps is looked at once for this many connections, as that takes a while.
const CONNECTIONS_PER_LOOK: usize = 256;

/// The workers of one process.
pub(super) struct ProcessState {
    pub(super) workers: Mutex<Vec<Arc<WorkerHandle>>>,
    pub(super) caller: Caller,
    /// The PEs of this host, in order.
    on_this_host: Vec<PeId>,
    connections_on_host: AtomicUsize,
}

impl ProcessState {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let (on_this_host, (workers, connections_on_host)) =
            (opening.on_this_host().into(), Default::default());
        Arc::new(Self { workers, caller: opening.caller, on_this_host, connections_on_host })
    }

    /// Fails if a connection to `pe` through UCX's shared memory could take the process's last memory maps.
    pub(super) fn check_room_for(&self, pe: PeId) -> Result<()> {
        let is_on_host = self.on_this_host.binary_search(&pe).is_ok();
        if !is_on_host
            || !(self.connections_on_host.fetch_add(1, Relaxed) + 1)
                .is_multiple_of(CONNECTIONS_PER_LOOK)
        {
            return Ok(());
        }
        // As many may come from the other side.
        let more = 2 * CONNECTIONS_PER_LOOK * MAPS_PER_CONNECTION;
        require_maps(
            more,
            format!("reach {pe} by UCX's shared memory, for which `+provider shm,ucx` has no need"),
        )
    }
}

impl Drop for ProcessState {
    fn drop(&mut self) {
        // Nothing tells such endpoints that no other process will connect any more.
        if self.caller == Caller::OtherProvider {
            std::mem::forget(std::mem::take(self.workers.get_mut()));
        }
    }
}
