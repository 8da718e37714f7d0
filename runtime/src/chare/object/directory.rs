//! [`Directory`]: the chares and collections on one PE.

use std::cell::{Cell, RefCell, RefMut};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::cell::{ChareCell, ChareGuard};
use super::collection::{Collection, Descriptor};
use super::cx::{AnyChare, Cx};
use super::outcome;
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
use crate::scheduler::{PackedIndex, Scheduler, part};
use crate::trim::{Trim, is_roomy};

/// Why an element has no home.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HomeError {
    #[error("its index is out of range")]
    OutOfRange,
    #[error("its array's map is not at hand")]
    MapInUse,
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
        uses(scheduler: Scheduler, runner: Runner) given(names: Arc<ChareNames>);
        /// The singletons, by their creators and serial numbers.
        singletons: RefCell<FxHashMap<(PeId, u64), Rc<dyn AnyChare>>>,
        collections: RefCell<FxHashMap<CollectionId, Rc<Collection>>>,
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
    pub(crate) fn collection(&self, id: CollectionId) -> Rc<Collection> {
        let new = || {
            let mut members = self.members.borrow_mut();
            members.push(Members::default());
            Rc::new(Collection::new(JobId::of(&self.scheduler.world), id, members.len() - 1))
        };
        self.collections.borrow_mut().entry(id).or_insert_with(new).clone()
    }

    fn members_mut(&self, id: CollectionId) -> RefMut<'_, Members> {
        let slot = self.collection(id).slot;
        RefMut::map(self.members.borrow_mut(), |members| &mut members[slot])
    }

    /// The name of a type of chare.
    pub(crate) fn name_of(&self, chare: TypeHash) -> &'static str {
        self.names[&chare].0
    }

    pub(crate) fn collections(&self) -> Vec<Rc<Collection>> {
        self.collections.borrow().values().cloned().collect()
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
        *self.members_mut(id) = Members::with_room(layout.indices.grid, share)?;
        descriptor.bound_arrays.borrow_mut().push(id);
        collection.create(&self.scheduler, descriptor);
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
        let layout = *self.collections.borrow().get(&id)?.layout.get()?;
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

    /// Where to send for a member whose address has no hint. `None` if its collection is not known here yet.
    /// If a custom map cannot say now, this PE gets the message and asks again.
    #[inline(never)]
    pub(crate) fn first_stop(&self, collection: CollectionId, index: PackedIndex) -> Option<PeId> {
        let by_map = || self.home(ChareId { collection, index }).unwrap_or(self.scheduler.me());
        let home = self.with_layout(collection, |layout| layout.home(index)).flatten();
        home.or_else(|| self.collection(collection).is_created().then(by_map))
    }

    pub(crate) fn get(&self, chare: ChareId) -> Option<Rc<dyn AnyChare>> {
        match chare.as_singleton() {
            Some(singleton) => self.singletons.borrow().get(&singleton).cloned(),
            None => {
                let slot = self.collections.borrow().get(&chare.collection)?.slot;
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
        let slot = self.collection(collection).slot;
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
            None => self.members_mut(id.collection).insert(id.index, chare),
        }
    }

    #[inline]
    pub(crate) fn remove(&self, chare: ChareId) -> Option<Rc<dyn AnyChare>> {
        match chare.as_singleton() {
            Some(singleton) => self.singletons.borrow_mut().remove(&singleton),
            None => self.members_mut(chare.collection).remove(chare.index),
        }
    }

    /// The members that a collection has here now, and still has at their turn. Nothing is kept borrowed.
    #[inline]
    pub(crate) fn members(&self, id: CollectionId) -> impl Iterator<Item = Rc<dyn AnyChare>> {
        let slot = self.collection(id).slot;
        let mut dense = 0..self.members.borrow()[slot].dense.len();
        let mut sparse =
            Vec::from_iter(self.members.borrow()[slot].sparse.iter().cloned()).into_iter();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let all = self.members.borrow();
                for place in &mut dense {
                    if let Some(member) = &all[slot].dense[place] {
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
        let members = Vec::from_iter(self.members.borrow_mut().iter_mut().map(std::mem::take));
        let members =
            members.into_iter().flat_map(|it| it.dense.into_iter().flatten().chain(it.sparse));
        self.singletons.take().into_values().chain(members)
    }

    pub(crate) fn trim(&self) {
        self.singletons.borrow_mut().trim();
    }
}

/// The error for an array whose share on one PE cannot be allocated.
#[derive(Debug, thiserror::Error)]
#[error("{0} elements do not fit one PE's memory")]
pub(crate) struct TooLarge(u64);

/// A collection's members on one PE.
#[derive(Default)]
struct Members {
    grid: Grid,
    /// The positions that have a place in `dense`.
    share: Share,
    dense: Vec<Option<Rc<dyn AnyChare>>>,
    /// The other members. Each knows its own index, which a map would store again.
    sparse: HashTable<Rc<dyn AnyChare>>,
}

fn hash(index: PackedIndex) -> u64 {
    FxBuildHasher.hash_one(index)
}

fn index_of(member: &Rc<dyn AnyChare>) -> PackedIndex {
    member.record().id.index
}

impl Members {
    fn with_room(grid: Grid, share: Share) -> Result<Self, TooLarge> {
        let mut members = Self { grid, share, ..Self::default() };
        members.dense.try_reserve_exact(share.len as usize).map_err(|_| TooLarge(share.len))?;
        members.dense.resize(share.len as usize, None);
        Ok(members)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slot(&self, index: PackedIndex) -> Option<usize> {
        self.share.slot(self.grid.position(index)?)
    }

    fn get(&self, index: PackedIndex) -> Option<&Rc<dyn AnyChare>> {
        self.get_at(index, self.grid.position(index))
    }

    /// The member with `index`, which has this `position` in the grid.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn get_at(&self, index: PackedIndex, position: Option<u64>) -> Option<&Rc<dyn AnyChare>> {
        match position.and_then(|position| self.share.slot(position)) {
            Some(slot) => self.dense[slot].as_ref(),
            None => self.get_sparse(index),
        }
    }

    fn get_sparse(&self, index: PackedIndex) -> Option<&Rc<dyn AnyChare>> {
        self.sparse.find(hash(index), |member| index_of(member) == index)
    }

    fn insert(&mut self, index: PackedIndex, member: Rc<dyn AnyChare>) {
        match self.slot(index) {
            Some(slot) => self.dense[slot] = Some(member),
            None => _ = self.sparse.insert_unique(hash(index), member, |it| hash(index_of(it))),
        }
    }

    fn remove(&mut self, index: PackedIndex) -> Option<Rc<dyn AnyChare>> {
        if let Some(slot) = self.slot(index) {
            return self.dense[slot].take();
        }
        let found = self.sparse.find_entry(hash(index), |member| index_of(member) == index);
        let member = found.ok()?.remove().0;
        if is_roomy(self.sparse.len(), self.sparse.capacity()) {
            self.sparse.shrink_to_fit(|it| hash(index_of(it)));
        }
        Some(member)
    }
}
