//! The cores that this process may use, and pinning a thread to one.

use charmeuse_net::{Error, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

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

/// Sorts a mask so that one hardware thread of every physical core comes before the second thread of any.
pub(super) fn in_pinning_order(mask: &[Core]) -> Vec<Core> {
    spread(mask, |Core(cpu)| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        std::fs::read_to_string(path).unwrap_or_else(|_| cpu.to_string())
    })
}

fn spread<P: PartialEq>(mask: &[Core], physical: impl Fn(Core) -> P) -> Vec<Core> {
    let physical = Vec::from_iter(mask.iter().copied().map(physical));
    let earlier_siblings =
        |at: usize| physical[..at].iter().filter(|it| **it == physical[at]).count();
    let mut ranked = Vec::from_iter((0..mask.len()).map(|at| (earlier_siblings(at), mask[at])));
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, core)| core).collect()
}

/// Keeps this thread on `core`.
pub(super) fn pin(Core(cpu): Core) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).map_err(|cause| Error::system(format!("pin to CPU {cpu}"), cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn physical_cores_are_filled_before_their_second_threads() {
        let adjacent = spread(&[1, 2, 3, 4, 5].map(Core), |Core(cpu)| cpu / 2);
        assert_eq!(adjacent, [1, 2, 4, 3, 5].map(Core));
    }
}
