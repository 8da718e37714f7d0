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
use crate::chare::call::members::MemberCalls;
use crate::chare::entry::attributes::EntryAttributes;
use crate::chare::entry::method::{Constructor, Message};
use crate::chare::entry::table::check_constructor;
use crate::chare::location::{BoundElements, Locations};
use crate::chare::migration::arrival::Arrivals;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::vtable::{MigratableTypes, Transit};
use crate::chare::object::collection::Collection;
use crate::chare::object::directory::{Directory, HomeError};
use crate::chare::object::population::Population;
use crate::chare::object::record::ChareRecord;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::{InsertionDone, Outbox};
use crate::chare::reduction::collection::{ContributorState, Reductions};
use crate::encoding::type_hash::TypeHash;
use crate::integer::Integer;
use crate::matching::{Header, WithBody};
use crate::message::{Handlers, Messenger};
use crate::protocol::creation::Frontier;
use crate::protocol::location::{Location, LocationEvent, MigrationId, Route};
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site, part};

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
    #[error("the array's elements are of type `{0}`; insert through a proxy of that type")]
    OtherType(&'static str),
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
    const IS_SYSTEM: bool = true;

    fn handle(self, insertions: &Insertions, message: Message<K>) {
        insertions.advance(NewElement(self, Box::new(message)));
    }
}

/// A constructor's arguments without their type, so that the code of an insertion is compiled once.
trait AnyConstruction: Send {
    /// The constructor, and the type of its chare.
    fn declared(&self) -> (&'static MethodInfo, TypeHash);

    fn send(self: Box<Self>, messenger: &Messenger, to: PeId, header: Insertion);

    /// Constructs the element here, and tells its home before it can leave.
    fn construct(self: Box<Self>, insertions: &Insertions, record: ChareRecord);
}

impl<K: Constructor> AnyConstruction for Message<K> {
    fn declared(&self) -> (&'static MethodInfo, TypeHash) {
        (K::INFO, TypeHash::of::<K::Chare>())
    }

    fn send(self: Box<Self>, messenger: &Messenger, to: PeId, header: Insertion) {
        messenger.send(to, WithBody(header, *self));
    }

    fn construct(
        self: Box<Self>,
        Insertions { directory, locations, .. }: &Insertions,
        record: ChareRecord,
    ) {
        let announce =
            |record: &ChareRecord| locations.announce(record, LocationEvent::Constructed);
        directory.construct(record, |cx| (*self).construct(cx), announce);
    }
}

/// An insertion that is on this PE.
struct NewElement(Insertion, Box<dyn AnyConstruction>);

impl NewElement {
    fn at(self, stage: Stage) -> Self {
        Self(Insertion { stage, ..self.0 }, self.1)
    }

    fn constructor(&self) -> &'static MethodInfo {
        self.1.declared().0
    }

    fn retry(self) -> Task {
        Insertions::task(move |insertions| insertions.advance(self))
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
            members: MemberCalls,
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
    Insertions::with(|insertions| insertions.insert(element, None, Box::new(message)));
}

/// Inserts an element on PE `on`.
#[track_caller]
pub fn insert_on<K: Constructor>(element: &One, on: impl Integer, message: Message<K>) {
    let on = named_pe(on);
    check_constructor::<K>();
    Insertions::with(|insertions| insertions.insert(element, Some(on), Box::new(message)));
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
        this.insert_from_home(
            element,
            (on, Cause::Demand),
            contributor,
            Box::new(Message::<K>::of_params(())),
        );
    });
}

impl Insertions {
    /// Adds the message of constructor `K`.
    pub(crate) fn register<K: Constructor>(handlers: &mut Handlers) {
        handlers.add::<WithBody<Insertion, Message<K>>>();
    }

    fn count_transit(&self, arguments: &dyn AnyConstruction, transit: Transit) {
        self.types.count_transit(&self.population, arguments.declared().1, transit);
    }

    fn insert(&self, address: &One, on: Option<PeId>, arguments: Box<dyn AnyConstruction>) {
        let &One { job, hint, chare: element } = address;
        job.check(&self.scheduler.world, arguments.declared().0.chare);
        let array = self.directory.collection(element.collection);
        let site = Site { method: arguments.declared().0, index: element.index };
        if !self
            .directory
            .check_alive(&array, || format!("{} cannot be inserted: its array", site.chare()))
        {
            return;
        }
        self.count_transit(&*arguments, Transit::Begun);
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
            let home =
                || this.directory.first_stop(element.collection, element.index).unwrap_or(me);
            arguments.send(
                &this.messenger,
                if hint == UNKNOWN_PE { home() } else { hint },
                insertion,
            );
        });
    }

    /// Inserts, from its home, an element of a new bound array on the PE where those that it is bound to are.
    pub(super) fn send_to_bound<K: Constructor>(
        &self,
        element: ChareId,
        contributor: ContributorState,
        message: Message<K>,
    ) {
        let cause = Cause::Creation { home: self.scheduler.me() };
        self.insert_from_home(element, (None, cause), contributor, Box::new(message));
    }

    fn insert_from_home(
        &self,
        element: ChareId,
        (on, cause): (Option<PeId>, Cause),
        contributor: ContributorState,
        arguments: Box<dyn AnyConstruction>,
    ) {
        self.locations.set(element, Location::Unplaced);
        self.count_transit(&*arguments, Transit::Begun);
        let (stage, after) = (Stage::AtHome, self.creations.frontier());
        let broadcasts = self.broadcasts.delivered(&self.directory.collection(element.collection));
        let insertion = Insertion { element, stage, on, cause, contributor, after, broadcasts };
        self.advance(NewElement(insertion, arguments));
    }

    fn send(&self, to: PeId, new: NewElement) {
        if to == self.scheduler.me() {
            self.advance(new)
        } else {
            new.1.send(&self.messenger, to, new.0)
        }
    }

    /// Whether some creations or broadcasts that come before the element have yet to reach this PE.
    fn is_early(&self, insertion: &Insertion, array: &Collection) -> bool {
        !self.creations.has_constructed(&insertion.after)
            || self.broadcasts.delivered(array) < insertion.broadcasts
    }

    /// Tries an [early](Self::is_early) insertion again when it may not be.
    fn wait(&self, new: NewElement, array: &Collection) {
        match self.creations.has_constructed(&new.0.after) {
            true => self.broadcasts.after(array, new.0.broadcasts, new.retry()),
            false => self.creations.wait_for(&new.0.after.clone(), new.retry()),
        }
    }

    /// Takes an insertion as far as this PE can. One that is impossible ends the job.
    fn advance(&self, new: NewElement) {
        let site = Site { method: new.constructor(), index: new.0.element.index };
        if let Err(cause) = self.try_advance(new) {
            self.scheduler.fail_at(site, format!("the element cannot be inserted: {cause}"));
        }
    }

    fn try_advance(&self, new: NewElement) -> Result {
        let (element, array) = (new.0.element, self.directory.collection(new.0.element.collection));
        match new.0.stage {
            _ if array.id.is_singletons() => return Err(InsertError::Singleton),
            Stage::ToHome => self.go_home(new, &array)?,
            _ if !array.is_created() => array.when_created(&self.scheduler, new.retry()),
            Stage::AtHome => self.choose_host(new),
            Stage::Returned => {
                self.locations.set(element, Location::Unplaced);
                // This element goes first, as the insertions that have waited for it may expect to find it.
                self.choose_host(new.at(Stage::AtHome));
                self.locations.retry_held(element);
            }
            _ if array.descriptor().chare != new.1.declared().1 => {
                return Err(InsertError::OtherType(
                    self.directory.name_of(array.descriptor().chare),
                ));
            }
            _ if self.is_early(&new.0, &array) => self.wait(new, &array),
            Stage::Alone => self.construct(new, &array),
            Stage::Beside => self.join_bound(new, &array)?,
            Stage::WithMigration(id) => self.arrivals.join(id, new.at(Stage::Beside).retry()),
        }
        Ok(())
    }

    fn go_home(&self, new: NewElement, array: &Collection) -> Result {
        let element = new.0.element;
        if self.directory.get(element).is_some() {
            return Err(InsertError::Exists);
        }
        if !self.creations.is_open_for(array.id) {
            self.creations.wait_until_open(array.id, new.retry());
            return Ok(());
        }
        match self.locations.route(element)? {
            // Whether this is a second insertion, or follows a destruction, shows where the element was.
            Route::Forward(to) => self.send(to, new),
            Route::Expected => self.locations.hold(element, Some(new.constructor()), new.retry()),
            // The wait comes before the home holds up the bound elements for this one.
            Route::Vacant if self.is_early(&new.0, array) => self.wait(new, array),
            Route::Vacant => self.choose_host(new),
        }
        Ok(())
    }

    fn choose_host(&self, new: NewElement) {
        let (element, constructor) = (new.0.element, Some(new.constructor()));
        match self.locations.bound_elements(element) {
            BoundElements::BeingPlaced(other) => {
                self.locations.hold(other, constructor, new.retry())
            }
            BoundElements::Absent => {
                let host = new.0.on.unwrap_or(self.scheduler.me());
                self.locations.set(element, Location::Constructing(host));
                self.send(host, new.at(Stage::Alone));
            }
            BoundElements::On(host) => {
                self.locations.set(element, Location::Joining(host));
                self.send(host, new.at(Stage::Beside));
            }
            BoundElements::Approaching(other, host) => {
                self.locations.set(element, Location::Joining(host));
                let send = Self::task(move |this| this.send(host, new.at(Stage::Beside)));
                self.locations.hold(other, constructor, send);
            }
        }
    }

    fn join_bound(&self, mut new: NewElement, array: &Rc<Collection>) -> Result {
        let (me, element) = (self.scheduler.me(), new.0.element);
        if let Some(id) = self.departures.of(element) {
            let Some(to) = self.departures.destination(id) else {
                self.departures.after_packing(id, new.retry());
                return Ok(());
            };
            new.0.check_named([me, to])?;
            new.0.on = None;
            self.departures.join(id, element);
            self.send(to, new.at(Stage::WithMigration(id)));
        } else if self.departures.any_deferred() {
            // The bound elements may be about to leave, and an element that is constructed now might not be able to
            // follow.
            self.scheduler.enqueue_system(new.retry());
        } else if self.directory.find_bound(element, |other| self.directory.get(other)).is_some() {
            new.0.check_named([me, me])?;
            self.construct(new, array);
        } else {
            let NewElement(insertion, arguments) = new.at(Stage::Returned);
            arguments.send(&self.messenger, self.directory.home(element)?, insertion);
        }
        Ok(())
    }

    fn construct(&self, new: NewElement, array: &Rc<Collection>) {
        let Insertion { element, cause, contributor, broadcasts, .. } = new.0;
        let missed = match cause {
            Cause::Proxy { inserter, received } => {
                self.broadcasts.missed_by_newcomer(array, inserter, received, broadcasts)
            }
            Cause::Demand | Cause::Creation { .. } => Vec::new(),
        };
        self.count_transit(&*new.1, Transit::Ended);
        let record =
            self.reductions.new_member(array, element.index, contributor, new.constructor());
        new.1.construct(self, record);
        missed
            .into_iter()
            .for_each(|due| self.members.catch_up(element, contributor.checksum, due));
        match cause {
            Cause::Proxy { inserter, .. } => {
                self.messenger.send(inserter, InsertionDone(element.index))
            }
            Cause::Creation { home } => self.messenger.send(home, ConstructedAway(array.id)),
            Cause::Demand => {}
        }
        self.reductions.advance(array);
    }
}
