//! Why a job has not reached `cx.exit`, and how that is reported.
//!
//! A [`JobError`] is a finished report, which may have been put together from several processes. Until then a
//! mistake in the job's settings is a [`UsageError`], and a failure to start is the network's own error.

use std::ffi::OsString;
use std::io::Write;

use super::size::SizeError;
use crate::services::balance::UnknownBalancer;

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

pub(super) const USAGE: &str = "\
Runtime flags, anywhere on the command line before `--`:
  +pN             run N PEs in all (default: the cores available)
  +nN             run N processes on this host (default: 1, or those that mpirun or srun starts)
  ++ppn N         run N PEs in each process
  +pin            keep each PE on one core; +setcpuaffinity is the same
  +provider NAME  connect the processes with this provider (default: ucx)
  +device NAME    give the PEs devices of cuda, opencl or host (default: the first that has one)
  +balancer NAME  balance the load with greedy, refine, rotate, comm or none (default: none)
  +LBPeriod S     also do so every S seconds, for the elements that do not use at_sync
  +restart FOLDER go on from the checkpoint in FOLDER
  +sim SEED       simulate the job on one thread, with delays and orders that SEED decides
  +simloss N      have the simulation lose one message in N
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
    pub(super) fn failed(error: charmeuse_net::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<UsageError> for JobError {
    fn from(mistake: UsageError) -> Self {
        Self::Usage(mistake.to_string())
    }
}

/// A mistake in a job's flags or settings.
#[derive(Debug, thiserror::Error)]
pub(super) enum UsageError {
    #[error("{0:?} is not UTF-8")]
    NotUtf8(OsString),
    #[error("unknown flag `{0}`")]
    UnknownFlag(String),
    #[error("`{flag}` needs {needs}")]
    Missing { flag: String, needs: &'static str },
    #[error("`{flag}` needs {needs}, not `{given}`")]
    BadValue { flag: String, needs: &'static str, given: String },
    #[error("`{0}` is given twice, with different values")]
    Repeated(String),
    #[error("`+sim` has a provider of its own, so it takes no `+provider`")]
    ProviderInSimulation,
    #[error("a simulation is one process, but a launcher started more ({0})")]
    LaunchedSimulation(String),
    #[error(transparent)]
    Provider(charmeuse_net::Error),
    #[error(transparent)]
    Balancer(#[from] UnknownBalancer),
    #[error(transparent)]
    Size(#[from] SizeError),
}
