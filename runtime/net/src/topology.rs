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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
