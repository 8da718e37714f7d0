//! `initnode` and `initproc`: functions that run before any chare.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use crate::chare::object::outcome::{Failure, Result};
use crate::scheduler::Scheduler;
use crate::scheduler::blame::panic_cause;
use crate::world::World;

/// Where an `initnode` or `initproc` function is running.
#[derive(Debug)]
pub struct Init(World);

impl Init {
    /// As [`Cx::pe`](crate::Cx::pe). For `initnode`, any PE of the process.
    pub fn pe(&self) -> usize {
        self.0.me().0 as usize
    }

    /// As [`Cx::pe_count`](crate::Cx::pe_count).
    pub fn pe_count(&self) -> usize {
        self.0.pe_count() as usize
    }

    /// As [`Cx::process`](crate::Cx::process).
    pub fn process(&self) -> usize {
        self.0.process().0 as usize
    }

    /// As [`Cx::process_count`](crate::Cx::process_count).
    pub fn process_count(&self) -> usize {
        self.0.process_count() as usize
    }
}

/// An `initnode` or `initproc` function, after its name and `.ci` line.
type Initialiser = (&'static str, fn(&Init) -> Result<()>);

/// A program's `initnode` and `initproc` functions.
#[derive(Default)]
pub(crate) struct Initialisers {
    pub(super) per_process: Vec<Initialiser>,
    pub(super) per_pe: Vec<Initialiser>,
}

impl Initialisers {
    /// Runs the process's functions `once`, or waits for the PE that does, and then runs this PE's.
    pub(crate) fn run(&self, scheduler: &Scheduler, once: &Once) {
        let run_all = |keyword: &str, functions: &[Initialiser]| {
            for (name, run) in functions.iter().take_while(|_| !scheduler.has_ended()) {
                let cause = match catch_unwind(AssertUnwindSafe(|| run(&Init(scheduler.world)))) {
                    Ok(Ok(())) => continue,
                    Ok(Err(Failure(cause))) => cause.into(),
                    Err(panic) => panic_cause(&*panic),
                };
                scheduler.fail(format!("{keyword} {name}: {cause}"));
            }
        };
        once.call_once(|| run_all("initnode", &self.per_process));
        run_all("initproc", &self.per_pe);
    }
}
