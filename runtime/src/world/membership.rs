//! [`World`]: the job's PEs and processes, as one PE sees them.

use std::ops::Range;

use charmeuse_net::{PeId, ProcessId, Topology};

/// The PE that constructs the main chares, and that speaks for the job as a whole.
pub(crate) const MAIN_PE: PeId = PeId(0);

/// One PE's view of the job that it is part of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct World {
    job: u32,
    topology: Topology,
    me: PeId,
    /// The first PE of this process. Every send needs it, so it is not worked out each time.
    first_local: u32,
}

impl World {
    /// The view of PE `me` in the job with the random number `job`.
    pub(crate) fn new(job: u32, topology: Topology, me: PeId) -> Self {
        Self { job, topology, me, first_local: topology.first_pe(topology.process_of(me)).0 }
    }

    /// The number that tells this job from any other.
    #[inline]
    pub(crate) fn job(&self) -> u32 {
        self.job
    }

    #[inline]
    pub(crate) fn me(&self) -> PeId {
        self.me
    }

    #[inline]
    pub(crate) fn pe_count(&self) -> u32 {
        self.topology.pes()
    }

    pub(crate) fn process_count(&self) -> u32 {
        self.topology.processes
    }

    #[inline]
    pub(crate) fn pes_per_process(&self) -> u32 {
        self.topology.per_process
    }

    /// The process that this PE is in.
    pub(crate) fn process(&self) -> ProcessId {
        self.process_of(self.me)
    }

    pub(crate) fn process_of(&self, pe: PeId) -> ProcessId {
        self.topology.process_of(pe)
    }

    pub(crate) fn pes_of(&self, process: ProcessId) -> Range<u32> {
        self.topology.pes_of(process)
    }

    /// The PEs of this PE's process.
    #[inline]
    pub(crate) fn local_pes(&self) -> Range<u32> {
        self.first_local..self.first_local + self.topology.per_process
    }

    /// The PE that runs the exclusive entries of this process's nodegroup branches.
    #[inline]
    pub(crate) fn first_local_pe(&self) -> PeId {
        PeId(self.first_local)
    }

    /// Whether `pe` is in this PE's process.
    #[inline]
    pub(crate) fn is_local(&self, pe: PeId) -> bool {
        pe.0.wrapping_sub(self.first_local) < self.topology.per_process
    }
}
