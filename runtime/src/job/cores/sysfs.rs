//! What the kernel says about this host's CPUs: which are in one NUMA domain, and which on one physical core.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

/// The folder in which the kernel describes the host. Where it says nothing, as in some containers, the host
/// has one domain and each CPU is a physical core.
#[derive(Clone, Copy)]
pub(super) struct Sysfs<'a>(pub(super) &'a Path);

impl Sysfs<'_> {
    pub(super) fn of_host() -> Self {
        Self(Path::new("/sys/devices/system"))
    }

    /// Groups `cpus` by their NUMA domains. The groups, and the CPUs in each, are in ascending order.
    pub(super) fn domains(self, cpus: impl IntoIterator<Item = usize>) -> Vec<Vec<usize>> {
        let mut rest = Vec::from_iter(cpus);
        rest.sort_unstable();
        let mut domains = Vec::new();
        for node in fs::read_dir(self.0.join("node")).into_iter().flatten().flatten() {
            let list = read_cpu_list(&node.path().join("cpulist"));
            let is_listed = |cpu: &mut usize| list.iter().any(|range| range.contains(cpu));
            domains.push(Vec::from_iter(rest.extract_if(.., is_listed)));
        }
        domains.push(rest);
        domains.retain(|domain| !domain.is_empty());
        domains.sort_unstable();
        domains
    }

    /// The kernel's number for the NUMA domain that all of `cpus` are in, if there is one.
    pub(super) fn common_domain(self, cpus: &[usize]) -> Option<u32> {
        fs::read_dir(self.0.join("node")).ok()?.flatten().find_map(|node| {
            let number = node.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
            let list = read_cpu_list(&node.path().join("cpulist"));
            let is_listed = |cpu| list.iter().any(|range| range.contains(cpu));
            (!cpus.is_empty() && cpus.iter().all(is_listed)).then_some(number)
        })
    }

    /// The lowest CPU on the same physical core as `cpu`, which identifies that core.
    pub(super) fn physical_core(self, cpu: usize) -> usize {
        let path = self.0.join(format!("cpu/cpu{cpu}/topology/thread_siblings_list"));
        read_cpu_list(&path).first().map_or(cpu, |range| *range.start())
    }
}

/// Reads a list such as `0-3,8,10-11`. A file that is missing lists nothing.
fn read_cpu_list(path: &Path) -> Vec<RangeInclusive<usize>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    fs::read_to_string(path).unwrap_or_default().trim().split(',').filter_map(range).collect()
}
