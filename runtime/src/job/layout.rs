//! From the numbers that the user gave to a topology.

use crate::provider::Topology;

/// Every PE is a thread with a few descriptors, and all of them are on this host.
const MOST_PES: usize = 4096;

/// Any two of these give the third.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Layout {
    pub(super) pes: Option<usize>,
    pub(super) processes: Option<usize>,
    pub(super) per_process: Option<usize>,
}

/// Respects the affinity mask and a container's quota.
pub(super) fn available_cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_PES) as u32)
}

impl Layout {
    pub(super) fn resolve(self, cores: u32) -> Result<Topology, String> {
        let Self { pes, processes, per_process } = self;
        let given = [(pes, "PEs"), (processes, "processes"), (per_process, "PEs per process")];
        for (count, what) in given {
            if let Some(count) = count.filter(|count| !(1..=MOST_PES).contains(count)) {
                return Err(format!("the number of {what} must be 1 to {MOST_PES}, not {count}"));
            }
        }
        let processes = processes.or(pes.zip(per_process).map(|(pes, each)| pes.div_ceil(each)));
        let processes = processes.unwrap_or(1);
        let each = per_process.unwrap_or(pes.unwrap_or(cores as usize) / processes).max(1);
        match pes {
            Some(pes) if pes != processes * each && per_process.is_none() => {
                Err(format!("{pes} PEs cannot be shared equally by {processes} processes"))
            }
            Some(pes) if pes != processes * each => {
                Err(format!("{processes} processes of {each} PEs do not make {pes} PEs"))
            }
            _ if processes * each > MOST_PES => {
                Err(format!("{processes} processes of {each} PEs make more than {MOST_PES} PEs"))
            }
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
        let topology = Layout { pes, processes, per_process }.resolve(6).ok()?;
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
