//! The new PE's part in a migration.

use std::cell::RefCell;
use std::rc::Rc;

use charmeuse_memory::{Task, UnpackContext};
use rustc_hash::FxHashMap;

use super::messages::{Arrival, MigrationReply, OutboxDrained, PackedChares};
use super::pack::ChareCodec;
use super::vtable::{Hook, MigratableTypes, Transit};
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::call::held::HeldCalls;
use crate::chare::location::Locations;
use crate::chare::object::collection::Collection;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::population::Population;
use crate::chare::object::record::{ChareRecord, Life};
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::{Gate, Outbox};
use crate::chare::reduction::collection::Reductions;
use crate::encoding::PackError;
use crate::encoding::packer::Unpacker;
use crate::matching::{Header, WithBody};
use crate::message::{ActiveMessage, Handlers, Messenger, Payload, encoded_by_serde};
use crate::protocol::location::{LocationEvent, MigrationId};
use crate::scheduler::recorder::{Category, Details};
use crate::scheduler::{PeLocal, Scheduler, part};

/// The one of a migration and its joined insertion that has come to their PE first.
enum JoinHalf {
    Arrival(Task),
    Insertion(Task),
}

part! {
    /// The part of a PE that unpacks the elements which move to it.
    pub(crate) struct Arrivals {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            directory: Directory,
            population: Population,
            creations: Creations,
            outbox: Outbox,
            locations: Locations,
            reductions: Reductions,
            broadcasts: Broadcasts,
            types: MigratableTypes,
            codec: ChareCodec,
            held: HeldCalls,
        );
        joins: RefCell<FxHashMap<MigrationId, JoinHalf>>,
    }
}

impl Arrivals {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<WithBody<Arrival, PackedChares>>();
        handlers.add::<OutboxDrained>();
    }

    /// Has `insertion` run right after the arrival of the migration that it has joined.
    pub(crate) fn join(&self, id: MigrationId, insertion: Task) {
        if let Some(JoinHalf::Arrival(retry)) =
            self.joins.borrow_mut().insert(id, JoinHalf::Insertion(insertion))
        {
            self.scheduler.enqueue_system(retry);
        }
    }

    fn on_arrival(&self, arrival: Arrival, packed: PackedChares) {
        let ids = arrival.elements.iter().map(|it| it.id.collection);
        let arrays = Vec::from_iter(ids.map(|id| self.directory.collection(id)));
        let mut behind = arrays.iter().zip(arrival.elements.iter().map(|it| it.broadcasts));
        let behind = behind.find(|(array, had)| self.broadcasts.delivered(array) < *had);
        let (id, after, steps) = (arrival.id, arrival.after.clone(), arrival.steps);
        let has_insertion = matches!(self.joins.borrow().get(&id), Some(JoinHalf::Insertion(_)));
        let retry = |arrival, packed| Self::task(move |this| this.on_arrival(arrival, packed));
        if !self.creations.has_constructed(&after) {
            self.creations.wait_for(&after, retry(arrival, packed));
        } else if self.population.steps.get() < steps {
            self.population.steps.after(&self.scheduler, steps, retry(arrival, packed));
        } else if let Some((array, had)) = behind {
            self.broadcasts.after(array, had, retry(arrival, packed));
        } else if arrival.has_newcomer && !has_insertion {
            self.joins.borrow_mut().insert(id, JoinHalf::Arrival(retry(arrival, packed)));
        } else if let Err(cause) = self.unpack(arrival, &arrays, packed) {
            self.scheduler.fail(cause);
        } else if let Some(JoinHalf::Insertion(insertion)) = { self.joins.borrow_mut().remove(&id) }
        {
            insertion.run();
        }
    }

    fn unpack(
        &self,
        arrival: Arrival,
        arrays: &[Rc<Collection>],
        packed: PackedChares,
    ) -> Result<(), PackError> {
        if !arrival.is_drained {
            self.outbox.wait_at(Gate::Migration(arrival.id));
        }
        self.scheduler.recorder().inspect(|recorder| recorder.begin(arrival.left));
        let (mut sources, mut chares) =
            (packed.0.into_iter().map(Payload::into_source), Vec::new());
        for (element, array) in arrival.elements.iter().zip(arrays) {
            let vtable = self.types.get(array.descriptor().chare);
            let vtable = vtable.ok_or("an element has arrived whose type cannot move")?;
            let record = ChareRecord::new(element.id, Some(array.clone()), vtable.info);
            let record = element.contributor.apply(record);
            let (site, bytes) = (record.site(), sources.next().expect("each has its bytes"));
            let unpack = || {
                Unpacker::all(bytes.bytes(), |unpacker| {
                    self.codec.unpack(vtable, record, None, unpacker)
                })
            };
            let chare = UnpackContext::run(sources.by_ref().take(element.buffers), unpack);
            chares.push(
                chare.map_err(|error| error.within(format!("{} cannot arrive", site.chare())))?,
            );
        }
        if let Some((recorder, first)) = self.scheduler.recorder().zip(chares.first()) {
            recorder
                .end(Category::Migration, "arrive", || Details::of_chare(first.record().site()));
        }
        let delivered = arrays.iter().map(|array| self.broadcasts.delivered(array)).collect();
        self.messenger.send(arrival.id.from, MigrationReply::Landed(arrival.id, delivered));
        self.welcome(&chares, |record| self.locations.announce(record, LocationEvent::Constructed));
        Ok(())
    }

    /// Puts a chare that has been unpacked in the directory.
    pub(crate) fn install(&self, chare: &Rc<dyn AnyChare>) {
        let record = chare.record();
        self.directory.insert(chare.clone());
        if record.collection.is_some() {
            self.reductions.admit(record);
        }
        self.population.count(record.balancing(), 1);
        self.types.of(&**chare).sdag_in(record).inspect(|sdag| (sdag.wake)(&**chare));
    }

    /// Installs elements that were on their way, calls `announce` for each, and runs their hooks and their held calls.
    pub(super) fn welcome(&self, elements: &[Rc<dyn AnyChare>], announce: impl Fn(&ChareRecord)) {
        for element in elements {
            self.types.count_transit(&self.population, element.type_hash(), Transit::Ended);
            self.install(element);
            announce(element.record());
        }
        // None can move on before all have had their hook.
        elements.iter().for_each(|element| element.record().life.set(&Life::InHook));
        for element in elements.iter().filter(|element| !element.record().is_gone()) {
            (self.types.of(&**element).run_hook)(&**element, Hook::Arrived);
        }
        for record in elements.iter().map(|element| element.record()) {
            if !record.is_gone() {
                record.life.set(&Life::Active);
            }
            self.reductions.advance(record.member_of());
        }
        self.held.release(&Vec::from_iter(elements.iter().map(|element| element.record().id)));
    }
}

impl Header<PackedChares> for Arrival {
    type Handler = Arrivals;
    const IS_SYSTEM: bool = true;

    fn handle(self, arrivals: &Arrivals, packed: PackedChares) {
        arrivals.on_arrival(self, packed);
    }
}

impl ActiveMessage for OutboxDrained {
    type Handler = Arrivals;
    const IS_SYSTEM: bool = true;

    fn handle(self, arrivals: &Arrivals) {
        arrivals.creations.follow(&self.1);
        arrivals.outbox.open(Gate::Migration(self.0));
    }

    encoded_by_serde!();
}
