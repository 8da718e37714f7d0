//! Tests of pinning, on hosts that a temporary folder describes as the kernel would.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::*;

struct Host(TempDir);

impl Host {
    /// A host with these lists of each NUMA node's CPUs, and of each physical core's.
    fn new(nodes: &[&str], cores: impl IntoIterator<Item = Vec<usize>>) -> Self {
        let folder = TempDir::new().unwrap();
        let write = |path: String, list: &str| {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{list}\n")).unwrap();
        };
        for (node, list) in nodes.iter().enumerate() {
            write(format!("node/node{node}/cpulist"), list);
            write("node/online".into(), &format!("0-{node}"));
        }
        for siblings in cores {
            let list = Vec::from_iter(siblings.iter().map(usize::to_string)).join(",");
            for cpu in siblings {
                write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), &list);
            }
        }
        Self(folder)
    }

    /// Two sockets of four cores with two threads. The first has the even CPUs, and siblings are 8 apart.
    fn interleaved() -> Self {
        let nodes = ["0,2,4,6,8,10,12,14", "1,3,5,7,9,11,13,15"];
        Self::new(&nodes, (0..8).map(|cpu| vec![cpu, cpu + 8]))
    }

    /// Two sockets of four cores with two threads, all numbered in order.
    fn adjacent() -> Self {
        Self::new(&["0-7", "8-15"], (0..8).map(|core| vec![2 * core, 2 * core + 1]))
    }

    /// Six domains of four cores with one thread, and a node that has only memory.
    fn six_domains() -> Self {
        Self::new(&["0-3", "4-7", "", "8-11", "12-15", "16-19", "20-23"], [])
    }

    fn sysfs(&self) -> Sysfs<'_> {
        Sysfs(self.0.path())
    }

    /// The CPUs of each process's PEs.
    fn pins(
        &self,
        mask: impl IntoIterator<Item = usize>,
        sharers: usize,
        each: usize,
    ) -> Vec<Vec<usize>> {
        let mask = Vec::from_iter(mask.into_iter().map(Core));
        let cores = |position| place_on(self.sysfs(), &mask, sharers, position, each);
        (0..sharers).map(|position| cores(position).iter().map(|core| core.0).collect()).collect()
    }

    fn domain_of(&self, cpu: usize, mask: &[usize]) -> Option<Vec<usize>> {
        let mask = Vec::from_iter(mask.iter().copied().map(Core));
        let set = domain_on(self.sysfs(), Core(cpu), &mask)?;
        Some((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
    }
}

#[test]
fn a_process_fills_the_physical_cores_of_one_domain_first() {
    let host = Host::interleaved();
    assert_eq!(host.pins(0..16, 1, 4), [[0, 2, 4, 6]]);
    assert_eq!(host.pins(0..16, 1, 6), [[0, 2, 4, 6, 1, 3]]);
    assert_eq!(host.pins(0..16, 1, 10), [[0, 2, 4, 6, 8, 10, 1, 3, 5, 7]]);
    assert_eq!(Host::adjacent().pins(0..16, 1, 6), [[0, 2, 4, 6, 8, 10]]);
}

#[test]
fn processes_that_fit_in_a_domain_do_not_straddle() {
    let host = Host::interleaved();
    assert_eq!(host.pins(0..16, 2, 3), [[0, 2, 4], [1, 3, 5]]);
    assert_eq!(host.pins(0..16, 2, 6), [[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]]);
    assert_eq!(host.pins(0..16, 4, 3), [[0, 2, 4], [6, 8, 10], [1, 3, 5], [7, 9, 11]]);
}

#[test]
fn processes_use_every_domain_and_neighbours_share_one() {
    assert_eq!(Host::interleaved().pins(0..16, 4, 1), [[0], [2], [1], [3]]);
}

#[test]
fn a_process_straddles_rather_than_leave_a_physical_core_idle() {
    assert_eq!(Host::interleaved().pins(0..16, 3, 3), [[0, 2, 4], [6, 8, 1], [3, 5, 7]]);
}

#[test]
fn processes_larger_than_a_domain_touch_as_few_as_they_can() {
    let domains = |cpus: &Vec<usize>| BTreeSet::from_iter(cpus.iter().map(|cpu| cpu / 4)).len();
    let host = Host::six_domains();
    assert_eq!(Vec::from_iter(host.pins(0..24, 4, 6).iter().map(domains)), [2; 4]);
    assert_eq!(Vec::from_iter(host.pins(0..24, 3, 7).iter().map(domains)), [2; 3]);
}

#[test]
fn only_the_mask_is_used_and_its_first_thread_of_a_core_counts_as_the_first() {
    let host = Host::adjacent();
    assert_eq!(host.pins(1..6, 1, 5), [[1, 2, 4, 3, 5]]);
    // The first domain has one physical core in this mask, so the process fits only in the second.
    assert_eq!(host.pins(6..14, 1, 3), [[8, 10, 12]]);
    assert_eq!(host.pins([], 2, 3), [[], []]);
}

#[test]
fn more_pes_than_cpus_wrap_round_within_their_domains() {
    let host = Host::interleaved();
    assert_eq!(host.pins(0..4, 1, 7), [[0, 2, 0, 2, 1, 3, 1]]);
    assert_eq!(host.pins(0..4, 2, 3), [[0, 2, 0], [1, 3, 1]]);
}

#[test]
fn a_host_that_says_nothing_has_one_domain_and_no_siblings() {
    let host = Host::new(&[], []);
    assert_eq!(host.pins([1, 3, 4], 2, 2), [[1, 3], [4, 1]]);
    assert_eq!(host.domain_of(1, &[1, 3, 4]), None);
}

#[test]
fn a_domain_is_the_part_of_the_mask_beside_a_core() {
    let host = Host::interleaved();
    assert_eq!(host.domain_of(3, &[0, 1, 2, 3, 9]), Some(vec![1, 3, 9]));
    assert_eq!(host.domain_of(2, &[0, 2, 10]), None);
}

#[test]
fn every_size_of_job_keeps_the_rules() {
    let masks = [Vec::from_iter(0..16), Vec::from_iter(3..13), vec![0, 1, 2, 8, 9, 15]];
    for host in [Host::interleaved(), Host::adjacent(), Host::six_domains()] {
        for mask in &masks {
            let physical = Vec::from_iter((0..16).map(|cpu| host.sysfs().physical_core(cpu)));
            let cores = |cpus: &[usize]| BTreeSet::from_iter(cpus.iter().map(|&it| physical[it]));
            let domains = host.sysfs().domains(mask.iter().copied());
            let domain = |cpu: &usize| domains.iter().position(|it| it.contains(cpu)).unwrap();
            for (sharers, each) in (1..=5).flat_map(|it| (1..=9).map(move |each| (it, each))) {
                let pins = host.pins(mask.iter().copied(), sharers, each);
                let all = pins.concat();
                assert_eq!(cores(&all).len(), all.len().min(cores(mask).len()), "{pins:?}");
                let loads = mask.iter().map(|cpu| all.iter().filter(|it| *it == cpu).count());
                assert!(loads.clone().max().unwrap() - loads.min().unwrap() <= 1, "{pins:?}");
                for cpus in &pins {
                    let mut runs = Vec::from_iter(cpus.iter().map(domain));
                    runs.dedup();
                    assert_eq!(cpus.len(), each);
                    assert_eq!(runs.len(), BTreeSet::from_iter(&runs).len(), "{pins:?}");
                }
            }
        }
    }
}
