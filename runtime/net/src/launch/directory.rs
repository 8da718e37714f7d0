//! [`Directory`]: the addresses that processes have published, each fetched when it is first needed.
//!
//! A process keeps what it publishes. A query travels along the tree of control sockets towards that process,
//! until it meets one that has the answer. Each process on the way back keeps the answer, so one address crosses a
//! socket at most once, and a process holds only what it or those beyond it have asked for.
//!
//! ```text
//! PE ─ look_up ─► its process ─ Query ─► ... ─ Query ─► a process that knows
//! PE ◄─ wakes ─── its process ◄─ Answer ─ ... ◄─ Answer ─┘
//! ```

use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::{LaunchError, Result};
use crate::topology::ProcessId;
use crate::wait::EventFd;

/// Whose addresses are published. A network trusts an address blindly, so it must get none that another provider gave.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Topic {
    /// The addresses of providers from other crates.
    Public,
    Shm,
    Ucx,
    Ofi,
}

/// A call that publishes, which all processes make alike: its topic, and how many earlier ones had that.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Round(pub(super) Topic, pub(super) usize);

/// Names what one process has published in one call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ListingId {
    pub(crate) round: Round,
    pub(crate) process: ProcessId,
}

/// What one process has published: an address for each of its PEs, or none if it has left that call out.
pub(crate) type Listing = Arc<[ByteBuf]>;

#[derive(Default)]
struct State {
    known: FxHashMap<ListingId, Listing>,
    /// What threads have begun to wait for since the tree last looked.
    wanted: Vec<ListingId>,
    is_closed: bool,
}

/// The listings that this process knows, shared by its PEs and by the thread that serves the tree.
pub(crate) struct Directory {
    state: Mutex<State>,
    changed: Condvar,
    /// This is readable while something is `wanted`.
    pub(super) has_requests: EventFd,
    /// The thread that serves the tree, which therefore cannot wait for it.
    server: ThreadId,
}

impl Directory {
    /// An empty directory, which the calling thread will serve.
    pub(super) fn new() -> Result<Arc<Self>> {
        let ((state, changed), server) = (Default::default(), thread::current().id());
        Ok(Arc::new(Self { state, changed, has_requests: EventFd::new()?, server }))
    }

    /// A listing. If this process does not have it yet, this waits for a round trip through the tree.
    pub(crate) fn look_up(&self, id: ListingId) -> Result<Listing> {
        let mut state = self.state.lock();
        if !state.known.contains_key(&id) {
            if thread::current().id() == self.server {
                return Err(LaunchError::LookUpOutsidePe(id.process).into());
            }
            state.wanted.push(id);
            self.has_requests.signal();
            self.changed.wait_while(&mut state, |it| !it.is_closed && !it.known.contains_key(&id));
        }
        Ok(state.known.get(&id).cloned().ok_or(LaunchError::NoAddress(id.process))?)
    }

    pub(super) fn get(&self, id: ListingId) -> Option<Listing> {
        self.state.lock().known.get(&id).cloned()
    }

    pub(super) fn insert(&self, id: ListingId, listing: Listing) {
        self.state.lock().known.insert(id, listing);
        self.changed.notify_all();
    }

    pub(super) fn take_requests(&self) -> Vec<ListingId> {
        self.has_requests.clear();
        std::mem::take(&mut self.state.lock().wanted)
    }

    /// Fails every look-up of what is not here, now and later.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}
