//! The cores that this process may use, which of them each PE gets, and pinning a thread to one.

mod shares;
mod sysfs;

use charmeuse_net::{Error, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use self::shares::Share;
use self::sysfs::Sysfs;
use super::size::MOST_PES_ON_HOST;

/// A logical CPU, by the kernel's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Core(usize);

/// How many cores this process can use, under its affinity mask and a container's quota.
pub(super) fn available() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_PES_ON_HOST) as u32)
}

/// This thread's affinity mask, or nothing if the kernel will not say.
pub(super) fn mask() -> Vec<Core> {
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(Core).collect()
}

/// Sorts CPUs by their *rank*, which is how many of them come earlier on the same physical core. Returns the
/// ranks, and the CPUs in the same order.
fn ranked(host: Sysfs<'_>, cpus: &[usize]) -> (Vec<usize>, Vec<Core>) {
    let physical = Vec::from_iter(cpus.iter().map(|&cpu| host.physical_core(cpu)));
    let rank = |at: usize| physical[..at].iter().filter(|it| **it == physical[at]).count();
    let mut ranked = Vec::from_iter((0..cpus.len()).map(|at| (rank(at), Core(cpus[at]))));
    ranked.sort_unstable();
    ranked.into_iter().unzip()
}

/// The cores for the `each` PEs of the process at `position` among the `sharers` processes that have this mask.
/// An empty mask gives none.
///
/// Every physical core gets a PE before any gets a second, and more PEs than CPUs wrap round. Within that rule,
/// a process is in as few NUMA domains as it can be, and its PEs in each domain are consecutive.
pub(super) fn place(mask: &[Core], sharers: usize, position: usize, each: usize) -> Vec<Core> {
    place_on(Sysfs::of_host(), mask, sharers, position, each)
}

fn place_on(
    host: Sysfs<'_>,
    mask: &[Core],
    sharers: usize,
    position: usize,
    each: usize,
) -> Vec<Core> {
    if mask.is_empty() {
        return Vec::new();
    }
    let domains = host.domains(mask.iter().map(|core| core.0));
    let (ranks, cores): (Vec<_>, Vec<_>) = domains.iter().map(|cpus| ranked(host, cpus)).unzip();
    let shares = shares::divide(&ranks, sharers, each);
    let cores_of = |&Share { domain, pes }: &Share| {
        let earlier = shares[..position].iter().flatten().filter(|it| it.domain == domain);
        cores[domain].iter().copied().cycle().skip(earlier.map(|it| it.pes).sum()).take(pes)
    };
    shares[position].iter().flat_map(cores_of).collect()
}

/// The mask's CPUs in the NUMA domain of `core`, which is one of them. `None` if the mask has only one domain.
pub(super) fn domain_of(core: Core, mask: &[Core]) -> Option<CpuSet> {
    domain_on(Sysfs::of_host(), core, mask)
}

fn domain_on(host: Sysfs<'_>, Core(cpu): Core, mask: &[Core]) -> Option<CpuSet> {
    let domains = host.domains(mask.iter().map(|core| core.0));
    let domain = domains.iter().find(|it| it.contains(&cpu)).filter(|_| domains.len() > 1)?;
    let mut set = CpuSet::new();
    domain.iter().for_each(|&cpu| set.set(cpu));
    Some(set)
}

/// The number of the NUMA domain that all of `cores` are in, if there is one.
pub(super) fn common_domain(cores: &[Core]) -> Option<u32> {
    Sysfs::of_host().common_domain(&Vec::from_iter(cores.iter().map(|core| core.0)))
}

/// Keeps this thread on `core`.
pub(super) fn pin(Core(cpu): Core) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).map_err(|cause| Error::system(format!("pin to CPU {cpu}"), cause))
}

#[cfg(test)]
mod tests;
