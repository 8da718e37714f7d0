//! How PEs and processes are numbered.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A PE's number in the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct PeId(pub u32);

impl PeId {
    /// Runs the main chare, and is the root of every tree.
    pub(crate) const ROOT: Self = Self(0);
    /// In an address, says that the sender has to ask a map.
    pub(crate) const UNKNOWN: Self = Self(u32::MAX);
}

impl fmt::Display for PeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PE {}", self.0)
    }
}

/// A process's number in the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProcessId(pub(crate) u32);

impl ProcessId {
    /// The process that runs the main chare, and reports a failure.
    pub(crate) const FIRST: Self = Self(0);
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.0)
    }
}

/// Processes of equally many, consecutively numbered PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Topology {
    pub(crate) processes: u32,
    pub(crate) per_process: u32,
}

impl Topology {
    pub(crate) fn pes(self) -> u32 {
        self.processes * self.per_process
    }

    pub(crate) fn process_of(self, pe: PeId) -> ProcessId {
        ProcessId(pe.0 / self.per_process)
    }

    pub(crate) fn first_pe(self, process: ProcessId) -> PeId {
        PeId(self.pes_of(process).start)
    }

    pub(crate) fn pes_of(self, process: ProcessId) -> Range<u32> {
        let first = process.0 * self.per_process;
        first..first + self.per_process
    }
}
