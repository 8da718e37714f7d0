//! [`MigrationPlan`]: a balancer's choice of places, checked and turned into migrations.

use std::collections::BTreeMap;

use charmeuse_net::PeId;

use super::Balancer;
use super::database::PeLoads;
use crate::chare::address::ids::ChareId;

/// The migrations that a balancer has chosen, and the line that reports them.
#[derive(Default)]
pub(super) struct MigrationPlan {
    /// Each element with its destination, by the PE that it leaves.
    pub(super) moves: BTreeMap<PeId, Vec<(ChareId, PeId)>>,
    pub(super) report: Option<String>,
}

/// What is wrong with the places that a balancer has returned.
#[derive(Debug, thiserror::Error)]
pub(super) enum PlacementError {
    #[error("the balancer `{name}` has placed {placed} objects of {count}")]
    WrongCount { name: &'static str, placed: usize, count: usize },
    #[error("the balancer `{name}` has chosen PE {pe}, but the job has {count}")]
    NoSuchPe { name: &'static str, pe: usize, count: usize },
}

impl MigrationPlan {
    pub(super) fn new(
        balancer: &'static dyn Balancer,
        all: Vec<PeLoads>,
    ) -> Result<Self, PlacementError> {
        let (loads, elements) = PeLoads::combine(all);
        let (name, old, new) = (balancer.name(), loads.places(), balancer.place(&loads));
        let (count, pes) = (old.len(), loads.background().len());
        if new.len() != count {
            return Err(PlacementError::WrongCount { name, placed: new.len(), count });
        }
        if let Some(&pe) = new.iter().find(|&&pe| pe >= pes) {
            return Err(PlacementError::NoSuchPe { name, pe, count: pes });
        }
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for at in (0..count).filter(|&at| old[at] != new[at]) {
            let [from, to] = [old[at], new[at]].map(|pe| PeId(pe as u32));
            moves.entry(from).or_default().push((elements[at], to));
        }
        let moved: usize = moves.values().map(Vec::len).sum();
        let (before, after) = (loads.imbalance(&old), loads.imbalance(&new));
        let report =
            format!("imbalance {before:.3} -> {after:.3}, {name} moved {moved} of {count}");
        Ok(Self { moves, report: Some(report) })
    }
}
