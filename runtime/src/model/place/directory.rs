//! The chares and collections on one PE.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::address::{CollectionId, Key};
use super::collection::Collection;
use super::series::Series;
use crate::model::chare::Tenant;
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::Code;

/// A singleton's key, in two words that stay in registers.
#[derive(PartialEq, Eq, Hash)]
struct SingletonId(PeId, u64);

impl SingletonId {
    #[inline]
    fn of(key: Key) -> Self {
        Self(key.collection.creator, key.index.low)
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    singletons: RefCell<FxHashMap<SingletonId, Rc<dyn Tenant>>>,
    collections: RefCell<FxHashMap<CollectionId, Rc<Collection>>>,
    /// The collection that a message was last for, as most are.
    recent: RefCell<Option<Rc<Collection>>>,
    /// The creations of all the job's collections.
    pub(crate) creations: Series,
}

impl Directory {
    pub(crate) fn collection(&self, id: CollectionId) -> Rc<Collection> {
        let mut collections = self.collections.borrow_mut();
        collections.entry(id).or_insert_with(|| Rc::new(Collection::new(id))).clone()
    }

    pub(crate) fn collections(&self) -> Vec<Rc<Collection>> {
        self.collections.borrow().values().cloned().collect()
    }

    pub(crate) fn get(&self, key: Key) -> Option<Rc<dyn Tenant>> {
        if key.collection.is_singletons() {
            return self.singleton(key);
        }
        self.collections.borrow().get(&key.collection)?.members.borrow().get(key.index).cloned()
    }

    #[inline(always)]
    fn singleton(&self, key: Key) -> Option<Rc<dyn Tenant>> {
        self.singletons.borrow().get(&SingletonId::of(key)).cloned()
    }

    /// As [`get`](Self::get), but nothing is found before messages may be delivered.
    #[inline(always)]
    pub(crate) fn find(&self, pe: &Pe, key: Key) -> Option<Rc<dyn Tenant>> {
        if let Some(recent) = &*self.recent.borrow()
            && recent.id == key.collection
        {
            return recent.members.borrow().get(key.index).cloned();
        }
        self.look_up(pe, key.collection, key.index)
    }

    /// In parts, which keeps the caller's key in registers.
    #[inline(never)]
    fn look_up(&self, pe: &Pe, collection: CollectionId, index: Code) -> Option<Rc<dyn Tenant>> {
        let key = Key { collection, index };
        if self.creations.count() < pe.program.first_creations() {
            return None;
        }
        if key.collection.is_singletons() {
            return self.singleton(key);
        }
        let collection = self.collection(key.collection);
        let found = collection.members.borrow().get(key.index).cloned();
        self.recent.replace(Some(collection));
        found
    }

    #[inline]
    pub(crate) fn insert(&self, tenant: Rc<dyn Tenant>) {
        let seat = tenant.seat();
        match &seat.collection {
            Some(collection) => {
                collection.members.borrow_mut().insert(seat.key.index, tenant.clone())
            }
            None => {
                _ = self.singletons.borrow_mut().insert(SingletonId::of(seat.key), tenant.clone())
            }
        }
    }

    #[inline]
    pub(crate) fn remove(&self, key: Key) -> Option<Rc<dyn Tenant>> {
        if key.collection.is_singletons() {
            return self.singletons.borrow_mut().remove(&SingletonId::of(key));
        }
        self.collection(key.collection).members.borrow_mut().remove(key.index)
    }

    pub(crate) fn visit(&self, mut visit: impl FnMut(&dyn Tenant)) {
        self.singletons.borrow().values().for_each(|tenant| visit(&**tenant));
        for collection in self.collections() {
            collection.members.borrow().iter().for_each(|member| visit(&**member));
        }
    }

    /// What waits for creations, broadcasts and reductions that will never come, for dropping.
    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        let of_collections: Vec<_> =
            self.collections().iter().filter_map(|it| it.take_leftovers()).collect();
        (self.creations.take_leftovers(), of_collections)
    }

    pub(crate) fn take_all(&self) -> impl Iterator<Item = Rc<dyn Tenant>> + use<> {
        let members =
            self.collections().into_iter().flat_map(|it| it.members.borrow_mut().take_all());
        self.singletons.take().into_values().chain(members)
    }
}
