//! Finding a chare that may be anywhere.
//!
//! Every chare has a *home*, a PE that all can work out: an element's is given by its array's map, and a
//! singleton's is its creator. A message that does not find its chare goes to the home, which passes it on
//! or keeps it. The home has a record only of the chares that are not with it.
//!
//! ```text
//! any PE --message--> home --message--> host, or the home keeps it until an update
//! home --the element, to be constructed--> host --Constructed--> home
//! old PE --asks--> home --grants--> old PE --the element--> new PE --Constructed--> home
//! host --Destroyed--> home
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::RangeInclusive;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::serial_set::SerialSet;
use crate::trim::Trim;

/// A home remembers at least this many of its destroyed elements, and at most twice as many.
const REMEMBERED: usize = 1 << 16;
/// A [`LocationCache`] that has this many entries forgets them all.
const MOST_CACHED: usize = 1 << 18;

/// Names the migration of some bound elements, by the PE that they leave and a count of its migrations.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MigrationId {
    pub(crate) from: PeId,
    pub(crate) serial: u64,
}

/// A PE's record of a chare that is not in its directory.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    /// The element will be constructed, on a PE that has yet to be chosen.
    Unplaced,
    /// The element has been sent to this PE to be constructed.
    Constructing(PeId),
    /// The element has been sent to this PE, to be constructed if its bound elements are still there.
    Joining(PeId),
    /// The element is on its way to this PE.
    Migrating(PeId),
    On(PeId),
    /// The element is leaving the PE that has this record, which need not be its home.
    Departing(MigrationId),
}

/// What has happened to a chare on its host. A migration ends as a construction does.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum LocationEvent {
    Constructed,
    Destroyed,
}

/// What to do with a message whose chare is not on this PE.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Route {
    Forward(PeId),
    /// Keep it, as the chare is being constructed or is moving.
    Expected,
    /// This is the home, and there is no such chare.
    Vacant,
}

/// One PE's records of the chares, named by `K`, that are elsewhere. `T` is what waits for one.
#[derive(Clone)]
pub(crate) struct LocationManager<K, T> {
    me: PeId,
    records: BTreeMap<K, Location>,
    /// The singletons that this PE has created and has not heard of since, by their serial numbers.
    pending_singletons: SerialSet,
    /// The elements whose destruction has overtaken the news of their construction.
    destroyed_early: BTreeSet<K>,
    /// The newer and the older of the elements that were destroyed and not inserted again.
    destroyed: [BTreeSet<K>; 2],
    held: BTreeMap<K, Vec<T>>,
}

/// The name of a chare, as far as a [`LocationManager`] looks into it.
pub(crate) trait ChareKey: Copy + Ord {
    /// For a singleton, its creator and its serial number there.
    fn as_singleton(self) -> Option<(PeId, u64)>;
}

impl<K: ChareKey, T> LocationManager<K, T> {
    pub(crate) fn new(me: PeId) -> Self {
        let (records, pending_singletons, destroyed_early, destroyed, held) = Default::default();
        Self { me, records, pending_singletons, destroyed_early, destroyed, held }
    }

    #[inline]
    fn own_serial(&self, chare: K) -> Option<u64> {
        chare.as_singleton().filter(|(creator, _)| *creator == self.me).map(|(_, serial)| serial)
    }

    pub(crate) fn get(&self, chare: K) -> Option<Location> {
        self.records.get(&chare).copied()
    }

    /// Whether this PE has a record of any of these chares.
    pub(crate) fn has_any(&self, chares: RangeInclusive<K>) -> bool {
        self.records.range(chares).next().is_some()
    }

    pub(crate) fn route(&self, chare: K, home: PeId) -> Route {
        let is_pending = |serial| self.pending_singletons.contains(serial);
        match self.get(chare) {
            Some(Location::Departing(_)) => Route::Expected,
            _ if home != self.me => Route::Forward(home),
            Some(Location::On(host)) => Route::Forward(host),
            Some(_) => Route::Expected,
            None if self.own_serial(chare).is_some_and(is_pending) => Route::Expected,
            None => Route::Vacant,
        }
    }

    pub(crate) fn set(&mut self, chare: K, location: Location) {
        self.records.insert(chare, location);
        self.destroyed.iter_mut().for_each(|chares| _ = chares.remove(&chare));
    }

    /// Notes the singleton that this PE has created last.
    #[inline]
    pub(crate) fn expect_singleton(&mut self, serial: u64) {
        self.pending_singletons.insert(serial);
    }

    /// Whether the home has yet to hear that an element has come to PE `to`.
    pub(crate) fn is_bound_for(&self, chare: K, to: PeId) -> bool {
        use Location::{Constructing, Joining, Migrating};
        matches!(self.get(chare), Some(Constructing(host) | Joining(host) | Migrating(host)) if host == to)
    }

    /// Forgets that an element is departing, unless this is its home and has taken over. Tells whether it did.
    pub(crate) fn end_departure(&mut self, chare: K) -> bool {
        matches!(self.get(chare), Some(Location::Departing(_)))
            && self.records.remove(&chare).is_some()
    }

    /// Takes the first news of a singleton that this PE has both created and hosted, and tells whether
    /// `chare` is one. That needs no record.
    #[inline]
    pub(crate) fn on_own_singleton(&mut self, chare: K) -> bool {
        self.own_serial(chare)
            .inspect(|&serial| _ = self.pending_singletons.remove(serial))
            .is_some()
    }

    /// Takes news from a chare's `host`, at its home. The caller then [releases](Self::release) what is held.
    /// Tells whether the chare is gone.
    pub(crate) fn on_update(&mut self, chare: K, host: PeId, event: LocationEvent) -> bool {
        if self.own_serial(chare).is_some_and(|serial| self.pending_singletons.remove(serial)) {
            self.records.insert(chare, Location::On(host));
        }
        let is_gone = match event {
            // An element's updates are taken in order, so none is mistaken for a later element's.
            LocationEvent::Destroyed if self.is_bound_for(chare, host) => {
                self.destroyed_early.insert(chare);
                return false;
            }
            LocationEvent::Destroyed => true,
            LocationEvent::Constructed => self.destroyed_early.remove(&chare),
        };
        if is_gone || host == self.me {
            self.records.remove(&chare);
        } else if let Some(location) = self.records.get_mut(&chare) {
            // A singleton has no record if its destruction has overtaken this.
            *location = Location::On(host);
        }
        is_gone
    }

    /// Remembers an element that is gone, until it is inserted again or many others have gone.
    pub(crate) fn remember_destroyed(&mut self, element: K) {
        let [newer, older] = &mut self.destroyed;
        if newer.len() == REMEMBERED {
            *older = std::mem::take(newer);
        }
        newer.insert(element);
    }

    /// Forgets which of these elements were destroyed, and returns those that something waits for.
    pub(crate) fn forget(&mut self, elements: RangeInclusive<K>) -> Vec<K> {
        for destroyed in &mut self.destroyed {
            Vec::from_iter(destroyed.range(elements.clone()).copied())
                .iter()
                .for_each(|it| _ = destroyed.remove(it));
        }
        self.held.range(elements).map(|(&element, _)| element).collect()
    }

    pub(crate) fn was_destroyed(&self, chare: K) -> bool {
        self.destroyed.iter().any(|chares| chares.contains(&chare))
    }

    /// Keeps `waiter` until there is news of `chare`.
    pub(crate) fn hold(&mut self, chare: K, waiter: T) {
        self.held.entry(chare).or_default().push(waiter);
    }

    /// Takes all that waits for news of `chare`.
    pub(crate) fn release(&mut self, chare: K) -> Vec<T> {
        self.held.remove(&chare).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = (K, &[T])> {
        self.held.iter().map(|(&chare, waiters)| (chare, &waiters[..]))
    }
}

/// Where elements were last heard to be, by their arrays `A` and indices `I`, so that calls need not go by way of their
/// homes. A wrong entry only costs hops.
#[derive(Default)]
pub(crate) struct LocationCache<A, I> {
    arrays: FxHashMap<A, FxHashMap<I, PeId>>,
    len: usize,
}

impl<A: Eq + Hash, I: Eq + Hash> LocationCache<A, I> {
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn get(&self, array: A, index: I) -> Option<PeId> {
        self.arrays.get(&array)?.get(&index).copied()
    }

    /// Returns the entry that this one replaces.
    pub(crate) fn insert(&mut self, array: A, index: I, host: PeId) -> Option<PeId> {
        if self.len == MOST_CACHED {
            (self.arrays, self.len) = Default::default();
        }
        let replaced = self.arrays.entry(array).or_default().insert(index, host);
        self.len += usize::from(replaced.is_none());
        replaced
    }

    pub(crate) fn forget(&mut self, array: A) {
        self.len -= self.arrays.remove(&array).map_or(0, |elements| elements.len());
        self.arrays.trim();
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::*;

    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    struct Element;

    impl ChareKey for Element {
        fn as_singleton(self) -> Option<(PeId, u64)> {
            None
        }
    }

    const HOME: PeId = PeId(0);

    /// An element that is constructed on PE 1 and destroys itself there, and is inserted again on PE 2.
    #[derive(Clone)]
    struct Reinsertion {
        home: LocationManager<Element, Event>,
        host: Option<PeId>,
        calls_run: usize,
        /// A message that goes round and round is sent again only after something else has happened.
        bounced: Vec<Event>,
    }

    #[derive(Clone, Copy)]
    enum Event {
        /// The second insertion, at the home.
        Insert,
        Construct(PeId),
        Destroy,
        Update(PeId, LocationEvent),
        Call(PeId),
    }

    impl Model for Reinsertion {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            match (event, self.home.route(Element, HOME)) {
                (Event::Construct(pe), _) => {
                    assert_eq!(self.host.replace(pe), None, "two elements have one index");
                    pending.push(Event::Update(pe, LocationEvent::Constructed));
                    pending.extend((pe == PeId(1)).then_some(Event::Destroy));
                }
                (Event::Destroy, _) => {
                    let host = self.host.take().unwrap();
                    pending.extend([Event::Update(host, LocationEvent::Destroyed), Event::Insert]);
                }
                (Event::Update(host, event), _) => {
                    if self.home.on_update(Element, host, event) {
                        self.home.remember_destroyed(Element);
                    }
                    pending.extend(
                        self.home.release(Element).into_iter().chain(self.bounced.drain(..)),
                    );
                }
                (Event::Call(pe), _) if self.host == Some(pe) => self.calls_run += 1,
                (Event::Call(HOME), Route::Forward(host)) => pending.push(Event::Call(host)),
                (Event::Call(HOME), _) | (Event::Insert, Route::Expected) => {
                    self.home.hold(Element, event)
                }
                (Event::Call(_), Route::Forward(host)) if self.host == Some(host) => {
                    pending.push(Event::Call(HOME))
                }
                (Event::Call(_), _) => self.bounced.push(Event::Call(HOME)),
                (Event::Insert, Route::Forward(_)) => self.bounced.push(event),
                (Event::Insert, Route::Vacant) => {
                    assert!(self.home.was_destroyed(Element));
                    self.home.set(Element, Location::Constructing(PeId(2)));
                    pending.push(Event::Construct(PeId(2)));
                }
            }
        }

        fn check(&self) {
            assert_eq!((self.calls_run, self.host), (1, Some(PeId(2))));
            assert!(self.home.route(Element, HOME) == Route::Forward(PeId(2)));
            assert!(!self.home.holds_any() && !self.home.was_destroyed(Element));
        }
    }

    #[test]
    fn a_call_runs_once_and_the_home_ends_up_knowing_the_latest_element() {
        let mut home = LocationManager::new(HOME);
        home.set(Element, Location::Constructing(PeId(1)));
        let start = Reinsertion { home, host: None, calls_run: 0, bounced: Vec::new() };
        assert!(explore(&start, &[Event::Construct(PeId(1)), Event::Call(HOME)]) > 100);
    }

    #[test]
    fn a_singleton_is_vacant_after_its_two_updates_in_either_order() {
        use LocationEvent::{Constructed, Destroyed};
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        struct Singleton;
        impl ChareKey for Singleton {
            fn as_singleton(self) -> Option<(PeId, u64)> {
                Some((HOME, 7))
            }
        }
        for events in [[Constructed, Destroyed], [Destroyed, Constructed]] {
            let mut home = LocationManager::<_, ()>::new(HOME);
            home.expect_singleton(7);
            assert!(home.route(Singleton, HOME) == Route::Expected);
            events.into_iter().for_each(|event| _ = home.on_update(Singleton, PeId(1), event));
            assert!(home.route(Singleton, HOME) == Route::Vacant);
        }
    }
}
