//! [`LoadDatabase`]: the loads that one PE has measured, and how the main PE combines those of all.
//!
//! Elements that are bound together move together, so the balancer sees them as one *object*.

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Loads;
use crate::chare::address::ids::ChareId;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::Kind;
use crate::scheduler::{Scheduler, part};

/// What has caused a step of the balancer.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum StepTrigger {
    AtSync,
    Period,
}

/// What one PE has measured since the last step.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PeLoads {
    pe: PeId,
    background: f64,
    /// Each object's load, under the id of its [first element](LoadDatabase::first_bound).
    objects: Vec<(ChareId, f64)>,
    traffic: Vec<(ChareId, ChareId, u64)>,
}

part! {
    /// The part of a PE that tells the balancer what its elements weigh, and which of them may move.
    pub(crate) struct LoadDatabase {
        uses(
            scheduler: Scheduler, runner: Runner, directory: Directory, types: MigratableTypes,
            departures: Departures,
        );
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
        (has_opted_in || trigger == StepTrigger::Period)
            && members.iter().all(|it| self.may_move(it.record(), trigger))
            && self.departures.check_pins(&members).is_ok()
    }

    /// This PE's loads since the last step.
    pub(super) fn take(&self, trigger: StepTrigger) -> PeLoads {
        let mut background = self.runner.meter.background.get();
        let (mut places, mut objects) = (FxHashMap::default(), Vec::<(ChareId, f64)>::new());
        self.directory.visit(|chare| {
            let (record, balancing) = (chare.record(), chare.record().balancing());
            let load = balancing.given.unwrap_or(balancing.measured);
            if !self.may_move(record, trigger) {
                return background += load;
            }
            let element = self.first_bound(record.id);
            let place = *places.entry(element).or_insert(objects.len());
            if place == objects.len() {
                objects.push((element, 0.0));
            }
            objects[place].1 += load;
        });
        let fixed = objects.extract_if(.., |&mut (element, _)| !self.is_movable(element, trigger));
        fixed.for_each(|(_, load)| background += load);
        let between = |(&(from, to), &calls)| (self.first_bound(from), self.first_bound(to), calls);
        let traffic = self.runner.meter.calls.borrow().iter().map(between).collect();
        PeLoads { pe: self.scheduler.me(), background, objects, traffic }
    }
}

impl PeLoads {
    /// Whether nothing that can move has had a load.
    pub(super) fn is_idle(&self) -> bool {
        self.objects.iter().all(|&(_, load)| load == 0.0)
    }

    /// The loads of the whole job, and the element that stands for each of its objects.
    pub(super) fn combine(mut all_loads: Vec<Self>) -> (Loads, Vec<ChareId>) {
        all_loads.sort_by_key(|it| it.pe);
        let mut loads = Loads::new(all_loads.iter().map(|it| it.background));
        let mut elements = Vec::new();
        for (pe, pe_loads) in all_loads.iter().enumerate() {
            pe_loads.objects.iter().for_each(|&(_, load)| _ = loads.add_object(pe, load));
            elements.extend(pe_loads.objects.iter().map(|&(element, _)| element));
        }
        let mut places = None;
        for (from, to, calls) in all_loads.iter().flat_map(|it| &it.traffic) {
            let places =
                places.get_or_insert_with(|| FxHashMap::from_iter(elements.iter().zip(0..)));
            if let (Some(&from), Some(&to)) = (places.get(from), places.get(to))
                && from != to
            {
                loads.add_traffic(from, to, *calls);
            }
        }
        (loads, elements)
    }
}
