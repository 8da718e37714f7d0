//! [`LoadDatabase`]: the loads that one PE has measured, and how the main PE combines those of all.
//!
//! Elements that are bound together move together, so the balancer sees them as one *object*.

use std::cell::Cell;
use std::time::{Duration, Instant};

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Loads, Object};
use crate::chare::address::ids::ChareId;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::cx::AnyChare;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::Kind;
use crate::scheduler::{Scheduler, part};
use crate::services::topology::Topology;

/// What has caused a step of the balancer.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum StepTrigger {
    AtSync,
    Period,
    Request,
}

/// How much a PE tells of its objects.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// Nothing, since they have not been timed.
    Nothing,
    Total,
    Objects {
        with_sizes: bool,
    },
}

/// What one PE has measured since the last step.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PeLoads {
    pe: PeId,
    /// For how many seconds the PE has not waited for work.
    pub(super) busy: f64,
    /// Whether a method of the program's has run.
    pub(super) has_run_entries: bool,
    /// If not, its entries have not been timed, and the loads below are empty.
    pub(super) is_timed: bool,
    background: f64,
    /// The sum of its objects' loads, and how many they are.
    pub(super) movable: f64,
    pub(super) count: usize,
    pub(super) objects: Vec<Object>,
    traffic: Vec<(ChareId, ChareId, u64)>,
}

part! {
    /// The part of a PE that tells the balancer what its elements weigh, and which of them may move.
    pub(crate) struct LoadDatabase {
        uses(
            scheduler: Scheduler, runner: Runner, directory: Directory, types: MigratableTypes,
            departures: Departures,
        );
        /// When the last step ended here, and how long the PE had been idle by then.
        last_step: Cell<(Instant, Duration)> = (scheduler.now(), Duration::ZERO).into(),
    }
}

impl LoadDatabase {
    /// The id that stands for all elements bound to this one: that of its index in their family.
    fn first_bound(&self, element: ChareId) -> ChareId {
        let array = self.directory.collection(element.collection);
        let family = if array.is_created() { array.descriptor().family } else { array.id };
        ChareId { collection: family, ..element }
    }

    fn may_move(&self, record: &ChareRecord, trigger: StepTrigger) -> bool {
        let Some(collection) = &record.collection else { return false };
        let vtable = self.types.get(collection.descriptor().chare);
        let is_due = |uses_at_sync: bool| trigger == StepTrigger::AtSync || !uses_at_sync;
        !record.balancing().is_fixed
            && vtable.is_some_and(|it| it.kind == Kind::Array && is_due(it.uses_at_sync))
    }

    /// Whether the balancer may move an element that is here, and those bound to it.
    pub(super) fn is_movable(&self, element: ChareId, trigger: StepTrigger) -> bool {
        let members = self.departures.with_bound(element);
        let has_opted_in = members.iter().any(|it| it.record().balancing().is_at_sync());
        (has_opted_in || trigger != StepTrigger::AtSync)
            && members.iter().all(|it| self.may_move(it.record(), trigger))
            && self.departures.check_pins(&members).is_ok()
    }

    /// Forgets what has been measured of the PE as a whole.
    pub(super) fn clear(&self) {
        self.runner.meter.clear();
        self.runner.has_run.set(false);
        self.last_step.set((self.scheduler.now(), self.scheduler.idle_time.get()));
    }

    /// Adds what one of an object's elements says of itself.
    fn describe(&self, object: &mut Object, element: &dyn AnyChare, with_size: bool) {
        let vtable = self.types.of(element);
        object.coordinates = (vtable.coordinates)(element)
            .or(object.coordinates)
            .or_else(|| (vtable.point)(element.record().id.index));
        object.bytes += if with_size { (vtable.size)(element) } else { 0 };
    }

    /// This PE's objects with their loads alone, and the load of all else.
    pub(super) fn objects(&self, trigger: StepTrigger) -> (Vec<Object>, f64) {
        let mut background = self.runner.meter.background.get();
        let (mut places, mut objects) = (FxHashMap::default(), Vec::<Object>::new());
        self.directory.visit(|chare| {
            let (record, balancing) = (chare.record(), chare.record().balancing());
            let load = balancing.given.unwrap_or(balancing.measured);
            if !self.may_move(record, trigger) {
                return background += load;
            }
            let first = self.first_bound(record.id);
            let place = *places.entry(first).or_insert(objects.len());
            if place == objects.len() {
                let family = self.directory.collection(first.collection);
                let chare =
                    if family.is_created() { family.descriptor().chare } else { chare.type_hash() };
                let (pe, element) = (self.scheduler.me().0 as usize, Some((first, chare)));
                objects.push(Object { pe, load: 0.0, coordinates: None, bytes: 0, element });
            }
            objects[place].load += load;
        });
        let fixed = objects.extract_if(.., |it| !self.is_movable(it.id(), trigger));
        fixed.for_each(|it| background += it.load);
        (objects, background)
    }

    /// This PE's loads since the last step.
    pub(super) fn take(&self, trigger: StepTrigger, detail: Detail) -> PeLoads {
        let (then, idle_then) = self.last_step.get();
        let busy = (self.scheduler.now() - then)
            .saturating_sub(self.scheduler.idle_time.get() - idle_then);
        let (mut objects, background) =
            if detail == Detail::Nothing { Default::default() } else { self.objects(trigger) };
        let (movable, count) = (objects.iter().map(|it| it.load).sum(), objects.len());
        match detail {
            Detail::Nothing | Detail::Total => objects = Vec::new(),
            Detail::Objects { with_sizes } => {
                for object in &mut objects {
                    for element in self.departures.with_bound(object.id()) {
                        self.describe(object, &*element, with_sizes);
                    }
                }
            }
        }
        let between = |(&(from, to), &calls)| (self.first_bound(from), self.first_bound(to), calls);
        let traffic = self.runner.meter.calls.borrow().iter().map(between).collect();
        PeLoads {
            pe: self.scheduler.me(),
            busy: busy.as_secs_f64(),
            has_run_entries: self.runner.has_run.get(),
            is_timed: detail != Detail::Nothing,
            background,
            movable,
            count,
            objects,
            traffic,
        }
    }
}

impl Object {
    /// The id of the [first element](LoadDatabase::first_bound) of an object that has been measured.
    pub(super) fn id(&self) -> ChareId {
        self.element.expect("the object is not made up").0
    }
}

impl PeLoads {
    /// The loads of the whole job. The objects are taken out of `all_loads`, which is left in the order of the PEs.
    pub(super) fn combine(all_loads: &mut [Self]) -> Loads {
        all_loads.sort_by_key(|it| it.pe);
        let (mut loads, topology) =
            (Loads::new(all_loads.iter().map(|it| it.background)), Topology::current());
        loads.set_hosts(|pe| topology.host_of(pe));
        loads.objects =
            all_loads.iter_mut().flat_map(|it| std::mem::take(&mut it.objects)).collect();
        let mut places = None;
        for (from, to, calls) in all_loads.iter().flat_map(|it| &it.traffic) {
            let places = places.get_or_insert_with(|| {
                FxHashMap::from_iter(loads.objects.iter().map(Object::id).zip(0..))
            });
            if let (Some(&from), Some(&to)) = (places.get(from), places.get(to))
                && from != to
            {
                loads.add_traffic(from, to, *calls);
            }
        }
        loads
    }
}
