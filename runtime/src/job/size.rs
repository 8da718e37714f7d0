//! Working out a job's topology from the numbers of PEs and processes that the user gave.

use std::fmt;

use charmeuse_net::Topology;
use serde::{Deserialize, Serialize};

use super::error::UsageError;
use crate::protocol::recovery::MOST_PROCESSES;

/// The limit without a launcher. Every PE is a thread with a few descriptors.
pub(super) const MOST_PES_ON_HOST: usize = 4096;
/// The limit under a launcher.
pub(super) const MOST_PES: usize = 1 << 20;

/// The numbers of PEs and processes that were asked for. Any two give the third.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct JobSize {
    pub(super) pes: Option<usize>,
    pub(super) processes: Option<usize>,
    pub(super) per_process: Option<usize>,
}

/// Shows the numbers as flags, each followed by a space.
impl fmt::Display for JobSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = [("+p", self.pes), ("+n", self.processes), ("++ppn ", self.per_process)];
        let mut given = flags.into_iter().filter_map(|(flag, count)| Some((flag, count?)));
        given.try_for_each(|(flag, count)| write!(f, "{flag}{count} "))
    }
}

impl JobSize {
    pub(super) fn of(processes: u32, per_process: u32) -> Self {
        Self {
            pes: None,
            processes: Some(processes as usize),
            per_process: Some(per_process as usize),
        }
    }

    /// Fails if a resilient job cannot have so many processes.
    pub(super) fn check_resilient(processes: u32) -> Result<(), UsageError> {
        let (count, most) = (processes as usize, MOST_PROCESSES as usize);
        let refusal = UsageError::OutOfRange { what: "a resilient job's processes", count, most };
        (count <= most).then_some(()).ok_or(refusal)
    }

    /// The topology of these numbers, which may have `most` PEs. By default it has a PE for each of `cores`.
    pub(super) fn resolve(self, cores: u32, most: usize) -> Result<Topology, UsageError> {
        let Self { pes, processes, per_process } = self;
        let given = [(pes, "PEs"), (processes, "processes"), (per_process, "PEs per process")];
        for (count, what) in given {
            if let Some(count) = count.filter(|count| !(1..=most).contains(count)) {
                return Err(UsageError::OutOfRange { what, count, most });
            }
        }
        let processes = processes.or(pes.zip(per_process).map(|(pes, each)| pes.div_ceil(each)));
        let processes = processes.unwrap_or(1);
        let each = per_process.unwrap_or(pes.unwrap_or(cores as usize) / processes).max(1);
        match pes {
            Some(pes) if pes != processes * each && per_process.is_none() => {
                Err(UsageError::Uneven { pes, processes })
            }
            Some(pes) if pes != processes * each => {
                Err(UsageError::Inconsistent { pes, processes, each })
            }
            _ if processes * each > most => Err(UsageError::TooLarge { processes, each, most }),
            _ => Ok(Topology { processes: processes as u32, per_process: each as u32 }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processes and PEs in each, on 6 cores, from `+p`, `+n` and `++ppn`, of which 0 is not given.
    fn resolve(numbers: [usize; 3]) -> Option<(u32, u32)> {
        let [pes, processes, per_process] = numbers.map(|number| (number > 0).then_some(number));
        let topology = JobSize { pes, processes, per_process }.resolve(6, MOST_PES_ON_HOST).ok()?;
        Some((topology.processes, topology.per_process))
    }

    #[test]
    fn missing_numbers_follow_from_the_others_or_the_cores() {
        assert_eq!(resolve([0, 0, 0]), Some((1, 6)));
        assert_eq!(resolve([8, 0, 0]), Some((1, 8)));
        assert_eq!(resolve([0, 4, 0]), Some((4, 1)));
        assert_eq!(resolve([0, 9, 0]), Some((9, 1)));
        assert_eq!(resolve([0, 0, 3]), Some((1, 3)));
        assert_eq!(resolve([8, 2, 0]), Some((2, 4)));
        assert_eq!(resolve([8, 0, 2]), Some((4, 2)));
        assert_eq!(resolve([0, 3, 5]), Some((3, 5)));
        assert_eq!(resolve([6, 3, 2]), Some((3, 2)));
    }

    #[test]
    fn numbers_that_do_not_add_up_are_refused() {
        for numbers in [[3, 2, 0], [1, 2, 0], [5, 0, 2], [1, 0, 2], [8, 2, 2], [0, 100, 100]] {
            assert_eq!(resolve(numbers), None, "{numbers:?}");
        }
    }
}
