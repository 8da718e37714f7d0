//! The old PE's part in a migration, and the home's.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::rc::Rc;

use charmeuse_memory::{PackContext, PackMode, SendBuffer, SendBufferExt, Task};
use charmeuse_net::PeId;
use rustc_hash::FxHashMap;

use super::arrival::Arrivals;
use super::messages::{
    Arrival, MigratingElement, MigrationReply, MigrationRequest, OutboxDrained, PackedChares,
};
use super::migratable::{Migratable, MigrateError};
use super::pack::ChareCodec;
use super::vtable::{Hook, MigratableTypes, Transit, not_migratable};
use crate::chare::address::ids::ChareId;
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::entry::parking::Parking;
use crate::chare::location::Locations;
use crate::chare::object::cx::{AnyChare, Cx};
use crate::chare::object::directory::Directory;
use crate::chare::object::population::Population;
use crate::chare::object::record::{ChareRecord, Life};
use crate::chare::object::traits::Array;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::reduction::collection::Reductions;
use crate::encoding::PackError;
use crate::encoding::packer::Packer;
use crate::integer::{Integer, next_serial};
use crate::matching::{MessageId, WithBody};
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::location::{Location, MigrationId};
use crate::scheduler::recorder::{Category, Details};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::trim::Trim;

const UNDER_WAY: &str = "a departure lasts until its elements have landed";

/// Who wants a migration.
pub(crate) enum Requester {
    /// The element itself, so a migration that proves impossible ends the job.
    Element,
    /// The balancer, whose task runs when the migration is over, made or not.
    Balancer(Task),
}

/// An element that has left the directory, with its messages that wait for buffers.
type Leaving = (Rc<dyn AnyChare>, Vec<MessageId>);

/// How far a departure has come.
enum Stage {
    /// Packing waits for transfers that have met a post.
    Settling {
        elements: Vec<Leaving>,
        /// How many of their messages and attachments have a transfer under way.
        unsettled: usize,
        /// The insertions that wait to learn whether the elements can be packed.
        waiting: Vec<Task>,
    },
    /// The request to the home waits for this PE's earlier insertions.
    Packed,
    Asked,
    Sent,
}

/// The migration of an element and those bound to it, on the PE that they leave.
struct Departure {
    to: PeId,
    requester: Requester,
    stage: Stage,
    /// What the new PE will be told.
    arrival: Arrival,
    packed: PackedChares,
}

part! {
    /// The part of a PE that packs the elements which leave it.
    pub(crate) struct Departures {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            directory: Directory,
            population: Population,
            creations: Creations,
            outbox: Outbox,
            locations: Locations,
            parking: Parking,
            reductions: Reductions,
            broadcasts: Broadcasts,
            types: MigratableTypes,
            codec: ChareCodec,
            arrivals: Arrivals,
        );
        under_way: RefCell<FxHashMap<MigrationId, Departure>>,
        begun: Cell<u64>,
        /// How many migrations have been asked for, and begin as soon as the running task is over.
        deferred: Cell<usize>,
        /// Several elements are having a hook, and so none may leave yet.
        is_in_hooks: Cell<bool>,
    }
}

impl Departures {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<MigrationRequest>();
        handlers.add::<MigrationReply>();
    }

    fn departure(&self, id: MigrationId) -> RefMut<'_, Departure> {
        RefMut::map(self.under_way.borrow_mut(), |all| all.get_mut(&id).expect(UNDER_WAY))
    }

    /// The element and those bound to it that are here.
    pub(crate) fn with_bound(&self, element: ChareId) -> Vec<Rc<dyn AnyChare>> {
        let mut all = Vec::new();
        self.directory.find_bound(element, |id| {
            all.extend(self.directory.get(id));
            None::<()>
        });
        all
    }

    /// Fails if something ties one of the elements to this PE.
    pub(crate) fn check_pins(&self, elements: &[Rc<dyn AnyChare>]) -> Result<(), MigrateError> {
        elements.iter().try_for_each(|element| {
            let record = element.record();
            let cause = match self.types.get(element.type_hash()) {
                Some(_) => self.codec.pin_reason(record, &self.parking.of(record.id)),
                None => Some(not_migratable(element.type_name())),
            };
            cause.map_or(Ok(()), |cause| {
                Err(MigrateError::Pinned { chare: record.site().chare(), cause })
            })
        })
    }

    /// Has an element move when its running method ends.
    fn request(&self, element: &ChareRecord, to: PeId) -> Result<(), MigrateError> {
        let pinned = |cause| Err(MigrateError::Pinned { chare: element.site().chare(), cause });
        let all = self.with_bound(element.id);
        match element.life.get() {
            _ if all.iter().any(|it| it.record().balancing().is_at_sync()) => {
                pinned("it waits in `at_sync`")
            }
            Life::Active | Life::Migrating(_) => {
                self.check_pins(&all)?;
                element.extras().destination.set(to);
                let stays = to == self.scheduler.me();
                element.life.set(if stays {
                    &Life::Active
                } else {
                    &Life::Migrating(on_method_end)
                });
                Ok(())
            }
            Life::InHook => pinned("it is moving already"),
            Life::Destroying(_) | Life::Gone => pinned("it is being destroyed"),
        }
    }

    /// Whether a migration has been asked for, and begins once the running task is over.
    pub(crate) fn any_deferred(&self) -> bool {
        self.deferred.get() > 0
    }

    /// The migration in which an element, or those bound to it, are leaving this PE.
    pub(crate) fn of(&self, element: ChareId) -> Option<MigrationId> {
        self.directory.find_bound(element, |other| match self.locations.get(other)? {
            Location::Departing(id) => Some(id),
            _ => None,
        })
    }

    /// Where a migration goes, once its elements are packed and it is certain to be made.
    pub(crate) fn destination(&self, id: MigrationId) -> Option<PeId> {
        let departure = self.departure(id);
        (!matches!(departure.stage, Stage::Settling { .. })).then_some(departure.to)
    }

    /// Queues `task` when a migration has its [destination](Self::destination), or has been given up.
    pub(crate) fn after_packing(&self, id: MigrationId, task: Task) {
        match &mut self.departure(id).stage {
            Stage::Settling { waiting, .. } => waiting.push(task),
            _ => self.scheduler.enqueue_system(task),
        }
    }

    /// Has a migration's arrival wait for the insertion of `newcomer`, which the caller sends on.
    pub(crate) fn join(&self, id: MigrationId, newcomer: ChareId) {
        self.departure(id).arrival.has_newcomer = true;
        let to = self.departure(id).to;
        self.tell_home(newcomer, MigrationRequest::Joined(newcomer, to));
        self.ask_home(id);
    }

    /// Moves an element that is not running, if it is here.
    pub(crate) fn begin(&self, element: ChareId, to: PeId, requester: Requester) {
        let mut all = self.with_bound(element);
        if let Err(pinned) = self.check_pins(&all) {
            return self.give_up(requester, pinned);
        }
        for element in &all {
            element.record().life.set(&Life::InHook);
            (self.types.of(&**element).run_hook)(&**element, Hook::Leaving);
        }
        all.retain(|it| !it.record().is_gone());
        let Some(first) = all.first() else { return requester.finish() };
        let id = MigrationId { from: self.scheduler.me(), serial: next_serial(&self.begun) };
        let details = || Details::of_chare(first.record().site());
        let left =
            self.scheduler.recorder().and_then(|it| it.mark(Category::Migration, "leave", details));
        let elements = all.iter().map(|element| self.withdraw(&**element, id)).collect();
        let (has_newcomer, is_drained, after, steps) = Default::default();
        let arrival = Arrival { id, has_newcomer, is_drained, after, steps, elements, left };
        let settle = || Self::task(move |this| this.settle(id));
        let elements = Vec::from_iter(all.into_iter().map(|element| {
            let messages = self.parking.detain(element.record().id, settle);
            (element, messages)
        }));
        let tasks = elements
            .iter()
            .map(|(it, messages)| messages.len() + self.codec.stage(it.record(), settle));
        // One more is for the task below.
        let unsettled = 1 + tasks.sum::<usize>();
        let stage = Stage::Settling { elements, unsettled, waiting: Vec::new() };
        let departure =
            Departure { to, requester, stage, arrival, packed: PackedChares::default() };
        self.under_way.borrow_mut().insert(id, departure);
        self.scheduler.enqueue_system(settle());
    }

    /// Runs a hook of each chare. None takes a bound element away before that has had its own.
    pub(crate) fn run_hooks(&self, chares: &[ChareId], hook: Hook<'_>) {
        self.is_in_hooks.set(true);
        let here = chares.iter().filter_map(|&id| self.directory.get(id));
        for chare in here.take_while(|_| !self.scheduler.has_ended()) {
            (self.types.of(&*chare).run_hook)(&*chare, hook);
        }
        self.is_in_hooks.set(false);
    }

    fn give_up(&self, requester: Requester, cause: impl Display) {
        match requester {
            Requester::Element => self.scheduler.fail(cause),
            Requester::Balancer(task) => task.run(),
        }
    }

    /// Takes an element out of the directory, and out of all that counts this PE's elements.
    fn withdraw(&self, element: &dyn AnyChare, id: MigrationId) -> MigratingElement {
        let record = element.record();
        record.life.set(&Life::Gone);
        self.directory.remove(record.id);
        self.locations.set(record.id, Location::Departing(id));
        let broadcasts = self.broadcasts.keep_for_departure(record.member_of());
        self.types.count_transit(&self.population, element.type_hash(), Transit::Begun);
        self.population.count(record.balancing(), -1);
        let contributor = self.reductions.withdraw(record);
        MigratingElement { id: record.id, contributor, broadcasts, buffers: 0 }
    }

    /// Counts one of a departure's messages as settled, and packs its elements after the last.
    fn settle(&self, id: MigrationId) {
        let stage = std::mem::replace(&mut self.departure(id).stage, Stage::Packed);
        let Stage::Settling { elements, unsettled, waiting } = stage else {
            unreachable!("packing waits for every message")
        };
        if unsettled > 1 {
            return self.departure(id).stage =
                Stage::Settling { elements, unsettled: unsettled - 1, waiting };
        }
        self.scheduler.enqueue_all_system(waiting);
        let packed = match elements.iter().map(|it| self.pack(it)).collect::<Result<Vec<_>, _>>() {
            Ok(packed) => packed,
            Err(cause) => return self.stay(id, &elements, &cause),
        };
        for (place, ((element, messages), (context, bytes))) in
            elements.iter().zip(packed).enumerate()
        {
            self.codec.discard(self.types.of(&**element), &**element, messages);
            let Some(buffers) = context.into_bulk() else {
                let cause = "the chare has moved, but a buffer or region of its lives on here";
                return self.scheduler.fail_at(element.record().site(), cause);
            };
            let Departure { arrival, packed, .. } = &mut *self.departure(id);
            arrival.elements[place].buffers = buffers.len();
            packed.0.push(SendBuffer::from(bytes).into_source().into());
            packed.0.extend(buffers.into_iter().map(Into::into));
        }
        // An element's next contribution must not overtake the insertions that it has made here.
        let to = self.departure(id).to;
        self.outbox.after_insertions(self, move |this| this.on_drained(id, to));
    }

    fn pack(&self, (element, messages): &Leaving) -> Result<(PackContext, Vec<u8>), PackError> {
        let (context, mut packer) = (PackContext::new(PackMode::Move), Packer::default());
        // Its hook may have pinned it.
        let pack = || match self.codec.pin_reason(element.record(), messages) {
            Some(cause) => Err(cause.into()),
            None => self.codec.pack(self.types.of(&**element), &**element, messages, &mut packer),
        };
        let name = || format!("{} cannot move", element.record().site().chare());
        context.pack(pack).map_err(|error| error.within(name()))?;
        Ok((context, packer.bytes))
    }

    fn on_drained(&self, id: MigrationId, to: PeId) {
        let mut under_way = self.under_way.borrow_mut();
        let Some(unsent) = under_way.get_mut(&id).filter(|it| !matches!(it.stage, Stage::Sent))
        else {
            return self.messenger.send(to, OutboxDrained(id, self.creations.frontier()));
        };
        unsent.arrival.is_drained = true;
        drop(under_way);
        self.ask_home(id);
    }

    /// Tells the home of a migration, unless that has been done.
    fn ask_home(&self, id: MigrationId) {
        let mut departure = self.departure(id);
        if let Stage::Packed = departure.stage {
            departure.stage = Stage::Asked;
            let (elements, to) =
                (Vec::from_iter(departure.arrival.elements.iter().map(|it| it.id)), departure.to);
            drop(departure);
            self.tell_home(elements[0], MigrationRequest::Move { elements, to, id });
        }
    }

    fn tell_home(&self, element: ChareId, request: MigrationRequest) {
        match self.directory.home(element) {
            Ok(home) => self.messenger.send(home, request),
            Err(cause) => self.scheduler.fail(format!("an element cannot move: {cause}")),
        }
    }

    /// Puts back elements that cannot be packed. Their home has not heard of the migration.
    fn stay(&self, id: MigrationId, elements: &[Leaving], cause: &PackError) {
        let Departure { requester, arrival, .. } =
            self.under_way.borrow_mut().remove(&id).expect(UNDER_WAY);
        if let Requester::Balancer(_) = requester {
            for ((element, messages), migrating) in elements.iter().zip(&arrival.elements) {
                element.record().life.set(&Life::Active);
                self.locations.end_departure(migrating.id);
                messages.iter().for_each(|&message| self.parking.rearm(message));
                self.replay(migrating, self.broadcasts.delivered(element.record().member_of()));
            }
            let chares = Vec::from_iter(elements.iter().map(|(element, _)| element.clone()));
            self.arrivals.welcome(&chares, |_| {});
        }
        self.give_up(requester, cause);
    }

    /// Sends an element what it lacks of the first `delivered` broadcasts of its array.
    fn replay(&self, element: &MigratingElement, delivered: u64) {
        let missed = element.broadcasts..delivered;
        self.broadcasts.replay(element.id, element.contributor.checksum, missed);
    }

    pub(crate) fn trim(&self) {
        self.under_way.borrow_mut().trim();
    }
}

impl Requester {
    fn finish(self) {
        if let Self::Balancer(task) = self {
            task.run();
        }
    }
}

/// Follows the method that has asked for a migration.
fn on_method_end(element: &ChareRecord) {
    let (id, to) = (element.id, element.extras().destination.get());
    element.life.set(&Life::Active);
    Departures::with(|departures| {
        // Within another's method, a bound element may be running, or a broadcast may not have reached it.
        if !ChareRecord::is_any_running() && !departures.is_in_hooks.get() {
            return departures.begin(id, to, Requester::Element);
        }
        departures.deferred.update(|count| count + 1);
        departures.scheduler.enqueue_system_first(Departures::task(move |departures| {
            departures.deferred.update(|count| count - 1);
            departures.begin(id, to, Requester::Element);
        }));
    });
}

impl ActiveMessage for MigrationRequest {
    type Handler = Departures;
    const IS_SYSTEM: bool = true;

    fn handle(self, Departures { messenger, directory, locations, .. }: &Departures) {
        match self {
            Self::Move { ref elements, to, id } => {
                // All that is on its way to the old PE has to be there, to be taken along.
                let is_awaited =
                    |element| locations.is_bound_for(element, id.from).then_some(element);

                if let Some(awaited) = directory.find_bound(elements[0], is_awaited) {
                    return locations.hold(awaited, None, Task::new(self.into_work()));
                }
                for &element in elements {
                    locations.set(element, Location::Migrating(to));
                }
                messenger.send(id.from, MigrationReply::Granted(id));
            }
            Self::Joined(element, to) => {
                locations.set(element, Location::Joining(to));
                locations.retry_held(element);
            }
        }
    }

    encoded_by_serde!();
}

impl ActiveMessage for MigrationReply {
    type Handler = Departures;
    const IS_SYSTEM: bool = true;

    fn handle(self, departures: &Departures) {
        match self {
            Self::Granted(id) => {
                let mut departure = departures.departure(id);
                departure.stage = Stage::Sent;
                let (after, steps) =
                    (departures.creations.frontier(), departures.population.steps.get());
                let arrival = Arrival { after, steps, ..departure.arrival.clone() };
                let (to, packed) = (departure.to, std::mem::take(&mut departure.packed));
                drop(departure);
                for element in &arrival.elements {
                    departures.locations.end_departure(element.id);
                }
                departures.messenger.send(to, WithBody(arrival, packed));
            }
            Self::Landed(id, delivered) => {
                let Departure { arrival, requester, .. } =
                    departures.under_way.borrow_mut().remove(&id).expect(UNDER_WAY);
                for (element, count) in arrival.elements.iter().zip(delivered) {
                    departures.replay(element, count);
                }
                requester.finish();
            }
        }
    }

    encoded_by_serde!();
}

impl<C: Array + Migratable> Cx<C> {
    /// Moves this element, and those bound to it, to `pe` when the running entry ends.
    ///
    /// An element can move at any time, with no barrier: its messages, broadcasts, multicasts and
    /// reductions each still arrive once. [`Migratable`] says what goes along, and has an example.
    ///
    /// # How calls find an element
    ///
    /// The element's [home](crate::ArrayOptions) always knows where it is. A PE that passes a call
    /// on also tells the sender where it went, and the sender caches that, so its next calls go
    /// straight there.
    ///
    /// If an element moves again and again while many calls are on their way, its home keeps those
    /// and sends them on a few at a time. So the cost stays linear in the number of calls.
    ///
    /// # Errors
    ///
    /// If there is no such PE, or the element is pinned. [`MigrateError`] lists the causes, and
    /// also the obstacles that show only later and end the job.
    #[doc(alias = "migrateMe", alias = "ckMigrate")]
    pub fn migrate_to(&self, pe: impl Integer) -> Result<(), MigrateError> {
        let (number, count) = (pe.widen(), self.pe_count());
        if !(0..count as i128).contains(&number) {
            return Err(MigrateError::BadPe { pe: number, count });
        }
        Departures::with(|departures| departures.request(&self.record, PeId(number as u32)))
    }

    /// Says whether the balancer may move this element, as it may at first. It can still move itself.
    #[doc(alias = "setMigratable")]
    pub fn set_migratable(&self, may_move: bool) {
        self.record.update_balancing(|it| it.is_fixed = !may_move);
    }
}
