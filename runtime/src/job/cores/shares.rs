//! How many PEs each process gets in each NUMA domain, when processes share one affinity mask.
//!
//! A CPU's *rank* is the number of the mask's CPUs that come before it on its physical core. The PEs use every
//! CPU of one rank before any of the next, which gives each domain a least and a most that it takes. Within
//! those bounds, each process in turn takes as few domains as it can. Every process computes all the shares,
//! from the same input, so they need no messages to agree.

use std::cmp::Reverse;

/// Some PEs of one process, in one domain.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) domain: usize,
    pub(super) pes: usize,
}

/// The PEs that one domain has, and its bounds on them.
#[derive(Clone, Copy, Default)]
struct Load {
    pes: usize,
    least: usize,
    most: usize,
}

impl Load {
    /// How many more PEs it must get.
    fn lacking(self) -> usize {
        self.least.saturating_sub(self.pes)
    }
}

/// The domains' empty loads, with their bounds for `total` PEs. More PEs than CPUs begin at rank 0 again.
fn bounds(ranks: &[Vec<usize>], total: usize) -> Vec<Load> {
    let levels = ranks.iter().flatten().max().expect("there is a CPU") + 1;
    let mut loads = vec![Load::default(); ranks.len()];
    for rank in (0..levels).cycle() {
        for (load, ranks) in loads.iter_mut().zip(ranks) {
            load.least = load.most;
            load.most += ranks.iter().filter(|&&it| it == rank).count();
        }
        if loads.iter().map(|load| load.most).sum::<usize>() > total {
            break;
        }
    }
    loads
}

/// The next share of a process that has `wanted` of its `each` PEs to place, when all have `unplaced`.
fn next_share(loads: &[Load], unplaced: usize, wanted: usize, each: usize) -> Share {
    // Only the PEs that no domain lacks may take a domain beyond its least.
    let spare = unplaced - loads.iter().map(|load| load.lacking()).sum::<usize>();
    let room = |load: Load| (load.most - load.pes).min(load.lacking() + spare);
    let preference = |&(_, load): &(usize, Load)| {
        let pes = room(load).min(wanted);
        // A whole process takes the emptiest domain, for its memory's bandwidth. The rest of one that
        // straddles takes the smallest gap, which leaves whole domains for the others.
        let tie_break = if wanted == each { load.pes } else { room(load) };
        (Reverse(pes), pes.saturating_sub(load.lacking()), tie_break)
    };
    let (domain, load) =
        loads.iter().copied().enumerate().min_by_key(preference).expect("there is a domain");
    Share { domain, pes: room(load).min(wanted) }
}

/// The shares of each of `processes` processes of `each` PEs. `ranks` has the rank of each CPU of each domain,
/// and is not empty. Processes that begin in the same domain are consecutive.
pub(super) fn divide(ranks: &[Vec<usize>], processes: usize, each: usize) -> Vec<Vec<Share>> {
    let mut unplaced = processes * each;
    let mut loads = bounds(ranks, unplaced);
    let mut all = vec![Vec::new(); processes];
    for shares in &mut all {
        let mut wanted = each;
        while wanted > 0 {
            let share = next_share(&loads, unplaced, wanted, each);
            loads[share.domain].pes += share.pes;
            (wanted, unplaced) = (wanted - share.pes, unplaced - share.pes);
            shares.push(share);
        }
    }
    all.sort_by_key(|shares| shares.first().map(|share| share.domain));
    all
}
