//! The closed workers of a process, which are destroyed together with its last.
//!
//! An address or a key names descriptors. Once those are closed, it leads a peer that is still open to
//! whatever file has that number next, and UCX would write to it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use ucx_sys::ucp_worker;

use super::context::{Context, Mapping};
use super::operation::Inbox;
use crate::opening::Opening;

/// The closed workers of a process, which dropping destroys unless a peer could still connect.
pub(super) struct RetiredWorkers {
    workers: Mutex<Vec<RetiredWorker>>,
    /// Whether another process could still connect, in which case the workers are never destroyed.
    is_reachable: AtomicBool,
}

impl RetiredWorkers {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let is_reachable = (opening.pes().len() < opening.pe_count()).into();
        Arc::new(Self { workers: Mutex::default(), is_reachable })
    }

    /// Notes that no worker will disconnect until those of all processes have drained.
    pub(super) fn promise_orderly_close(&self) {
        self.is_reachable.store(false, Relaxed);
    }

    /// # Safety
    ///
    /// The worker must be `context`'s and have nothing in flight, and `inbox` must be the leaked `Box`
    /// that its callbacks use. Nothing may use either again.
    pub(super) unsafe fn add(
        &self,
        context: Arc<Context>,
        worker: *mut ucp_worker,
        inbox: NonNull<Inbox>,
        published: Option<Arc<Mapping>>,
    ) {
        self.workers.lock().push(RetiredWorker { context, worker, inbox, _published: published });
    }
}

impl Drop for RetiredWorkers {
    fn drop(&mut self) {
        if *self.is_reachable.get_mut() {
            std::mem::forget(std::mem::take(self.workers.get_mut()));
        }
    }
}

/// A closed worker, with all that its address and its callbacks refer to.
struct RetiredWorker {
    context: Arc<Context>,
    worker: *mut ucp_worker,
    inbox: NonNull<Inbox>,
    _published: Option<Arc<Mapping>>,
}

// SAFETY: the worker's thread mode is "serialized", and only `drop` uses the pointers.
unsafe impl Send for RetiredWorker {}

impl Drop for RetiredWorker {
    fn drop(&mut self) {
        // SAFETY: by `add`'s contract nothing else uses either, and no callback outlives the worker.
        unsafe {
            (self.context.ucp.ucp_worker_destroy)(self.worker);
            drop(Box::from_raw(self.inbox.as_ptr()));
        }
    }
}
