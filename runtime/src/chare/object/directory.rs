//! [`Directory`]: the chares and collections on one PE.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::cell::{ChareCell, ChareGuard};
use super::collection::{Collection, CollectionLife, Descriptor, FreedSlot, PackedStates};
use super::cx::{AnyChare, Cx};
use super::dormant::{DormantArray, DormantArrays};
use super::members::{Members, TooLarge};
use super::outcome;
use super::population::Population;
use super::record::ChareRecord;
use super::runner::Runner;
use super::traits::{Chare, Kind};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::index::ArrayIndex;
use crate::chare::address::layout::{Grid, Layout, Share};
use crate::chare::address::target::JobId;
use crate::encoding::type_hash::TypeHash;
use crate::protocol::location::ChareKey;
use crate::scheduler::blame::blame;
use crate::scheduler::{PackedIndex, Scheduler, Subscription, part};
use crate::trim::Trim;

/// Why an element has no home.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HomeError {
    #[error("its index is out of range")]
    OutOfRange,
    #[error("its array's map is not at hand")]
    MapInUse,
    #[error("its collection has been destroyed")]
    Destroyed,
    #[error("its array's map puts it on PE {home}, but the job has {pes}")]
    NoSuchPe { home: usize, pes: u32 },
}

/// For each type of chare, its name and the function that shows its indices.
pub(crate) type ChareNames = FxHashMap<TypeHash, (&'static str, fn(PackedIndex) -> String)>;

/// A collection's id and its slot. At first no collection has that slot.
#[derive(Clone, Copy)]
struct Recent(CollectionId, usize);

impl Default for Recent {
    fn default() -> Self {
        Self(CollectionId::default(), usize::MAX)
    }
}

part! {
    /// The part of a PE that owns its chares, and finds them by their ids.
    pub(crate) struct Directory {
        uses(scheduler: Scheduler, runner: Runner, population: Population) given(names: Arc<ChareNames>);
        /// The singletons, by their creators and serial numbers.
        singletons: RefCell<FxHashMap<(PeId, u64), Rc<dyn AnyChare>>>,
        collections: RefCell<FxHashMap<CollectionId, Rc<Collection>>>,
        dormant: RefCell<DormantArrays>,
        /// The [ordinals](CollectionId::ordinal) of the destroyed collections, which mostly form a few runs.
        destroyed: RefCell<RangeSet<u64>>,
        /// The last serial number from before a restart. A collection up to that which has not been restored is destroyed.
        pub(crate) last_saved: Cell<u32>,
        /// A pair of a [family](Descriptor::family) and an id for each created collection that has a record here.
        families: RefCell<BTreeSet<(CollectionId, CollectionId)>>,
        /// The collections that may have nothing here, whose records the next sweep tries to drop.
        pub(crate) sweep_candidates: RefCell<BTreeSet<CollectionId>>,
        /// `sweep_due` is notified when there are more candidates than this.
        pub(crate) sweep_threshold: Cell<usize>,
        pub(crate) sweep_due: Subscription,
        /// The members of each collection, by its slot.
        members: RefCell<Vec<Members>>,
        /// The collection that a message was last for, as most are.
        recent: Cell<Recent>,
        /// The array whose layout was last asked for.
        recent_layout: Cell<Option<(CollectionId, Layout)>>,
        /// The collections that the main chares have created are constructed, so messages may be delivered.
        pub(crate) is_open: Cell<bool>,
    }
}

impl Directory {
    /// This PE's record of a collection, which is made if there is none.
    pub(crate) fn collection(&self, id: CollectionId) -> Rc<Collection> {
        let known = self.collections.borrow().get(&id).cloned();
        known.unwrap_or_else(|| self.add_collection(id))
    }

    #[cold]
    fn add_collection(&self, id: CollectionId) -> Rc<Collection> {
        let (slot, dormant) = (self.members.borrow().len(), self.dormant.borrow_mut().remove(id));
        self.families.borrow_mut().extend(dormant.as_ref().map(|it| (it.descriptor.family, id)));
        let collection = Rc::new(self.new_record(id, slot, dormant));
        self.members.borrow_mut().push(Members::of(id));
        self.collections.borrow_mut().insert(id, collection.clone());
        self.add_sweep_candidate(id);
        collection
    }

    /// The name of a type of chare.
    pub(crate) fn name_of(&self, chare: TypeHash) -> &'static str {
        self.names[&chare].0
    }

    fn new_record(
        &self,
        id: CollectionId,
        slot: usize,
        dormant: Option<DormantArray>,
    ) -> Collection {
        let collection = Collection::new(JobId::of(&self.scheduler.world), id, slot);
        if let Some(DormantArray { descriptor, detached_calls, section_messages, states }) = dormant
        {
            collection.create(descriptor);
            collection.detached_calls.set(detached_calls);
            collection.section_messages.set(section_messages);
            collection.packed.replace(states);
        } else if (1..=self.last_saved.get()).contains(&id.serial)
            || self.destroyed.borrow().contains(&id.ordinal())
        {
            collection.life.set(CollectionLife::Destroyed);
        }
        collection
    }

    /// Remembers a collection as destroyed. Its record goes with the next sweep.
    pub(crate) fn set_destroyed(&self, collection: &Collection) {
        collection.life.set(CollectionLife::Destroyed);
        self.destroyed.borrow_mut().insert(collection.id.ordinal()..collection.id.ordinal() + 1);
        self.recent_layout.take();
        self.add_sweep_candidate(collection.id);
    }

    /// Tells whether this PE may start something new for a collection. If not, the job ends with the `refusal`, which
    /// is to be followed by "has been destroyed".
    pub(crate) fn check_alive(
        &self,
        collection: &Collection,
        refusal: impl FnOnce() -> String,
    ) -> bool {
        if !collection.is_alive() {
            self.refuse(&format!("{} has been destroyed", refusal()));
        }
        collection.is_alive()
    }

    #[cold]
    fn refuse(&self, cause: &str) {
        ChareRecord::with_running(|running| match running {
            Some(caller) => self.scheduler.fail_at(caller.site(), cause),
            None => self.scheduler.fail(cause),
        });
    }

    /// The collections that have a record here, which the dormant arrays do not.
    pub(crate) fn collections(&self) -> Vec<Rc<Collection>> {
        self.collections.borrow().values().cloned().collect()
    }

    /// Shows each dormant array as a record that has no slot, and leaves it dormant.
    pub(crate) fn visit_dormant(&self, mut visit: impl FnMut(&Collection)) {
        for (id, array) in self.dormant.borrow().iter() {
            visit(&self.new_record(id, usize::MAX, Some(array)));
        }
    }

    /// Notes that a collection may have nothing left on this PE.
    pub(crate) fn add_sweep_candidate(&self, id: CollectionId) {
        let mut candidates = self.sweep_candidates.borrow_mut();
        if candidates.insert(id) && candidates.len() > self.sweep_threshold.get() {
            self.sweep_due.notify(&self.scheduler);
        }
    }

    pub(crate) fn has_members(&self, collection: &Collection) -> bool {
        !self.members.borrow()[collection.slot.get()].is_empty()
    }

    /// Makes an array without members dormant, unless its record is in use.
    pub(crate) fn make_dormant(
        &self,
        array: Rc<Collection>,
        states: PackedStates,
    ) -> Option<FreedSlot> {
        let (id, descriptor, detached_calls) =
            (array.id, array.descriptor().clone(), array.detached_calls.get());
        let dormant = DormantArray {
            descriptor,
            detached_calls,
            section_messages: array.section_messages.get(),
            states,
        };
        let freed = self.remove_collection(array)?;
        self.dormant.borrow_mut().insert(id, &dormant);
        Some(freed)
    }

    /// Drops the record of a collection without members, unless someone but the directory and the caller still
    /// holds it, and so may use its slot.
    pub(crate) fn remove_collection(&self, collection: Rc<Collection>) -> Option<FreedSlot> {
        if Rc::strong_count(&collection) > 2 {
            return None;
        }
        let (mut all, mut members) = (self.collections.borrow_mut(), self.members.borrow_mut());
        let (slot, last) = (collection.slot.get(), members.len() - 1);
        all[&members[last].collection].slot.set(slot);
        members.swap_remove(slot);
        all.remove(&collection.id);
        members.trim();
        all.trim();
        if collection.is_created() {
            self.families.borrow_mut().remove(&(collection.descriptor().family, collection.id));
        }
        self.recent.take();
        Some(FreedSlot { slot, last })
    }

    /// Calls `find` with `element`'s index in its own array and in each one bound to that, until it returns `Some`.
    /// Dormant arrays are skipped. `element` must name an array that is not dormant, or else the
    /// [family](Descriptor::family).
    pub(crate) fn find_bound<T>(
        &self,
        ChareId { collection, index }: ChareId,
        find: impl FnMut(ChareId) -> Option<T>,
    ) -> Option<T> {
        let array =
            self.collections.borrow().get(&collection).filter(|it| it.is_created()).cloned();
        let (family, all) =
            (array.map_or(collection, |it| it.descriptor().family), self.families.borrow());
        let arrays = all.range((family, CollectionId::default())..).take_while(|it| it.0 == family);
        arrays.map(|&(_, collection)| ChareId { collection, index }).find_map(find)
    }

    /// Queues `task` once a collection is created here.
    pub(crate) fn when_created(&self, id: CollectionId, task: Task) {
        self.collection(id).when_created(&self.scheduler, task);
    }

    /// Opens a collection for its members to be constructed. One that begins full gets room for this PE's share.
    pub(crate) fn create(
        &self,
        id: CollectionId,
        descriptor: Descriptor,
    ) -> Result<Rc<Collection>, TooLarge> {
        let (Descriptor { layout, began_full, kind, .. }, collection) =
            (&descriptor, self.collection(id));
        let share = if *began_full && *kind != Kind::NodeGroup {
            layout.share(self.scheduler.me())
        } else {
            Share::default()
        };
        self.members.borrow_mut()[collection.slot.get()].reserve(layout.indices.grid, share)?;
        self.families.borrow_mut().insert((descriptor.family, id));
        match collection.create(descriptor) {
            Some(waiting) => self.scheduler.enqueue_all_system(waiting),
            None => self.scheduler.fail("a collection's creation came twice"),
        }
        Ok(collection)
    }

    /// Calls `work` with the layout of an array, if this PE knows that yet.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn with_layout<R>(
        &self,
        id: CollectionId,
        work: impl FnOnce(&Layout) -> R,
    ) -> Option<R> {
        match self.recent_layout.get() {
            Some((recent, layout)) if recent.is(id) => Some(work(&layout)),
            _ => self.load_layout(id).as_ref().map(work),
        }
    }

    #[inline(never)]
    fn load_layout(&self, id: CollectionId) -> Option<Layout> {
        let array = self.collection(id);
        let layout = *array.layout.get().filter(|_| !array.is_destroyed())?;
        self.recent_layout.set(Some((id, layout)));
        Some(layout)
    }

    /// The home of a singleton, or of a member of a collection that has been created here.
    pub(crate) fn home(&self, chare: ChareId) -> Result<PeId, HomeError> {
        let (me, pes) = (self.scheduler.me(), self.scheduler.world.pe_count());
        if chare.collection.is_singletons() {
            // A restart may have fewer PEs.
            return Ok(PeId(chare.collection.creator.0 % pes));
        }
        let collection = self.collection(chare.collection);
        if collection.is_destroyed() {
            return Err(HomeError::Destroyed);
        }
        let Descriptor { layout, map, .. } = collection.descriptor();
        let Some(map) = *map else { return layout.home(chare.index).ok_or(HomeError::OutOfRange) };
        let branch = self.get(ChareId { collection: map, index: u64::from(me.0).into() });
        let branch = branch.ok_or(HomeError::MapInUse)?;
        let culprit = || {
            let (name, show_index) = self.names[&collection.descriptor().chare];
            format!(
                "chare {}, as it placed {name}{}",
                branch.record().site().chare(),
                show_index(chare.index)
            )
        };
        let home = blame(culprit, || branch.place(chare.index)).ok_or(HomeError::MapInUse)?;
        (home < pes as usize).then_some(PeId(home as u32)).ok_or(HomeError::NoSuchPe { home, pes })
    }

    /// Where to send for a member whose address has no hint. `None` if its collection is not known here yet, or is destroyed.
    /// If a custom map cannot say now, this PE gets the message and asks again.
    #[inline(never)]
    pub(crate) fn first_stop(&self, collection: CollectionId, index: PackedIndex) -> Option<PeId> {
        let by_map = || self.home(ChareId { collection, index }).unwrap_or(self.scheduler.me());
        let home = self.with_layout(collection, |layout| layout.home(index)).flatten();
        let is_known = |it: Rc<Collection>| it.is_created() && !it.is_destroyed();
        home.or_else(|| is_known(self.collection(collection)).then(by_map))
    }

    pub(crate) fn get(&self, chare: ChareId) -> Option<Rc<dyn AnyChare>> {
        match chare.as_singleton() {
            Some(singleton) => self.singletons.borrow().get(&singleton).cloned(),
            None => {
                let slot = self.collections.borrow().get(&chare.collection)?.slot.get();
                self.members.borrow()[slot].get(chare.index).cloned()
            }
        }
    }

    /// As [`get`](Self::get), for a message: nothing is found before the directory [is open](Self::is_open).
    #[inline]
    pub(crate) fn find(&self, chare: ChareId) -> Option<Rc<dyn AnyChare>> {
        self.find_by(chare, |grid| grid.position(chare.index))
    }

    /// As [`find`](Self::find), for a chare that is expected to be a `C`. It may be of a derived type.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn find_as<C: Chare>(&self, chare: ChareId) -> Option<Rc<dyn AnyChare>> {
        self.find_by(chare, |grid| grid.position_in(C::Index::RANK, chare.index))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn find_by(
        &self,
        chare: ChareId,
        position: impl FnOnce(&Grid) -> Option<u64>,
    ) -> Option<Rc<dyn AnyChare>> {
        let Recent(id, slot) = self.recent.get();
        if id.is(chare.collection)
            && let Some(members) = self.members.borrow().get(slot)
        {
            return members.get_at(chare.index, position(&members.grid)).cloned();
        }
        self.look_up(chare.collection, chare.index)
    }

    /// Takes the id in parts, which keeps the caller's in registers.
    #[inline(never)]
    fn look_up(&self, collection: CollectionId, index: PackedIndex) -> Option<Rc<dyn AnyChare>> {
        if !self.is_open.get() {
            return None;
        }
        if collection.is_singletons() {
            return self.singletons.borrow().get(&(collection.creator, index.low)).cloned();
        }
        let slot = self.collection(collection).slot.get();
        self.recent.set(Recent(collection, slot));
        self.members.borrow()[slot].get(index).cloned()
    }

    /// A handle to a running chare that can outlive its method.
    pub(crate) fn share<C: Chare>(&self, cx: &Cx<C>) -> Rc<Cx<C>> {
        self.get(cx.record.id).and_then(Cx::of).expect("a running chare is in the directory")
    }

    /// Constructs a chare. It is in the directory first, so that a borrow of it meanwhile is seen to be a
    /// re-entry. `then` runs before the chare can leave.
    #[inline]
    pub(crate) fn construct<C: Chare>(
        &self,
        record: ChareRecord,
        constructor: impl FnOnce(&Cx<C>) -> outcome::Result<C>,
        then: impl FnOnce(&ChareRecord),
    ) {
        let cx = Rc::new(Cx { record, cell: ChareCell::vacant() });
        self.insert(cx.clone());
        if let Some(chare) =
            self.runner.run(&cx.record, cx.record.method.get(), || constructor(&cx))
        {
            then(&cx.record);
            cx.release(ChareGuard::Own(Box::new(chare)));
        }
    }

    #[inline]
    pub(crate) fn insert(&self, chare: Rc<dyn AnyChare>) {
        let id = chare.record().id;
        match id.as_singleton() {
            Some(singleton) => _ = self.singletons.borrow_mut().insert(singleton, chare),
            None => self.insert_member(chare),
        }
    }

    #[inline(never)]
    fn insert_member(&self, member: Rc<dyn AnyChare>) {
        let (collection, index) = (member.record().member_of(), member.record().id.index);
        self.population.count_participant(collection.descriptor(), 1);
        collection.note_change(&self.scheduler);
        let slot = collection.slot.get();
        self.members.borrow_mut()[slot].insert(index, member);
    }

    #[inline]
    pub(crate) fn remove(&self, chare: ChareId) -> Option<Rc<dyn AnyChare>> {
        match chare.as_singleton() {
            Some(singleton) => self.singletons.borrow_mut().remove(&singleton),
            None => self.remove_member(chare),
        }
    }

    #[inline(never)]
    fn remove_member(&self, id: ChareId) -> Option<Rc<dyn AnyChare>> {
        let collection = self.collection(id.collection);
        let member = self.members.borrow_mut()[collection.slot.get()].remove(id.index)?;
        self.population.count_participant(collection.descriptor(), -1);
        if !self.has_members(&collection) {
            self.add_sweep_candidate(collection.id);
        }
        Some(member)
    }

    /// The members that a collection has here now, and still has at their turn. Nothing is kept borrowed, but the
    /// iterator must be done with before this is called again for the same collection.
    #[inline]
    pub(crate) fn members(&self, id: CollectionId) -> impl Iterator<Item = Rc<dyn AnyChare>> {
        let slot = self.collection(id).slot.get();
        self.members.borrow_mut()[slot].trim();
        let mut place = 0;
        let mut sparse =
            Vec::from_iter(self.members.borrow()[slot].sparse.iter().cloned()).into_iter();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let all = self.members.borrow();
                while let Some(member) = all[slot].dense.get(place) {
                    place += 1;
                    if let Some(member) = member {
                        return Some(member.clone());
                    }
                }
                drop(all);
                sparse.find(|member| !member.record().is_gone())
            },
        )
    }

    pub(crate) fn visit(&self, mut visit: impl FnMut(&dyn AnyChare)) {
        self.singletons.borrow().values().for_each(|chare| visit(&**chare));
        for collection in self.collections() {
            self.members(collection.id).for_each(|member| visit(&*member));
        }
    }

    /// Takes all chares out, at the end of the job.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = Rc<dyn AnyChare>> + use<> {
        let members = Vec::from_iter(
            self.members
                .borrow_mut()
                .iter_mut()
                .map(|it| std::mem::replace(it, Members::of(it.collection))),
        );
        let members =
            members.into_iter().flat_map(|it| it.dense.into_iter().flatten().chain(it.sparse));
        self.singletons.take().into_values().chain(members)
    }

    pub(crate) fn trim(&self) {
        self.singletons.borrow_mut().trim();
    }
}
