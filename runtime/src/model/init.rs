//! `initnode` and `initproc`: functions that run before any chare.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::chare::{Failure, Result, panic_cause};
use super::pe::Pe;
use crate::provider::{PeId, Topology};

/// Where an `initnode` or `initproc` function is running.
#[derive(Debug)]
pub struct Init {
    pe: PeId,
    topology: Topology,
}

impl Init {
    /// As [`Cx::pe`](crate::Cx::pe). For `initnode`, any PE of the process.
    pub fn pe(&self) -> usize {
        self.pe.0 as usize
    }

    /// As [`Cx::pe_count`](crate::Cx::pe_count).
    pub fn pe_count(&self) -> usize {
        self.topology.pes() as usize
    }

    /// As [`Cx::process`](crate::Cx::process).
    pub fn process(&self) -> usize {
        self.topology.process_of(self.pe).0 as usize
    }

    /// As [`Cx::process_count`](crate::Cx::process_count).
    pub fn process_count(&self) -> usize {
        self.topology.processes as usize
    }
}

pub(crate) struct Initialiser {
    /// With its `.ci` line.
    pub(crate) name: &'static str,
    pub(crate) run: fn(&Init) -> Result<()>,
}

/// Runs the process's functions, or waits for the PE that does, and then this PE's.
pub(super) fn run(pe: &Pe) {
    let init = Init { pe: pe.scheduler.id(), topology: pe.topology() };
    let run_all = |keyword: &str, functions: &[Initialiser]| {
        for Initialiser { name, run } in
            functions.iter().take_while(|_| !pe.scheduler.process().has_ended())
        {
            let cause = match catch_unwind(AssertUnwindSafe(|| run(&init))) {
                Ok(Ok(())) => continue,
                Ok(Err(Failure(cause))) => cause.into(),
                Err(panic) => panic_cause(&*panic),
            };
            pe.scheduler.fail(format!("{keyword} {name}: {cause}"));
        }
    };
    pe.program.initialised.call_once(|| run_all("initnode", &pe.program.registry.node_inits));
    run_all("initproc", &pe.program.registry.pe_inits);
}
