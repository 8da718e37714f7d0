//! Memory regions, under each of the MR modes that a provider may demand.
//!
//! | mode | what is done |
//! |---|---|
//! | `FI_MR_LOCAL` | every buffer is registered: by its pool, or else for the length of its operation |
//! | `FI_MR_VIRT_ADDR` | a segment's key has its address, and otherwise the offset 0 |
//! | `FI_MR_PROV_KEY` | the key is read from the region; the one that is requested is unique either way |
//! | `FI_MR_ALLOCATED` | only allocated memory is ever registered |
//! | `FI_MR_ENDPOINT` | a region is bound to the endpoint and enabled, and is closed before it |

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use charmeuse_memory::Registrar;
use ofi_sys::*;
use parking_lot::Mutex;

use super::domain::{Domain, Object};
use crate::error::Result;

/// Every use of a buffer by its own PE.
const LOCAL_ACCESS: u64 = FI_SEND | FI_RECV | FI_READ | FI_WRITE;

/// Registered memory, until this is dropped.
pub(super) struct Region {
    addresses: Range<usize>,
    // Fields drop in this order.
    object: Object<fid_mr>,
    _domain: Arc<Domain>,
}

impl Region {
    /// `fi_mr_desc`.
    pub(super) fn descriptor(&self) -> Pointer {
        // SAFETY: the region is open.
        unsafe { (*self.object.raw()).mem_desc }
    }

    /// `fi_mr_key`, unless the provider has only a raw key.
    pub(super) fn key(&self) -> Option<u64> {
        // SAFETY: the region is open.
        Some(unsafe { (*self.object.raw()).key }).filter(|&key| key != FI_KEY_NOTAVAIL)
    }
}

struct State {
    /// The endpoint that regions are bound to, until it is about to close.
    endpoint: Option<NonNull<fid>>,
    keys_requested: u64,
    /// The regions of the pool's blocks, by their first addresses.
    pooled: BTreeMap<usize, Arc<Region>>,
}

// SAFETY: the pointer is in effect a reference to an `Object`, which is `Sync`.
unsafe impl Send for State {}

/// The maker of one endpoint's regions.
pub(super) struct Registry {
    domain: Arc<Domain>,
    state: Mutex<State>,
}

impl Registry {
    /// # Safety
    ///
    /// The endpoint must stay open until [`close`](Self::close) has been called.
    pub(super) unsafe fn new(domain: &Arc<Domain>, endpoint: &Object<fid_ep>) -> Arc<Self> {
        let state = State {
            endpoint: NonNull::new(endpoint.fid()),
            keys_requested: 0,
            pooled: BTreeMap::new(),
        };
        Arc::new(Self { domain: domain.clone(), state: Mutex::new(state) })
    }

    /// # Safety
    ///
    /// The memory must stay allocated until the region is dropped.
    pub(super) unsafe fn register(&self, memory: *const [u8], access: u64) -> Result<Arc<Region>> {
        // SAFETY: the caller keeps the memory.
        unsafe { self.register_locked(&mut self.state.lock(), memory, access) }
    }

    /// # Safety
    ///
    /// As for [`register`](Self::register).
    unsafe fn register_locked(
        &self,
        state: &mut State,
        memory: *const [u8],
        access: u64,
    ) -> Result<Arc<Region>> {
        let Domain { library, object: domain, .. } = &*self.domain;
        let doing = "register memory (see `ulimit -l`)";
        let endpoint = state.endpoint.ok_or_else(|| library.error(doing, libc::ESHUTDOWN))?;
        state.keys_requested += 1;
        let (start, len, key) = (memory.cast_mut().cast(), memory.len(), state.keys_requested);
        // SAFETY: the domain is open and the region keeps it so, the caller keeps the memory, and the endpoint is open
        // while it is in the locked state.
        let object = unsafe {
            let register = (*(*domain.raw()).mr).reg;
            let open =
                |out| register(domain.fid(), start, len, access, 0, key, 0, out, ptr::null_mut());
            let object = Object::open(library, doing, open)?;
            if self.domain.demands(FI_MR_ENDPOINT) {
                library.check(doing, object.bind(endpoint.as_ptr(), 0))?;
                library.check(doing, object.enable())?;
            }
            object
        };
        let addresses = memory.addr()..memory.addr() + len;
        Ok(Arc::new(Region { addresses, object, _domain: self.domain.clone() }))
    }

    /// A region for an operation on `memory`: its pool block's, or else a new one.
    ///
    /// # Safety
    ///
    /// As for [`register`](Self::register).
    pub(super) unsafe fn covering(&self, memory: *const [u8]) -> Result<Arc<Region>> {
        let mut state = self.state.lock();
        let before = state.pooled.range(..=memory.addr()).next_back().map(|(_, region)| region);
        match before.filter(|region| memory.addr() + memory.len() <= region.addresses.end) {
            Some(region) => Ok(region.clone()),
            // SAFETY: the caller keeps the memory.
            None => unsafe { self.register_locked(&mut state, memory, LOCAL_ACCESS) },
        }
    }

    /// Ends the registrations of the pool, which may outlive the endpoint, and refuses any more.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.endpoint = None;
        state.pooled.clear();
    }
}

/// The registrar of a PE's pool. It registers nothing for a provider that has no use for that.
pub(super) struct PoolRegistrar(pub(super) Arc<Registry>);

impl Registrar for PoolRegistrar {
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Box<dyn Send + Sync>> {
        let (registry, memory) = (&self.0, ptr::slice_from_raw_parts(start.as_ptr(), bytes));
        let mut state = registry.domain.demands(FI_MR_LOCAL).then(|| registry.state.lock())?;
        // SAFETY: the caller keeps the memory until the result is dropped, which takes the region out of `pooled`. An
        // operation that shares the region also holds the buffer.
        let region = unsafe { registry.register_locked(&mut state, memory, LOCAL_ACCESS) }.ok()?;
        state.pooled.insert(memory.addr(), region);
        Some(Box::new(PoolRegistration { registry: registry.clone(), start: memory.addr() }))
    }
}

/// Keeps one block's region in its registry.
struct PoolRegistration {
    registry: Arc<Registry>,
    start: usize,
}

impl Drop for PoolRegistration {
    fn drop(&mut self) {
        // The region is closed under the lock, and so before its endpoint.
        let mut state = self.registry.state.lock();
        drop(state.pooled.remove(&self.start));
    }
}
