//! [`Locations`]: drives the [location protocol](crate::protocol::location).

use std::cell::{Cell, RefCell};

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::address::ids::{ChareId, CollectionId};
use super::object::collection::Descriptor;
use super::object::directory::{Directory, HomeError};
use super::object::record::ChareRecord;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::location::{Location, LocationCache, LocationEvent, LocationManager, Route};
use crate::scheduler::{MethodInfo, PackedIndex, Scheduler, Site, part};

/// A task that waits at a chare's home for news of the chare.
struct HeldTask {
    /// The entry or constructor that it calls, unless it is the runtime's own.
    method: Option<&'static MethodInfo>,
    /// The element that the task waits for is known to have been destroyed.
    is_for_destroyed: bool,
    retry: Task,
}

/// What a home knows of the elements that a new one is bound to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BoundElements {
    /// There are none.
    Absent,
    /// They were on this PE when the home last heard of them.
    On(PeId),
    /// This one is on its way to this PE, and the home will hear of its arrival.
    Approaching(ChareId, PeId),
    /// This one is being inserted, and has to find its host first.
    BeingPlaced(ChareId),
}

part! {
    /// The part of a PE that knows where chares are which are not in its directory, and keeps their messages.
    pub(crate) struct Locations {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory);
        manager: RefCell<LocationManager<ChareId, HeldTask>> = LocationManager::new(scheduler.me()).into(),
        held_for_destroyed: Cell<usize>,
        cache: RefCell<LocationCache<CollectionId, PackedIndex>>,
        /// Every call to an element looks at this, and at the cache only if it is set.
        has_cached: Cell<bool>,
        /// The hints that this PE has last sent to all PEs of its process, so that it does not repeat one for each call.
        told: RefCell<LocationCache<CollectionId, PackedIndex>>,
    }
}

impl Locations {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<LocationUpdate>();
        handlers.add::<LocationHint>();
    }

    /// What to do with a message for a chare that is not here, and whose collection has been created here.
    pub(crate) fn route(&self, chare: ChareId) -> Result<Route, HomeError> {
        let home = self.directory.home(chare)?;
        Ok(self.manager.borrow().route(chare, home))
    }

    pub(crate) fn get(&self, chare: ChareId) -> Option<Location> {
        self.manager.borrow().get(chare)
    }

    pub(crate) fn set(&self, chare: ChareId, location: Location) {
        self.manager.borrow_mut().set(chare, location);
    }

    /// Notes the singleton that this PE has created last. Its messages wait until it is constructed.
    #[inline]
    pub(crate) fn expect_singleton(&self, chare: ChareId) {
        self.manager.borrow_mut().expect_singleton(chare.index.low);
    }

    /// Whether an element has left this PE's directory, and has yet to be sent.
    pub(crate) fn is_departing(&self, element: ChareId) -> bool {
        matches!(self.get(element), Some(Location::Departing(_)))
    }

    /// Whether the home has yet to hear that an element has come to PE `to`.
    pub(crate) fn is_bound_for(&self, element: ChareId, to: PeId) -> bool {
        self.manager.borrow().is_bound_for(element, to)
    }

    /// Lets the messages go that this PE has kept for a departing element, unless it is its home.
    pub(crate) fn end_departure(&self, element: ChareId) {
        if self.manager.borrow_mut().end_departure(element) {
            self.note_untracked(element.collection);
            self.retry_held(element);
        }
    }

    /// Follows the removal of the record of one of an array's elements.
    fn note_untracked(&self, array: CollectionId) {
        if !self.tracks_any(array) {
            self.directory.collection(array).note_change(&self.scheduler);
            self.directory.add_sweep_candidate(array);
        }
    }

    /// Queues `retry` when there is news of `chare`. `method` is what it calls, if a stall report should list it.
    pub(crate) fn hold(&self, chare: ChareId, method: Option<&'static MethodInfo>, retry: Task) {
        let is_for_destroyed = self.get(chare).is_none()
            && (self.is_original(chare) || self.manager.borrow().was_destroyed(chare));
        self.held_for_destroyed.update(|count| count + usize::from(is_for_destroyed));
        self.manager.borrow_mut().hold(chare, HeldTask { method, is_for_destroyed, retry });
    }

    /// Whether an array began with an element of this index. If none exists it has been destroyed, which thus needs no record.
    fn is_original(&self, element: ChareId) -> bool {
        if element.collection.is_singletons() {
            return false;
        }
        let array = self.directory.collection(element.collection);
        let Descriptor { began_full, layout, .. } = array.descriptor();
        *began_full && layout.indices.grid.position(element.index).is_some()
    }

    /// Queues what waits for news of a chare.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn retry_held(&self, chare: ChareId) {
        if self.holds_any() {
            self.release(chare);
        }
    }

    #[inline(never)]
    fn release(&self, chare: ChareId) {
        let released = self.manager.borrow_mut().release(chare);
        let for_destroyed = released.iter().filter(|held| held.is_for_destroyed).count();
        self.held_for_destroyed.update(|count| count - for_destroyed);
        self.scheduler.enqueue_all_system(released.into_iter().map(|held| held.retry));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn holds_any(&self) -> bool {
        self.manager.borrow().holds_any()
    }

    /// Visits the messages that wait here, each with whether its element is known to have been destroyed.
    /// That is no mistake until quiescence, as the message may have overtaken a new insertion.
    pub(crate) fn visit_held(&self, mut visit: impl FnMut(ChareId, Site, bool)) {
        for (chare, all) in self.manager.borrow().held() {
            for (method, held) in all.iter().filter_map(|held| Some((held.method?, held))) {
                visit(chare, Site { method, index: chare.index }, held.is_for_destroyed);
            }
        }
    }

    pub(crate) fn holds_any_for_destroyed(&self) -> bool {
        self.held_for_destroyed.get() > 0
    }

    /// Whether an element of `array` is leaving this PE, or has its home here and is elsewhere.
    pub(crate) fn tracks_any(&self, array: CollectionId) -> bool {
        self.manager.borrow().has_any(array.members())
    }

    /// Tells a chare's home that it has been constructed here, or destroyed.
    #[inline]
    pub(crate) fn announce(&self, chare: &ChareRecord, event: LocationEvent) {
        if self.manager.borrow_mut().on_own_singleton(chare.id) {
            self.retry_held(chare.id);
        } else {
            self.tell_home(chare, event);
        }
    }

    #[inline(never)]
    fn tell_home(&self, chare: &ChareRecord, event: LocationEvent) {
        let update = LocationUpdate { chare: chare.id, host: self.scheduler.me(), event };
        match self.directory.home(update.chare) {
            Ok(home) if home == update.host => update.handle(self),
            Ok(home) => self.messenger.send(home, update),
            Err(cause) => self.scheduler.fail_at(chare.site(), cause),
        }
    }

    /// Whether the elements bound to one whose home this PE is are elsewhere, or on their way. They are all in one
    /// place, so the first that exists decides.
    pub(crate) fn are_bound_away(&self, element: ChareId) -> bool {
        let is_away = |other| {
            self.get(other).map(|_| true).or_else(|| self.directory.get(other).map(|_| false))
        };
        self.directory.find_bound(element, is_away) == Some(true)
    }

    /// The elements that a new one, whose home this PE is, would be bound to.
    pub(crate) fn bound_elements(&self, element: ChareId) -> BoundElements {
        let mut found = BoundElements::Absent;
        let being_placed = self.directory.find_bound(element, |other| {
            found = match (self.get(other), found) {
                _ if other == element => found,
                (Some(Location::Joining(_)), _) => return Some(other),
                // Two elements that have no host must not wait for each other.
                (Some(Location::Unplaced), _) if other < element => return Some(other),
                (Some(Location::Constructing(host) | Location::Migrating(host)), _) => {
                    BoundElements::Approaching(other, host)
                }
                (_, BoundElements::Approaching(..)) => found,
                (Some(Location::On(host)), BoundElements::Absent) => BoundElements::On(host),
                (Some(Location::Departing(_)), _) => BoundElements::On(self.scheduler.me()),
                (None, _) if self.directory.get(other).is_some() => {
                    BoundElements::On(self.scheduler.me())
                }
                _ => found,
            };
            None
        });
        being_placed.map_or(found, BoundElements::BeingPlaced)
    }

    /// Where an element was last heard to be.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn cached(&self, element: ChareId) -> Option<PeId> {
        if self.has_cached.get() {
            self.look_up_cached(element.collection, element.index)
        } else {
            None
        }
    }

    /// Takes the id in parts, which keeps the caller's in registers.
    #[inline(never)]
    fn look_up_cached(&self, collection: CollectionId, index: PackedIndex) -> Option<PeId> {
        self.cache.borrow().get(collection, index)
    }

    /// Forgets a destroyed collection. The messages that have waited for its elements are then reported.
    pub(crate) fn forget(&self, collection: CollectionId) {
        let awaited = self.manager.borrow_mut().forget(collection.members());
        awaited.into_iter().for_each(|element| self.release(element));
        self.forget_cached(collection);
    }

    /// Forgets where an array's elements were heard to be.
    pub(crate) fn forget_cached(&self, array: CollectionId) {
        self.told.borrow_mut().forget(array);
        self.cache.borrow_mut().forget(array);
        self.has_cached.set(!self.cache.borrow().is_empty());
    }

    /// Tells the sender of a call that it has been passed on to `host`. Within a process a call does not
    /// say who has sent it, so all PEs are told.
    pub(crate) fn tell_sender(&self, chare: ChareId, host: PeId) {
        let tell = |to| self.messenger.send(to, LocationHint { chare, host });
        match self.messenger.frame_sender() {
            _ if chare.collection.is_singletons() => {}
            Some(sender) => tell(sender),
            None if self.told.borrow_mut().insert(chare.collection, chare.index, host)
                == Some(host) => {}
            None => self.scheduler.world.local_pes().map(PeId).for_each(tell),
        }
    }
}

/// Tells a home what has become of one of its chares.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LocationUpdate {
    chare: ChareId,
    host: PeId,
    event: LocationEvent,
}

impl ActiveMessage for LocationUpdate {
    type Handler = Locations;
    const IS_SYSTEM: bool = true;

    fn handle(self, locations: &Locations) {
        let Self { chare, host, event } = self;
        let is_gone = locations.manager.borrow_mut().on_update(chare, host, event);
        if is_gone && !chare.collection.is_singletons() {
            if !locations.is_original(chare) {
                locations.manager.borrow_mut().remember_destroyed(chare);
            }
            if host != locations.scheduler.me() {
                locations.note_untracked(chare.collection);
            }
        }
        locations.retry_held(chare);
    }

    encoded_by_serde!();
}

/// Tells a PE where its call to an element has been passed on to.
#[derive(Serialize, Deserialize)]
struct LocationHint {
    chare: ChareId,
    host: PeId,
}

impl ActiveMessage for LocationHint {
    type Handler = Locations;
    const IS_SYSTEM: bool = true;

    fn handle(self, locations: &Locations) {
        let ChareId { collection, index } = self.chare;
        if locations.directory.collection(collection).is_alive() {
            locations.cache.borrow_mut().insert(collection, index, self.host);
            locations.has_cached.set(true);
        }
    }

    encoded_by_serde!();
}
