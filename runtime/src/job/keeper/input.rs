//! [`Input`]: what a keeper's threads report to its loop, and the thread that serves each caller.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc;

use charmeuse_net::ProcessId;
use charmeuse_net::launch::keepers::{MemoryFile, Mesh, MeshEvent, MessageSocket};

use super::child::ChildEvent;
use super::signals::Demand;
use super::wire::Greeting;
use crate::protocol::recovery::{Epoch, KeeperMessage, Member, Piece};

/// What the keeper's other threads report.
pub(super) enum Input {
    Mesh(MeshEvent<KeeperMessage>),
    Piece(Piece, MemoryFile),
    /// A control socket for the compute process of this epoch.
    Neighbour(Epoch, ProcessId, OwnedFd),
    Unreachable(Epoch, String),
    /// News of the compute process of this epoch.
    Compute(Epoch, ChildEvent),
    /// A keeper that this one has started has ended. The number is its key among the children.
    ChildExited(usize),
    Signal(Demand),
    LauncherLost,
    Resize(u32, MessageSocket),
    Join {
        member: Member,
        fingerprint: u64,
        socket: MessageSocket,
    },
}

/// Serves one connection from a process that knows the job's secret.
pub(super) fn serve(
    socket: MessageSocket,
    mesh: &Mesh<KeeperMessage>,
    inputs: &mpsc::Sender<Input>,
) -> io::Result<()> {
    let input = match socket.receive()? {
        Greeting::Messages => {
            mesh.receive_from(socket);
            return Ok(());
        }
        Greeting::Piece(piece) => {
            let file = socket.receive_file()?;
            socket.send(&()).map(|()| Input::Piece(piece, file))?
        }
        Greeting::Neighbour(epoch, peer) => {
            socket.set_timeout(None).map(|()| Input::Neighbour(epoch, peer, socket.into()))?
        }
        Greeting::Resize(processes) => Input::Resize(processes, socket),
        Greeting::Join { member, fingerprint } => Input::Join { member, fingerprint, socket },
    };
    _ = inputs.send(input);
    Ok(())
}
