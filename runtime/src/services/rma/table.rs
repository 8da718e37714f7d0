//! [`SegmentTable`]: the segments that one PE owns, and its route to each segment that it has used.

use std::cell::RefCell;
use std::sync::Arc;

use charmeuse_memory::{SharedWords, WordAccess, WordsCache};
use charmeuse_net::{Endpoint, Segments, Transport};
use rustc_hash::FxHashMap;

use super::key_cache::{CachedKey, KeyCache, SegmentName};
use crate::chare::address::target::JobId;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::error::{TransferError, TransferErrorKind};

/// How a PE reaches a segment.
#[derive(Clone)]
enum SegmentRoute {
    /// The memory is mapped here.
    Mapped(SharedWords),
    /// The provider puts and gets.
    Network,
    /// The segment's owner is asked to.
    Owner,
}

/// One of a PE's slots for its own segments.
#[derive(Default)]
struct OwnedSlot {
    generation: u32,
    /// The memory of the slot's segment, which is kept until every PE has agreed that it is freed.
    words: Option<SharedWords>,
}

part! {
    /// The part of a PE that has its own segments, and its route to each segment that it has used.
    pub(crate) struct SegmentTable {
        uses(pub(super) scheduler: Scheduler) given(pub(super) key_cache: Arc<KeyCache>);
        /// The mapped segments that were used last.
        recent: WordsCache<SegmentName>,
        routes: RefCell<FxHashMap<SegmentName, SegmentRoute>>,
        slots: RefCell<Vec<OwnedSlot>>,
        vacant: RefCell<Vec<u32>>,
    }
}

/// Makes an access if the segment is mapped here, and returns the value that an atomic one has found.
#[inline(always)]
#[track_caller]
pub(super) fn try_locally(
    name: SegmentName,
    mut access: WordAccess<'_>,
) -> Result<Option<u64>, TransferError> {
    let recent = SegmentTable::try_with(
        #[inline(always)]
        |segments| segments?.recent.access(name.cache_index(), &name, &mut access),
    );
    match recent {
        Some(value) => Ok(Some(value)),
        None => look_up_and_access(name, access),
    }
}

#[inline(never)]
#[track_caller]
fn look_up_and_access(
    name: SegmentName,
    mut access: WordAccess<'_>,
) -> Result<Option<u64>, TransferError> {
    let Some(words) = mapped(name)? else { return Ok(None) };
    let value = words.access(&mut access).ok_or_else(|| beyond_segment(&words, access.span()))?;
    SegmentTable::with(|it| it.recent.insert(name.cache_index(), name, words));
    Ok(Some(value))
}

/// The error, counted in bytes, for an access through a pointer that was deserialised from changed
/// bytes and reaches beyond its segment.
#[cold]
pub(super) fn beyond_segment(words: &SharedWords, (at, len): (usize, usize)) -> TransferError {
    let available = size_of_val::<[_]>(words).saturating_sub(at);
    TransferErrorKind::OutOfBounds { len, available }.into()
}

/// The memory of a segment, if this PE can map it.
#[track_caller]
pub(super) fn mapped(name: SegmentName) -> Result<Option<SharedWords>, TransferError> {
    SegmentTable::with(|segments| {
        let known = segments.routes.borrow().get(&name).cloned();
        match known.map_or_else(|| segments.attach(name), Ok)? {
            SegmentRoute::Mapped(words) => Ok(Some(words)),
            SegmentRoute::Network | SegmentRoute::Owner => Ok(None),
        }
    })
}

impl SegmentTable {
    #[cold]
    fn attach(&self, name: SegmentName) -> Result<SegmentRoute, TransferError> {
        let dangling = TransferErrorKind::Dangling { pe: name.owner.0 as usize };
        let CachedKey { key, words } = self.key_cache.find(name).ok_or(dangling)?;
        let attach = || self.scheduler.with_transport(|transport| key.attach(transport));
        let route = match words.or_else(|| attach().flatten().map(SharedWords::from)) {
            Some(words) => SegmentRoute::Mapped(words),
            None if key.has_provider_key() => SegmentRoute::Network,
            None => SegmentRoute::Owner,
        };
        self.routes.borrow_mut().insert(name, route.clone());
        Ok(route)
    }

    /// Whether the provider makes the puts and gets of a segment that this PE has found not to be [`mapped`].
    pub(super) fn is_on_network(&self, name: SegmentName) -> bool {
        matches!(self.routes.borrow().get(&name), Some(SegmentRoute::Network))
    }

    /// Uses the provider's table of segments, if there is one. A failure ends the job.
    pub(super) fn with_provider<T>(
        &self,
        work: impl FnOnce(&dyn Segments, &mut dyn Endpoint) -> charmeuse_net::Result<T>,
    ) -> Option<T> {
        self.scheduler.with_transport(|it| {
            it.tables.segments.map(|table| work(table, &mut *it.endpoint)).transpose()
        })?
    }

    /// Refuses further accesses from this PE to a segment that is being freed.
    pub(super) fn forget(&self, name: SegmentName) {
        self.key_cache.mark_freed(name);
        self.recent.remove(name.cache_index());
        self.routes.borrow_mut().remove(&name);
    }

    pub(super) fn allocate(&self, bytes: usize) -> (SegmentName, SharedWords) {
        let slots = &mut *self.slots.borrow_mut();
        let slot = self.vacant.borrow_mut().pop().unwrap_or_else(|| {
            slots.push(OwnedSlot::default());
            (slots.len() - 1).try_into().expect("under 2^32 segments")
        });
        let OwnedSlot { generation, words: kept } = &mut slots[slot as usize];
        let (job, owner) = (JobId::of(&self.scheduler.world), self.scheduler.me());
        let name = SegmentName { job, owner, slot, generation: *generation };
        let (count, signer) = (SharedWords::count_for(bytes), &self.key_cache.signer);
        let issue = |transport: Option<&mut Transport>| signer.issue(transport, name.id(), count);
        let issued = self.scheduler.with_transport(|transport| Ok(issue(Some(transport))));
        let (key, memory) = issued.unwrap_or_else(|| issue(None));
        let words = SharedWords::from(memory.unwrap_or_else(|| SharedWords::on_heap(count)));
        self.key_cache.add(name, CachedKey { key: Arc::new(key), words: Some(words.clone()) });
        (name, kept.insert(words).clone())
    }

    /// The memory of one of this PE's own segments, unless it has been released.
    pub(super) fn own(&self, name: SegmentName) -> Option<SharedWords> {
        let slots = self.slots.borrow();
        let slot = slots.get(name.slot as usize).filter(|it| it.generation == name.generation)?;
        slot.words.clone()
    }

    pub(super) fn release(&self, name: SegmentName) {
        let slot = &mut self.slots.borrow_mut()[name.slot as usize];
        slot.words = None;
        if let Some(next) = slot.generation.checked_add(1) {
            slot.generation = next;
            self.vacant.borrow_mut().push(name.slot);
        }
        self.with_provider(|table, endpoint| {
            table.release(endpoint, name.id().serial);
            Ok(())
        });
    }
}
