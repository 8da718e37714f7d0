//! What one PE knows of an array, a group or a nodegroup, apart from its members.

use std::cell::{Cell, OnceCell, RefCell, RefMut};
use std::ops::Add;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_memory::Task;
use serde::{Deserialize, Serialize};

use super::traits::Kind;
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::layout::Layout;
use crate::chare::address::target::JobId;
use crate::encoding::type_hash::TypeHash;
use crate::scheduler::{PackedIndex, Scheduler, Subscription};
use crate::trim::Trim;

/// What a collection's creation says of it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Descriptor {
    pub(crate) layout: Layout,
    pub(crate) kind: Kind,
    /// The type of all its members.
    pub(crate) chare: TypeHash,
    /// Whether it began with a member at every index.
    pub(crate) began_full: bool,
    /// The group that is its map, if it has a custom one.
    pub(crate) map: Option<CollectionId>,
    /// Stands for all the arrays that are bound together with this one. It is the id of the first of them.
    pub(crate) family: CollectionId,
    pub(crate) uses_at_sync: bool,
    /// For a nodegroup, how many contributions the branch has made on all its PEs.
    #[serde(skip)]
    pub(crate) branch_contributions: Option<Arc<AtomicU64>>,
}

/// How far a PE has come with the destruction of a whole collection.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum CollectionLife {
    #[default]
    Alive,
    /// The PE starts nothing new for the collection, but finishes what is under way.
    Sealed,
    /// The collection has no member anywhere, and this record may have no descriptor.
    Destroyed,
}

/// How many messages of some kind one PE, or several, have sent and received.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MessageCounts {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

impl MessageCounts {
    pub(crate) const ONE_SENT: Self = Self { sent: 1, received: 0 };
    pub(crate) const ONE_RECEIVED: Self = Self { sent: 0, received: 1 };
}

impl Add for MessageCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { sent: self.sent + other.sent, received: self.received + other.received }
    }
}

/// One PE's record of a collection. It exists from the first message that mentions the collection, which may
/// overtake the creation.
pub(crate) struct Collection {
    pub(super) job: JobId,
    pub(crate) id: CollectionId,
    /// The place of its state in each [`PerCollection`] of this PE.
    pub(super) slot: Cell<usize>,
    /// The creating PE knows the layout at once, and each other PE when the creation reaches it.
    pub(crate) layout: OnceCell<Layout>,
    descriptor: OnceCell<Descriptor>,
    awaiting_creation: RefCell<Vec<Task>>,
    /// The states of an array that was dormant, until their parts ask for them.
    pub(super) packed: RefCell<PackedStates>,
    pub(crate) life: Cell<CollectionLife>,
    /// Wakes the destruction of a sealed collection when something has happened that it may wait for.
    pub(crate) changed: Subscription,
    /// The members' parts of broadcasts that this PE has queued or sent on, less those that it has delivered. Only the sum
    /// over all PEs means anything.
    pub(crate) detached_calls: Cell<i64>,
    /// The messages of its sections' reductions.
    pub(crate) section_messages: Cell<MessageCounts>,
    /// How many calls wait here because a nodegroup's branch was in use.
    pub(crate) put_off_calls: Cell<usize>,
    /// How many arrays have this group as their map.
    pub(crate) mapped_arrays: Cell<usize>,
}

impl Collection {
    pub(super) fn new(job: JobId, id: CollectionId, slot: usize) -> Self {
        let (layout, descriptor, awaiting_creation, packed) = Default::default();
        let (life, changed, detached_calls, put_off_calls, mapped_arrays) = Default::default();
        Self {
            job,
            id,
            slot: slot.into(),
            layout,
            descriptor,
            awaiting_creation,
            packed,
            life,
            changed,
            detached_calls,
            section_messages: Cell::default(),
            put_off_calls,
            mapped_arrays,
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.life.get() == CollectionLife::Alive
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.life.get() == CollectionLife::Destroyed
    }

    /// Whether its creation has yet to reach this PE.
    pub(crate) fn is_awaited(&self) -> bool {
        !self.is_created() && !self.is_destroyed()
    }

    /// Has the collection's destruction look at it again, if one is under way.
    #[inline]
    pub(crate) fn note_change(&self, scheduler: &Scheduler) {
        if self.life.get() == CollectionLife::Sealed {
            self.changed.notify(scheduler);
        }
    }

    /// Counts a member's part of a broadcast that is not delivered at once, or with -1 one that has been.
    pub(crate) fn count_detached(&self, scheduler: &Scheduler, change: i64) {
        self.detached_calls.update(|count| count + change);
        self.note_change(scheduler);
    }

    #[inline]
    pub(crate) fn member(&self, index: PackedIndex) -> ChareId {
        ChareId { collection: self.id, index }
    }

    pub(crate) fn is_created(&self) -> bool {
        self.descriptor.get().is_some()
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> &Descriptor {
        self.descriptor.get().expect("the collection has been created here")
    }

    /// Sets the descriptor, and returns the tasks that have waited for it. `None` if it is set already.
    pub(super) fn create(&self, descriptor: Descriptor) -> Option<Vec<Task>> {
        _ = self.layout.set(descriptor.layout);
        self.descriptor.set(descriptor).ok().map(|()| self.awaiting_creation.take())
    }

    /// Queues `task` once the collection is created here, or at once if it has been destroyed.
    pub(crate) fn when_created(&self, scheduler: &Scheduler, task: Task) {
        if self.is_awaited() {
            self.awaiting_creation.borrow_mut().push(task)
        } else {
            scheduler.enqueue_system(task)
        }
    }

    /// Takes one part's state out of an array that was dormant.
    pub(crate) fn unpack<T: CollectionState>(&self) -> Option<T> {
        let bytes = std::mem::take(&mut self.packed.borrow_mut()[T::PART as usize]);
        (!bytes.is_empty()).then(|| T::unpack(&bytes))
    }
}

/// The parts that keep some state for each collection.
pub(crate) enum StatefulPart {
    Reductions,
    Broadcasts,
}

/// The state of each [`StatefulPart`] for one array, as a few bytes.
pub(crate) type PackedStates = [Vec<u8>; 2];

/// What one part of a PE keeps for one collection.
pub(crate) trait CollectionState: Default {
    const PART: StatefulPart;

    /// This state as a few bytes, unless something waits in it.
    fn pack(&self) -> Option<Vec<u8>>;

    fn unpack(bytes: &[u8]) -> Self;
}

/// A slot that is free, and that the collection in the last slot moves to.
#[derive(Clone, Copy)]
pub(crate) struct FreedSlot {
    pub(super) slot: usize,
    pub(super) last: usize,
}

/// The state that one part of a PE keeps for each collection.
#[derive(Default)]
pub(crate) struct PerCollection<T>(RefCell<Vec<Option<T>>>);

impl<T: CollectionState> PerCollection<T> {
    /// Borrows the state of all collections, and gives that of one.
    #[inline(always)]
    pub(crate) fn of(&self, collection: &Collection) -> RefMut<'_, T> {
        let slot = collection.slot.get();
        RefMut::filter_map(self.0.borrow_mut(), |all| all.get_mut(slot)?.as_mut())
            .unwrap_or_else(|all| Self::add(all, collection))
    }

    #[cold]
    fn add<'a>(all: RefMut<'a, Vec<Option<T>>>, collection: &Collection) -> RefMut<'a, T> {
        RefMut::map(all, |all| {
            let slot = collection.slot.get();
            all.resize_with(all.len().max(slot + 1), || None);
            all[slot].insert(collection.unpack().unwrap_or_default())
        })
    }

    /// Takes out the state of a collection whose record has been removed.
    pub(crate) fn remove(&self, FreedSlot { slot, last }: FreedSlot) -> Option<T> {
        let mut all = self.0.borrow_mut();
        let moved = (last < all.len()).then(|| all.pop()).flatten().flatten();
        all.trim();
        match all.get_mut(slot) {
            Some(place) => std::mem::replace(place, moved),
            None => moved,
        }
    }
}
