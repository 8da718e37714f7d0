//! [`Job`]: the settings of a job, which the program and the command line give.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use charmeuse_memory::device::Backend;
use charmeuse_net::{Provider, Providers};

use super::size::JobSize;
use super::stop_signal::StopSignal;
use super::testing::TestLayout;
use crate::chare::object::traits::Args;
use crate::scheduler::recorder::RecordingOptions;
use crate::services::balance;
use crate::services::balance::Balancer;
use crate::services::checkpoint::{self, CheckpointSettings};

const DEFAULT_MESSAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// What a command asks of the running job that its `+contact` names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OwnerRequest {
    Resize(u32),
    /// The process that has been started is to be one of the job's.
    Join,
}

/// A job described in code: its PEs, its processes, and all else that the [flags](crate::run) can
/// say.
///
/// The jobs of one process share no state, so they can run one after another or side by side.
///
/// | to | call |
/// |---|---|
/// | run a main chare until it exits | [`run`](Self::run), or [`run_main`](Self::run_main) to read the command line too |
/// | hand a job some values, and get its result | [`call`](Self::call) |
/// | keep a job up for many calls | [`start`](Self::start) |
/// | do that with the processes of an MPI program | [`join`](Self::join) |
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Main;
///
/// #[chare(main)]
/// impl Main {
///     #[entry]
///     fn new(cx: &Cx<Self>, args: Args) -> Self {
///         cx.exit((cx.pe_count() + args.len()) as u8);
///         Main
///     }
/// }
///
/// assert_eq!(Job::new().pes(2).args(["input.txt"]).run::<Main>(), Ok(3));
/// assert_eq!(Job::new().pes(16).simulate(7).run::<Main>(), Ok(16));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub(super) size: JobSize,
    pub(super) args: Args,
    pub(super) message_timeout: Option<Duration>,
    pub(super) providers: Providers,
    /// The names of the providers that connect the processes, as `+provider` takes them, unless the job is to choose.
    pub(super) provider: Option<String>,
    pub(super) endpoints: Option<NonZeroU32>,
    pub(super) balancing: balance::BalancerSettings,
    pub(super) checkpoints: CheckpointSettings,
    /// The signal that saves and stops the job, beside `SIGTERM`.
    pub(super) stop_signal: Option<StopSignal>,
    pub(super) is_resilient: bool,
    pub(super) contact: Option<PathBuf>,
    /// What this command asks of the job of `contact`, if it is not itself that job.
    pub(super) owner_request: Option<OwnerRequest>,
    pub(super) backend: Option<Backend>,
    pub(super) seed: Option<u64>,
    pub(super) loss: Option<NonZeroU32>,
    /// About how many turns of a simulation come between two losses of a process.
    pub(super) turns_per_kill: Option<NonZeroU32>,
    pub(super) is_pinned: bool,
    pub(super) shows_info: bool,
    pub(super) trace: Option<PathBuf>,
    pub(super) shows_statistics: bool,
    /// Whether it was made within a `#[charmeuse::test]`, whose other processes cannot start from `main`.
    pub(super) is_in_test: bool,
}

impl Default for Job {
    fn default() -> Self {
        Self::new()
    }
}

impl Job {
    /// One process with a PE for each available core, and no arguments. Within a [`test`](crate::test), it has the
    /// test's layout.
    pub fn new() -> Self {
        let layout = TestLayout::for_new_job();
        let TestLayout { size, seed, balancing } = layout.unwrap_or_default();
        Self {
            size,
            args: Args::default(),
            message_timeout: None,
            providers: Providers::default(),
            provider: None,
            endpoints: None,
            balancing,
            checkpoints: CheckpointSettings::default(),
            stop_signal: None,
            is_resilient: false,
            contact: None,
            owner_request: None,
            turns_per_kill: None,
            backend: None,
            seed,
            loss: None,
            is_pinned: false,
            shows_info: false,
            trace: None,
            shows_statistics: false,
            is_in_test: layout.is_some(),
        }
    }

    /// The number of PEs in all, as `+p`.
    #[must_use]
    pub fn pes(mut self, count: usize) -> Self {
        self.size.pes = Some(count);
        self
    }

    /// The number of processes, as `+n`.
    #[must_use]
    pub fn processes(mut self, count: usize) -> Self {
        self.size.processes = Some(count);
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
    /// that a launcher's processes wait for each other at the start, and [joined](Self::join) ones at each call.
    #[must_use]
    pub fn message_timeout(mut self, timeout: Duration) -> Self {
        self.message_timeout = Some(timeout);
        self
    }

    /// Keeps each PE on one core, as `+pin`.
    ///
    /// Only the cores in the affinity mask that the process inherits are used, so the job stays
    /// within what `taskset`, a container or a launcher has given it. Processes with the same mask
    /// share it out.
    ///
    /// Every physical core gets a PE before any gets a second. Within that rule a process stays in
    /// as few NUMA domains as it can, and each PE's queues and network endpoint are allocated in
    /// its own domain.
    #[must_use]
    #[doc(alias = "setcpuaffinity")]
    pub fn pin(mut self) -> Self {
        self.is_pinned = true;
        self
    }

    /// Connects all processes with `provider`, unless `+provider` says otherwise. That flag can also add `shm` to it,
    /// for the processes of one host.
    #[must_use]
    pub fn provider(mut self, provider: &'static dyn Provider) -> Self {
        self.providers = self.providers.with(provider);
        self.provider = Some(provider.name().into());
        self
    }

    /// Has the PEs of each process share this many endpoints of the network, as `+endpoints`. By default each has its
    /// own, unless libfabric says that the host's adapters have too few.
    #[must_use]
    pub fn endpoints(mut self, count: NonZeroU32) -> Self {
        self.endpoints = Some(count);
        self
    }

    /// Has [`Cx::device`](crate::Cx::device) use this back end or fail, unless `+device` names another.
    #[must_use]
    pub fn device(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// [Balances](crate::balance) the load with `balancer`, unless `+balancer` names another.
    #[must_use]
    pub fn balancer(mut self, balancer: &'static dyn Balancer) -> Self {
        self.balancing.set(Some(balancer));
        self
    }

    /// Has the balancer take a step each time that `period` has passed since the last such, as
    /// `+LBPeriod`. Those steps move the elements that do not use `at_sync`.
    #[must_use]
    #[doc(alias = "LBPeriod")]
    pub fn balance_every(mut self, period: Duration) -> Self {
        self.balancing.period = Some(period);
        self
    }

    /// Goes on from the [checkpoint](crate::Cx::checkpoint) in `folder`, as `+restart`, on any number of
    /// PEs and processes. No constructor runs; the chares are [told](crate::Migratable::restarted).
    #[must_use]
    pub fn restart(mut self, folder: impl Into<PathBuf>) -> Self {
        self.checkpoints.restart = Some(folder.into());
        self
    }

    /// Goes on from the checkpoint in `folder` if that has one, as `+checkpoint`. The job is saved there
    /// [periodically](Self::checkpoint_every). Under [`run`](crate::run) it is also saved on `SIGTERM`, and then exits
    /// with [`Job::STOPPED`]. Every chare must be [`Migratable`](crate::Migratable).
    ///
    /// A checkpoint of a job that began with other [arguments](Self::args) is refused, unless [`restart`](Self::restart) names it.
    #[must_use]
    pub fn checkpoint(mut self, folder: impl Into<PathBuf>) -> Self {
        self.checkpoints.folder = Some(folder.into());
        self
    }

    /// Saves the running job in its [folder](Self::checkpoint), as `+every`. A [resilient](Self::resilient) job with no
    /// folder takes its copies so often instead. The period counts from the end of one to the beginning of the next.
    #[must_use]
    pub fn checkpoint_every(mut self, period: Duration) -> Self {
        self.checkpoints.period = Some(period);
        self
    }

    /// The exit status of a job that a signal has [saved](Self::checkpoint) and stopped. It is 75, or `EX_TEMPFAIL`.
    pub const STOPPED: u8 = checkpoint::STOPPED;

    /// Has the job survive the loss of a process or a host, as `+resilient`, and lets it be [resized](crate::Cx::resize).
    /// Every chare must be [`Migratable`](crate::Migratable).
    ///
    /// The job keeps two copies of a recent state in memory, and goes back to that after a loss. Its PEs run in child
    /// processes, which start from `main` again at each restart. So the code before [`run`](Self::run) runs several times, and
    /// the code after it sees nothing that entries have put in statics. `initnode` and `initproc` functions run again too.
    ///
    /// The book's guide "Survive lost processes" has the usual cases. These are the rare ones:
    ///
    /// - Each child has `++process` and a value at the front of [`std::env::args`].
    /// - If the cut [needs as many PEs](crate::Restart) as it had, new processes replace the lost on the hosts that are left.
    /// - A job that [cannot be saved](crate::Cx::checkpoint_now) for a while goes back to before that while.
    /// - If the network splits just as the job ends, it has ended for the processes that have seen the end. If those are
    ///   the fewer, they warn that the others may repeat the last steps.
    /// - While a job changes its size, the survivors of a split must be most of it at both sizes.
    /// - A job that is suspended as a whole loses nothing.
    /// - `SIGTERM`, `SIGINT` or `SIGHUP` to any keeper ends the job. With a [folder](Self::checkpoint), `SIGTERM` saves it first.
    /// - A keeper ends when its launcher does. Those that the job has added end with the last that a launcher or `+join` has started.
    /// - Without a launcher, the job's status is that of its first keeper, even if that is the one that was lost.
    /// - If one host has more processes than all others, each of the others holds the copies of several.
    #[must_use]
    #[doc(alias = "syncft", alias = "CkStartMemCheckpoint")]
    pub fn resilient(mut self) -> Self {
        self.is_resilient = true;
        self
    }

    /// Has the job be [resilient](Self::resilient) and write `file`, as `+contact`. Whoever can read that can resize the job
    /// or add a process to it, and it is made so that only this user can.
    ///
    /// A process that joins takes the job's arguments and working directory, and stays until the job ends or shrinks.
    #[must_use]
    pub fn contact(mut self, file: impl Into<PathBuf>) -> Self {
        self.contact = Some(file.into());
        self.resilient()
    }

    /// Has a [simulated](Self::simulate) job be [resilient](Self::resilient), and lose a process about once in so many
    /// turns of its PEs, as `+simkill`. The seed decides which, and whether it dies or stops answering. There are at most
    /// six losses, some of them during recoveries.
    #[must_use]
    pub fn simulate_losses(mut self, turns: NonZeroU32) -> Self {
        self.turns_per_kill = Some(turns);
        self.resilient()
    }

    /// Runs the job on one thread, as `+sim`. Its PEs take turns, and its messages are serialised,
    /// delayed and reordered, all as `seed` decides. The same seed gives the same run.
    ///
    /// There are 4 PEs unless [`pes`](Self::pes) says otherwise, and each is a simulated process
    /// unless [`processes`](Self::processes) does. A `#[test]` can run any number of these jobs.
    ///
    /// Arguments are serialised even for a chare of the same PE, though a broadcast's only between processes. Send buffers
    /// are held until they are received. Timers follow a simulated clock, which keeps to the real one only while all PEs
    /// are idle. An entry that blocks until another PE does something hangs, since there is one thread.
    #[must_use]
    pub fn simulate(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    #[doc = include_str!("trace.md")]
    #[must_use]
    #[doc(alias = "projections")]
    pub fn trace(mut self, file: impl Into<PathBuf>) -> Self {
        self.trace = Some(file.into());
        self
    }

    #[doc = include_str!("stats.md")]
    #[must_use]
    pub fn stats(mut self) -> Self {
        self.shows_statistics = true;
        self
    }

    pub(super) fn message_timeout_or_default(&self) -> Duration {
        self.message_timeout.unwrap_or(DEFAULT_MESSAGE_TIMEOUT)
    }

    /// What the job's PEs are to record, if anything.
    pub(super) fn recording(&self) -> Option<RecordingOptions> {
        Some(RecordingOptions { timeline: self.trace.is_some(), statistics: self.shows_statistics })
            .filter(|&wanted| wanted != RecordingOptions::default())
    }
}
