//! [`Tree`]: balancing by quotas, for which no PE needs another's objects.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::balancer::Procedure;
use super::loads::even_load;
use super::strategies::{ByLoad, TOLERANCE};
use super::{Balancer, Loads};

/// `+balancer tree`: evens the load out within each host, and then what is left between the hosts.
///
/// PE 0 sees only each PE's total. It tells the heavy PEs how much to give to which light ones, and each chooses among
/// its own objects. So no PE holds more objects than its own, and few move.
#[doc(alias = "TreeLB", alias = "HybridLB")]
#[derive(Clone, Copy, Debug)]
pub struct Tree;

/// What one PE may give to another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Quota {
    to: usize,
    load: f64,
    /// This is the taker's largest quota. Only that one may be exceeded, so a taker gets at most one object too many.
    may_exceed: bool,
}

/// Has the `givers` fill the `takers`, each of which is a PE with its distance from the even load. Those that are not even
/// afterwards stay in the lists.
fn settle(
    givers: &mut Vec<(usize, f64)>,
    takers: &mut Vec<(usize, f64)>,
    quotas: &mut [Vec<Quota>],
) {
    while let (Some((from, surplus)), Some((to, room))) = (givers.last_mut(), takers.last_mut()) {
        let load = surplus.min(*room);
        (*surplus, *room) = (*surplus - load, *room - load);
        quotas[*from].push(Quota { to: *to, load, may_exceed: false });
        givers.pop_if(|it| it.1 == 0.0);
        takers.pop_if(|it| it.1 == 0.0);
    }
}

/// The quotas of each PE. `loads` gives the PEs, and `movable` the sum of each one's objects.
pub(super) fn quotas(loads: &Loads, movable: &[f64]) -> Vec<Vec<Quota>> {
    let (backgrounds, hosts) = (loads.background(), loads.hosts());
    let even = even_load(backgrounds, movable.iter().sum());
    let (mut quotas, mut givers, mut takers) =
        (vec![Vec::new(); movable.len()], Vec::new(), Vec::new());
    for host in loads.pes_by_host().chunk_by(|&a, &b| hosts[a] == hosts[b]) {
        let totals = host.iter().map(|&pe| (pe, backgrounds[pe] + movable[pe]));
        let heavy =
            totals.clone().filter(|&(pe, total)| total > even * TOLERANCE && movable[pe] > 0.0);
        let mut heavy =
            Vec::from_iter(heavy.map(|(pe, total)| (pe, movable[pe].min(total - even))));
        let mut light =
            Vec::from_iter(totals.filter(|it| it.1 < even).map(|(pe, total)| (pe, even - total)));
        // The last PEs are served first, and they should be those that are farthest from even.
        for pes in [&mut heavy, &mut light] {
            pes.sort_by(|a, b| a.1.total_cmp(&b.1));
        }
        settle(&mut heavy, &mut light, &mut quotas);
        givers.append(&mut heavy);
        takers.append(&mut light);
    }
    for pes in [&mut givers, &mut takers] {
        pes.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    settle(&mut givers, &mut takers, &mut quotas);
    let mut by_taker = Vec::from_iter(quotas.iter_mut().flatten());
    by_taker.sort_by(|a, b| a.to.cmp(&b.to).then(b.load.total_cmp(&a.load)));
    by_taker.chunk_by_mut(|a, b| a.to == b.to).for_each(|same| same[0].may_exceed = true);
    quotas
}

/// Chooses among the loads of one PE's `objects`. Returns the place of each that is to leave, with its new PE.
pub(super) fn choose(
    objects: impl Iterator<Item = f64>,
    mut quotas: Vec<Quota>,
) -> Vec<(usize, usize)> {
    let objects = objects.zip(0..).filter(|it| it.0 > 0.0);
    let mut objects = BTreeSet::from_iter(objects.map(|(load, place)| ByLoad::new(load, place)));
    let mut moves = Vec::new();
    for quota in &mut quotas {
        while let Some(&fitting) = objects.range(..ByLoad::new(quota.load, usize::MAX)).next_back()
        {
            objects.remove(&fitting);
            moves.push((fitting.number, quota.to));
            quota.load -= fitting.load();
        }
    }
    // Now no object fits. One more is a gain where it leaves the taker lighter than this PE is.
    let mut surplus: f64 = quotas.iter().map(|it| it.load).sum();
    quotas.sort_by(|a, b| b.load.total_cmp(&a.load));
    for (quota, object) in quotas.iter().filter(|it| it.may_exceed).zip(objects) {
        if object.load() - quota.load >= surplus {
            break;
        }
        moves.push((object.number, quota.to));
        surplus -= object.load();
    }
    moves
}

impl Balancer for Tree {
    fn name(&self) -> &str {
        "tree"
    }

    /// Does in one place what the PEs of a job do among them.
    fn place(&self, loads: &Loads) -> Vec<usize> {
        let mut residents = vec![Vec::new(); loads.background().len()];
        loads
            .objects()
            .iter()
            .zip(0..)
            .for_each(|(it, place)| residents[it.pe].push((place, it.load)));
        let movable = Vec::from_iter(residents.iter().map(|it| it.iter().map(|it| it.1).sum()));
        let mut places = loads.places();
        for (own, quotas) in residents.iter().zip(quotas(loads, &movable)) {
            for (at, to) in choose(own.iter().map(|it| it.1), quotas) {
                places[own[at].0] = to;
            }
        }
        places
    }

    fn procedure(&self) -> Procedure {
        Procedure::ByQuotas
    }
}
