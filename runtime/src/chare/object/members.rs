//! [`Members`]: the members that one collection has on one PE.

use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::cx::AnyChare;
use crate::chare::address::ids::CollectionId;
use crate::chare::address::layout::{Grid, Share};
use crate::scheduler::PackedIndex;
use crate::trim::is_roomy;

/// The error for an array whose share on one PE cannot be allocated.
#[derive(Debug, thiserror::Error)]
#[error("{0} elements do not fit one PE's memory")]
pub(crate) struct TooLarge(u64);

/// A collection's members on one PE.
#[derive(Default)]
pub(super) struct Members {
    pub(super) collection: CollectionId,
    pub(super) grid: Grid,
    len: usize,
    /// The positions that have a place in `dense`.
    share: Share,
    pub(super) dense: Vec<Option<Rc<dyn AnyChare>>>,
    /// The other members. Each knows its own index, which a map would store again.
    pub(super) sparse: HashTable<Rc<dyn AnyChare>>,
}

fn hash(index: PackedIndex) -> u64 {
    FxBuildHasher.hash_one(index)
}

fn index_of(member: &Rc<dyn AnyChare>) -> PackedIndex {
    member.record().id.index
}

impl Members {
    pub(super) fn of(collection: CollectionId) -> Self {
        Self { collection, ..Self::default() }
    }

    /// Makes a place for each position of `share`, before there are any members.
    pub(super) fn reserve(&mut self, grid: Grid, share: Share) -> Result<(), TooLarge> {
        self.dense.try_reserve_exact(share.len as usize).map_err(|_| TooLarge(share.len))?;
        self.dense.resize(share.len as usize, None);
        (self.grid, self.share) = (grid, share);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Gives up the dense places if most are empty, as they cost memory and each broadcast's time.
    pub(super) fn trim(&mut self) {
        if is_roomy(self.len, self.dense.len()) {
            self.share = Share::default();
            for member in std::mem::take(&mut self.dense).into_iter().flatten() {
                self.insert_sparse(member);
            }
        }
    }

    fn insert_sparse(&mut self, member: Rc<dyn AnyChare>) {
        self.sparse.insert_unique(hash(index_of(&member)), member, |it| hash(index_of(it)));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slot(&self, index: PackedIndex) -> Option<usize> {
        self.share.slot(self.grid.position(index)?)
    }

    pub(super) fn get(&self, index: PackedIndex) -> Option<&Rc<dyn AnyChare>> {
        self.get_at(index, self.grid.position(index))
    }

    /// The member with `index`, which has this `position` in the grid.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn get_at(
        &self,
        index: PackedIndex,
        position: Option<u64>,
    ) -> Option<&Rc<dyn AnyChare>> {
        match position.and_then(|position| self.share.slot(position)) {
            Some(slot) => self.dense[slot].as_ref(),
            None => self.get_sparse(index),
        }
    }

    fn get_sparse(&self, index: PackedIndex) -> Option<&Rc<dyn AnyChare>> {
        self.sparse.find(hash(index), |member| index_of(member) == index)
    }

    pub(super) fn insert(&mut self, index: PackedIndex, member: Rc<dyn AnyChare>) {
        self.len += 1;
        match self.slot(index) {
            Some(slot) => self.dense[slot] = Some(member),
            None => self.insert_sparse(member),
        }
    }

    pub(super) fn remove(&mut self, index: PackedIndex) -> Option<Rc<dyn AnyChare>> {
        if let Some(slot) = self.slot(index) {
            return self.dense[slot].take().inspect(|_| self.len -= 1);
        }
        let found = self.sparse.find_entry(hash(index), |member| index_of(member) == index);
        let member = found.ok()?.remove().0;
        self.len -= 1;
        if is_roomy(self.sparse.len(), self.sparse.capacity()) {
            self.sparse.shrink_to_fit(|it| hash(index_of(it)));
        }
        Some(member)
    }
}
