//! The closed workers of a process, which are destroyed together with its last.
//!
//! An address or a key names descriptors. Once those are closed, it leads a peer that is still open to
//! whatever file has that number next, and UCX would write to it.

use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use ucx_sys::ucp_worker;

use super::context::{Context, Mapping};
use super::operation::Inbox;

#[derive(Default)]
pub(super) struct Retired(Mutex<Vec<Remains>>);

impl Retired {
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
        self.0.lock().push(Remains { context, worker, inbox, _published: published });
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
