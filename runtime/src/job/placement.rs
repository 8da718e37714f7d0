//! [`Placement`]: where each process is in its job, which process 0 works out from the [`Hello`]s of all.
//!
//! A placement describes only the process's own host, so its size does not grow with the job.

use std::hash::Hash;
use std::net::IpAddr;
use std::ops::Range;

use charmeuse_net::launch::{HostIdentity, SharedMemoryUse};
use charmeuse_net::{HostShare, ProcessId, Topology};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::error::UsageError;
use super::hello::Hello;
use super::size::{JobSize, MOST_PES};

/// Some processes, as runs of consecutive numbers in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ProcessSet(Vec<Range<u32>>);

impl ProcessSet {
    /// Adds a process with a higher number than any so far.
    fn push(&mut self, process: u32) {
        match self.0.last_mut() {
            Some(run) if run.end == process => run.end += 1,
            _ => self.0.push(process..process + 1),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = ProcessId> {
        self.0.iter().cloned().flatten().map(ProcessId)
    }

    pub(super) fn len(&self) -> u32 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    fn share_of(&self, member: u32) -> HostShare {
        let before = self.0.iter().map(|run| member.clamp(run.start, run.end) - run.start);
        HostShare { position: before.sum(), count: self.len() }
    }
}

/// Where one process is in its job.
#[derive(Serialize, Deserialize)]
pub(super) struct Placement {
    pub(super) topology: Topology,
    pub(super) on_this_host: ProcessSet,
    /// The processes whose memory it can map, with itself.
    pub(super) neighbours: ProcessSet,
    pub(super) loopback_suffices: bool,
    pub(super) shared_memory: SharedMemoryUse,
    /// The addresses of this host that another host has too.
    pub(super) ambiguous_addresses: Vec<IpAddr>,
    /// This process's place among the processes that have the same cores, and among those that see the same GPUs.
    pub(super) cores: HostShare,
    pub(super) gpus: HostShare,
}

/// For each process, all whose hellos have the same `key`. One without a key is alone.
fn groups<'a, K: Hash + Eq>(
    all: &'a [Hello],
    key: impl Fn(&'a Hello) -> Option<K>,
) -> Vec<ProcessSet> {
    let keyed = || (0..).zip(all).map(|(process, hello)| (process, key(hello).ok_or(process)));
    let mut groups = FxHashMap::<_, ProcessSet>::default();
    keyed().for_each(|(process, key)| groups.entry(key).or_default().push(process));
    keyed().map(|(_, key)| groups[&key].clone()).collect()
}

impl Placement {
    /// The placement of each process. By default, each has as many PEs as the smallest share of cores allows.
    pub(super) fn of_all(all: &[Hello], size: JobSize) -> Result<Vec<Self>, UsageError> {
        let processes = all.len();
        if let Some(asked) = size.processes.filter(|&asked| asked != processes) {
            return Err(UsageError::NotAsLaunched { asked, started: processes });
        }
        let same_cores = groups(all, |it| Some((it.host.machine, &it.mask)));
        let share =
            all.iter().zip(&same_cores).map(|(hello, sharers)| hello.cores / sharers.len()).min();
        let cores = share.unwrap_or(1).saturating_mul(processes as u32);
        let topology = JobSize { processes: Some(processes), ..size }.resolve(cores, MOST_PES)?;

        // For each address, the network of its processes if they have just one.
        let mut networks = FxHashMap::default();
        for (hello, address) in
            all.iter().flat_map(|it| it.addresses.iter().map(move |address| (it, address)))
        {
            networks
                .entry(address)
                .or_insert(Some(hello.host.network))
                .take_if(|it| *it != hello.host.network);
        }
        let loopback_suffices = all.iter().all(|it| it.host.network == all[0].host.network);
        let shared_memory = HostIdentity::shared_memory_uses(all.iter().map(|it| &it.host));
        let same_host = groups(all, |it| Some(it.host.machine));
        let same_memory = groups(all, |it| it.host.memory);
        let same_gpus = groups(all, |it| Some((it.host.machine, &it.visible_devices)));
        let place = |(index, hello): (usize, &Hello)| Self {
            topology,
            on_this_host: same_host[index].clone(),
            neighbours: same_memory[index].clone(),
            loopback_suffices,
            shared_memory: shared_memory[index],
            ambiguous_addresses: hello
                .addresses
                .iter()
                .filter(|it| networks[it].is_none())
                .copied()
                .collect(),
            cores: same_cores[index].share_of(index as u32),
            gpus: same_gpus[index].share_of(index as u32),
        };
        Ok(all.iter().enumerate().map(place).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hellos of processes that take `hosts` in turn, each of which has 8 cores, an address of its own and a bridge.
    fn hellos(processes: u32, hosts: u32) -> Vec<Hello> {
        let template = postcard::to_stdvec(&Hello::of_no_program()).unwrap();
        let hello = |process| {
            let (mut hello, host): (Hello, u32) =
                (postcard::from_bytes(&template).unwrap(), process % hosts);
            (hello.host.machine, hello.host.network, hello.host.memory) =
                (host.into(), host.into(), Some(host.into()));
            (hello.addresses, hello.cores) =
                (vec![host.to_be_bytes().into(), [172, 17, 0, 1].into()], 8);
            hello
        };
        (0..processes).map(hello).collect()
    }

    #[test]
    fn a_process_is_placed_among_those_of_its_own_host() {
        let mut all = hellos(8, 2);
        all[7].host.memory = None;
        all[1].visible_devices[0] = Some("0".into());
        let placed = Placement::of_all(&all, JobSize::default()).unwrap();
        let numbers = |set: &ProcessSet| Vec::from_iter(set.iter().map(|it| it.0));
        assert_eq!(placed[5].topology, Topology { processes: 8, per_process: 2 });
        assert_eq!(numbers(&placed[5].on_this_host), [1, 3, 5, 7]);
        assert_eq!(
            (numbers(&placed[5].neighbours), numbers(&placed[7].neighbours)),
            (vec![1, 3, 5], vec![7])
        );
        assert_eq!(placed[5].cores, HostShare { position: 2, count: 4 });
        assert_eq!(placed[5].gpus, HostShare { position: 1, count: 3 });
        assert_eq!(placed[5].ambiguous_addresses, [IpAddr::from([172, 17, 0, 1])]);
    }

    #[test]
    fn a_placement_does_not_grow_with_the_job() {
        let bytes = |processes| {
            let placed =
                Placement::of_all(&hellos(processes, processes / 4), JobSize::default()).unwrap();
            placed.iter().map(|it| postcard::to_stdvec(it).unwrap().len()).max().unwrap()
        };
        assert!(bytes(64) < 80 && bytes(16_384) < 80);
    }
}
