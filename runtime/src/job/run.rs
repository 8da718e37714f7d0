//! The calls that run a job: [`run`] for the command line, and [`Job::run`] for code.

use std::io::Write;
use std::process::ExitCode;

use charmeuse_net::launch;

use super::config::Job;
use super::error::{JobError, USAGE, report, report_usage};
use super::flags::CommandLine;
use super::signal::Signals;
use super::simulation::Driver;
use super::{flags, keeper, processes, signal, simulation};
use crate::chare::program::registry::{AnyProgram, MainChare};

#[doc = include_str!("run.md")]
#[must_use = "return this from `main`"]
pub fn run<M: MainChare>() -> ExitCode {
    Job::new().run_main::<M>()
}

impl Job {
    /// As [`run`], with this job's settings wherever the command line gives none. The
    /// arguments are the command line's.
    #[must_use = "return this from `main`"]
    pub fn run_main<M: MainChare>(self) -> ExitCode {
        ExitCode::from(match flags::parse(self, launch::args()) {
            Ok(CommandLine::Run(job)) => {
                let signals = signal::catch(&job);
                let outcome = job.run_with(AnyProgram::of::<M>(), signals);
                outcome.unwrap_or_else(|error| report(&error))
            }
            Ok(CommandLine::Help) => {
                _ = writeln!(std::io::stdout(), "{USAGE}");
                0
            }
            Err(mistake) => {
                processes::refuse(&mistake);
                report_usage(&mistake)
            }
        })
    }

    /// Runs the job until a chare exits, and returns the code that it gave. Unlike [`run`], this
    /// reads no command line, takes no signal, and returns a failure in place of printing it.
    ///
    /// With [several processes](crate::run#several-processes), the code before this call runs in
    /// all of them, and must lead each to this same call. Within a [test](crate::test) the other
    /// processes are workers instead, as for [`start`](Self::start), so that they do not run the
    /// test harness again.
    ///
    /// # Errors
    ///
    /// If the job cannot start, or fails. A PE that is still in an entry two seconds after a
    /// failure is left running.
    pub fn run<M: MainChare>(self) -> Result<u8, JobError> {
        if self.is_in_test && self.seed.is_none() {
            return self.start::<M>()?.wait();
        }
        self.run_with(AnyProgram::of::<M>(), None)
    }

    fn run_with(self, program: AnyProgram, signals: Option<Signals>) -> Result<u8, JobError> {
        match self.seed {
            Some(seed) => simulation::run(self, seed, program, Driver::Command(signals), None),
            None if self.is_resilient => keeper::run(self, program, signals),
            None => processes::run(&self, program, signals),
        }
    }
}
