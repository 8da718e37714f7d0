//! How a process becomes a keeper.
//!
//! | the job's first keepers | find each other |
//! |---|---|
//! | under a launcher | through a [`ProcessTree`], which is not used again |
//! | with `+n` | through the first, which makes the listening sockets of all before it starts any |
//!
//! A later keeper asks the leader for [`Admission`]. It is started by another keeper, or by the owner with `+join`.

use std::io;
use std::path::Path;
use std::time::Duration;

use charmeuse_net::launch::keepers::{
    ChildProcess, Exposure, Listener, MemberId, MessageSocket, Secret, parent_socket,
};
use charmeuse_net::launch::{self, Ending, HostIdentity, ProcessTree, START_TIMEOUT, SpawnArgs};
use charmeuse_net::{Error, ProcessId, Result};
use signal_hook::iterator::Signals;

use super::contact::{self, Contact};
use super::driver::{Driver, NewKeeper, uptime};
use super::signals;
use super::wire::{Greeting, Invitation, KeeperConfig, Welcome};
use crate::chare::program::registry::AnyProgram;
use crate::job::error::report;
use crate::job::handshake::Handshake;
use crate::job::hello::fingerprint;
use crate::job::routing::Requested;
use crate::job::size::{JobSize, MOST_PES_ON_HOST};
use crate::job::{Job, JobError, cores, pe, processes, signal};
use crate::protocol::recovery::{Admission, Departure, Member, Membership, SILENT_TICKS, Settings};

/// How long a process may be silent before it is given up, unless `+timeout` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

type JobResult<T> = std::result::Result<T, JobError>;

/// Begins a job, and keeps it until it ends.
pub(super) fn begin_job(job: &Job, program: AnyProgram, caught: Option<Signals>) -> JobResult<u8> {
    launch::raise_descriptor_limit();
    let mut peers = ProcessTree::default();
    let keeper = match launch::protocol()? {
        None => begin_here(job, program)?,
        Some(protocol) => {
            let joined = peers.join(protocol, job.message_timeout.unwrap_or(START_TIMEOUT));
            match joined.map_err(Into::into).and_then(|()| begin_launched(job, program, &mut peers))
            {
                Ok(keeper) => keeper,
                Err(error) => {
                    peers.announce(&Ending::failure(&error));
                    if peers.me() != ProcessId::FIRST {
                        processes::leave(peers, Some(error));
                    }
                    return processes::finish(peers, Err(error));
                }
            }
        }
    };
    let departure = Driver::keep(keeper, caught, peers.launcher_death_signal(), main);
    peers.finish(None)?;
    result_of(departure?)
}

/// What `run` returns in a keeper. One that has nothing to report exits instead.
fn result_of(departure: Departure) -> JobResult<u8> {
    match departure {
        Departure::Concluded(verdict) => verdict.map_err(JobError::Failed),
        Departure::Dismissed => std::process::exit(0),
        Departure::Expelled => {
            let host = HostIdentity::this().name;
            let cause = format!("a process on {host} ends, since its job has gone on without it");
            std::process::exit(report(&JobError::Failed(cause)).into())
        }
    }
}

fn configure(
    job: &Job,
    program: AnyProgram,
    per_process: u32,
    exposure: Exposure,
) -> Result<KeeperConfig> {
    let directory = std::env::current_dir();
    let directory =
        directory.map_err(|cause| Error::system("find the working directory", cause))?;
    let checkpoints = &job.checkpoints;
    Ok(KeeperConfig {
        secret: Secret::new()?,
        settings: Settings {
            tick: job.message_timeout.unwrap_or(DEFAULT_TIMEOUT) / SILENT_TICKS,
            has_folder: checkpoints.has_folder(),
            has_launcher: false,
        },
        exposure: if job.contact.is_some() { Exposure::Network } else { exposure },
        fingerprint: fingerprint(&pe::registry(program)),
        args: launch::args().collect(),
        stopping: signal::stopping(job),
        contact: job.contact.as_ref().map(|file| directory.join(file).into()),
        directory: directory.into(),
        per_process,
        first_manifest: checkpoints.manifest_checksum(),
    })
}

fn member_for(listener: &Listener) -> Member {
    let HostIdentity { machine, name, .. } = HostIdentity::this();
    Member { host: machine, host_name: name, address: listener.address.clone(), is_recruit: false }
}

/// Writes the job's contact file, if it has one, for its first leader.
fn publish(config: &KeeperConfig, listener: &Listener) -> Result<()> {
    let Some(path) = config.contact() else { return Ok(()) };
    contact::check_unused(&path)?;
    Contact { secret: config.secret, leader: listener.address.clone() }.write(&path)
}

fn begin_here(job: &Job, program: AnyProgram) -> JobResult<NewKeeper> {
    let topology = job.size.resolve(cores::available(), MOST_PES_ON_HOST)?;
    JobSize::check_resilient(topology.processes)?;
    Requested::of(job)?.map_or(Ok(()), |it| it.check(&job.providers))?;
    let config = configure(job, program, topology.per_process, Exposure::Local)?;
    let listeners = (0..topology.processes).map(|_| Listener::new(config.exposure));
    let mut listeners = listeners.collect::<Result<Vec<_>>>()?;
    let membership = Membership::of_founders(listeners.iter().map(member_for));
    let (own, mut children, began) = (listeners.remove(0), Vec::new(), uptime());
    publish(&config, &own)?;
    for (id, listener) in (1..).map(MemberId).zip(listeners) {
        let (admission, address) =
            (Admission::of_founder(id, membership.clone()), listener.address.clone());
        let child = ChildProcess::keeper(main)?;
        let invitation =
            Invitation::Found { admission, address, sockets: listener.sockets().len(), began };
        // A keeper that has died by now is a loss like any other.
        _ = child.socket.send(&(&config, invitation)).and_then(|()| {
            listener.sockets().try_for_each(|socket| child.socket.send_with(&(), Some(socket)))
        });
        children.push(child);
    }
    Ok(NewKeeper {
        config,
        admission: Admission::of_founder(MemberId(0), membership),
        listener: own,
        children,
        began,
    })
}

fn begin_launched(job: &Job, program: AnyProgram, peers: &mut ProcessTree) -> JobResult<NewKeeper> {
    JobSize::check_resilient(peers.processes())?;
    let handshake = Handshake::exchange(job, Requested::of(job)?, &pe::registry(program), peers)?;
    let exposure =
        if handshake.locality().loopback_suffices { Exposure::Local } else { Exposure::Network };
    let mut config = configure(job, program, handshake.topology().per_process, exposure)?;
    config.settings.has_launcher = true;
    let (listener, began) = (Listener::new(config.exposure)?, uptime());
    let (secret, settings, membership) = peers.decide(&member_for(&listener), |all| {
        publish(&config, &listener)?;
        let count = all.len();
        Ok(vec![(config.secret, config.settings, Membership::of_founders(all)); count])
    })?;
    (config.secret, config.settings) = (secret, settings);
    let admission = Admission::of_founder(MemberId(peers.me().0.into()), membership);
    Ok(NewKeeper { config, admission, listener, children: Vec::new(), began })
}

/// Joins the job of a contact file, and keeps it until it ends.
pub(super) fn join(file: &Path, program: AnyProgram) -> JobResult<u8> {
    launch::raise_descriptor_limit();
    let (leader, fingerprint) = (contact::reach(file)?, fingerprint(&pe::registry(program)));
    let keeper = apply(&leader, Exposure::Network, fingerprint, false)?;
    let directory = Path::new(&keeper.config.directory);
    std::env::set_current_dir(directory).map_err(|cause| {
        Error::system(format!("enter the job's directory {}", directory.display()), cause)
    })?;
    result_of(keep_without_launcher(keeper)?)
}

fn keep_without_launcher(keeper: NewKeeper) -> Result<Departure> {
    Driver::keep(keeper, Some(signals::none_caught()?), None, main)
}

fn apply(
    leader: &MessageSocket,
    exposure: Exposure,
    fingerprint: u64,
    is_recruit: bool,
) -> Result<NewKeeper> {
    let (listener, began) = (Listener::new(exposure)?, uptime());
    let member = Member { is_recruit, ..member_for(&listener) };
    let asked = leader.send(&Greeting::Join { member, fingerprint });
    let welcome = asked.and_then(|()| leader.receive::<Welcome>()?.map_err(io::Error::other));
    let (config, admission) = welcome.map_err(|cause| Error::system("join the job", cause))?;
    Ok(NewKeeper { config, admission, listener, children: Vec::new(), began })
}

/// What a keeper that another has started runs, in place of the program's `main`.
fn main(args: SpawnArgs) {
    // If the invitation has failed, the keeper that has started this one is gone or will do without it.
    let Ok(keeper) = accept_invitation(args) else { return };
    let result = keep_without_launcher(keeper).map_err(Into::into).and_then(result_of);
    std::process::exit(result.unwrap_or_else(|error| report(&error)).into());
}

fn accept_invitation(args: SpawnArgs) -> Result<NewKeeper> {
    let parent = parent_socket(args)?;
    let (config, invitation): (KeeperConfig, _) = parent.receive().map_err(Error::other)?;
    match invitation {
        Invitation::Found { admission, address, sockets, began } => {
            let sockets = (0..sockets).map(|_| parent.receive_with::<()>().ok()?.1);
            let sockets = sockets.collect::<Option<_>>().ok_or(Error::new("no socket has come"))?;
            let listener = Listener::adopt(address, sockets);
            Ok(NewKeeper { config, admission, listener, children: Vec::new(), began })
        }
        Invitation::Join(leader) => {
            let leader = config.gate().dial(&leader).map_err(Error::other)?;
            apply(&leader, config.exposure, config.fingerprint, true)
        }
    }
}
