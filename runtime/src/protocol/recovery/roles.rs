//! What a keeper remembers as a follower, as a candidate and as the leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use charmeuse_net::launch::keepers::MemberId;

use super::events::{Occasion, Outcome};
use super::membership::{Epoch, Member, Roster};
use super::pieces::Piece;

/// A process that has been silent for this many of another's ticks is suspected. A job that is suspended as a whole has no ticks.
pub(crate) const SILENT_TICKS: u32 = 10;

/// What a keeper does in its epoch.
pub(super) enum Role {
    /// It pings `watched`, which is its leader or the one that it expects to stand.
    Follower {
        watched: MemberId,
        silence: u32,
        /// When `watched` sent its last pong, by its own clock. The next ping returns that, which gives `watched` a lease.
        echo: Option<Duration>,
    },
    Candidate(Election),
    Leader(Leadership),
}

/// What a candidate keeps of one keeper's report.
pub(super) struct Vote {
    pub(super) held: Vec<Piece>,
    /// The latest epoch that the keeper knows of, and how its compute process has ended in that.
    pub(super) outcome: Option<(Epoch, Outcome)>,
}

/// A candidate's state.
#[derive(Default)]
pub(super) struct Election {
    /// For how many ticks each keeper that has been called has not reported.
    pub(super) awaited: BTreeMap<MemberId, u32>,
    pub(super) votes: BTreeMap<MemberId, Vote>,
    /// Until when each keeper may have a lease with one that has reported.
    pub(super) promises: BTreeMap<MemberId, Duration>,
    /// Whether the calls have the job's verdict.
    pub(super) tells_verdict: bool,
    /// Whether the candidate's compute process has ended by itself, so that the others are about to.
    pub(super) is_ending: bool,
    /// For how many ticks it has waited for new keepers, once it has had any started.
    pub(super) recruiting: Option<u32>,
}

impl Election {
    /// Returns the keepers that have taken too long to report.
    pub(super) fn on_tick(&mut self) -> impl Iterator<Item = MemberId> {
        self.awaited.values_mut().chain(&mut self.recruiting).for_each(|ticks| *ticks += 1);
        self.awaited.iter().filter(|(_, ticks)| **ticks > SILENT_TICKS).map(|(id, _)| *id)
    }
}

/// A leader's state in an epoch that has begun.
pub(super) struct Leadership {
    pub(super) roster: Roster,
    /// For how many ticks each follower has been silent.
    pub(super) silence: BTreeMap<MemberId, u32>,
    /// Until when no epoch can begin without this leader, as worked out at its last tick.
    pub(super) quorum_lease: Duration,
    /// The spare keepers that may not know the roster yet, and so might go on by themselves.
    pub(super) awaited_spares: BTreeSet<MemberId>,
    /// The pieces that have their second copies, of the cut that is being taken.
    pub(super) stored: BTreeSet<Piece>,
    pub(super) commits: u64,
}

impl Leadership {
    /// The leader is the roster's first member.
    pub(super) fn new(roster: Roster, quorum_lease: Duration) -> Self {
        let silence = roster.members[1..].iter().map(|&id| (id, 0)).collect();
        let awaited_spares = roster.spares().iter().copied().collect();
        Self { roster, silence, quorum_lease, awaited_spares, stored: BTreeSet::new(), commits: 0 }
    }

    /// Returns the followers that have been silent for too long.
    pub(super) fn on_tick(&mut self) -> Vec<MemberId> {
        self.silence.values_mut().for_each(|ticks| *ticks += 1);
        self.silence.iter().filter(|(_, ticks)| **ticks > SILENT_TICKS).map(|(id, _)| *id).collect()
    }

    /// Stops watching a keeper, and tells whether the epoch needs it.
    pub(super) fn lose(&mut self, id: MemberId) -> bool {
        let is_needed = self.commits == 0 || self.roster.rank_of(id).is_some();
        self.silence.remove(&id).is_some() && is_needed
    }
}

/// How far a resize has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The job is taking the cut for it.
    Pausing,
    /// The next epoch is to have the new size.
    Due,
    /// An epoch has begun with the new size, or the nearest that could be had, and has yet to commit a cut.
    Begun,
}

/// What a leader keeps from one of its epochs to the next. It is lost with the leader.
#[derive(Default)]
pub(super) struct Plans {
    /// The number of processes that the job is to have.
    pub(super) resize: Option<(u32, Stage)>,
    /// The keepers that have asked to join, and are in no roster yet.
    pub(super) applicants: BTreeMap<MemberId, Member>,
    pub(super) admissions: u64,
    pub(super) has_new_applicant: bool,
    /// How often compute processes have been started again since the job last got anywhere.
    pub(super) setbacks: u32,
    /// Why they were last started.
    pub(super) occasion: Occasion,
}
