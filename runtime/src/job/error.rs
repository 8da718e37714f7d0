//! Why a job has not reached `cx.exit`, and how that is reported.
//!
//! An error keeps its parts until it is printed. Only the failure of a running job is text already, since it
//! may have been put together from several processes.

use std::fmt::Display;
use std::io::Write;
use std::mem::discriminant;
use std::sync::Arc;

use charmeuse_net::launch::FailureReport;

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

pub(super) const USAGE: &str = "\
Runtime flags, anywhere on the command line before `--`:
  +pN             run N PEs in all (default: the cores available)
  +nN             run N processes on this host (default: 1, or those that mpirun or srun starts)
  ++ppn N         run N PEs in each process
  +pin            keep each PE on one core; +setcpuaffinity is the same
  +provider NAMES connect the processes with shm, ucx, ofi, or shm and a network, as in shm,ofi (default: the fastest)
  +endpoints N    have the PEs of each process share N endpoints of the network
  +device NAME    give the PEs devices of cuda, opencl or host (default: the first that has one)
  +balancer NAME  balance the load with greedy, refine, rotate, comm, curve, bisect, tree, auto or none (default: none)
  +LBPeriod S     also do so every S seconds, for the elements that do not use at_sync
  +restart FOLDER go on from the checkpoint in FOLDER
  +checkpoint DIR go on from DIR if it has a checkpoint; on SIGTERM, save the job there and exit with 75
  +every TIME     also save it there every so often, as in 30m; with no folder, how often +resilient takes a cut
  +signal NAME    also save it and exit on this signal, as in USR2
  +resilient      keep copies of the job in memory, and go on from those when a process is lost
  +contact FILE   write FILE, through which the owner of a resilient job can reach it
  +resize N       have the running job of +contact go on with N processes
  +join           be one more process of the running job of +contact
  +sim SEED       simulate the job on one thread, with delays and orders that SEED decides
  +simloss N      have the simulation lose one message in N
  +simkill N      have the simulation of a resilient job lose a process about once in N turns
  +timeout N      fail once a message has been missing for N seconds of idleness (default: 60)
  +trace FILE     write a timeline of all PEs, which Perfetto opens
  +stats          print each entry's time and each PE's use at the end
  +info           first list the providers, and how the processes reach each other
  +help           show this message
  ++local         accepted for Charm++'s sake; +n is always local
  ++quiet         print no line for each step of the balancer
Everything else goes to the program.";

/// Prints an error, and returns the exit status for it.
pub(super) fn report(error: &JobError) -> u8 {
    if let JobError::Usage(mistake) = error {
        return report_usage(mistake);
    }
    _ = std::io::stderr().write_all(format!("charmeuse: error: {error}\n").as_bytes());
    FAILURE
}

/// Prints a mistake in the flags with the list of flags, and returns the exit status for it.
pub(super) fn report_usage(mistake: &dyn Display) -> u8 {
    _ = std::io::stderr().write_all(format!("charmeuse: error: {mistake}\n\n{USAGE}\n").as_bytes());
    BAD_USAGE
}

#[doc = include_str!("error.md")]
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// The job's settings make no sense, and nothing has run.
    #[error(transparent)]
    Usage(#[from] UsageError),
    /// The system, the launcher or the provider has kept the job from starting, or from ending in good order.
    #[error(transparent)]
    System(Arc<charmeuse_net::Error>),
    /// The job has run and failed. The report names the PE, chare and entry, if there is one.
    #[error("{0}")]
    Failed(String),
    /// A chare has ended the job with this status, before a [call](crate::Runtime::call) could return.
    #[error("the job has exited with status {0}")]
    Exited(u8),
}

/// Errors are equal if they are of one variant and read the same.
impl PartialEq for JobError {
    fn eq(&self, other: &Self) -> bool {
        discriminant(self) == discriminant(other) && self.to_string() == other.to_string()
    }
}

impl Eq for JobError {}

impl From<charmeuse_net::Error> for JobError {
    fn from(error: charmeuse_net::Error) -> Self {
        Self::System(error.into())
    }
}

impl From<FailureReport> for JobError {
    fn from(FailureReport(text): FailureReport) -> Self {
        Self::Failed(text)
    }
}

/// Why a job's settings describe no job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum UsageError {
    #[error("the number of {what} must be 1 to {most}, not {count}")]
    OutOfRange { what: &'static str, count: usize, most: usize },
    #[error("{pes} PEs cannot be shared equally by {processes} processes")]
    Uneven { pes: usize, processes: usize },
    #[error("{processes} processes of {each} PEs do not make {pes} PEs")]
    Inconsistent { pes: usize, processes: usize, each: usize },
    #[error("{processes} processes of {each} PEs make more than {most} PEs")]
    TooLarge { processes: usize, each: usize, most: usize },
    #[error("`+n{asked}` was given, but the launcher started {started}")]
    NotAsLaunched { asked: usize, started: usize },
    #[error("a simulation is one process, but a launcher started more ({setting})")]
    LaunchedSimulation { setting: String },
    #[error("a simulation is one process, so it cannot join others")]
    JoinedSimulation,
    #[error(
        "the processes that `Job::start` makes cannot have a provider of the program's own; use `run` or `Job::join`"
    )]
    OwnProviderInWorkers,
    #[error(
        "a job that its program calls cannot be resilient, since the calls cannot be saved; use `run`"
    )]
    ResilientRuntime,
    #[error("{mistake}")]
    Flags { mistake: String },
}
