//! [`MigrationPlan`]: a balancer's choice of places, checked and turned into migrations.

use std::collections::BTreeMap;
use std::fmt;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::Balancer;
use super::balancer::Procedure;
use super::database::PeLoads;
use super::loads::imbalance;
use super::tree::{self, Quota};
use crate::chare::address::ids::ChareId;

/// What one PE is told to give away.
#[derive(Serialize, Deserialize)]
pub(super) enum Orders {
    /// Each element with its destination.
    Moves(Vec<(ChareId, PeId)>),
    Quotas(Vec<Quota>),
}

/// The migrations that a balancer has chosen.
#[derive(Default)]
pub(super) struct MigrationPlan {
    pub(super) orders: BTreeMap<PeId, Orders>,
    pub(super) summary: Option<Summary>,
}

/// Some objects that go from one PE to another, with their total load.
#[derive(Serialize, Deserialize)]
pub(super) struct Shipment {
    pub(super) to: usize,
    pub(super) count: usize,
    pub(super) load: f64,
}

/// What a step achieves. It is shown as the step's report.
pub(super) struct Summary {
    name: &'static str,
    before: f64,
    /// The load of each PE after the moves that are known so far.
    totals: Vec<f64>,
    /// How many objects those moves are for, and how many the job has.
    pub(super) moved: usize,
    count: usize,
}

impl Summary {
    pub(super) fn add(&mut self, from: usize, Shipment { to, count, load }: Shipment) {
        self.totals[from] -= load;
        self.totals[to] += load;
        self.moved += count;
    }

    /// The part of the heaviest PE's load that the moves save, and that load.
    pub(super) fn gain(&self) -> (f64, f64) {
        let mean = self.totals.iter().sum::<f64>() / self.totals.len() as f64;
        (1.0 - imbalance(&self.totals) / self.before, self.before * mean)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { name, before, moved, count, .. }, after) = (self, imbalance(&self.totals));
        write!(f, "imbalance {before:.3} -> {after:.3}, {name} moved {moved} of {count}")
    }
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
        all: &mut [PeLoads],
    ) -> Result<Self, PlacementError> {
        let (name, loads) = (balancer.name(), PeLoads::combine(all));
        let movable = Vec::from_iter(all.iter().map(|it| it.movable));
        let totals = Vec::from_iter(loads.background().iter().zip(&movable).map(|(a, b)| a + b));
        let count = all.iter().map(|it| it.count).sum();
        let mut summary = Summary { name, before: imbalance(&totals), totals, moved: 0, count };
        if balancer.procedure() == Procedure::ByQuotas {
            let givers = (0..).zip(tree::quotas(&loads, &movable)).filter(|it| !it.1.is_empty());
            let orders = givers.map(|(pe, quotas)| (PeId(pe), Orders::Quotas(quotas))).collect();
            return Ok(Self { orders, summary: Some(summary) });
        }
        let new = balancer.place(&loads);
        let pes = loads.background().len();
        if new.len() != count {
            return Err(PlacementError::WrongCount { name, placed: new.len(), count });
        }
        if let Some(&pe) = new.iter().find(|&&pe| pe >= pes) {
            return Err(PlacementError::NoSuchPe { name, pe, count: pes });
        }
        let mut moves = BTreeMap::<_, Vec<_>>::new();
        for (object, to) in loads.objects().iter().zip(new).filter(|(object, to)| object.pe != *to)
        {
            moves.entry(PeId(object.pe as u32)).or_default().push((object.id(), PeId(to as u32)));
            summary.add(object.pe, Shipment { to, count: 1, load: object.load });
        }
        let orders = moves.into_iter().map(|(pe, moves)| (pe, Orders::Moves(moves))).collect();
        Ok(Self { orders, summary: Some(summary) })
    }
}
