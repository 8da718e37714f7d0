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
use crate::Opening;

pub(super) struct Retired {
    remains: Mutex<Vec<Remains>>,
    /// Another process could still connect, so they are never destroyed.
    is_within_reach: AtomicBool,
}

impl Retired {
    pub(super) fn new(opening: &Opening<'_>) -> Arc<Self> {
        let is_within_reach = (opening.pes().len() < opening.pe_count()).into();
        Arc::new(Self { remains: Mutex::default(), is_within_reach })
    }

    /// Notes that no worker will disconnect until those of all processes have drained.
    pub(super) fn close_in_turn(&self) {
        self.is_within_reach.store(false, Relaxed);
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
        self.remains.lock().push(Remains { context, worker, inbox, _published: published });
    }
}

impl Drop for Retired {
    fn drop(&mut self) {
        if *self.is_within_reach.get_mut() {
            std::mem::forget(std::mem::take(self.remains.get_mut()));
        }
    }
}

struct Remains {
    context: Arc<Context>,
    worker: *mut ucp_worker,
    inbox: NonNull<Inbox>,
    _published: Option<Arc<Mapping>>,
}

// SAFETY: the worker's thread mode is "serialized", and only `drop` uses the pointers.
unsafe impl Send for Remains {}

impl Drop for Remains {
    fn drop(&mut self) {
        // SAFETY: the promise made to `add`, and no callback outlives the worker.
        unsafe {
            (self.context.ucp.ucp_worker_destroy)(self.worker);
            drop(Box::from_raw(self.inbox.as_ptr()));
        }
    }
}
