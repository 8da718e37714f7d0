//! One PE's loads, and how PE 0 puts them together.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Loads;
use super::step::Occasion;
use crate::model::chare::{Kind, Seat};
use crate::model::moving::departure::{check_pins, family};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::place::collection::Collection;
use crate::provider::PeId;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Survey {
    pub(super) pe: PeId,
    background: f64,
    /// Each by the [key of its family](family_key).
    objects: Vec<(Key, f64)>,
    traffic: Vec<(Key, Key, u64)>,
}

pub(super) fn uses_at_sync(pe: &Pe, collection: &Collection) -> bool {
    let portable = || pe.program.registry.portable(collection.charter().chare);
    collection.is_created() && portable().is_some_and(|it| it.uses_at_sync)
}

/// The same for all elements that are bound together.
fn family_key(pe: &Pe, key: Key) -> Key {
    let collection = pe.directory.collection(key.collection);
    let first = || collection.charter().family.borrow().first().copied();
    Key {
        collection: collection.is_created().then(first).flatten().unwrap_or(key.collection),
        ..key
    }
}

fn may_move(pe: &Pe, seat: &Seat, occasion: Occasion) -> bool {
    let Some(collection) = &seat.collection else { return false };
    let portable = pe.program.registry.portable(collection.charter().chare);
    let is_due = |uses_at_sync: bool| occasion == Occasion::AtSync || !uses_at_sync;
    !seat.mobility().is_fixed
        && portable.is_some_and(|it| it.kind == Kind::Array && is_due(it.uses_at_sync))
}

/// Whether the balancer may move a family that is here.
pub(super) fn is_movable(pe: &Pe, key: Key, occasion: Occasion) -> bool {
    let members = family(pe, key);
    let has_opted_in = members.iter().any(|it| it.seat().mobility().is_at_sync());
    (has_opted_in || occasion == Occasion::Period)
        && members.iter().all(|it| may_move(pe, it.seat(), occasion))
        && check_pins(pe, &members).is_ok()
}

impl Survey {
    /// One with no loads.
    pub(super) fn blank(pe: &Pe) -> Self {
        let (objects, traffic) = (Vec::new(), Vec::new());
        Self { pe: pe.scheduler.id(), background: 0.0, objects, traffic }
    }

    pub(super) fn take(pe: &Pe, occasion: Occasion) -> Self {
        let mut survey = Self { background: pe.meter.background.get(), ..Self::blank(pe) };
        let (mut places, mut families) = (FxHashMap::default(), Vec::<(Key, f64)>::new());
        pe.directory.visit(|tenant| {
            let (seat, mobility) = (tenant.seat(), tenant.seat().mobility());
            let load = mobility.given.unwrap_or(mobility.measured);
            if !may_move(pe, seat, occasion) {
                return survey.background += load;
            }
            let key = family_key(pe, seat.key);
            let place = *places.entry(key).or_insert(families.len());
            if place == families.len() {
                families.push((key, 0.0));
            }
            families[place].1 += load;
        });
        for (key, load) in families {
            if is_movable(pe, key, occasion) {
                survey.objects.push((key, load))
            } else {
                survey.background += load
            }
        }
        let calls = pe.meter.calls.borrow();
        let traffic = calls
            .iter()
            .map(|(&(from, to), &calls)| (family_key(pe, from), family_key(pe, to), calls));
        Self { traffic: traffic.collect(), ..survey }
    }

    /// Whether nothing that can move has had a load.
    pub(super) fn is_idle(&self) -> bool {
        self.objects.iter().all(|&(_, load)| load == 0.0)
    }

    /// The loads of the whole job, and the key of each object.
    pub(super) fn combine(surveys: Vec<Self>) -> (Loads, Vec<Key>) {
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
