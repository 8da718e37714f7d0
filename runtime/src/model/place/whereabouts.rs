//! What a home knows of its chares that are not with it, and the messages that wait for them.

use std::cell::RefCell;
use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::address::{CollectionId, Key};
use super::unborn::Unborn;
use crate::buffer::Task;
use crate::model::chare::Seat;
use crate::model::letter::{Letter, encoded_by_serde, opening};
use crate::model::moving::MoveId;
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::{MethodInfo, Site};

/// A home remembers at least this many of its destroyed elements, and at most twice as many.
const REMEMBERED: usize = 1 << 16;

/// A PE's record of a chare that is not in its directory.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// An element that has yet to be constructed, wherever that will be.
    Unsettled,
    /// An element that has been sent there to be constructed.
    Constructing(PeId),
    /// An element that has been sent there to be constructed, if it finds its family there.
    Joining(PeId),
    /// An element that is on its way there.
    Moving(PeId),
    Away(PeId),
    /// An element that is leaving this PE, which need not be its home. The home has not yet been told.
    Departing(MoveId),
}

/// What to do with a message whose chare is not on this PE.
pub(crate) enum Route {
    /// Try again after [`Whereabouts::await_creations`].
    TooEarly,
    Forward(PeId),
    /// This is the home, and the chare will be constructed.
    Expected,
    /// This is the home, and there is no such chare.
    Vacant,
}

/// A task that waits for news of a chare.
struct Held {
    /// The entry or constructor that it calls, unless it is the runtime's own.
    method: Option<&'static MethodInfo>,
    retry: Task,
}

#[derive(Default)]
pub(crate) struct Whereabouts {
    places: RefCell<FxHashMap<Key, Place>>,
    unborn: RefCell<Unborn>,
    held: RefCell<FxHashMap<Key, Vec<Held>>>,
    /// The newer and the older of the elements that were destroyed and not inserted again.
    destroyed: RefCell<[FxHashSet<Key>; 2]>,
}

pub(crate) fn home(pe: &Pe, key: Key) -> Result<PeId, String> {
    if key.collection.is_singletons() {
        // A restart may have fewer PEs.
        return Ok(PeId(key.collection.creator.0 % pe.topology().pes()));
    }
    pe.directory.collection(key.collection).home(pe, key.index)
}

#[inline]
fn is_own_singleton(pe: &Pe, key: Key) -> bool {
    key.collection == CollectionId::singletons(pe.scheduler.id())
}

pub(crate) fn is_created(pe: &Pe, collection: CollectionId) -> bool {
    collection.is_singletons() || pe.directory.collection(collection).is_created()
}

impl Whereabouts {
    /// Whether this PE may deliver messages to the chares of `collection` yet.
    pub(crate) fn is_open(&self, pe: &Pe, collection: CollectionId) -> bool {
        pe.directory.creations.count() >= pe.program.first_creations() && is_created(pe, collection)
    }

    /// Fails if the chare's map does.
    pub(crate) fn route(&self, pe: &Pe, key: Key) -> Result<Route, String> {
        if !self.is_open(pe, key.collection) {
            return Ok(Route::TooEarly);
        }
        Ok(match (home(pe, key)?, self.places.borrow().get(&key)) {
            (_, Some(Place::Departing(_))) => Route::Expected,
            (home, _) if home != pe.scheduler.id() => Route::Forward(home),
            (_, Some(&Place::Away(host))) => Route::Forward(host),
            (_, Some(_)) => Route::Expected,
            _ if is_own_singleton(pe, key) && self.unborn.borrow().contains(key.index.low) => {
                Route::Expected
            }
            (_, None) => Route::Vacant,
        })
    }

    /// Queues `retry` when it may no longer be [too early](Route::TooEarly).
    pub(crate) fn await_creations(&self, pe: &Pe, collection: CollectionId, retry: Task) {
        if is_created(pe, collection) {
            pe.directory.creations.hold(pe.program.first_creations(), retry);
        } else {
            pe.directory.collection(collection).hold(retry);
        }
    }

    /// Keeps a message for `method` at its chare's home, until there is news of the chare.
    pub(crate) fn hold(&self, key: Key, method: &'static MethodInfo, retry: Task) {
        self.held.borrow_mut().entry(key).or_default().push(Held { method: Some(method), retry });
    }

    /// As [`hold`](Self::hold), for a letter of the runtime's own.
    pub(crate) fn defer(&self, key: Key, retry: Task) {
        self.held.borrow_mut().entry(key).or_default().push(Held { method: None, retry });
    }

    /// Notes, at its home, that an element will be constructed or arrive. Its messages wait for that.
    pub(crate) fn expect(&self, key: Key, place: Place) {
        self.places.borrow_mut().insert(key, place);
        self.destroyed.borrow_mut().iter_mut().for_each(|keys| _ = keys.remove(&key));
    }

    /// The same for the singleton that this PE has created last.
    #[inline]
    pub(crate) fn expect_singleton(&self, key: Key) {
        self.unborn.borrow_mut().insert(key.index.low);
    }

    /// Notes, at its home, where a restart has put a chare.
    pub(crate) fn note_restored(&self, key: Key, host: PeId) {
        self.places.borrow_mut().insert(key, Place::Away(host));
    }

    /// Keeps the messages for an element that is leaving this PE.
    pub(crate) fn detain(&self, key: Key, departure: MoveId) {
        self.places.borrow_mut().insert(key, Place::Departing(departure));
    }

    pub(crate) fn place(&self, key: Key) -> Option<Place> {
        self.places.borrow().get(&key).copied()
    }

    /// Ends a [detention](Self::detain), unless this is the home and has taken over.
    pub(crate) fn release(&self, pe: &Pe, key: Key) {
        if let Entry::Occupied(place) = self.places.borrow_mut().entry(key)
            && let Place::Departing(_) = place.get()
        {
            place.remove();
            self.retry_held(pe, key);
        }
    }

    /// Whether the home has yet to hear that an element has come to PE `to`.
    pub(crate) fn is_bound_for(&self, key: Key, to: PeId) -> bool {
        let place = self.place(key);
        matches!(place, Some(Place::Constructing(host) | Place::Joining(host) | Place::Moving(host)) if host == to)
    }

    /// Tells a chare's home that it has been constructed here, or destroyed.
    #[inline]
    pub(crate) fn announce(&self, pe: &Pe, seat: &Seat, event: Event) {
        if !is_own_singleton(pe, seat.key) {
            return self.tell_home(pe, seat.site(), seat.key, event);
        }
        if self.unborn.borrow_mut().remove(seat.key.index.low) && self.any_held() {
            self.retry_held(pe, seat.key);
        }
    }

    fn tell_home(&self, pe: &Pe, site: Site, key: Key, event: Event) {
        let news = News { key, host: pe.scheduler.id(), event };
        match home(pe, key) {
            Ok(home) if home == news.host => self.note(pe, news),
            Ok(home) => news.send(pe, home),
            Err(cause) => pe.scheduler.fail_at(site, cause),
        }
    }

    fn note(&self, pe: &Pe, news @ News { key, host, event }: News) {
        // An element's news is taken in order, so none can be mistaken for a later element's.
        if matches!(event, Event::Destroyed) && self.is_bound_for(key, host) {
            return self.defer(key, Pe::task(opening(news)));
        }
        if is_own_singleton(pe, key) && self.unborn.borrow_mut().remove(key.index.low) {
            self.places.borrow_mut().insert(key, Place::Away(host));
        }
        // A singleton's construction finds no entry if its destruction has overtaken it.
        if let Entry::Occupied(mut place) = self.places.borrow_mut().entry(key) {
            match event {
                Event::Constructed if host != pe.scheduler.id() => {
                    _ = place.insert(Place::Away(host))
                }
                Event::Constructed | Event::Destroyed => _ = place.remove(),
            }
        }
        if let (Event::Destroyed, false) = (event, key.collection.is_singletons()) {
            let [newer, older] = &mut *self.destroyed.borrow_mut();
            if newer.len() == REMEMBERED {
                *older = std::mem::take(newer);
            }
            newer.insert(key);
        }
        self.retry_held(pe, key);
    }

    /// Queues what waits for news of a chare.
    pub(crate) fn retry_held(&self, pe: &Pe, key: Key) {
        let mut held = self.held.borrow_mut();
        if !held.is_empty() {
            let released = held.remove(&key).into_iter().flatten();
            released.for_each(|it| pe.scheduler.enqueue(it.retry));
        }
    }

    #[inline]
    pub(crate) fn any_held(&self) -> bool {
        !self.held.borrow().is_empty()
    }

    pub(crate) fn was_destroyed(&self, key: Key) -> bool {
        self.destroyed.borrow().iter().any(|keys| keys.contains(&key))
    }

    /// Whether a message waits for a destroyed element. That is no mistake until quiescence, as the
    /// message may have overtaken a new insertion.
    pub(crate) fn any_held_for_destroyed(&self) -> bool {
        self.destroyed.borrow().iter().any(|keys| !keys.is_empty())
            && self.held.borrow().keys().any(|&key| self.was_destroyed(key))
    }

    pub(crate) fn visit_held(&self, mut visit: impl FnMut(Key, Site)) {
        for (&key, held) in &*self.held.borrow() {
            let methods = held.iter().filter_map(|it| it.method);
            methods.for_each(|method| visit(key, Site { method, index: key.index }));
        }
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.held.take()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Event {
    Constructed,
    Destroyed,
}

/// Tells a home what has become of one of its chares.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct News {
    key: Key,
    host: PeId,
    event: Event,
}

impl Letter for News {
    fn open(self, pe: &Pe) {
        if is_created(pe, self.key.collection) {
            pe.whereabouts.note(pe, self);
        } else {
            pe.directory.collection(self.key.collection).hold(Pe::task(move |pe| self.open(pe)));
        }
    }

    encoded_by_serde!();
}
