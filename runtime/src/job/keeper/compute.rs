//! A compute process, from inside: it gets its place in the job from its keeper, and then runs as any job's process does.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use charmeuse_net::launch::keepers::{MessageSocket, detach, take_keeper_socket};
use charmeuse_net::launch::{Ending, ProcessTree, raise_descriptor_limit};
use charmeuse_net::{Error, LaunchError, Result};

use super::signals::survive_file_size_limit;
use super::wire::{Assignment, FromCompute, ToCompute};
use crate::chare::program::registry::AnyProgram;
use crate::job::error::report;
use crate::job::parts::ProcessShared;
use crate::job::signal::{SignalListener, Signals, ask_for_report};
use crate::job::size::JobSize;
use crate::job::{Job, processes};
use crate::protocol::recovery::{Occasion, Outcome};
use crate::scheduler::{PeLocal, Process};
use crate::services::checkpoint::{CutOutput, Cuts, KeeperLink, Locking, ToKeeper};

/// Runs the process's PEs, tells the keeper how that has ended, and exits.
pub(super) fn run(job: Job, program: AnyProgram, signals: Option<Signals>) -> ! {
    let status = serve(job, program, signals).map_or_else(|error| report(&error.into()), |()| 0);
    std::process::exit(status.into())
}

fn from_keeper<T>(received: io::Result<T>) -> Result<T> {
    received.map_err(|cause| Error::system("hear from this process's keeper", cause))
}

fn attached(descriptor: Option<OwnedFd>) -> Result<OwnedFd> {
    from_keeper(descriptor.ok_or(rustix::io::Errno::MFILE.into()))
}

fn serve(mut job: Job, program: AnyProgram, signals: Option<Signals>) -> Result<()> {
    raise_descriptor_limit();
    let keeper = Arc::new(take_keeper_socket()?);
    let Assignment {
        rank,
        processes,
        per_process,
        occasion,
        has_had_loss,
        is_on_trial,
        heartbeat,
        first_manifest,
        parts,
    } = from_keeper(keeper.receive())?;
    let mut given = BTreeMap::new();
    for part in parts {
        let ((), file) = from_keeper(keeper.receive_with())?;
        given.insert(part, attached(file)?.into());
    }
    let ((link, told), (reporting, has_reported)) =
        (KeeperLink::new(occasion, given), mpsc::channel::<()>());
    let socket = keeper.clone();
    detach("keeper", move || {
        _ = pass_on(&told, &socket, heartbeat);
        drop(reporting);
    })?;

    let (mut neighbours, mut early) = (Vec::new(), Vec::new());
    while neighbours.len() < ProcessTree::place_among_kept(rank, processes).1 {
        match from_keeper(keeper.receive_with())? {
            (ToCompute::Neighbour(peer), socket) => neighbours.push((peer, attached(socket)?)),
            (command, _) => early.push(command),
        }
    }
    job.size = JobSize::of(processes, per_process);
    job.shows_info &= occasion == Occasion::Beginning;
    job.checkpoints.prefer_folder_if_written(first_manifest);
    if has_had_loss {
        job.checkpoints.locking = Locking::Ignored;
    }
    survive_file_size_limit();

    let (link, mut peers) = (Arc::new(link), ProcessTree::kept(rank, processes, neighbours));
    let ending =
        processes::work(&job, program, &mut peers, Some(link.clone()), |process, shared| {
            let commands =
                early.into_iter().chain(std::iter::from_fn(move || keeper.receive().ok()));
            let own = (process.clone(), shared.clone());
            if let Err(error) =
                detach("commands", move || commands.for_each(|it| obey(it, &own.0, &own.1)))
            {
                process.end(Ending::failure(error));
            }
            signals.map(|signals| SignalListener::start(signals, process.clone(), shared.clone()))
        });
    let outcome = match ending {
        Err(lost @ Error::Launch(LaunchError::ProcessLost { .. })) => {
            Outcome::CutOff(lost.to_string())
        }
        Err(error) => {
            peers.announce(&Ending::failure(&error));
            match is_on_trial {
                true => Outcome::NeedsSameSize(error.to_string()),
                false => Outcome::Failure(error.to_string()),
            }
        }
        Ok(ending) => ending.into(),
    };
    link.tell(ToKeeper::Ending(outcome));
    _ = has_reported.recv();
    peers.finish(None)
}

/// Sends the keeper what the PEs tell, and a heartbeat when they tell nothing, until the process's end is known.
fn pass_on(
    told: &mpsc::Receiver<ToKeeper>,
    keeper: &MessageSocket,
    heartbeat: Duration,
) -> io::Result<()> {
    keeper.send(&FromCompute::Heartbeat)?;
    loop {
        match told.recv_timeout(heartbeat) {
            Ok(ToKeeper::Packed { serial, part, file }) => {
                keeper.send_with(&FromCompute::Packed { serial, part }, Some(file.as_fd()))?
            }
            Ok(ToKeeper::Paused(processes)) => keeper.send(&FromCompute::Paused(processes))?,
            Ok(ToKeeper::CannotPause(cause)) => keeper.send(&FromCompute::CannotPause(cause))?,
            Ok(ToKeeper::Ending(outcome)) => return keeper.send(&FromCompute::Ending(outcome)),
            Err(RecvTimeoutError::Timeout) => keeper.send(&FromCompute::Heartbeat)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn obey(command: ToCompute, process: &Process, shared: &ProcessShared) {
    let task = match command {
        ToCompute::Committed => CutOutput::task(CutOutput::on_committed),
        ToCompute::Pause => Cuts::task(Cuts::pause),
        ToCompute::Stop => Cuts::task(Cuts::stop),
        ToCompute::Report => return ask_for_report(process, shared),
        ToCompute::Neighbour(_) => return,
    };
    _ = process.mailbox(process.first_pe()).submit(task);
}
