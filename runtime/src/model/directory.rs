//! The chares on one PE, and the messages that came before their chare.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::address::{CollectionId, Key};
use super::chare::Chare;
use super::cx::Cx;
use crate::buffer::Task;

pub(super) struct Resident<C: Chare> {
    pub(super) cx: Cx<C>,
    pub(super) state: RefCell<C::State>,
}

/// One singleton, or all of a collection's members on this PE.
pub(super) struct Household<C: Chare> {
    pub(super) first: u64,
    pub(super) residents: smallvec::SmallVec<[Resident<C>; 1]>,
}

impl<C: Chare> Household<C> {
    #[inline]
    pub(super) fn get(&self, index: u64) -> Option<&Resident<C>> {
        self.residents.get(usize::try_from(index.checked_sub(self.first)?).ok()?)
    }
}

impl<C: Chare> Drop for Household<C> {
    /// One at a time: members are alike, and a second panic while the first unwinds would abort.
    fn drop(&mut self) {
        let dropped = self
            .residents
            .drain(..)
            .map(|resident| catch_unwind(AssertUnwindSafe(|| drop(resident))));
        if let Err(panic) = dropped.fold(Ok(()), Result::and) {
            resume_unwind(panic);
        }
    }
}

/// Why a message cannot be delivered now.
pub(super) enum Absence {
    NotYetCreated,
    Destroyed,
    OtherType,
}

/// The indices of one creator's singletons that have been constructed here. They come nearly in
/// order, so this stays small however many there have been.
#[derive(Default)]
struct Constructed {
    all_below: u64,
    others: BTreeSet<u64>,
}

impl Constructed {
    fn insert(&mut self, index: u64) {
        if index != self.all_below {
            self.others.insert(index);
            return;
        }
        self.all_below += 1;
        while self.others.remove(&self.all_below) {
            self.all_below += 1;
        }
    }

    fn contains(&self, index: u64) -> bool {
        index < self.all_below || self.others.contains(&index)
    }
}

#[derive(Default)]
pub(super) struct Directory {
    households: RefCell<FxHashMap<Key, Rc<dyn Any>>>,
    /// The collection that was found last, which most messages are for. Collections never leave.
    recent: RefCell<Option<(CollectionId, Rc<dyn Any>)>>,
    constructed: RefCell<FxHashMap<CollectionId, Constructed>>,
    early: RefCell<FxHashMap<Key, Vec<Task>>>,
}

/// A collection's members are filed together, under index 0.
#[inline]
fn household(key: Key) -> Key {
    if key.collection.is_singletons() { key } else { Key { index: 0, ..key } }
}

impl Directory {
    #[inline]
    pub(super) fn find<C: Chare>(&self, key: Key) -> Result<Rc<Household<C>>, Absence> {
        let found = match &*self.recent.borrow() {
            Some((id, found)) if *id == key.collection => Some(found.clone()),
            _ => None,
        };
        let found = found.or_else(|| self.look_up(key)).ok_or_else(|| self.absence(key))?;
        found.downcast().map_err(|_| Absence::OtherType)
    }

    fn look_up(&self, key: Key) -> Option<Rc<dyn Any>> {
        let found = self.households.borrow().get(&household(key))?.clone();
        if !key.collection.is_singletons() {
            self.recent.replace(Some((key.collection, found.clone())));
        }
        Some(found)
    }

    #[cold]
    fn absence(&self, key: Key) -> Absence {
        match self.constructed.borrow().get(&key.collection) {
            Some(constructed) if constructed.contains(key.index) => Absence::Destroyed,
            _ => Absence::NotYetCreated,
        }
    }

    /// Keeps `retry` until the chare is constructed.
    pub(super) fn hold(&self, key: Key, retry: Task) {
        self.early.borrow_mut().entry(household(key)).or_default().push(retry);
    }

    /// Files chares that have been constructed, and returns the tasks held for them.
    pub(super) fn insert(&self, key: Key, chares: Rc<dyn Any>) -> Vec<Task> {
        if key.collection.is_singletons() {
            self.constructed.borrow_mut().entry(key.collection).or_default().insert(key.index);
        }
        self.households.borrow_mut().insert(household(key), chares);
        self.early.borrow_mut().remove(&household(key)).unwrap_or_default()
    }

    /// The caller drops the singleton, outside any borrow of the directory.
    pub(super) fn remove(&self, key: Key) -> Option<Rc<dyn Any>> {
        self.households.borrow_mut().remove(&key)
    }

    /// The messages whose chares never came, for dropping.
    pub(super) fn take_leftovers(&self) -> impl Sized + use<> {
        self.early.take()
    }

    pub(super) fn take_all(&self) -> impl Iterator<Item = Rc<dyn Any>> + use<> {
        self.recent.take();
        self.households.take().into_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_out_of_order_are_remembered_and_then_folded_away() {
        let mut constructed = Constructed::default();
        [0, 3, 2].into_iter().for_each(|index| constructed.insert(index));
        assert!(
            (0..5).map(|index| constructed.contains(index)).eq([true, false, true, true, false])
        );
        constructed.insert(1);
        assert_eq!((constructed.all_below, constructed.others.len()), (4, 0));
    }
}
