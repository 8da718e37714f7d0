//! Running a job: from the command line or from code.

mod collector;
mod cores;
mod event_loop;
mod exit_guard;
mod flags;
mod info;
mod layout;
mod meeting;
mod monitor;
mod parts;
mod pe;
mod processes;
mod records;
mod services;
mod signal;
mod simulation;
mod statistics;
mod supervisor;

use std::io::Write;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use flags::{Request, USAGE};
use layout::Layout;
use signal_hook::iterator::Signals;
pub use simulation::run_tapped;

use crate::backend::Backend;
use crate::chare::object::traits::Args;
use crate::chare::program::registry::{AnyMainChare, MainChare};
use crate::provider::{self, Provider, Providers, launch};
use crate::services::balance::Balancer;

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);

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
/// | `+provider NAME` | what [connects the processes](Job::provider) | `ucx` |
/// | `+device NAME` | the [back end](Job::device) of the PEs' devices | the best |
/// | `+balancer NAME` | the [balancer](Job::balancer): `greedy`, `refine`, `rotate`, `comm` or `none` | `none` |
/// | `+LBPeriod SECONDS` | [balances periodically](Job::balance_every) | |
/// | `++quiet` | leaves out the line for each step of the balancer | |
/// | `+restart FOLDER` | [restarts](Job::restart) from a checkpoint | |
/// | `+sim SEED` | [simulates](Job::simulate) the job on one thread | |
/// | `+simloss N` | has the simulation lose one message in N | |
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

fn run_command_line(defaults: Job, main: AnyMainChare) -> ExitCode {
    let outcome = match flags::parse(defaults, launch::args()) {
        Ok(Request::Run(job)) => job.run_with(main, signal::catch()),
        Ok(Request::Help) => {
            _ = writeln!(std::io::stdout(), "{USAGE}");
            Ok(0)
        }
        Err(mistake) => Err(processes::refuse(mistake)),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| report(&error)))
}

/// Prints an error, and returns the exit status for it.
fn report(error: &JobError) -> u8 {
    let (text, status) = match error {
        JobError::Usage(_) => (format!("charmeuse: error: {error}\n\n{USAGE}\n"), BAD_USAGE),
        JobError::Failed(_) => (format!("charmeuse: error: {error}\n"), FAILURE),
    };
    _ = std::io::stderr().write_all(text.as_bytes());
    status
}

/// Why a job did not reach [`Cx::exit`](crate::Cx::exit).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// The numbers of PEs and processes make no sense, and nothing has run.
    #[error("{0}")]
    Usage(String),
    /// The job could not start, or failed. The text names the PE, chare and entry, if there is one.
    #[error("{0}")]
    Failed(String),
}

impl JobError {
    fn failed(error: provider::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A job described in code. Jobs share no state, so a `#[test]` can run one with
/// `Job::new().pes(4).run::<Main>()`.
///
/// ```
/// # use charmeuse::Job;
/// # use charmeuse_test_library::sample::Main;
/// assert_eq!(Job::new().pes(4).args(["100"]).run::<Main>(), Ok(0));
/// assert_eq!(Job::new().pes(64).simulate(7).run::<Main>(), Ok(0));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    layout: Layout,
    args: Args,
    message_timeout: Option<Duration>,
    providers: Providers,
    /// The one that connects the processes, unless it is the default.
    provider: Option<String>,
    services: services::ServiceSettings,
    seed: Option<u64>,
    loss: Option<NonZeroU32>,
    is_pinned: bool,
    shows_info: bool,
    trace: Option<PathBuf>,
    shows_statistics: bool,
}

impl Job {
    /// One process with a PE for each available core, and no arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of PEs in all, as `+p`.
    #[must_use]
    pub fn pes(mut self, count: usize) -> Self {
        self.layout.pes = Some(count);
        self
    }

    /// The number of processes, as `+n`.
    #[must_use]
    pub fn processes(mut self, count: usize) -> Self {
        self.layout.processes = Some(count);
        self
    }

    /// The [`Args`] of the main chare's constructor.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args = Args(args.into_iter().map(Into::into).collect());
        self
    }

    /// How long all PEs may be idle, with a message between processes sent and not received,
    /// before the job fails. As `+timeout`, which takes seconds. It also replaces the ten minutes
    /// that a launcher's processes wait for each other at the start.
    #[must_use]
    pub fn message_timeout(mut self, timeout: Duration) -> Self {
        self.message_timeout = Some(timeout);
        self
    }

    /// Keeps each PE on one core, as `+pin`. Only the cores that the process may use are taken, and
    /// processes that were given the same ones share them out.
    #[must_use]
    #[doc(alias = "setcpuaffinity")]
    pub fn pin(mut self) -> Self {
        self.is_pinned = true;
        self
    }

    /// Connects the processes with `provider` instead of UCX, unless `+provider` names another.
    #[must_use]
    pub fn provider(mut self, provider: &'static dyn Provider) -> Self {
        self.providers = self.providers.with(provider);
        self.provider = Some(provider.name().into());
        self
    }

    /// Has [`Cx::device`](crate::Cx::device) use this back end or fail, unless `+device` names another.
    #[must_use]
    pub fn device(mut self, backend: Backend) -> Self {
        self.services.backend = Some(backend);
        self
    }

    /// [Balances](crate::balance) the load with `balancer`, unless `+balancer` names another.
    #[must_use]
    pub fn balancer(mut self, balancer: &'static dyn Balancer) -> Self {
        self.services.balancing.balancer = Some(balancer);
        self
    }

    /// Has the balancer take a step each time that `period` has passed since the last such, as
    /// `+LBPeriod`. Those steps move the elements that do not use `at_sync`.
    #[must_use]
    #[doc(alias = "LBPeriod")]
    pub fn balance_every(mut self, period: Duration) -> Self {
        self.services.balancing.period = Some(period);
        self
    }

    /// Goes on from the [checkpoint](crate::Cx::checkpoint) in `folder`, as `+restart`, on any number of
    /// PEs and processes. No constructor runs; the chares are [told](crate::Migratable::restarted).
    #[must_use]
    pub fn restart(mut self, folder: impl Into<PathBuf>) -> Self {
        self.services.restart = Some(folder.into());
        self
    }

    /// Runs the job on one thread, as `+sim`. Its PEs take turns, and its messages are serialised,
    /// delayed and reordered, all as `seed` decides. The same seed gives the same run.
    ///
    /// There are 4 PEs unless [`pes`](Self::pes) says otherwise, and each is a simulated process
    /// unless [`processes`](Self::processes) does. A `#[test]` can run any number of these jobs.
    #[must_use]
    pub fn simulate(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Writes a timeline of all PEs to `file`, as `+trace`. [Perfetto](https://ui.perfetto.dev) opens it, and
    /// [`span`](crate::span) adds to it.
    #[must_use]
    #[doc(alias = "projections")]
    pub fn trace(mut self, file: impl Into<PathBuf>) -> Self {
        self.trace = Some(file.into());
        self
    }

    /// Prints each entry's time and each PE's use to standard error when the job ends, as `+stats`.
    #[must_use]
    pub fn stats(mut self) -> Self {
        self.shows_statistics = true;
        self
    }

    /// As [`run`](crate::run), with this job's settings wherever the command line gives none. The
    /// arguments are the command line's.
    #[must_use = "return this from `main`"]
    pub fn run_main<M: MainChare>(self) -> ExitCode {
        run_command_line(self, AnyMainChare::of::<M>())
    }

    /// Runs the job until a chare exits, and returns the code that it gave.
    ///
    /// With several processes, the executable is started again for each further one, unless a
    /// launcher has started them all. So the code before this call runs in all of them, and must
    /// lead each to this same call. It returns only in the first. A program can run one such job,
    /// and a `#[test]` none. In a process that the first has started, `std::env::args` has
    /// `++process` and a value before the arguments.
    ///
    /// # Errors
    ///
    /// If the job cannot start, or fails. A PE that is still in an entry two seconds after a
    /// failure is left running.
    pub fn run<M: MainChare>(self) -> Result<u8, JobError> {
        self.run_with(AnyMainChare::of::<M>(), None)
    }

    fn run_with(self, main: AnyMainChare, signals: Option<Signals>) -> Result<u8, JobError> {
        match self.seed {
            Some(seed) => simulation::run(self, seed, main, signals, None),
            None => processes::run(&self, main, signals),
        }
    }
}
