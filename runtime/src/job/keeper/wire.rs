//! What keepers, their compute processes and the job's owner send each other, apart from the protocol's own messages.

use std::ffi::{OsString, c_int};
use std::path::PathBuf;
use std::time::Duration;

use charmeuse_net::ProcessId;
use charmeuse_net::launch::keepers::{Address, Exposure, Gate, Secret};
use serde::{Deserialize, Serialize};

use crate::protocol::recovery::{
    Admission, Epoch, Member, Occasion, Outcome, Part, Piece, SILENT_TICKS, Settings,
};

/// What a keeper knows of its job's settings. One that joins gets them from the leader.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct KeeperConfig {
    pub(super) secret: Secret,
    pub(super) settings: Settings,
    pub(super) exposure: Exposure,
    /// The [fingerprint](crate::job::hello::fingerprint) of the program.
    pub(super) fingerprint: u64,
    /// The program's arguments, and the directory in which it was given them.
    pub(super) args: Vec<OsString>,
    pub(super) directory: OsString,
    /// The signals that save and stop the job.
    pub(super) stopping: Vec<c_int>,
    pub(super) contact: Option<OsString>,
    pub(super) per_process: u32,
    /// The checksum of the manifest that the job's folder had as the job began.
    pub(super) first_manifest: Option<u32>,
}

impl KeeperConfig {
    pub(super) fn gate(&self) -> Gate {
        Gate { secret: self.secret, timeout: SILENT_TICKS * self.settings.tick }
    }

    pub(super) fn contact(&self) -> Option<PathBuf> {
        self.contact.as_ref().map(Into::into)
    }
}

/// The first value on a connection to a keeper, which says what the connection is for.
#[derive(Serialize, Deserialize)]
pub(super) enum Greeting {
    /// Another keeper's messages follow.
    Messages,
    /// The piece's file follows, and is acknowledged.
    Piece(Piece),
    /// The connection is to be the control socket to this compute process.
    Neighbour(Epoch, ProcessId),
    /// The owner asks for this many processes. The answer is a [`Resized`].
    Resize(u32),
    /// A new keeper asks to join. The answer is a [`Welcome`].
    Join { member: Member, fingerprint: u64 },
}

/// The job's number of processes after a resize, or why there was none.
pub(super) type Resized = Result<u32, String>;
/// What a keeper needs in order to join, or why it may not.
pub(super) type Welcome = Result<(KeeperConfig, Admission), String>;

/// The first value that a keeper sends one that it has started.
#[derive(Serialize, Deserialize)]
pub(super) enum Invitation {
    /// The invited keeper is one of the job's first. So many listening sockets follow, which the others have the address of.
    /// That keeper's clock runs from the uptime `began`.
    Found { admission: Admission, address: Address, sockets: usize, began: Duration },
    /// The invited keeper is to join through the leader at this address.
    Join(Address),
}

/// The first value that a keeper sends its compute process.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub(super) rank: ProcessId,
    pub(super) processes: u32,
    pub(super) per_process: u32,
    pub(super) occasion: Occasion,
    pub(super) has_had_loss: bool,
    /// Whether a failure to start only sends the job back to its old size. The job has run without this process, or at another size,
    /// and must not be lost for a new host that lacks a library or an input file.
    pub(super) is_on_trial: bool,
    /// How often it is to show that it runs.
    pub(super) heartbeat: Duration,
    pub(super) first_manifest: Option<u32>,
    /// The parts of the cut to restart from. A value follows for each, with its file.
    pub(super) parts: Vec<Part>,
}

/// What a keeper sends its compute process after that.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum ToCompute {
    /// This comes with the control socket to that process.
    Neighbour(ProcessId),
    Committed,
    /// The job is to take a cut and stand still.
    Pause,
    /// The job is to be saved and stopped.
    Stop,
    /// The job is to list all that waits in it.
    Report,
}

/// What a compute process sends its keeper.
#[derive(Serialize, Deserialize)]
pub(super) enum FromCompute {
    Heartbeat,
    /// This comes with the part's file.
    Packed {
        serial: u64,
        part: Part,
    },
    Paused(Option<u32>),
    CannotPause(String),
    /// The process is about to end, in this way.
    Ending(Outcome),
}
