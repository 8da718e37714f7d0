//! One process's part in a real job, from finding the others to its exit.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use signal_hook::iterator::Signals;

use super::collector::Collector;
use super::exit_guard::ExitGuard;
use super::layout::MOST_PES_ON_HOST;
use super::meeting::Meeting;
use super::parts::ProcessShared;
use super::pe::Pe;
use super::records::Records;
use super::services::SharedServices;
use super::supervisor::{GRACE, Supervisor};
use super::{Job, JobError, cores, info, report, signal};
use crate::chare::program::registry::AnyMainChare;
use crate::provider::launch::{self, Ending, ProcessTree};
use crate::provider::threads::EventFd;
use crate::provider::{
    Error, OpenRequest, PeId, ProcessId, Provider, Result, Transport, TransportTables,
};
use crate::scheduler::Process;

pub(super) const DEFAULT_PROVIDER: &str = "ucx";
/// Long enough for a large job to load from a shared file system.
const START_PATIENCE: Duration = Duration::from_secs(600);
/// After this, a process with bad flags reports them itself.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(10);

impl Job {
    pub(super) fn provider_name(&self) -> &str {
        self.provider.as_deref().unwrap_or(DEFAULT_PROVIDER)
    }
}

pub(super) fn run(
    job: &Job,
    main: AnyMainChare,
    signals: Option<Signals>,
) -> std::result::Result<u8, JobError> {
    // The provider is looked up only once, since a provider's name need not stay the same.
    let provider = job.providers.get(job.provider_name()).map_err(refuse)?;
    let mut peers = ProcessTree::new();
    let found = match launch::protocol().map_err(JobError::failed)? {
        Some(protocol) => peers.join(protocol, job.message_timeout.unwrap_or(START_PATIENCE)),
        None => {
            let topology = job.layout.resolve(cores::available(), MOST_PES_ON_HOST);
            spawn(job, provider, topology.map_err(JobError::Usage)?.processes, &mut peers)
        }
    };
    let mut exit_guard = None;
    let ending = found
        .and_then(|()| work(job, provider, main, &mut peers, signals, &mut exit_guard))
        .unwrap_or_else(|error| {
            let ending = Ending::failure(error);
            peers.announce(&ending);
            ending
        });
    let result = ending.into_result().map_err(JobError::Failed);
    if peers.me() != ProcessId::FIRST {
        leave(peers, result.err());
    }
    let finished = peers.finish(result.is_err().then_some(GRACE));
    let result = result.and_then(|code| finished.map(|()| code).map_err(JobError::failed));
    if let Some(guard) = exit_guard {
        guard.release(&result);
    }
    result
}

/// The error for a mistake in the flags. A launcher's other processes hear of it, as they may have
/// other flags and would wait for this one, and only the first returns to report it.
pub(super) fn refuse(mistake: impl Display) -> JobError {
    let mut peers = ProcessTree::new();
    if let Ok(Some(protocol)) = launch::protocol() {
        if peers.join(protocol, REFUSAL_PATIENCE).is_ok() {
            peers.announce(&Ending::failure(format!("{}: {mistake}", peers.me())));
            if peers.me() != ProcessId::FIRST {
                leave(peers, None);
            }
        }
        _ = peers.finish(None);
    }
    JobError::Usage(mistake.to_string())
}

fn spawn(
    job: &Job,
    provider: &dyn Provider,
    processes: u32,
    peers: &mut ProcessTree,
) -> Result<()> {
    if processes == 1 {
        return Ok(());
    }
    // First, so that nothing is started in vain.
    TransportTables::of(provider, &job.providers)?;
    provider.probe()?;
    peers.spawn(processes)
}

/// Ends a process other than the first. Its status is 0 even after a failure that the first knows
/// of, since on any other a launcher would kill the first before it has made its report.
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
    let meeting = Meeting::hold(job, provider, &registry, peers)?;
    let (network, mut links) = connect(job, provider, &meeting, peers)?;
    if job.shows_info {
        info::show(job, &meeting, links.first_mut(), peers)?;
    }

    let doorbell = Arc::new(EventFd::new()?);
    let (records, recording) =
        Records::new(job.wanted(), meeting.epoch(), collector, doorbell.clone());
    let process =
        Process::new(peers.me(), meeting.topology, &meeting.setting(), &doorbell, recording)?;
    if peers.me() == ProcessId::FIRST && peers.processes() > 1 {
        *exit_guard = Some(ExitGuard::new(process.clone()));
    }
    let shared = ProcessShared::new(job, meeting.job(), registry, &network, meeting.topology);
    let services = Arc::new(SharedServices::new(&job.services, meeting.notary()));
    let mut links = links.into_iter();
    let mut pins = job.is_pinned.then(|| meeting.pins()).into_iter().flatten();
    let mut supervisor = Supervisor::new(process.clone(), doorbell, peers, records);
    for id in process.pes().map(PeId) {
        let (process, shared, services) = (process.clone(), shared.clone(), services.clone());
        let (link, core, args) = (links.next(), pins.next(), job.args.clone());
        supervisor.spawn(id, move || {
            if let Some(Err(error)) = core.map(cores::pin) {
                process.end(Ending::failure(format!("{id}: {error}")));
            }
            let pe = Pe::new(id, process, shared, services, link);
            pe.begin(main, &args);
            pe.run();
            pe.end()
        });
    }
    let _listener = signals.map(|signals| signal::Listener::start(signals, process));
    Ok(supervisor.see_through())
}

/// What the network stands on, and a link for each PE here, unless this process is alone.
fn connect(
    job: &Job,
    provider: &dyn Provider,
    meeting: &Meeting,
    peers: &mut ProcessTree,
) -> Result<(String, Vec<Transport>)> {
    let (topology, me) = (meeting.topology, peers.me());
    if topology.processes == 1 {
        return Ok(Default::default());
    }
    let tables = TransportTables::of(provider, &job.providers)?;
    let mut others_failed = false;
    let opening = OpenRequest {
        pes: topology.pes_of(me),
        pe_count: topology.pes(),
        on_this_host: meeting.on_this_host(),
        loopback_suffices: meeting.loopback_suffices(),
        shared_memory: meeting.shared_memory_use(),
        exchange: &mut |mine| {
            peers.all_gather(&mine).map(|all| all.concat()).inspect_err(|_| others_failed = true)
        },
    };
    let opened = provider.probe().and_then(|network| Ok((network, opening.open(provider)?)));
    let (network, endpoints) = opened.map_err(|error| match others_failed {
        true => error,
        false => Error::new(format!("{}: {error}", meeting.name_of(me))),
    })?;
    Ok((network, endpoints.into_iter().map(|endpoint| Transport::new(endpoint, tables)).collect()))
}
