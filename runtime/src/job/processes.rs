//! One process of a real job. It starts or joins the others, shakes hands, connects the network, runs its PEs
//! under a [`Supervisor`], and exits. In [`run`], only the first process returns to the program.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::job::signal::Signals;
use charmeuse_net::launch::{self, Ending, ProcessTree, START_TIMEOUT};
use charmeuse_net::threads::EventFd;
use charmeuse_net::{Error, PeId, ProcessId, Result, require_maps};

use super::collector::Collector;
use super::connection::Connection;
use super::error::report;
use super::exit_guard::ExitGuard;
use super::handshake::Handshake;
use super::parts::ProcessShared;
use super::pe::Pe;
use super::records::RecordForwarder;
use super::routing::Requested;
use super::services::SharedServices;
use super::size::MOST_PES_ON_HOST;
use super::supervisor::{GRACE, Supervisor};
use super::{Job, JobError, cores, info, signal};
use crate::chare::program::registry::AnyProgram;
use crate::scheduler::Process;
use crate::services::checkpoint::KeeperLink;

/// How long a process with bad flags waits for the launcher's others, before it reports the mistake itself.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The most memory maps that a PE takes: its stack, its stack for signals and its share of the allocator's arenas,
/// each with a guard. A neighbour takes its inboxes, its heap twice, and its segments.
const MAPS_PER_PE: usize = 6;
const MAPS_PER_NEIGHBOUR: usize = 4;

pub(super) fn run(
    job: &Job,
    program: AnyProgram,
    signals: Option<Signals>,
) -> std::result::Result<u8, JobError> {
    let requested = Requested::of(job)?;
    let (mut peers, mut exit_guard) = (ProcessTree::default(), None);
    let found = match launch::protocol()? {
        Some(protocol) => peers.join(protocol, job.message_timeout.unwrap_or(START_TIMEOUT)),
        None => match job.size.resolve(cores::available(), MOST_PES_ON_HOST)?.processes {
            1 => Ok(()),
            processes => requested
                .map_or(Ok(()), |it| it.check(&job.providers))
                .and_then(|()| peers.spawn(processes)),
        },
    };
    let guard_exit = peers.me() == ProcessId::FIRST && peers.processes() > 1;
    let attach = |process: &Arc<Process>, shared: &Arc<ProcessShared>| {
        exit_guard = guard_exit.then(|| ExitGuard::new(process.clone()));
        signals
            .map(|signals| signal::SignalListener::start(signals, process.clone(), shared.clone()))
    };
    let ending = found.and_then(|()| work(job, program, &mut peers, None, attach));
    let result = result_of(ending, &mut peers);
    if peers.me() != ProcessId::FIRST {
        leave(peers, result.err());
    }
    let result = finish(peers, result);
    if let Some(guard) = exit_guard {
        guard.release(&result);
    }
    result
}

/// The exit status or the error of a job that has ended. If this process could not start it, the others are told.
pub(super) fn result_of(
    ending: Result<Ending>,
    peers: &mut ProcessTree,
) -> std::result::Result<u8, JobError> {
    Ok(ending.inspect_err(|error| peers.announce(&Ending::failure(error)))?.into_result()?)
}

/// Leaves the other processes, and waits for any that this one has started.
pub(super) fn finish(
    mut peers: ProcessTree,
    result: std::result::Result<u8, JobError>,
) -> std::result::Result<u8, JobError> {
    let finished = peers.finish(result.is_err().then_some(GRACE));
    result.and_then(|code| Ok(finished.map(|()| code)?))
}

/// Tells a launcher's other processes of a mistake in the flags, as they may have other flags and would wait
/// for this one. Only the first process returns, to report it.
pub(super) fn refuse(mistake: &dyn Display) {
    let Ok(Some(protocol)) = launch::protocol() else { return };
    let mut peers = ProcessTree::default();
    if peers.join(protocol, REFUSAL_TIMEOUT).is_ok() {
        peers.announce(&Ending::failure(format!("{}: {mistake}", peers.me())));
        if peers.me() != ProcessId::FIRST {
            leave(peers, None);
        }
    }
    _ = peers.finish(None);
}

/// Ends a process other than the first. Its status is 0 even after a failure that the first knows of. With any
/// other status, a launcher would kill the first process before that has made its report.
pub(super) fn leave(mut peers: ProcessTree, failure: Option<JobError>) -> ! {
    let status = failure.filter(|_| peers.must_report()).map(|error| report(&error));
    match status {
        Some(_) => peers.abort(),
        None => _ = peers.finish(None),
    }
    std::process::exit(status.unwrap_or(0).into())
}

/// Runs this process's PEs until the job ends. `attach` is called before they begin, and its value is kept until the end.
pub(super) fn work<T>(
    job: &Job,
    program: AnyProgram,
    peers: &mut ProcessTree,
    keeper: Option<Arc<KeeperLink>>,
    attach: impl FnOnce(&Arc<Process>, &Arc<ProcessShared>) -> T,
) -> Result<Ending> {
    let (requested, registry) = (Requested::of(job)?, Arc::new(super::pe::registry(program)));
    let collector = (peers.me() == ProcessId::FIRST).then(|| Collector::new(job)).transpose()?;
    let handshake = Handshake::exchange(job, requested, &registry, peers)?;
    let (topology, pes) = (handshake.topology(), handshake.topology().per_process as usize);
    let maps = pes * MAPS_PER_PE + handshake.neighbours() as usize * MAPS_PER_NEIGHBOUR;
    require_maps(maps, format!("run {pes} PEs in {}", handshake.name()))?;
    let (hardware, code_signer) = (Arc::new(handshake.survey(peers)?), peers.code_signer()?);
    let mut connection = connect(job, requested, &handshake, peers)?;
    if job.shows_info {
        info::show(job, &handshake, connection.as_mut(), peers)?;
    }
    let (network, transports) =
        connection.map(|it| (it.description, it.transports)).unwrap_or_default();

    let wakeup = Arc::new(EventFd::new()?);
    let (records, recording) =
        RecordForwarder::new(job.recording(), handshake.epoch(), collector, wakeup.clone());
    let process = Process::new(
        peers.me(),
        topology,
        handshake.gpu_share(),
        &handshake.threading(),
        &wakeup,
        recording,
    )?;
    let shared = ProcessShared::new(job, handshake.job(), registry, &network, topology);
    let services =
        Arc::new(SharedServices::new(job, hardware, handshake.key_signer(), code_signer, keeper));
    let _attached = attach(&process, &shared);
    let mut transports = transports.into_iter();
    let mut pins = handshake.pins.iter().copied();
    let mut supervisor = Supervisor::new(process.clone(), wakeup, peers, records);
    for id in process.pes().map(PeId) {
        let (process, shared, services) = (process.clone(), shared.clone(), services.clone());
        let (transport, core, args) = (transports.next(), pins.next(), job.args.clone());
        supervisor.spawn(id, move || {
            if let Some(Err(error)) = core.map(cores::pin) {
                process.end(Ending::failure(format!("{id}: {error}")));
            }
            let pe = Pe::new(id, process, shared, services, transport);
            pe.begin(&args);
            pe.run();
            pe.end()
        });
    }
    Ok(supervisor.run_to_end())
}

/// Chooses and opens the providers, unless this process is alone.
fn connect(
    job: &Job,
    requested: Option<Requested>,
    handshake: &Handshake,
    peers: &mut ProcessTree,
) -> Result<Option<Connection>> {
    if peers.processes() == 1 {
        return Ok(None);
    }
    let choice = handshake.choose_providers(job, requested, peers)?;
    let connection = Connection::open(choice, handshake, &job.providers, peers);
    let connection = connection.map_err(|error| match error {
        // Another process has failed, and the error names it.
        Error::Launch(_) => error,
        _ => Error::Opening { process: handshake.name(), source: error.into() },
    })?;
    peers.finish_publishing().map(|()| Some(connection))
}
