//! What goes into a [`Keeper`](super::Keeper), and what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use charmeuse_net::launch::Ending;
use charmeuse_net::launch::keepers::MemberId;
use serde::{Deserialize, Serialize};

use super::membership::{Absence, Epoch, Membership, Verdict};
use super::pieces::{CutId, Part, Piece};

/// What one keeper sends another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeeperMessage(pub(super) Message);

/// The messages in the diagram of [the module](super).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// A follower's heartbeat. `sent` is by its own clock, and `echo` is the `sent` of the last `Pong`.
    Ping {
        epoch: Epoch,
        sent: Duration,
        echo: Option<Duration>,
        has_trouble: bool,
    },
    /// The answer to a ping.
    Pong {
        /// The time by the answerer's own clock.
        sent: Duration,
        /// The ping's `sent`, if the answer gives a lease.
        echo: Option<Duration>,
        /// For how long after its ping the job cannot go on without the pinger. It is zero unless the answerer is the pinger's leader.
        lease_length: Duration,
        /// The deaths that a candidate knows of. A long election outlasts the lease by which the pinger could prove them itself.
        dead: Vec<MemberId>,
    },
    /// A candidate asks the receiver to enter its epoch. `is_ending` says that the compute processes are ending by themselves.
    Call {
        epoch: Epoch,
        sent: Duration,
        verdict: Option<Verdict>,
        is_ending: bool,
    },
    /// The sender has entered this epoch, which is later than the one that the receiver has called it to.
    Outbid(Epoch),
    Report(Epoch, Box<Report>),
    Start(Epoch, Box<Start>),
    /// The sender has no compute process in this epoch, and knows its roster.
    Spare(Epoch),
    /// The sender now has the second copy of a piece.
    Stored(Piece),
    /// Every piece of `cut` has its copies, so earlier cuts and rosters can go.
    Commit {
        cut: CutId,
        absent: BTreeMap<MemberId, Absence>,
    },
    /// The sender has no compute process, and its copies are no longer needed. It will vote in no election, and waits for `End`.
    Leaving,
    /// The job is to be saved and stopped.
    Stop,
    /// The receiver is to start one more keeper on its host.
    Spawn,
    /// The leader of this epoch lets the receiver go, since the job is over or has shrunk.
    End(Epoch),
    /// The job has gone on without the receiver.
    Expelled,
}

/// A keeper's answer to a call. It has no compute process by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) membership: Membership,
    pub(super) held: Vec<Piece>,
    /// The keepers that may have a lease with it, and for how much longer.
    pub(super) promises: Vec<(MemberId, Duration)>,
    /// How its compute process in the latest epoch that it knows of has ended, if it had one.
    pub(super) outcome: Option<Outcome>,
}

/// What a leader tells one keeper as its epoch begins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) membership: Membership,
    pub(super) cut: Option<CutId>,
    pub(super) occasion: Occasion,
    /// The pieces that this keeper is to send.
    pub(super) transfers: Vec<(Piece, MemberId)>,
}

/// Why compute processes are started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Occasion {
    #[default]
    Beginning,
    Loss,
    Resize,
}

/// How a compute process has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// The whole job has ended in good order, with this status.
    Exit(u8),
    /// The job has failed, with this report.
    Failure(String),
    /// It has aborted, had a fault or called `exit`. The text shows its exit status.
    Crash(String),
    /// It was killed from outside, or has stopped answering. The text says which, as in `has died`.
    Lost(String),
    /// It, or its keeper, could not reach another, for this cause.
    CutOff(String),
    /// The job cannot start at its new size, for this cause, and must have as many processes as its cut was taken on.
    NeedsSameSize(String),
    /// Its keeper has stopped it.
    Stopped,
}

impl From<Ending> for Outcome {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::NetworkFailure(report) => Self::CutOff(report.0),
            ending => ending.into_result().map_or_else(|it| Self::Failure(it.0), Self::Exit),
        }
    }
}

/// What has happened to a keeper.
#[derive(Debug)]
pub(crate) enum Event {
    /// A [tick](super::Settings::tick) has passed.
    Tick,
    Message(MemberId, KeeperMessage),
    /// The connections with a keeper have been closed from its side.
    Closed(MemberId),
    /// The compute process has handed over a part of its cut with this serial number.
    Packed {
        serial: u64,
        part: Part,
    },
    /// Another keeper has sent a piece.
    Received(Piece),
    /// A piece or a socket of this epoch could not be brought to another keeper, for this cause.
    Unreachable(Epoch, String),
    /// The first compute process has taken a cut and stands still. The program may have asked for a number of processes.
    Paused(Option<u32>),
    /// The first compute process could not take the cut for a resize, for this cause.
    CannotPause(String),
    /// The compute process is gone.
    Ended(Outcome),
    /// The job's owner asks the leader for this many processes.
    Resize(u32),
    /// The job is to be saved and stopped.
    Stop,
    /// The job is to end with this report.
    Abort(String),
}

/// What a keeper needs to start a compute process.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) epoch: Epoch,
    pub(crate) rank: u32,
    /// The keeper of each compute process.
    pub(crate) keepers: Vec<MemberId>,
    pub(crate) occasion: Occasion,
    /// Whether the job has lost a process, in this epoch or before.
    pub(crate) has_had_loss: bool,
    /// The pieces to restart from. With none, the job starts from a folder or from its beginning.
    pub(crate) pieces: Vec<Piece>,
}

/// Why a keeper ends.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Departure {
    /// It has ended the job, and is to report how.
    Concluded(Verdict),
    /// It is no longer needed.
    Dismissed,
    /// The job has gone on without it.
    Expelled,
}

/// What a keeper is to do.
#[derive(Debug)]
pub(crate) enum Action {
    Send(MemberId, KeeperMessage),
    /// Keep the file that the event has come with, under this name.
    Keep(Piece),
    Discard(Piece),
    /// Bring a piece to another keeper. A failure is [`Event::Unreachable`] with this epoch.
    Transfer(Epoch, Piece, MemberId),
    StartCompute(Launch),
    /// End the compute process. If it `is_ending` by itself, it gets a little time for that.
    StopCompute {
        is_ending: bool,
    },
    /// Tell the first compute process that its cut is committed.
    ConfirmCut,
    /// Have the first compute process take a cut and stand still.
    PauseCompute,
    /// Have the first compute process save the job in its folder, and end it.
    SaveAndStop,
    /// Start a keeper that joins the job through this leader.
    Spawn(MemberId),
    /// Print a line for the user.
    Announce(String),
    /// Answer those who have asked for a resize, with the job's number of processes or the cause of a failure.
    Resized(Result<u32, String>),
    /// End this process. No event may follow.
    Depart(Departure),
}
