//! Running a job: from the command line or from code.

mod flags;
mod layout;
mod signal;
mod supervisor;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use flags::{Request, USAGE};
use layout::Layout;
use signal_hook::iterator::Signals;
use supervisor::Supervisor;

use crate::model::chare::{Args, MainChare};
use crate::model::letter::registry::Registry;
use crate::model::pe::Program;
use crate::model::start::{Main, run_pe};
use crate::provider::launch::{self, Ending, Peers, Roster};
use crate::provider::{self, Link, PeId, ProcessId, Topology, ucx};
use crate::scheduler::Process;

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
/// | `+help` | lists the flags | |
///
/// The status is what [`Cx::exit`](crate::Cx::exit) was given. A failure is reported on standard
/// error and gives 1; bad flags give 2. See [`Job::run`] for what several processes mean for `main`.
///
/// On `SIGUSR1` the job lists all that waits in it, and goes on.
#[must_use = "return this from `main`"]
pub fn run<M: MainChare>() -> ExitCode {
    run_command_line(Main::of::<M>())
}

fn run_command_line(main: Main) -> ExitCode {
    let outcome = match flags::parse(launch::args()) {
        Ok(Request::Run(job)) => job.run_with(main, signal::catch()),
        Ok(Request::Help) => {
            _ = writeln!(std::io::stdout(), "{USAGE}");
            Ok(0)
        }
        Err(mistake) => Err(JobError::Usage(mistake)),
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

/// A job described in code. Jobs share no state, so a `#[test]` can run one with
/// `Job::new().pes(4).run::<Main>()`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    layout: Layout,
    args: Args,
    message_timeout: Option<Duration>,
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
    /// before the job fails. As `+timeout`, which takes seconds.
    #[must_use]
    pub fn message_timeout(mut self, timeout: Duration) -> Self {
        self.message_timeout = Some(timeout);
        self
    }

    /// Runs the job until a chare exits, and returns the code that it gave.
    ///
    /// With several processes, the executable is started again for each further one. So the code
    /// before this call runs in all of them, and must lead each to this same call. It returns only
    /// in the first. A program can run one such job, and a `#[test]` none. In the further processes,
    /// `std::env::args` has `++process` and a value before the arguments.
    ///
    /// # Errors
    ///
    /// If the job cannot start, or fails. A PE that is still in an entry two seconds after a
    /// failure is left running.
    pub fn run<M: MainChare>(self) -> Result<u8, JobError> {
        self.run_with(Main::of::<M>(), None)
    }

    fn run_with(self, main: Main, signals: Option<Signals>) -> Result<u8, JobError> {
        let cores = layout::available_cores();
        let topology = self.layout.resolve(cores).map_err(JobError::Usage)?;
        let me = if topology.processes > 1 { launch::process_id() } else { ProcessId::FIRST };
        let mut peers = Peers::new(me);
        let ending = self
            .run_process(main, me, topology, cores, &mut peers, signals)
            .unwrap_or_else(|error| {
                let ending = Ending::failure(error);
                peers.announce(&ending);
                ending
            });
        let result = ending.into_result().map_err(JobError::Failed);
        if me != ProcessId::FIRST {
            std::process::exit(match &result {
                Err(error) if peers.must_report() => report(error).into(),
                _ => result.unwrap_or(FAILURE).into(),
            });
        }
        let finished = peers.finish(result.is_err().then_some(supervisor::GRACE));
        result.and_then(|code| {
            finished.map(|()| code).map_err(|error| JobError::Failed(error.to_string()))
        })
    }

    fn run_process(
        self,
        main: Main,
        me: ProcessId,
        topology: Topology,
        cores: u32,
        peers: &mut Peers,
        signals: Option<Signals>,
    ) -> provider::Result<Ending> {
        let registry = Registry::new(main.register);
        let fingerprint =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&registry, topology));
        let job = RandomState::new().hash_one(()) as u32;
        let mut roster = Roster { fingerprint, job, addresses: Vec::new() };
        let mut links = connect(me, topology, peers, &mut roster)?.into_iter();

        let process = Process::new(me, topology, cores)?;
        let timeout = self.message_timeout.unwrap_or(MESSAGE_TIMEOUT);
        let program = Program::new(roster.job, registry, topology, timeout);
        let mut supervisor = Supervisor::new(process.clone(), peers);
        for id in process.pes().map(PeId) {
            let (process, program) = (process.clone(), program.clone());
            let (link, args) = (links.next(), self.args.clone());
            supervisor.spawn(id, move || run_pe(main, id, process, program, link, args));
        }
        let _listener = signals.map(|signals| signal::Listener::start(signals, process));
        Ok(supervisor.see_through())
    }
}

/// Starts or joins the other processes, if there are any, and returns a link for each PE here.
fn connect(
    me: ProcessId,
    topology: Topology,
    peers: &mut Peers,
    roster: &mut Roster,
) -> provider::Result<Vec<Box<dyn Link>>> {
    if topology.processes == 1 {
        return Ok(Vec::new());
    }
    // First, so that a missing library is reported once.
    let library = ucx::Library::load()?;
    peers.connect(topology.processes)?;
    ucx::open(library, topology, me, |addresses| {
        *roster = peers.exchange(Roster { addresses, ..*roster })?;
        Ok(std::mem::take(&mut roster.addresses))
    })
}
