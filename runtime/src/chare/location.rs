//! [`Locations`]: drives the [location protocol](crate::protocol::location).

use std::cell::{Cell, RefCell};

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::address::ids::{ChareId, CollectionId};
use super::object::collection::Collection;
use super::object::directory::{Directory, HomeError};
use super::object::record::ChareRecord;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::location::{Location, LocationCache, LocationEvent, LocationManager, Route};
use crate::scheduler::{MethodInfo, PackedIndex, Scheduler, Site, part};

/// A task that waits at a chare's home for news of the chare.
struct HeldTask {
    /// The entry or constructor that it calls, unless it is the runtime's own.
    method: Option<&'static MethodInfo>,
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
        cache: RefCell<LocationCache<ChareId>>,
        /// Every call to an element looks at this, and at the cache only if it is set.
        has_cached: Cell<bool>,
        /// What this PE has last told the others of its process.
        told: RefCell<LocationCache<ChareId>>,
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

    /// Whether the home has yet to hear that an element has come to PE `to`.
    pub(crate) fn is_bound_for(&self, element: ChareId, to: PeId) -> bool {
        self.manager.borrow().is_bound_for(element, to)
    }

    /// Lets the messages go that this PE has kept for a departing element, unless it is its home.
    pub(crate) fn end_departure(&self, element: ChareId) {
        if self.manager.borrow_mut().end_departure(element) {
            self.retry_held(element);
        }
    }

    /// Queues `retry` when there is news of `chare`. `method` is what it calls, if a stall report should list it.
    pub(crate) fn hold(&self, chare: ChareId, method: Option<&'static MethodInfo>, retry: Task) {
        self.manager.borrow_mut().hold(chare, HeldTask { method, retry });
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
        self.scheduler.enqueue_all_system(released.into_iter().map(|held| held.retry));
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn holds_any(&self) -> bool {
        self.manager.borrow().holds_any()
    }

    /// Visits the messages that wait here, each with whether its element is known to have been destroyed.
    /// That is no mistake until quiescence, as the message may have overtaken a new insertion.
    pub(crate) fn visit_held(&self, mut visit: impl FnMut(ChareId, Site, bool)) {
        let manager = self.manager.borrow();
        for (chare, held) in manager.held() {
            let (methods, was_destroyed) =
                (held.iter().filter_map(|it| it.method), manager.was_destroyed(chare));
            methods.for_each(|method| {
                visit(chare, Site { method, index: chare.index }, was_destroyed)
            });
        }
    }

    pub(crate) fn holds_any_for_destroyed(&self) -> bool {
        let manager = self.manager.borrow();
        manager.held().any(|(chare, _)| manager.was_destroyed(chare))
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

    fn tell_home(&self, chare: &ChareRecord, event: LocationEvent) {
        let update = LocationUpdate { chare: chare.id, host: self.scheduler.me(), event };
        match self.directory.home(update.chare) {
            Ok(home) if home == update.host => update.handle(self),
            Ok(home) => self.messenger.send(home, update),
            Err(cause) => self.scheduler.fail_at(chare.site(), cause),
        }
    }

    /// The elements that the one at `index` of `array`, whose home this PE is, would be bound to.
    pub(crate) fn bound_elements(&self, array: &Collection, index: PackedIndex) -> BoundElements {
        let (mut found, mut is_older) = (BoundElements::Absent, true);
        for &collection in array.descriptor().bound_arrays.borrow().iter() {
            if collection == array.id {
                is_older = false;
                continue;
            }
            let other = ChareId { collection, index };
            found = match (self.get(other), found) {
                (Some(Location::Joining(_)), _) => return BoundElements::BeingPlaced(other),
                // Two elements that have no host must not wait for each other.
                (Some(Location::Unplaced), _) if is_older => {
                    return BoundElements::BeingPlaced(other);
                }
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
        }
        found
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
        self.cache.borrow().get(ChareId { collection, index })
    }

    /// Tells the sender of a call that it has been passed on to `host`. Within a process a call does not
    /// say who has sent it, so all PEs are told.
    pub(crate) fn tell_sender(&self, chare: ChareId, host: PeId) {
        let tell = |to| self.messenger.send(to, LocationHint { chare, host });
        match self.messenger.frame_sender() {
            _ if chare.collection.is_singletons() => {}
            Some(sender) => tell(sender),
            None if self.told.borrow_mut().insert(chare, host) == Some(host) => {}
            None => self.scheduler.world.local_pes().map(PeId).for_each(tell),
        }
    }

    pub(crate) fn trim(&self) {
        self.manager.borrow_mut().trim();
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
        locations.manager.borrow_mut().on_update(self.chare, self.host, self.event);
        locations.retry_held(self.chare);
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
        locations.cache.borrow_mut().insert(self.chare, self.host);
        locations.has_cached.set(true);
    }

    encoded_by_serde!();
}
