//! [`SegmentTable`]: the segments that one PE owns, and its route to each segment that it has used.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use charmeuse_memory::{SharedWords, WordAccess, WordsCache};
use charmeuse_net::{Attachment, Endpoint, Segments, Transport};
use rustc_hash::FxHashMap;

use super::key_cache::{CachedKey, KeyCache, SegmentName};
use crate::chare::address::target::JobId;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::error::{TransferError, TransferErrorKind};
use crate::trim::Trim;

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

part! {
    /// The part of a PE that has its own segments, and its route to each segment that it has used.
    pub(crate) struct SegmentTable {
        uses(pub(super) scheduler: Scheduler) given(pub(super) key_cache: Arc<KeyCache>);
        /// The mapped segments that were used last.
        recent: WordsCache<SegmentName>,
        routes: RefCell<FxHashMap<SegmentName, SegmentRoute>>,
        /// The memory of this PE's segments, each of which is kept until every PE has agreed that it is freed.
        own: RefCell<FxHashMap<SegmentName, SharedWords>>,
        slots_made: Cell<u32>,
        /// The slots that have no segment, each with the generation of its next.
        vacant: RefCell<Vec<(u32, u32)>>,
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
        let CachedKey { key, words } =
            self.key_cache.find(name).ok_or_else(|| self.why_unknown(name))?;
        let attach = || self.scheduler.with_transport(|transport| key.attach(transport));
        let route = match words.is_none().then(attach).flatten() {
            Some(Attachment::Mapped(memory)) => SegmentRoute::Mapped(memory.into()),
            Some(Attachment::Network) => SegmentRoute::Network,
            Some(Attachment::Owner) | None => {
                words.map_or(SegmentRoute::Owner, SegmentRoute::Mapped)
            }
        };
        self.routes.borrow_mut().insert(name, route.clone());
        Ok(route)
    }

    /// Says why this process has no key for a segment.
    fn why_unknown(&self, name: SegmentName) -> TransferErrorKind {
        let pe = name.owner.0 as usize;
        if name.job != JobId::of(&self.scheduler.world) {
            TransferErrorKind::OtherJob { pe }
        } else if self.key_cache.was_freed(name) {
            TransferErrorKind::Dangling { pe }
        } else {
            TransferErrorKind::NoKey { pe }
        }
    }

    /// Whether the provider makes the puts and gets of a segment that this PE has found not to be [`mapped`].
    pub(super) fn is_on_network(&self, name: SegmentName) -> bool {
        matches!(self.routes.borrow().get(&name), Some(SegmentRoute::Network))
    }

    /// Uses the network's table of segments, if there is one. A failure ends the job.
    pub(super) fn with_provider<T>(
        &self,
        work: impl FnOnce(&dyn Segments, &mut dyn Endpoint) -> charmeuse_net::Result<T>,
    ) -> Option<T> {
        self.scheduler.with_transport(|it| {
            it.segments().map(|(table, endpoint)| work(table, endpoint)).transpose()
        })?
    }

    /// Refuses further accesses from this PE to a segment that is being freed.
    pub(super) fn forget(&self, name: SegmentName) {
        self.key_cache.mark_freed(name);
        self.recent.remove(name.cache_index());
        self.routes.borrow_mut().remove(&name);
        self.routes.borrow_mut().trim();
    }

    pub(super) fn allocate(&self, bytes: usize) -> (SegmentName, SharedWords) {
        let (slot, generation) = self.vacant.borrow_mut().pop().unwrap_or_else(|| {
            let next = self.slots_made.get().checked_add(1).expect("under 2^32 segments");
            (self.slots_made.replace(next), 0)
        });
        let (job, owner) = (JobId::of(&self.scheduler.world), self.scheduler.me());
        let name = SegmentName { job, owner, slot, generation };
        let (count, signer) = (SharedWords::count_for(bytes), &self.key_cache.signer);
        let issue = |transport: Option<&mut Transport>| signer.issue(transport, name.id(), count);
        let issued = self.scheduler.with_transport(|transport| Ok(issue(Some(transport))));
        let (key, memory) = issued.unwrap_or_else(|| issue(None));
        let words = SharedWords::from(memory.unwrap_or_else(|| SharedWords::on_heap(count)));
        self.key_cache.add(name, CachedKey { key: Arc::new(key), words: Some(words.clone()) });
        self.own.borrow_mut().insert(name, words.clone());
        (name, words)
    }

    /// The memory of one of this PE's own segments, unless it has been released.
    pub(super) fn own(&self, name: SegmentName) -> Option<SharedWords> {
        self.own.borrow().get(&name).cloned()
    }

    pub(super) fn release(&self, name: SegmentName) {
        self.own.borrow_mut().remove(&name);
        self.own.borrow_mut().trim();
        self.vacant
            .borrow_mut()
            .extend(name.generation.checked_add(1).map(|next| (name.slot, next)));
        self.scheduler.with_transport(|transport| {
            transport.release(name.id().serial);
            Ok(())
        });
    }
}
