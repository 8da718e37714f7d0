//! Inserting an element into an array. It goes by way of its home, which knows whether it exists.
//!
//! ```text
//! inserter --ToHome--> home --Alone or Beside--> host --InsertionDone--> inserter
//!                      home <-----Returned------ host, if the bound elements are gone
//!                                                host --WithMigration--> their next PE
//! ```
//!
//! The elements of one index in arrays that are bound together are always on one PE. The home's record of
//! that PE may be out of date, so only the host decides whether a new element joins them. Meanwhile the home
//! lets them neither leave that PE nor gain another.

use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::array_options::named_pe;
use super::bound::ConstructedAway;
use crate::chare::address::ids::ChareId;
use crate::chare::address::target::{One, UNKNOWN_PE};
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::call::router::Router;
use crate::chare::entry::attributes::EntryAttributes;
use crate::chare::entry::method::{Constructor, Message, Payloads};
use crate::chare::entry::table::check_constructor;
use crate::chare::location::{BoundElements, Locations};
use crate::chare::migration::arrival::Arrivals;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::vtable::{MigratableTypes, Transit};
use crate::chare::object::collection::Collection;
use crate::chare::object::directory::{Directory, HomeError};
use crate::chare::object::population::Population;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::Chare;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::{InsertionDone, Outbox};
use crate::chare::reduction::collection::{ContributorState, Reductions};
use crate::encoding::type_hash::TypeHash;
use crate::integer::Integer;
use crate::matching::{Header, WithBody};
use crate::message::{Handlers, Messenger};
use crate::protocol::creation::Frontier;
use crate::protocol::location::{Location, LocationEvent, MigrationId, Route};
use crate::scheduler::{PackedIndex, PeLocal, Scheduler, Site, part};

/// Why an element cannot be inserted.
#[derive(Debug, thiserror::Error)]
enum InsertError {
    #[error("it exists already")]
    Exists,
    #[error(transparent)]
    NoHome(#[from] HomeError),
    #[error("it is meant for {named}, but is bound to an element on {host}")]
    BoundElsewhere { named: PeId, host: PeId },
    #[error("its address is a singleton's")]
    Singleton,
    #[error("the array's elements are of another type; insert through a proxy of that type")]
    OtherType,
}

type Result = std::result::Result<(), InsertError>;

/// How far an insertion has come.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Stage {
    ToHome,
    /// The home has accepted the element, and has yet to choose its host.
    AtHome,
    /// The element goes to a host, and is bound to none that exists.
    Alone,
    /// The element goes to the PE where the home has last heard of its bound elements.
    Beside,
    /// The element goes to the PE that those are moving to, and is constructed on their arrival.
    WithMigration(MigrationId),
    /// The element has not found them, and goes back to the home.
    Returned,
}

/// What has caused an insertion, and so waits for it.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Cause {
    /// `insert` or `insert_on`, on a PE that had received so many of the array's broadcasts.
    Proxy { inserter: PeId, received: u64 },
    /// A `[createhome]` or `[createhere]` entry.
    Demand,
    /// The creation of a bound array.
    Creation { home: PeId },
}

/// The header of the message that inserts one element. Its body is the constructor's arguments.
#[derive(Clone, Serialize, Deserialize)]
struct Insertion {
    element: ChareId,
    stage: Stage,
    /// The PE that it goes to, in place of its home, unless it is bound to an element elsewhere.
    on: Option<PeId>,
    cause: Cause,
    contributor: ContributorState,
    /// The creations, and the number of the array's broadcasts, that come before the element.
    after: Frontier,
    broadcasts: u64,
}

impl Insertion {
    fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    fn retry<K: Constructor>(self, message: Message<K>) -> Task {
        Insertions::task(move |insertions| self.handle(insertions, message))
    }

    /// Fails if the inserter has named a PE that is none of the bound elements' `hosts`.
    fn check_named(&self, hosts: [PeId; 2]) -> Result {
        match (self.cause, self.on) {
            (Cause::Proxy { .. }, Some(named)) if !hosts.contains(&named) => {
                Err(InsertError::BoundElsewhere { named, host: hosts[0] })
            }
            _ => Ok(()),
        }
    }
}

impl<K: Constructor> Header<Message<K>> for Insertion {
    type Handler = Insertions;

    fn handle(self, insertions: &Insertions, message: Message<K>) {
        let site = Site { method: K::INFO, index: self.element.index };
        if let Err(cause) = insertions.advance(self, message) {
            insertions.scheduler.fail_at(site, format!("the element cannot be inserted: {cause}"));
        }
    }
}

part! {
    /// The part of a PE that inserts elements, as their inserter, their home or their host.
    pub(crate) struct Insertions {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            directory: Directory,
            population: Population,
            creations: Creations,
            outbox: Outbox,
            locations: Locations,
            reductions: Reductions,
            router: Router,
            broadcasts: Broadcasts,
            types: MigratableTypes,
            arrivals: Arrivals,
            departures: Departures,
        );
    }
}

/// Inserts an element at its home.
#[track_caller]
pub fn insert<K: Constructor>(element: &One, message: Message<K>) {
    check_constructor::<K>();
    Insertions::with(|insertions| insertions.insert(*element, None, message));
}

/// Inserts an element on PE `on`.
#[track_caller]
pub fn insert_on<K: Constructor>(element: &One, on: impl Integer, message: Message<K>) {
    let on = named_pe(on);
    check_constructor::<K>();
    Insertions::with(|insertions| insertions.insert(*element, Some(on), message));
}

impl EntryAttributes {
    /// `[createhome]`
    pub const fn create_home<K: Constructor<Params = ()>>(self) -> Self {
        Self { on_demand: Some(insert_on_demand::<K>), ..self }
    }

    /// `[createhere]`
    pub const fn create_here<K: Constructor<Params = ()>>(self) -> Self {
        Self { names_caller: true, ..self.create_home::<K>() }
    }
}

/// Inserts, from its home, an element that a message has asked for. Nothing waits for that.
fn insert_on_demand<K: Constructor<Params = ()>>(element: ChareId, on: Option<PeId>) {
    Insertions::with(|this| {
        let array = this.directory.collection(element.collection);
        let contributor = this.reductions.enrol_at_home(&array, this.reductions.new_checksum());
        let message =
            Message::<K> { params: (), views: Payloads::empty(), posts: Payloads::empty() };
        this.insert_from_home(element, on, Cause::Demand, contributor, message);
    });
}

impl Insertions {
    /// Adds the message of constructor `K`.
    pub(crate) fn register<K: Constructor>(handlers: &mut Handlers) {
        handlers.add::<WithBody<Insertion, Message<K>>>();
    }

    fn count_transit<K: Constructor>(&self, transit: Transit) {
        self.types.count_transit(&self.population, TypeHash::of::<K::Chare>(), transit);
    }

    fn insert<K: Constructor>(
        &self,
        One { job, hint, chare: element }: One,
        on: Option<PeId>,
        message: Message<K>,
    ) {
        job.check(&self.scheduler.world, K::Chare::NAME);
        self.count_transit::<K>(Transit::Begun);
        let array = self.directory.collection(element.collection);
        let (enrolment, received) =
            (self.reductions.enrol(&array), self.broadcasts.delivered(&array));
        // The element must not get this PE's earlier broadcasts, whose numbers show when they are delivered here.
        self.broadcasts.wait_for_own(&array);
        self.outbox.insertion(element, move |this: &Self| {
            let me = this.scheduler.me();
            let insertion = Insertion {
                element,
                stage: Stage::ToHome,
                on,
                cause: Cause::Proxy { inserter: me, received },
                contributor: enrolment.state(),
                after: this.creations.frontier(),
                broadcasts: received.max(this.broadcasts.delivered_with_own(&array)),
            };
            let to = if hint == UNKNOWN_PE {
                this.router.first_stop(element.collection, element.index).unwrap_or(me)
            } else {
                hint
            };
            this.messenger.send(to, WithBody(insertion, message));
        });
    }

    /// Inserts, from its home, an element of a new bound array on the PE where those that it is bound to are.
    pub(super) fn send_to_bound<K: Constructor>(
        &self,
        element: ChareId,
        contributor: ContributorState,
        message: Message<K>,
    ) {
        self.insert_from_home(
            element,
            None,
            Cause::Creation { home: self.scheduler.me() },
            contributor,
            message,
        );
    }

    fn insert_from_home<K: Constructor>(
        &self,
        element: ChareId,
        on: Option<PeId>,
        cause: Cause,
        contributor: ContributorState,
        message: Message<K>,
    ) {
        self.locations.set(element, Location::Unplaced);
        self.count_transit::<K>(Transit::Begun);
        let (after, broadcasts) = (
            self.creations.frontier(),
            self.broadcasts.delivered(&self.directory.collection(element.collection)),
        );
        Insertion { element, stage: Stage::AtHome, on, cause, contributor, after, broadcasts }
            .handle(self, message);
    }

    fn send<K: Constructor>(&self, to: PeId, insertion: Insertion, message: Message<K>) {
        if to == self.scheduler.me() {
            insertion.handle(self, message)
        } else {
            self.messenger.send(to, WithBody(insertion, message))
        }
    }

    /// Whether some creations or broadcasts that come before the element have yet to reach this PE.
    fn is_early(&self, insertion: &Insertion, array: &Collection) -> bool {
        !self.creations.has_constructed(&insertion.after)
            || self.broadcasts.delivered(array) < insertion.broadcasts
    }

    /// Tries an [early](Self::is_early) insertion again when it may not be.
    fn wait<K: Constructor>(&self, insertion: Insertion, array: &Collection, message: Message<K>) {
        match self.creations.has_constructed(&insertion.after) {
            true => self.broadcasts.after(array, insertion.broadcasts, insertion.retry(message)),
            false => self.creations.wait_for(&insertion.after.clone(), insertion.retry(message)),
        }
    }

    fn advance<K: Constructor>(&self, insertion: Insertion, message: Message<K>) -> Result {
        let (element, array) =
            (insertion.element, self.directory.collection(insertion.element.collection));
        match insertion.stage {
            _ if array.id.is_singletons() => return Err(InsertError::Singleton),
            Stage::ToHome => self.go_home(insertion, &array, message)?,
            _ if !array.is_created() => {
                array.when_created(&self.scheduler, insertion.retry(message))
            }
            Stage::AtHome => self.choose_host(insertion, &array, message),
            Stage::Returned => {
                self.locations.set(element, Location::Unplaced);
                // This element goes first, as the insertions that have waited for it may expect to find it.
                self.choose_host(insertion.at(Stage::AtHome), &array, message);
                self.locations.retry_held(element);
            }
            _ if array.descriptor().chare != TypeHash::of::<K::Chare>() => {
                return Err(InsertError::OtherType);
            }
            _ if self.is_early(&insertion, &array) => self.wait(insertion, &array, message),
            Stage::Alone => self.construct(insertion, &array, message),
            Stage::Beside => self.join_bound(insertion, &array, message)?,
            Stage::WithMigration(id) => {
                self.arrivals.join(id, insertion.at(Stage::Beside).retry(message))
            }
        }
        Ok(())
    }

    fn go_home<K: Constructor>(
        &self,
        insertion: Insertion,
        array: &Collection,
        message: Message<K>,
    ) -> Result {
        let element = insertion.element;
        if self.directory.get(element).is_some() {
            return Err(InsertError::Exists);
        }
        if !self.creations.is_open_for(array.id) {
            self.creations.wait_until_open(array.id, insertion.retry(message));
            return Ok(());
        }
        match self.locations.route(element)? {
            // Whether this is a second insertion, or follows a destruction, shows where the element was.
            Route::Forward(to) => self.send(to, insertion, message),
            Route::Expected => {
                self.locations.hold(element, Some(K::INFO), insertion.retry(message))
            }
            // The wait comes before the home holds up the bound elements for this one.
            Route::Vacant if self.is_early(&insertion, array) => {
                self.wait(insertion, array, message)
            }
            Route::Vacant => self.choose_host(insertion, array, message),
        }
        Ok(())
    }

    fn choose_host<K: Constructor>(
        &self,
        insertion: Insertion,
        array: &Collection,
        message: Message<K>,
    ) {
        let element = insertion.element;
        match self.locations.bound_elements(array, element.index) {
            BoundElements::BeingPlaced(other) => {
                self.locations.hold(other, Some(K::INFO), insertion.retry(message))
            }
            BoundElements::Absent => {
                let host = insertion.on.unwrap_or(self.scheduler.me());
                self.locations.set(element, Location::Constructing(host));
                self.send(host, insertion.at(Stage::Alone), message);
            }
            BoundElements::On(host) => {
                self.locations.set(element, Location::Joining(host));
                self.send(host, insertion.at(Stage::Beside), message);
            }
            BoundElements::Approaching(other, host) => {
                self.locations.set(element, Location::Joining(host));
                let send =
                    Self::task(move |this| this.send(host, insertion.at(Stage::Beside), message));
                self.locations.hold(other, Some(K::INFO), send);
            }
        }
    }

    fn join_bound<K: Constructor>(
        &self,
        insertion: Insertion,
        array: &Rc<Collection>,
        message: Message<K>,
    ) -> Result {
        let (me, element) = (self.scheduler.me(), insertion.element);
        if let Some(id) = self.departures.of(array, element.index) {
            let Some(to) = self.departures.destination(id) else {
                self.departures.after_packing(id, insertion.retry(message));
                return Ok(());
            };
            insertion.check_named([me, to])?;
            self.departures.join(id, element);
            self.send(
                to,
                Insertion { on: None, ..insertion.at(Stage::WithMigration(id)) },
                message,
            );
        } else if self.departures.any_deferred() {
            // The bound elements may be about to leave, and an element that is constructed now might not be able to
            // follow.
            self.scheduler.enqueue(insertion.retry(message));
        } else if array.find_bound(element.index, |other| self.directory.get(other)).is_some() {
            insertion.check_named([me, me])?;
            self.construct(insertion, array, message);
        } else {
            self.messenger.send(
                self.directory.home(element)?,
                WithBody(insertion.at(Stage::Returned), message),
            );
        }
        Ok(())
    }

    fn construct<K: Constructor>(
        &self,
        insertion: Insertion,
        array: &Rc<Collection>,
        message: Message<K>,
    ) {
        let Insertion { element, cause, contributor, broadcasts, .. } = insertion;
        let missed = match cause {
            Cause::Proxy { inserter, received } => {
                self.broadcasts.missed_by_newcomer(array, inserter, received, broadcasts)
            }
            Cause::Demand | Cause::Creation { .. } => Vec::new(),
        };
        self.count_transit::<K>(Transit::Ended);
        let announce = |record: &ChareRecord| {
            Locations::with(|it| it.announce(record, LocationEvent::Constructed))
        };
        self.construct_member(array, element.index, contributor, message, announce);
        missed
            .into_iter()
            .for_each(|it| self.broadcasts.catch_up(element, contributor.checksum, it));
        match cause {
            Cause::Proxy { inserter, .. } => {
                self.messenger.send(inserter, InsertionDone(element.index))
            }
            Cause::Creation { home } => self.messenger.send(home, ConstructedAway(array.id)),
            Cause::Demand => {}
        }
        self.reductions.advance(array);
    }

    /// Constructs a member here, and calls `then` before it can leave.
    #[inline]
    pub(super) fn construct_member<K: Constructor>(
        &self,
        collection: &Rc<Collection>,
        index: PackedIndex,
        contributor: ContributorState,
        message: Message<K>,
        then: fn(&ChareRecord),
    ) {
        let id = ChareId { collection: collection.id, index };
        let record = contributor.apply(ChareRecord::new(id, Some(collection.clone()), K::INFO));
        self.reductions.admit(&record);
        self.directory.construct(
            record,
            |cx| K::construct(cx, message.params, &message.views),
            then,
        );
    }
}
