//! The segments that one PE owns, and its way to each that it has used.

use std::cell::RefCell;
use std::sync::Arc;

use charmeuse_memory::{SharedWords, WordAccess, WordsCache};
use charmeuse_net::Transport;
use rustc_hash::FxHashMap;

use super::atlas::{Atlas, Chart, Name};
use crate::chare::address::target::JobId;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::error::{TransferError, TransferErrorKind};

/// How to reach a segment that this PE cannot map.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Far {
    /// By the provider's puts and gets.
    Network,
    /// By requests to its owner.
    Owner,
}

#[derive(Clone)]
pub(super) enum Outcome<R> {
    Local(R),
    Far(Far),
}

#[derive(Default)]
struct Slot {
    generation: u32,
    /// Until every PE has answered the segment's retirement.
    words: Option<SharedWords>,
}

part! {
/// The part of a PE that has its own segments, and its way to each that it has used.
pub(crate) struct Reach {
uses(pub(super) scheduler: Scheduler) given(pub(super) atlas: Arc<Atlas>);
    /// Those of the mapped ones that were used last.
    recent: WordsCache<Name>,
    ways: RefCell<FxHashMap<Name, Outcome<SharedWords>>>,
    slots: RefCell<Vec<Slot>>,
    vacant: RefCell<Vec<u32>>,
}
}

/// Makes an access if the segment is mapped here.
#[inline(always)]
#[track_caller]
pub(super) fn locally(
    name: Name,
    mut access: WordAccess<'_>,
) -> Result<Outcome<u64>, TransferError> {
    let recent = Reach::try_with(
        #[inline(always)]
        |segments| segments?.recent.access(name.place(), &name, &mut access),
    );
    match recent {
        Some(value) => Ok(Outcome::Local(value)),
        None => by_search(name, access),
    }
}

#[inline(never)]
#[track_caller]
fn by_search(name: Name, mut access: WordAccess<'_>) -> Result<Outcome<u64>, TransferError> {
    Ok(match mapping(name)? {
        Outcome::Local(words) => {
            let value =
                words.access(&mut access).ok_or_else(|| beyond_segment(&words, access.span()))?;
            Reach::with(|it| it.recent.insert(name.place(), name, words));
            Outcome::Local(value)
        }
        Outcome::Far(far) => Outcome::Far(far),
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
pub(super) fn mapping(name: Name) -> Result<Outcome<SharedWords>, TransferError> {
    Reach::with(|segments| {
        if !segments.ways.borrow().contains_key(&name) {
            segments.attach(name)?;
        }
        Ok(segments.ways.borrow()[&name].clone())
    })
}

impl Reach {
    #[cold]
    fn attach(&self, name: Name) -> Result<(), TransferError> {
        let dangling = TransferErrorKind::Dangling { pe: name.owner.0 as usize };
        let Chart { deed, words } = self.atlas.find(name).ok_or(dangling)?;
        let attach = || self.scheduler.with_transport(|link| deed.attach(link));
        let far = if deed.has_provider_key() { Far::Network } else { Far::Owner };
        let words = words.or_else(|| attach().flatten().map(SharedWords::from));
        self.ways.borrow_mut().insert(name, words.map_or(Outcome::Far(far), Outcome::Local));
        Ok(())
    }

    /// Refuses further accesses from this PE.
    pub(super) fn forget(&self, name: Name) {
        self.atlas.retire(name);
        self.recent.remove(name.place());
        self.ways.borrow_mut().remove(&name);
    }

    pub(super) fn allocate(&self, bytes: usize) -> (Name, SharedWords) {
        let slots = &mut *self.slots.borrow_mut();
        let slot = self.vacant.borrow_mut().pop().unwrap_or_else(|| {
            slots.push(Slot::default());
            (slots.len() - 1).try_into().expect("under 2^32 segments")
        });
        let Slot { generation, words: kept } = &mut slots[slot as usize];
        let name = Name {
            job: JobId::of(&self.scheduler.world),
            owner: self.scheduler.me(),
            slot,
            generation: *generation,
        };
        let count = SharedWords::count_for(bytes);
        let issue = |link: Option<&mut Transport>| self.atlas.notary.issue(link, name.id(), count);
        let (deed, memory) = self
            .scheduler
            .with_transport(|link| Ok(issue(Some(link))))
            .unwrap_or_else(|| issue(None));
        let words = SharedWords::from(memory.unwrap_or_else(|| SharedWords::on_heap(count)));
        self.atlas.add(name, Chart { deed: Arc::new(deed), words: Some(words.clone()) });
        (name, kept.insert(words).clone())
    }

    /// A segment of this PE's that has not been released.
    pub(super) fn own(&self, name: Name) -> Option<SharedWords> {
        let slots = self.slots.borrow();
        slots
            .get(name.slot as usize)
            .filter(|slot| slot.generation == name.generation)?
            .words
            .clone()
    }

    pub(super) fn release(&self, name: Name) {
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
