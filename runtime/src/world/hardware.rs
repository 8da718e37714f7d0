//! [`Hardware`]: the host of each process, and the NUMA domain of each PE.

use std::hash::Hash;
use std::sync::OnceLock;

use charmeuse_net::{PeId, ProcessId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;

const FEWEST_SPREAD: usize = 4;

/// What a job runs on. Hosts are numbered in the order of their first processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hardware {
    pub(crate) host_count: u32,
    hosts: Pattern,
    /// One more than each PE's domain, or 0 for a PE that is not kept in one.
    domains: Pattern,
    #[serde(skip)]
    spread: OnceLock<Box<[ProcessId]>>,
}

impl Hardware {
    /// From each process's name for its host, and each PE's domain.
    pub(crate) fn new(
        hosts: impl IntoIterator<Item: Hash + Eq>,
        domains: impl IntoIterator<Item = Option<u32>>,
    ) -> Self {
        let mut numbers = FxHashMap::default();
        let hosts = Vec::from_iter(hosts.into_iter().map(|name| {
            let next = numbers.len() as u32;
            *numbers.entry(name).or_insert(next)
        }));
        let domains = Vec::from_iter(domains.into_iter().map(|it| it.map_or(0, |it| it + 1)));
        let host_count = numbers.len() as u32;
        Self {
            host_count,
            hosts: Pattern::of(&hosts),
            domains: Pattern::of(&domains),
            spread: OnceLock::new(),
        }
    }

    /// A host for each process, and no domains.
    pub(crate) fn simulated(processes: u32) -> Self {
        Self::new(0..processes, [None])
    }

    pub(crate) fn host_of(&self, ProcessId(process): ProcessId) -> u32 {
        self.hosts.get(process)
    }

    /// A few of the job's `processes`, taken from the hosts in turn: one of each host, or [`FEWEST_SPREAD`] if that is more.
    pub(crate) fn spread(&self, processes: u32) -> &[ProcessId] {
        self.spread.get_or_init(|| {
            let (mut all, mut seen) = (
                Vec::from_iter((0..processes).map(ProcessId)),
                vec![0_u32; self.host_count as usize],
            );
            let turns = Vec::from_iter(all.iter().map(|&process| {
                let earlier = &mut seen[self.host_of(process) as usize];
                std::mem::replace(earlier, *earlier + 1)
            }));
            all.sort_by_key(|process| turns[process.0 as usize]);
            all.truncate(seen.len().max(FEWEST_SPREAD));
            all.into()
        })
    }

    pub(crate) fn domain_of(&self, PeId(pe): PeId) -> Option<u32> {
        self.domains.get(pe).checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_numbered_by_their_first_processes() {
        let hardware = Hardware::new(["b", "a", "b", "c"], [Some(0), Some(3), None, Some(0)]);
        assert_eq!([0, 1, 2, 3].map(|it| hardware.host_of(ProcessId(it))), [0, 1, 0, 2]);
        assert_eq!([0, 1, 2].map(|it| hardware.domain_of(PeId(it))), [Some(0), Some(3), None]);
        assert_eq!(hardware.host_count, 3);
    }

    #[test]
    fn a_spread_takes_the_hosts_in_turn_however_processes_are_placed() {
        let spread = |host_of: fn(u32) -> u32| {
            Vec::from_iter(
                Hardware::new((0..16).map(host_of), [None]).spread(16).iter().map(|it| it.0),
            )
        };
        assert_eq!(
            [spread(|it| it % 4), spread(|it| it / 4), spread(|it| it / 8)],
            [[0, 1, 2, 3], [0, 4, 8, 12], [0, 8, 1, 9]]
        );
        assert_eq!(spread(|it| it / 3).len(), 6);
    }
}
