//! How PEs and processes are numbered.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A PE's number in the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct PeId(pub u32);

impl fmt::Display for PeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PE {}", self.0)
    }
}

/// A process's number in the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
pub struct ProcessId(pub u32);

impl ProcessId {
    /// The process that runs the main chare, and reports a failure.
    pub const FIRST: Self = Self(0);
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.0)
    }
}

/// The shape of a job: processes of equally many, consecutively numbered PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topology {
    /// The number of processes.
    pub processes: u32,
    /// The number of PEs in each.
    pub per_process: u32,
}

impl Topology {
    /// The number of PEs in the job.
    pub fn pes(self) -> u32 {
        self.processes * self.per_process
    }

    /// The process that runs `pe`.
    pub fn process_of(self, pe: PeId) -> ProcessId {
        ProcessId(pe.0 / self.per_process)
    }

    /// The lowest PE of a process.
    pub fn first_pe(self, process: ProcessId) -> PeId {
        PeId(self.pes_of(process).start)
    }

    /// The numbers of a process's PEs.
    pub fn pes_of(self, process: ProcessId) -> Range<u32> {
        let first = process.0 * self.per_process;
        first..first + self.per_process
    }
}

/// The position of a PE or a process among those that share something of a host, such as its cores or its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostShare {
    /// How many of the sharers have lower numbers.
    pub position: u32,
    /// How many sharers there are.
    pub count: u32,
}

impl HostShare {
    /// The share of the PE at `index` in a process of `each` PEs that has this share.
    pub fn of_pe(self, index: u32, each: u32) -> Self {
        Self { position: self.position * each + index, count: self.count * each }
    }

    /// Which of `items` devices is this sharer's. Each serves a run of consecutive sharers, since those are pinned
    /// near each other, and so a process uses as few as it can.
    pub fn pick(self, items: usize) -> usize {
        (u64::from(self.position) * items as u64 / u64::from(self.count)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_devices_are_shared_out_in_runs() {
        let picks = |processes, each, items| {
            let shares = (0..processes).map(|position| HostShare { position, count: processes });
            let pes = shares.flat_map(|it| (0..each).map(move |index| it.of_pe(index, each)));
            Vec::from_iter(pes.map(|it| it.pick(items)))
        };
        assert_eq!(picks(4, 2, 4), [0, 0, 1, 1, 2, 2, 3, 3]);
        assert_eq!(picks(1, 5, 2), [0, 0, 0, 1, 1]);
        assert_eq!(picks(2, 1, 4), [0, 2]);
    }
}
