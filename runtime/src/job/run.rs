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

/// Runs the job that the command line describes, starting with the main chare `M`, and returns the
/// exit status for `main` to return.
///
/// | flag | meaning | default |
/// |---|---|---|
/// | `+pN` | PEs in all | the cores available |
/// | `+nN` | processes on this host | 1 |
/// | `++ppn N` | PEs in each process | |
/// | `+timeout N` | the [seconds before a message counts as lost](Job::message_timeout) | 60 |
/// | `+pin` | [pins](Job::pin) each PE to a core | |
/// | `+provider NAMES` | what [connects the processes](Job::provider): `shm`, `ucx`, `ofi`, or a pair such as `shm,ofi` | the fastest |
/// | `+endpoints N` | the network's [endpoints](Job::endpoints) in each process | one for each PE |
/// | `+device NAME` | the [back end](Job::device) of the PEs' devices | the best |
/// | `+balancer NAME` | the [balancer](Job::balancer): `greedy`, `refine`, `rotate`, `comm` or `none` | `none` |
/// | `+LBPeriod SECONDS` | [balances periodically](Job::balance_every) | |
/// | `++quiet` | leaves out the line for each step of the balancer | |
/// | `+restart FOLDER` | [restarts](Job::restart) from a checkpoint | |
/// | `+checkpoint FOLDER` | [goes on from there, and is saved there](Job::checkpoint) on `SIGTERM` | |
/// | `+every TIME` | is also saved [periodically](Job::checkpoint_every) | |
/// | `+signal NAME` | is also saved and stopped by this signal, such as `USR2` | |
/// | `+resilient` | [goes on](Job::resilient) when a process is lost | |
/// | `+contact FILE` | writes a [file](Job::contact) through which the owner can reach the job | |
/// | `+resize N`, `+join` | resizes or joins the running job of `+contact` | |
/// | `+sim SEED` | [simulates](Job::simulate) the job on one thread | |
/// | `+simloss N` | has the simulation lose one message in N | |
/// | `+simkill N` | has it [lose a process](Job::simulate_losses) about once in N turns | |
/// | `+trace FILE` | writes a [timeline](Job::trace) of all PEs | |
/// | `+stats` | prints [statistics](Job::stats) at the end | |
/// | `+info` | first lists the providers, and how the processes reach each other | |
/// | `+help` | lists the flags | |
///
/// Under `mpirun`, `mpiexec` or `srun`, the copies that those start are the job's processes.
///
/// The status is what [`Cx::exit`](crate::Cx::exit) was given. A failure is reported on standard
/// error and gives 1; bad flags give 2. See [`Job::run`] for what several processes mean for `main`.
///
/// On `SIGUSR1` the job lists all that waits in it, and goes on.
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

    /// Runs the job until a chare exits, and returns the code that it gave.
    ///
    /// With several processes, the executable is started again for each further one, unless a
    /// launcher has started them all. So the code before this call runs in all of them, and must
    /// lead each to this same call. It returns only in the first. A program can run one such job.
    /// In a process that the first has started, `std::env::args` has `++process` and a value before
    /// the arguments. None of that holds for [`start`](Self::start), or within a [`test`](crate::test).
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
