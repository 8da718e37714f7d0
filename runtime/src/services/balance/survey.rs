//! One PE's loads, and how PE 0 puts them together.

use std::collections::BTreeMap;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Loads;
use super::step::Occasion;
use crate::chare::address::ids::ChareId;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::collection::Collection;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::Kind;
use crate::scheduler::{Scheduler, part};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Survey {
    pub(super) pe: PeId,
    background: f64,
    /// Each by the [key of its family](family_key).
    objects: Vec<(ChareId, f64)>,
    traffic: Vec<(ChareId, ChareId, u64)>,
}

part! {
/// The part of a PE that tells the balancer what its elements weigh, and which of them may move.
pub(crate) struct LoadDatabase {
uses(scheduler: Scheduler, runner: Runner, directory: Directory, types: MigratableTypes, departures: Departures);
}
}

impl LoadDatabase {
    pub(super) fn uses_at_sync(&self, collection: &Collection) -> bool {
        let vtable = || self.types.get(collection.descriptor().chare);
        collection.is_created() && vtable().is_some_and(|it| it.uses_at_sync)
    }

    /// The same for all elements that are bound together.
    fn family_key(&self, key: ChareId) -> ChareId {
        let collection = self.directory.collection(key.collection);
        let first = || collection.descriptor().bound_arrays.borrow().first().copied();
        ChareId {
            collection: collection.is_created().then(first).flatten().unwrap_or(key.collection),
            ..key
        }
    }

    fn may_move(&self, record: &ChareRecord, occasion: Occasion) -> bool {
        let Some(collection) = &record.collection else { return false };
        let vtable = self.types.get(collection.descriptor().chare);
        let is_due = |uses_at_sync: bool| occasion == Occasion::AtSync || !uses_at_sync;
        !record.balancing().is_fixed
            && vtable.is_some_and(|it| it.kind == Kind::Array && is_due(it.uses_at_sync))
    }

    /// Whether the balancer may move a family that is here.
    pub(super) fn is_movable(&self, key: ChareId, occasion: Occasion) -> bool {
        let members = self.departures.with_bound(key);
        let has_opted_in = members.iter().any(|it| it.record().balancing().is_at_sync());
        (has_opted_in || occasion == Occasion::Period)
            && members.iter().all(|it| self.may_move(it.record(), occasion))
            && self.departures.check_pins(&members).is_ok()
    }

    /// One with no loads.
    pub(super) fn blank(&self) -> Survey {
        let (objects, traffic) = (Vec::new(), Vec::new());
        Survey { pe: self.scheduler.me(), background: 0.0, objects, traffic }
    }

    pub(super) fn take(&self, occasion: Occasion) -> Survey {
        let mut survey = Survey { background: self.runner.meter.background.get(), ..self.blank() };
        let (mut places, mut families) = (FxHashMap::default(), Vec::<(ChareId, f64)>::new());
        self.directory.visit(|chare| {
            let (record, balancing) = (chare.record(), chare.record().balancing());
            let load = balancing.given.unwrap_or(balancing.measured);
            if !self.may_move(record, occasion) {
                return survey.background += load;
            }
            let key = self.family_key(record.id);
            let place = *places.entry(key).or_insert(families.len());
            if place == families.len() {
                families.push((key, 0.0));
            }
            families[place].1 += load;
        });
        for (key, load) in families {
            if self.is_movable(key, occasion) {
                survey.objects.push((key, load))
            } else {
                survey.background += load
            }
        }
        let calls = self.runner.meter.calls.borrow();
        let traffic = calls
            .iter()
            .map(|(&(from, to), &calls)| (self.family_key(from), self.family_key(to), calls));
        Survey { traffic: traffic.collect(), ..survey }
    }
}

impl Survey {
    /// Whether nothing that can move has had a load.
    pub(super) fn is_idle(&self) -> bool {
        self.objects.iter().all(|&(_, load)| load == 0.0)
    }

    /// The loads of the whole job, and the key of each object.
    pub(super) fn combine(surveys: Vec<Self>) -> (Loads, Vec<ChareId>) {
        let surveys = BTreeMap::from_iter(surveys.into_iter().map(|it| (it.pe, it)));
        let mut loads = Loads::new(surveys.values().map(|it| it.background));
        let mut keys = Vec::new();
        for (pe, survey) in surveys.values().enumerate() {
            survey.objects.iter().for_each(|&(_, load)| _ = loads.add_object(pe, load));
            keys.extend(survey.objects.iter().map(|&(key, _)| key));
        }
        let mut places = None;
        for (from, to, calls) in surveys.values().flat_map(|it| &it.traffic) {
            let places = places.get_or_insert_with(|| FxHashMap::from_iter(keys.iter().zip(0..)));
            if let (Some(&from), Some(&to)) = (places.get(from), places.get(to))
                && from != to
            {
                loads.add_traffic(from, to, *calls);
            }
        }
        (loads, keys)
    }
}
