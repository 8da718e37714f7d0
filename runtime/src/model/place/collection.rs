//! What one PE knows of an array, group or nodegroup.

use std::cell::{OnceCell, RefCell};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::address::{All, CollectionId, Key};
use super::layout::{Grid, Share};
use super::series::Series;
use crate::buffer::Task;
use crate::model::chare::{Seat, Tenant};
use crate::model::collective::gathering::Gathering;
use crate::model::letter::type_hash::TypeHash;
use crate::model::moving::replay::Replays;
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::Code;

/// What a collection's creation brings.
pub(crate) struct Charter {
    pub(crate) all: All,
    /// The type of all its members.
    pub(crate) chare: TypeHash,
    /// Whether it began with a member at every index.
    pub(crate) began_full: bool,
    /// The group that is its map, if it has a custom one.
    pub(crate) map: Option<CollectionId>,
    /// It and the arrays that are bound to it, or to which it is.
    pub(crate) family: Rc<RefCell<Vec<CollectionId>>>,
    /// For a nodegroup, how many contributions the branch has made on all its PEs.
    pub(crate) branch_contributions: Option<Arc<AtomicU64>>,
}

/// Every PE has one of these for every collection, from the first letter that mentions it.
pub(crate) struct Collection {
    pub(crate) id: CollectionId,
    charter: OnceCell<Charter>,
    /// What waits for the charter.
    early: RefCell<Vec<Task>>,
    pub(crate) members: RefCell<Members>,
    /// An array's broadcasts.
    pub(crate) broadcasts: Series,
    pub(crate) replays: RefCell<Replays>,
    pub(crate) gathering: RefCell<Gathering>,
}

impl Collection {
    pub(super) fn new(id: CollectionId) -> Self {
        Self {
            id,
            charter: OnceCell::new(),
            early: RefCell::default(),
            members: RefCell::new(Members::new(Grid::empty(0), Share::default())),
            broadcasts: Series::default(),
            replays: RefCell::default(),
            gathering: RefCell::default(),
        }
    }

    pub(crate) fn is_created(&self) -> bool {
        self.charter.get().is_some()
    }

    #[inline]
    pub(crate) fn charter(&self) -> &Charter {
        self.charter.get().expect("the collection has been created here")
    }

    /// Opens the collection on this PE, for members to be constructed.
    pub(crate) fn found(&self, pe: &Pe, charter: Charter, members: Members) {
        if self.charter.set(charter).is_err() {
            return pe.scheduler.fail("a collection's creation came twice");
        }
        self.members.replace(members);
        self.early.take().into_iter().for_each(|task| pe.scheduler.enqueue(task));
    }

    /// Queues `task` once the collection is created here, which it is not.
    pub(crate) fn hold(&self, task: Task) {
        self.early.borrow_mut().push(task);
    }

    /// The home of `index`, or why a custom map cannot say.
    pub(crate) fn home(&self, pe: &Pe, index: Code) -> Result<PeId, String> {
        let Charter { all, map, .. } = self.charter();
        let Some(map) = *map else {
            return all.layout.home(index).ok_or_else(|| "its index is out of range".into());
        };
        let branch = Key { collection: map, index: u64::from(pe.scheduler.id().0).into() };
        let home = pe.directory.get(branch).and_then(|branch| branch.place(index));
        let (home, pes) = (home.ok_or("its array's map is not at hand")?, pe.topology().pes());
        match u32::try_from(home) {
            Ok(home) if home < pes => Ok(PeId(home)),
            _ => Err(format!("its array's map puts it on PE {home}, but the job has {pes}")),
        }
    }

    /// The first answer that `find` has for `index`, in this array or one of its family.
    pub(crate) fn find_relative<T>(
        &self,
        index: Code,
        find: impl FnMut(Key) -> Option<T>,
    ) -> Option<T> {
        self.charter()
            .family
            .borrow()
            .iter()
            .map(|&collection| Key { collection, index })
            .find_map(find)
    }

    /// The reduction that a member here would contribute to next. `None` on all but one of the PEs
    /// that share a nodegroup's branch.
    pub(crate) fn next_reduction_of(&self, member: &Seat) -> Option<u64> {
        match &self.charter().branch_contributions {
            Some(count) => (self.gathering.borrow().members() > 0).then(|| count.load(Relaxed)),
            None => Some(member.next_reduction.get()),
        }
    }

    pub(super) fn take_leftovers(&self) -> Option<impl Sized + use<>> {
        let holds_any = !self.early.borrow().is_empty()
            || self.broadcasts.holds_any()
            || self.replays.borrow().is_keeping()
            || self.gathering.borrow().holds_any();
        holds_any.then(|| {
            (
                self.early.take(),
                self.broadcasts.take_leftovers(),
                self.replays.take(),
                self.gathering.take(),
            )
        })
    }
}

/// A collection's members on one PE.
pub(crate) struct Members {
    grid: Grid,
    /// The positions that have a place in `dense`.
    share: Share,
    dense: Vec<Option<Rc<dyn Tenant>>>,
    /// The others. Each knows its own index, which a map would store again.
    sparse: HashTable<Rc<dyn Tenant>>,
}

fn hash(index: Code) -> u64 {
    FxBuildHasher.hash_one(index)
}

fn index_of(member: &Rc<dyn Tenant>) -> Code {
    member.seat().key.index
}

impl Members {
    fn new(grid: Grid, share: Share) -> Self {
        Self { grid, share, dense: Vec::new(), sparse: HashTable::new() }
    }

    /// Room for `share` of `grid`, unless that is more than memory holds.
    pub(crate) fn with_room(grid: Grid, share: Share) -> Option<Self> {
        let mut members = Self::new(grid, share);
        members.dense.try_reserve_exact(share.len as usize).ok()?;
        members.dense.resize(share.len as usize, None);
        Some(members)
    }

    #[inline(always)]
    fn slot(&self, index: Code) -> Option<usize> {
        self.share.slot(self.grid.position(index)?)
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: Code) -> Option<&Rc<dyn Tenant>> {
        match self.slot(index) {
            Some(slot) => self.dense[slot].as_ref(),
            None => self.get_sparse(index),
        }
    }

    fn get_sparse(&self, index: Code) -> Option<&Rc<dyn Tenant>> {
        self.sparse.find(hash(index), |member| index_of(member) == index)
    }

    pub(crate) fn insert(&mut self, index: Code, member: Rc<dyn Tenant>) {
        match self.slot(index) {
            Some(slot) => self.dense[slot] = Some(member),
            None => _ = self.sparse.insert_unique(hash(index), member, |it| hash(index_of(it))),
        }
    }

    pub(crate) fn remove(&mut self, index: Code) -> Option<Rc<dyn Tenant>> {
        if let Some(slot) = self.slot(index) {
            return self.dense[slot].take();
        }
        let found = self.sparse.find_entry(hash(index), |member| index_of(member) == index);
        Some(found.ok()?.remove().0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Rc<dyn Tenant>> {
        self.dense.iter().flatten().chain(&self.sparse)
    }

    /// The members that are in `members` now and still are at their turn. It is not kept borrowed.
    #[inline]
    pub(crate) fn each(members: &RefCell<Self>) -> impl Iterator<Item = Rc<dyn Tenant>> {
        let mut dense = 0..members.borrow().dense.len();
        let mut sparse = Vec::from_iter(members.borrow().sparse.iter().cloned()).into_iter();
        std::iter::from_fn(
            #[inline(always)]
            move || {
                for slot in &mut dense {
                    if let Some(member) = &members.borrow().dense[slot] {
                        return Some(member.clone());
                    }
                }
                sparse.find(|member| !member.seat().is_gone())
            },
        )
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Rc<dyn Tenant>> + use<> {
        let Self { dense, sparse, .. } =
            std::mem::replace(self, Self::new(self.grid, Share::default()));
        dense.into_iter().flatten().chain(sparse)
    }
}
