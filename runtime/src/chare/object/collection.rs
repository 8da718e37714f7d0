//! What one PE knows of an array, a group or a nodegroup, apart from its members.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use charmeuse_memory::Task;

use super::traits::Kind;
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::layout::Layout;
use crate::chare::address::target::JobId;
use crate::encoding::type_hash::TypeHash;
use crate::scheduler::{PackedIndex, Scheduler};

/// What a collection's creation says of it.
pub(crate) struct Descriptor {
    pub(crate) layout: Layout,
    pub(crate) kind: Kind,
    /// The type of all its members.
    pub(crate) chare: TypeHash,
    /// Whether it began with a member at every index.
    pub(crate) began_full: bool,
    /// The group that is its map, if it has a custom one.
    pub(crate) map: Option<CollectionId>,
    /// This array and all that are bound together with it, the oldest first.
    pub(crate) bound_arrays: Rc<RefCell<Vec<CollectionId>>>,
    /// For a nodegroup, how many contributions the branch has made on all its PEs.
    pub(crate) branch_contributions: Option<Arc<AtomicU64>>,
}

/// One PE's record of a collection. It exists from the first message that mentions the collection, which may
/// overtake the creation.
pub(crate) struct Collection {
    pub(super) job: JobId,
    pub(crate) id: CollectionId,
    /// The place of its state in each [`PerCollection`] of this PE.
    pub(super) slot: usize,
    /// The creating PE knows the layout at once, and each other PE when the creation reaches it.
    pub(crate) layout: OnceCell<Layout>,
    descriptor: OnceCell<Descriptor>,
    awaiting_creation: RefCell<Vec<Task>>,
}

impl Collection {
    pub(super) fn new(job: JobId, id: CollectionId, slot: usize) -> Self {
        let (layout, descriptor, awaiting_creation) = Default::default();
        Self { job, id, slot, layout, descriptor, awaiting_creation }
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

    pub(super) fn create(&self, scheduler: &Scheduler, descriptor: Descriptor) {
        _ = self.layout.set(descriptor.layout);
        if self.descriptor.set(descriptor).is_err() {
            return scheduler.fail("a collection's creation came twice");
        }
        scheduler.enqueue_all_system(self.awaiting_creation.take());
    }

    /// Queues `task` once the collection is created here.
    pub(crate) fn when_created(&self, scheduler: &Scheduler, task: Task) {
        if self.is_created() {
            scheduler.enqueue_system(task)
        } else {
            self.awaiting_creation.borrow_mut().push(task)
        }
    }

    /// The first answer that `find` has for the element at `index` of this array, or of one bound to it.
    pub(crate) fn find_bound<T>(
        &self,
        index: PackedIndex,
        find: impl FnMut(ChareId) -> Option<T>,
    ) -> Option<T> {
        let arrays = self.descriptor().bound_arrays.borrow();
        arrays.iter().map(|&collection| ChareId { collection, index }).find_map(find)
    }
}

/// The state that one part of a PE keeps for each collection.
#[derive(Default)]
pub(crate) struct PerCollection<T>(RefCell<Vec<T>>);

impl<T: Default> PerCollection<T> {
    /// Borrows the state of all collections, and gives that of one.
    #[inline(always)]
    pub(crate) fn of(&self, collection: &Collection) -> RefMut<'_, T> {
        RefMut::map(self.0.borrow_mut(), |all| {
            if collection.slot < all.len() {
                &mut all[collection.slot]
            } else {
                grow(all, collection.slot)
            }
        })
    }
}

#[cold]
fn grow<T: Default>(all: &mut Vec<T>, slot: usize) -> &mut T {
    all.resize_with(slot + 1, T::default);
    &mut all[slot]
}
