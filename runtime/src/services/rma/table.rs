//! [`SegmentTable`]: the segments that one PE owns, and its route to each segment that it has used.

use std::cell::RefCell;
use std::sync::Arc;

use charmeuse_memory::{SharedWords, WordAccess, WordsCache};
use charmeuse_net::Transport;
use rustc_hash::FxHashMap;

use super::key_cache::{CachedKey, KeyCache, SegmentName};
use crate::chare::address::target::JobId;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::error::{TransferError, TransferErrorKind};

/// How to reach a segment that this PE cannot map.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RemoteRoute {
    /// The provider puts and gets.
    Network,
    /// The segment's owner is asked to.
    Owner,
}

/// Whether a segment is mapped on this PE, with its memory or an access's result if so.
#[derive(Clone)]
pub(super) enum Locality<R> {
    Local(R),
    Remote(RemoteRoute),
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
        routes: RefCell<FxHashMap<SegmentName, Locality<SharedWords>>>,
        slots: RefCell<Vec<OwnedSlot>>,
        vacant: RefCell<Vec<u32>>,
    }
}

/// Makes an access if the segment is mapped here.
#[inline(always)]
#[track_caller]
pub(super) fn try_locally(
    name: SegmentName,
    mut access: WordAccess<'_>,
) -> Result<Locality<u64>, TransferError> {
    let recent = SegmentTable::try_with(
        #[inline(always)]
        |segments| segments?.recent.access(name.cache_index(), &name, &mut access),
    );
    match recent {
        Some(value) => Ok(Locality::Local(value)),
        None => look_up_and_access(name, access),
    }
}

#[inline(never)]
#[track_caller]
fn look_up_and_access(
    name: SegmentName,
    mut access: WordAccess<'_>,
) -> Result<Locality<u64>, TransferError> {
    Ok(match locality_of(name)? {
        Locality::Local(words) => {
            let value =
                words.access(&mut access).ok_or_else(|| beyond_segment(&words, access.span()))?;
            SegmentTable::with(|it| it.recent.insert(name.cache_index(), name, words));
            Locality::Local(value)
        }
        Locality::Remote(route) => Locality::Remote(route),
    })
}

/// The error, counted in bytes, for an access through a pointer that was deserialised from changed
/// bytes and reaches beyond its segment.
#[cold]
pub(super) fn beyond_segment(words: &SharedWords, (at, len): (usize, usize)) -> TransferError {
    let available = size_of_val::<[_]>(words).saturating_sub(at);
    TransferErrorKind::OutOfBounds { len, available }.into()
}

#[track_caller]
pub(super) fn locality_of(name: SegmentName) -> Result<Locality<SharedWords>, TransferError> {
    SegmentTable::with(|segments| {
        if !segments.routes.borrow().contains_key(&name) {
            segments.attach(name)?;
        }
        Ok(segments.routes.borrow()[&name].clone())
    })
}

impl SegmentTable {
    #[cold]
    fn attach(&self, name: SegmentName) -> Result<(), TransferError> {
        let dangling = TransferErrorKind::Dangling { pe: name.owner.0 as usize };
        let CachedKey { key, words } = self.key_cache.find(name).ok_or(dangling)?;
        let attach = || self.scheduler.with_transport(|transport| key.attach(transport));
        let route = if key.has_provider_key() { RemoteRoute::Network } else { RemoteRoute::Owner };
        let words = words.or_else(|| attach().flatten().map(SharedWords::from));
        self.routes
            .borrow_mut()
            .insert(name, words.map_or(Locality::Remote(route), Locality::Local));
        Ok(())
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
        let name = SegmentName {
            job: JobId::of(&self.scheduler.world),
            owner: self.scheduler.me(),
            slot,
            generation: *generation,
        };
        let count = SharedWords::count_for(bytes);
        let issue = |transport: Option<&mut Transport>| {
            self.key_cache.signer.issue(transport, name.id(), count)
        };
        let (key, memory) = self
            .scheduler
            .with_transport(|transport| Ok(issue(Some(transport))))
            .unwrap_or_else(|| issue(None));
        let words = SharedWords::from(memory.unwrap_or_else(|| SharedWords::on_heap(count)));
        self.key_cache.add(name, CachedKey { key: Arc::new(key), words: Some(words.clone()) });
        (name, kept.insert(words).clone())
    }

    /// The memory of one of this PE's own segments, unless it has been released.
    pub(super) fn own(&self, name: SegmentName) -> Option<SharedWords> {
        let slots = self.slots.borrow();
        slots
            .get(name.slot as usize)
            .filter(|slot| slot.generation == name.generation)?
            .words
            .clone()
    }

    pub(super) fn release(&self, name: SegmentName) {
        let slot = &mut self.slots.borrow_mut()[name.slot as usize];
        slot.words = None;
        if let Some(next) = slot.generation.checked_add(1) {
            slot.generation = next;
            self.vacant.borrow_mut().push(name.slot);
        }
        self.scheduler.with_transport(|Transport { endpoint, tables }| {
            tables.segments.inspect(|table| table.release(&mut **endpoint, name.id().serial));
            Ok(())
        });
    }
}
