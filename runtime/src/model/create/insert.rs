//! Inserting an element into an array. It goes by way of its home, which knows if it exists.
//!
//! ```text
//! inserter --ToHome--> home --Alone or Beside--> host --Inserted--> inserter
//!                      home <-----Returned------ host, if the family is gone
//!                                                host --WithMove--> the family's next PE
//! ```
//!
//! The elements of one index in arrays that are bound together are a *family*, and are always on one
//! PE. The home's record of that PE may be out of date, so only the host decides whether a new element
//! joins a family. Meanwhile the home lets the family neither leave that PE nor gain another element.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::bound::ConstructedAway;
use super::collection::move_in;
use super::named_pe;
use crate::buffer::Task;
use crate::matching::Integer;
use crate::model::call::invoke::first_stop;
use crate::model::call::method::{Constructor, Message, Payloads};
use crate::model::chare::{Chare, Seat};
use crate::model::collective::gathering::Enrolment;
use crate::model::collective::outbox::Notice;
use crate::model::collective::reduction;
use crate::model::collective::total::Checksum;
use crate::model::letter::Letter;
use crate::model::letter::parcel::{Parcel, Purpose};
use crate::model::letter::registry::membership::check_constructor;
use crate::model::letter::type_hash::TypeHash;
use crate::model::moving::replay::{self, Kept};
use crate::model::moving::{MoveId, Transit, departure};
use crate::model::pe::Pe;
use crate::model::place::address::{Key, One};
use crate::model::place::collection::Collection;
use crate::model::place::family::Family;
use crate::model::place::series::Series;
use crate::model::place::whereabouts::{Event, Place, Route, home};
use crate::provider::PeId;
use crate::scheduler::Site;

/// The error says why the element cannot be inserted.
type Result = std::result::Result<(), String>;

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
        pe.moves.count_transit(pe, TypeHash::of::<K::Chare>(), Transit::Begun);
        let array = pe.directory.collection(key.collection);
        let (enrolment, received) = (reduction::enrol(pe, &array), array.broadcasts.count());
        pe.outbox.insertion(pe, key, move |pe, sent| {
            let to = if hint == crate::provider::UNKNOWN_PE { first_stop(pe, key) } else { hint };
            let purpose = Insert {
                key,
                stage: Stage::ToHome,
                on,
                origin: Origin::Proxy { inserter: pe.scheduler.id(), received },
                enrolment,
                creations: pe.outbox.creations(pe),
                broadcasts: sent.max(received),
            };
            Parcel { purpose, load }.send(pe, to);
        });
    });
}

/// Inserts, from its home, an element that a message has asked for. Nothing waits for that.
pub(crate) fn on_demand<K: Constructor<Params = ()>>(pe: &Pe, key: Key, on: Option<PeId>) {
    let array = pe.directory.collection(key.collection);
    let enrolment = array.gathering.borrow_mut().enrol(Checksum::of_next_insertion(pe));
    let load = Message::<K> { params: (), views: Payloads::empty(), posts: Payloads::empty() };
    insert_from_home(pe, key, on, Origin::Demand, enrolment, load);
}

/// Inserts, from its home, an element of a new bound array on the PE where its family is.
pub(super) fn send_to_family<K: Constructor>(
    pe: &Pe,
    key: Key,
    enrolment: Enrolment,
    load: Message<K>,
) {
    pe.incomplete_arrays.count_sent_away(key.collection);
    insert_from_home(pe, key, None, Origin::Creation { home: pe.scheduler.id() }, enrolment, load);
}

fn insert_from_home<K: Constructor>(
    pe: &Pe,
    key: Key,
    on: Option<PeId>,
    origin: Origin,
    enrolment: Enrolment,
    load: Message<K>,
) {
    pe.whereabouts.expect(key, Place::Unsettled);
    pe.moves.count_transit(pe, TypeHash::of::<K::Chare>(), Transit::Begun);
    let creations = pe.outbox.creations(pe);
    let broadcasts = pe.directory.collection(key.collection).broadcasts.count();
    Insert { key, stage: Stage::AtHome, on, origin, enrolment, creations, broadcasts }
        .fulfil(pe, load);
}

/// How far an insertion has come.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    ToHome,
    /// The home has accepted the element, and has yet to choose its host.
    AtHome,
    /// The element goes to a host, and has no family.
    Alone,
    /// The element goes to the PE where the home has last heard of its family.
    Beside,
    /// The element goes to the PE that its family is moving to, and is constructed on its arrival.
    WithMove(MoveId),
    /// The element has not found its family, and goes back to the home.
    Returned,
}

/// What has caused an insertion, and so waits for it.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Origin {
    /// `insert` or `insert_on`, on a PE that had received so many of the array's broadcasts.
    Proxy { inserter: PeId, received: u64 },
    /// A `[createhome]` or `[createhere]` entry.
    Demand,
    /// The creation of a bound array.
    Creation { home: PeId },
}

/// The insertion of one element.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Insert {
    key: Key,
    stage: Stage,
    /// The PE that it goes to if it has no family, in place of its home.
    on: Option<PeId>,
    origin: Origin,
    enrolment: Enrolment,
    /// How many of the job's creations, and of the array's broadcasts, come before the element.
    creations: u64,
    broadcasts: u64,
}

impl Insert {
    fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    fn retry<K: Constructor>(self, load: Message<K>) -> Task {
        Pe::task(move |pe| self.fulfil(pe, load))
    }

    fn send<K: Constructor>(self, pe: &Pe, to: PeId, load: Message<K>) {
        if to == pe.scheduler.id() {
            self.fulfil(pe, load);
        } else {
            Parcel { purpose: self, load }.send(pe, to);
        }
    }

    /// The creations or broadcasts that come before the element and have yet to reach this PE.
    fn awaited<'a>(self, pe: &'a Pe, array: &'a Collection) -> Option<(&'a Series, u64)> {
        [(&pe.directory.creations, self.creations), (&array.broadcasts, self.broadcasts)]
            .into_iter()
            .find(|(series, count)| series.count() < *count)
    }

    fn go_home<K: Constructor>(self, pe: &Pe, array: &Collection, load: Message<K>) -> Result {
        let key = self.key;
        if pe.directory.get(key).is_some() {
            return Err("it exists already".into());
        }
        match (pe.whereabouts.route(pe, key)?, self.awaited(pe, array)) {
            (Route::TooEarly, _) => {
                pe.whereabouts.await_creations(pe, key.collection, self.retry(load))
            }
            // Whether this is a second insertion, or follows a destruction, shows where it is.
            (Route::Forward(to), _) => self.send(pe, to, load),
            (Route::Expected, _) => pe.whereabouts.hold(key, K::INFO, self.retry(load)),
            // The wait comes before the home holds up the family for this element.
            (Route::Vacant, Some((series, count))) => series.hold(count, self.retry(load)),
            (Route::Vacant, None) => self.choose_host(pe, array, load),
        }
        Ok(())
    }

    fn choose_host<K: Constructor>(self, pe: &Pe, array: &Collection, load: Message<K>) {
        match Family::of(pe, array, self.key.index) {
            Family::Growing(newcomer) => pe.whereabouts.hold(newcomer, K::INFO, self.retry(load)),
            Family::Absent => {
                let host = self.on.unwrap_or(pe.scheduler.id());
                pe.whereabouts.expect(self.key, Place::Constructing(host));
                self.at(Stage::Alone).send(pe, host, load);
            }
            Family::On(host) => {
                pe.whereabouts.expect(self.key, Place::Joining(host));
                self.at(Stage::Beside).send(pe, host, load);
            }
            Family::Approaching(relative, host) => {
                pe.whereabouts.expect(self.key, Place::Joining(host));
                let send = move |pe: &Pe| self.at(Stage::Beside).send(pe, host, load);
                pe.whereabouts.hold(relative, K::INFO, Pe::task(send));
            }
        }
    }

    /// Fails if the inserter has named a PE that is none of the family's `hosts`.
    fn check_named(self, hosts: [PeId; 2]) -> Result {
        match (self.origin, self.on) {
            (Origin::Proxy { .. }, Some(named)) if !hosts.contains(&named) => {
                Err(format!("it is meant for {named}, but is bound to an element on {}", hosts[0]))
            }
            _ => Ok(()),
        }
    }

    fn join_family<K: Constructor>(
        self,
        pe: &Pe,
        array: &Rc<Collection>,
        load: Message<K>,
    ) -> Result {
        let me = pe.scheduler.id();
        if let Some(id) = departure::under_way(pe, array, self.key.index) {
            let Some(to) = departure::destination(pe, id) else {
                departure::after_packing(pe, id, self.retry(load));
                return Ok(());
            };
            self.check_named([me, to])?;
            departure::join(pe, id, self.key);
            Self { on: None, ..self.at(Stage::WithMove(id)) }.send(pe, to, load);
        } else if pe.moves.deferred.get() > 0 {
            // The family may have been promised a move, which this element could not make.
            pe.scheduler.enqueue(self.retry(load));
        } else if array.find_relative(self.key.index, |key| pe.directory.get(key)).is_some() {
            self.check_named([me, me])?;
            self.construct(pe, array, load);
        } else {
            Parcel { purpose: self.at(Stage::Returned), load }.send(pe, home(pe, self.key)?);
        }
        Ok(())
    }

    /// The broadcasts that are due to the element, and that this PE has delivered without it.
    fn missed(self, array: &Collection) -> Vec<Kept> {
        let Origin::Proxy { inserter, received } = self.origin else { return Vec::new() };
        let is_due = |it: &&Kept| it.sender != inserter || it.number >= self.broadcasts;
        array.replays.borrow().behind_fence(received).filter(is_due).cloned().collect()
    }

    fn construct<K: Constructor>(self, pe: &Pe, array: &Rc<Collection>, load: Message<K>) {
        let (key, missed) = (self.key, self.missed(array));
        pe.moves.count_transit(pe, TypeHash::of::<K::Chare>(), Transit::Ended);
        let announce =
            |seat: &Seat| Pe::with(|pe| pe.whereabouts.announce(pe, seat, Event::Constructed));
        move_in(pe, array, key.index, self.enrolment, load, announce);
        missed.into_iter().for_each(|it| replay::catch_up(pe, key, self.enrolment.checksum, it));
        match self.origin {
            Origin::Proxy { inserter, .. } => Notice::Inserted(key.index).send(pe, inserter),
            Origin::Creation { home } => ConstructedAway(key.collection).send(pe, home),
            Origin::Demand => {}
        }
        reduction::advance(pe, array);
    }

    fn advance<K: Constructor>(self, pe: &Pe, load: Message<K>) -> Result {
        let array = pe.directory.collection(self.key.collection);
        match (self.stage, self.awaited(pe, &array)) {
            _ if array.id.is_singletons() => return Err("its address is a singleton's".into()),
            (Stage::ToHome, _) => self.go_home(pe, &array, load)?,
            _ if !array.is_created() => array.hold(self.retry(load)),
            (Stage::AtHome, _) => self.choose_host(pe, &array, load),
            (Stage::Returned, _) => {
                pe.whereabouts.expect(self.key, Place::Unsettled);
                pe.whereabouts.retry_held(pe, self.key);
                pe.scheduler.enqueue(self.at(Stage::AtHome).retry(load));
            }
            _ if array.charter().chare != TypeHash::of::<K::Chare>() => {
                let cause =
                    "the array's elements are of another type; insert through a proxy of that type";
                return Err(cause.into());
            }
            (_, Some((series, count))) => series.hold(count, self.retry(load)),
            (Stage::Alone, None) => self.construct(pe, &array, load),
            (Stage::Beside, None) => self.join_family(pe, &array, load)?,
            (Stage::WithMove(id), None) => {
                pe.moves.meet_arrival(pe, id, self.at(Stage::Beside).retry(load))
            }
        }
        Ok(())
    }
}

impl<K: Constructor> Purpose<Message<K>> for Insert {
    fn fulfil(self, pe: &Pe, message: Message<K>) {
        if let Err(cause) = self.advance(pe, message) {
            let site = Site { method: K::INFO, index: self.key.index };
            pe.scheduler.fail_at(site, format!("the element cannot be inserted: {cause}"));
        }
    }
}
