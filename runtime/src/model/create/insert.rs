//! Inserting an element into an array. It goes by way of its home, which knows if it exists.

use serde::{Deserialize, Serialize};

use super::collection::move_in;
use super::{announce_construction, named_pe};
use crate::matching::Integer;
use crate::model::call::invoke::first_stop;
use crate::model::call::method::{Constructor, Message, Payloads};
use crate::model::chare::Chare;
use crate::model::collective::gathering::Enrolment;
use crate::model::collective::outbox::Notice;
use crate::model::collective::reduction;
use crate::model::collective::total::Checksum;
use crate::model::letter::Letter;
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::registry::membership::check_constructor;
use crate::model::letter::type_hash::TypeHash;
use crate::model::pe::Pe;
use crate::model::place::address::{Key, One};
use crate::model::place::collection::Collection;
use crate::model::place::whereabouts::Route;
use crate::provider::PeId;
use crate::scheduler::{Code, Site};

/// Inserts an element at its home.
#[track_caller]
pub fn insert<K: Constructor>(element: &One, message: Message<K>) {
    insert_from_proxy(element, None, message);
}

/// Inserts an element on PE `on`.
#[track_caller]
pub fn insert_on<K: Constructor>(element: &One, on: impl Integer, message: Message<K>) {
    insert_from_proxy(element, Some(named_pe(on)), message);
}

#[track_caller]
fn insert_from_proxy<K: Constructor>(element: &One, on: Option<PeId>, load: Message<K>) {
    check_constructor::<K>();
    Pe::with(|pe| {
        pe.check_job(element.job, K::Chare::NAME);
        let One { key, pe: hint, .. } = *element;
        pe.moves.count_insertion(pe, TypeHash::of::<K::Chare>(), 1);
        let enrolment = reduction::enrol(pe, &pe.directory.collection(key.collection));
        pe.outbox.insertion(pe, key, move |pe, broadcasts| {
            let to = if hint == PeId::UNKNOWN { first_stop(pe, key) } else { hint };
            let purpose = Insert::new(pe, key, Stage::ToHome(on), enrolment, broadcasts);
            Parcel { purpose, load }.send(pe, to);
        });
    });
}

/// Inserts, from its home, an element that a message has asked for. Nothing waits for that.
pub(crate) fn on_demand<K: Constructor<Params = ()>>(pe: &Pe, key: Key, on: Option<PeId>) {
    let collection = pe.directory.collection(key.collection);
    pe.whereabouts.expect(key, None);
    pe.moves.count_insertion(pe, TypeHash::of::<K::Chare>(), 1);
    let enrolment = collection.gathering.borrow_mut().enrol(Checksum::of_next_insertion(pe));
    let insert = Insert::new(pe, key, Stage::AtHome(on), enrolment, collection.broadcasts.count());
    let load = Message::<K> { params: (), views: Payloads::empty(), posts: Payloads::empty() };
    Insert { inserter: None, ..insert }.fulfil(pe, load);
}

/// Inserts, from its home, an element of a new bound array on the PE where its family is.
pub(super) fn send_to_family<K: Constructor>(
    pe: &Pe,
    key: Key,
    enrolment: Enrolment,
    load: Message<K>,
) {
    pe.whereabouts.expect(key, None);
    pe.moves.count_insertion(pe, TypeHash::of::<K::Chare>(), 1);
    pe.outbox.first_insertion(pe, key, move |pe, broadcasts| {
        Insert::new(pe, key, Stage::AtHome(None), enrolment, broadcasts).fulfil(pe, load);
    });
}

/// One of this home's that an element is bound to, and that is between two PEs.
pub(super) fn moving_relative(pe: &Pe, collection: &Collection, index: Code) -> Option<Key> {
    collection.find_relative(index, |key| pe.whereabouts.is_moving(key).then_some(key))
}

/// Where the elements that are bound to one of this home's are, if there are any.
pub(super) fn host_of_family(pe: &Pe, collection: &Collection, index: Code) -> Option<PeId> {
    collection.find_relative(index, |key| {
        (key.collection != collection.id).then_some(())?;
        pe.directory.get(key).map(|_| pe.scheduler.id()).or_else(|| pe.whereabouts.host(key))
    })
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Stage {
    /// With the PE that the inserter named.
    ToHome(Option<PeId>),
    /// The home has accepted it. With the PE that it goes to if it has no family.
    AtHome(Option<PeId>),
    ToHost,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Insert {
    key: Key,
    stage: Stage,
    /// Who waits for it.
    inserter: Option<PeId>,
    enrolment: Enrolment,
    /// How many of the job's creations, and of the array's broadcasts, come before the element.
    creations: u64,
    broadcasts: u64,
}

impl Insert {
    fn new(pe: &Pe, key: Key, stage: Stage, enrolment: Enrolment, broadcasts: u64) -> Self {
        let (inserter, creations) = (Some(pe.scheduler.id()), pe.outbox.creations(pe));
        Self { key, stage, inserter, enrolment, creations, broadcasts }
    }

    fn find_host<K: Constructor>(
        self,
        pe: &Pe,
        on: Option<PeId>,
        load: Message<K>,
    ) -> Result<(), String> {
        let key = self.key;
        if pe.directory.get(key).is_some() {
            return Err("it exists already".into());
        }
        let retry = |load| Pe::task(move |pe| self.fulfil(pe, load));
        let collection = pe.directory.collection(key.collection);
        match pe.whereabouts.route(pe, key)? {
            Route::TooEarly => pe.whereabouts.await_creations(pe, key.collection, retry(load)),
            // Whether this is a second insertion, or follows a destruction, shows where it is.
            Route::Forward(to) => Parcel { purpose: self, load }.send(pe, to),
            Route::Expected => pe.whereabouts.hold(key, K::INFO, retry(load)),
            Route::Vacant => {
                if let Some(moving) = moving_relative(pe, &collection, key.index) {
                    pe.whereabouts.hold(moving, K::INFO, retry(load));
                    return Ok(());
                }
                let family = host_of_family(pe, &collection, key.index);
                if let Some((named, host)) = on.zip(family).filter(|(named, host)| named != host) {
                    return Err(format!(
                        "it is meant for {named}, but is bound to an element on {host}"
                    ));
                }
                let host = family.or(on).unwrap_or(pe.scheduler.id());
                pe.whereabouts.expect(key, Some(host));
                let purpose = Self { stage: Stage::ToHost, ..self };
                if host == pe.scheduler.id() {
                    purpose.fulfil(pe, load);
                } else {
                    Parcel { purpose, load }.send(pe, host);
                }
            }
        }
        Ok(())
    }
}

impl<K: Constructor> Purpose<Message<K>> for Insert {
    fn fulfil(self, pe: &Pe, message: Message<K>) {
        let Key { collection, index } = self.key;
        let refuse = |cause: &str| {
            let site = Site { method: K::INFO, index };
            pe.scheduler.fail_at(site, format!("the element cannot be inserted: {cause}"));
        };
        if let Stage::ToHome(on) = self.stage {
            return self.find_host(pe, on, message).unwrap_or_else(|cause| refuse(&cause));
        }
        let collection = pe.directory.collection(collection);
        let retry = |message| Pe::task(move |pe| self.fulfil(pe, message));
        if let Stage::AtHome(on) = self.stage {
            if let Some(moving) = moving_relative(pe, &collection, index) {
                return pe.whereabouts.hold(moving, K::INFO, retry(message));
            }
            let host = host_of_family(pe, &collection, index).or(on).unwrap_or(pe.scheduler.id());
            pe.whereabouts.expect(self.key, Some(host));
            return Parcel { purpose: Self { stage: Stage::ToHost, ..self }, load: message }
                .send(pe, host);
        }
        if !collection.is_created() {
            collection.hold(retry(message));
        } else if collection.charter().chare != TypeHash::of::<K::Chare>() {
            refuse("the array's elements are of another type; insert through a proxy of that type");
        } else if pe.directory.creations.count() < self.creations {
            pe.directory.creations.hold(self.creations, retry(message));
        } else if collection.broadcasts.count() < self.broadcasts {
            collection.broadcasts.hold(self.broadcasts, retry(message));
        } else {
            pe.moves.count_insertion(pe, TypeHash::of::<K::Chare>(), -1);
            move_in(pe, &collection, index, self.enrolment, message, announce_construction);
            if let Some(inserter) = self.inserter {
                Notice::Inserted(self.key, self.broadcasts).send(pe, inserter);
            }
            reduction::advance(pe, &collection);
        }
    }
}
