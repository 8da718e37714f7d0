//! One process of a real job. It starts or joins the others, shakes hands, connects the network, runs its PEs
//! under a [`Supervisor`], and exits. Only the first process returns to the program.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use charmeuse_net::launch::{self, Ending, ProcessTree};
use charmeuse_net::threads::EventFd;
use charmeuse_net::{Error, PeId, ProcessId, Provider, Result, Transport, TransportTables};
use signal_hook::iterator::Signals;

use super::collector::Collector;
use super::error::report;
use super::exit_guard::ExitGuard;
use super::handshake::Handshake;
use super::parts::ProcessShared;
use super::pe::Pe;
use super::records::RecordForwarder;
use super::services::SharedServices;
use super::size::MOST_PES_ON_HOST;
use super::supervisor::{GRACE, Supervisor};
use super::{Job, JobError, cores, info, signal};
use crate::chare::program::registry::AnyMainChare;
use crate::scheduler::Process;

/// How long a launcher's processes wait for each other, which lets a large job load from a shared file system.
const START_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a process with bad flags waits for the launcher's others, before it reports the mistake itself.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn run(
    job: &Job,
    main: AnyMainChare,
    signals: Option<Signals>,
) -> std::result::Result<u8, JobError> {
    // The provider is looked up only once, since a provider's name need not stay the same.
    let provider = job.providers.get(job.provider_name())?;
    let (mut peers, mut exit_guard) = (ProcessTree::default(), None);
    let found = match launch::protocol()? {
        Some(protocol) => peers.join(protocol, job.message_timeout.unwrap_or(START_TIMEOUT)),
        None => match job.size.resolve(cores::available(), MOST_PES_ON_HOST)?.processes {
            1 => Ok(()),
            // The provider is checked first, so that no process is started in vain.
            processes => TransportTables::of(provider, &job.providers)
                .and_then(|_| provider.probe())
                .and_then(|_| peers.spawn(processes)),
        },
    };
    let result = found
        .and_then(|()| work(job, provider, main, &mut peers, signals, &mut exit_guard))
        .inspect_err(|error| peers.announce(&Ending::failure(error)))
        .map_err(JobError::from)
        .and_then(|ending| Ok(ending.into_result()?));
    if peers.me() != ProcessId::FIRST {
        leave(peers, result.err());
    }
    let finished = peers.finish(result.is_err().then_some(GRACE));
    let result = result.and_then(|code| Ok(finished.map(|()| code)?));
    if let Some(guard) = exit_guard {
        guard.release(&result);
    }
    result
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
fn leave(mut peers: ProcessTree, failure: Option<JobError>) -> ! {
    let status = failure.filter(|_| peers.must_report()).map(|error| report(&error));
    match status {
        Some(_) => peers.abort(),
        None => _ = peers.finish(None),
    }
    std::process::exit(status.unwrap_or(0).into())
}

fn work(
    job: &Job,
    provider: &dyn Provider,
    main: AnyMainChare,
    peers: &mut ProcessTree,
    signals: Option<Signals>,
    exit_guard: &mut Option<ExitGuard>,
) -> Result<Ending> {
    let registry = Arc::new(super::pe::registry(main));
    let collector = (peers.me() == ProcessId::FIRST).then(|| Collector::new(job)).transpose()?;
    let handshake = Handshake::exchange(job, provider, &registry, peers)?;
    let (network, mut transports) = connect(job, provider, &handshake, peers)?;
    if job.shows_info {
        info::show(job, &handshake, transports.first_mut(), peers)?;
    }

    let wakeup = Arc::new(EventFd::new()?);
    let (records, recording) =
        RecordForwarder::new(job.recording(), handshake.epoch(), collector, wakeup.clone());
    let process =
        Process::new(peers.me(), handshake.topology, &handshake.threading(), &wakeup, recording)?;
    if peers.me() == ProcessId::FIRST && peers.processes() > 1 {
        *exit_guard = Some(ExitGuard::new(process.clone()));
    }
    let shared = ProcessShared::new(job, handshake.job(), registry, &network, handshake.topology);
    let services = Arc::new(SharedServices::new(job, handshake.key_signer()));
    let mut transports = transports.into_iter();
    let mut pins = job.is_pinned.then(|| handshake.pins()).into_iter().flatten();
    let mut supervisor = Supervisor::new(process.clone(), wakeup, peers, records);
    for id in process.pes().map(PeId) {
        let (process, shared, services) = (process.clone(), shared.clone(), services.clone());
        let (transport, core, args) = (transports.next(), pins.next(), job.args.clone());
        supervisor.spawn(id, move || {
            if let Some(Err(error)) = core.map(cores::pin) {
                process.end(Ending::failure(format!("{id}: {error}")));
            }
            let pe = Pe::new(id, process, shared, services, transport);
            pe.begin(main, &args);
            pe.run();
            pe.end()
        });
    }
    let _listener = signals.map(|signals| signal::SignalListener::start(signals, process, shared));
    Ok(supervisor.run_to_end())
}

/// Opens the provider. Returns its description for reports, and a transport for each PE of this process. A
/// process that is alone gets neither.
fn connect(
    job: &Job,
    provider: &dyn Provider,
    handshake: &Handshake,
    peers: &mut ProcessTree,
) -> Result<(String, Vec<Transport>)> {
    if handshake.topology.processes == 1 {
        return Ok(Default::default());
    }
    let tables = TransportTables::of(provider, &job.providers)?;
    let mut others_failed = false;
    let mut exchange = |mine: Vec<_>| {
        peers.all_gather(&mine).map(|all| all.concat()).inspect_err(|_| others_failed = true)
    };
    let opening = handshake.open_request(&mut exchange);
    let opened = provider.probe().and_then(|network| Ok((network, opening.open(provider)?)));
    let (network, endpoints) = opened.map_err(|error| match others_failed {
        true => error,
        false => Error::Opening { process: handshake.name_of(peers.me()), source: error.into() },
    })?;
    Ok((network, endpoints.into_iter().map(|endpoint| Transport::new(endpoint, tables)).collect()))
}
