//! [`Keeper`]: how the processes of a resilient job keep copies of its cuts, notice a loss, and agree on how to go on.
//!
//! Each keeper has at most one compute process, which runs the PEs. The keeper with the lowest id *leads*. Whatever goes wrong,
//! all compute processes are ended and a new [`Epoch`] starts new ones, from the latest cut that is still whole.
//!
//! ```text
//! always       follower ── Ping ──► leader ── Pong ──► follower     after SILENT_TICKS of silence, one suspects the other
//! a cut        owner ── its piece ──► partner ── Stored ──► leader ── Commit ──► all
//! an election  candidate ── Call ──► all ── Report ──► candidate ── Start ──► all ── pieces ──► their readers
//! a shrink     an election, and then spare keeper ── Spare ──► leader ── a cut ──► spare keeper ── Leaving ──► leader ── End ──► it
//! the end      an election whose Call has the verdict, and then End
//! ```
//!
//! A leader calls an election when it loses a follower or hears of trouble. A follower that loses its leader turns to the lowest keeper
//! that it does not suspect, and stands if that is itself. Unlike the other protocols, this one needs each sender's messages in order.
//!
//! **Only one part of a split job goes on.** A candidate needs reports from a [quorum](Membership::is_quorum). A keeper that reports has
//! ended its compute process and ignores earlier epochs. Each quorum includes a keeper that had a compute process, unless those are
//! dead, and so an election stops the epoch before it.
//!
//! When a job shrinks, the keepers that are to leave are *spare*: they have no compute processes, and by the new roster no votes. They
//! could still be a quorum of the old roster, so the leader starts its own compute process only once each has heard the new one.
//!
//! **A keeper that was given up does no harm.** The others answer it with `Expelled`. If they have all finished meanwhile, it would find
//! them dead and be a quorum by itself. So a closed connection proves a death only during a *lease*: for a while after a round trip has
//! shown that this keeper had not been given up. The other side of a lease is a *promise*: an epoch that leaves a keeper out
//! waits until every voter's promise to that keeper has expired. A leader may itself have been given up, so the lease that it
//! gives a follower for the whole job ends no later than its own leases with a quorum. A new keeper gets that lease only
//! once all know of it, since no candidate waits for a keeper that it has never heard of.

mod compute;
mod election;
mod events;
mod leader;
mod liveness;
mod membership;
mod pieces;
mod roles;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use charmeuse_net::launch::keepers::MemberId;
use serde::{Deserialize, Serialize};

use self::events::Message;
pub(crate) use self::events::{Action, Departure, Event, KeeperMessage, Launch, Occasion, Outcome};
use self::membership::Absence;
pub(crate) use self::membership::{Epoch, Member, Membership, Verdict};
use self::pieces::CutId;
pub(crate) use self::pieces::{Part, Piece};
pub(crate) use self::roles::SILENT_TICKS;
use self::roles::{Plans, Role};

/// A lease is shorter than the least time in which another keeper can count [`SILENT_TICKS`].
const LEASE_TICKS: u32 = SILENT_TICKS - 2;
/// The most processes of a resilient job. In an election, what the leader sends grows with their square.
pub(crate) const MOST_PROCESSES: u32 = 1024;

/// What all keepers of a job agree on from the start.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The least time between two [`Event::Tick`]s.
    pub(crate) tick: Duration,
    /// Whether the job has a folder to fall back to.
    pub(crate) has_folder: bool,
    pub(crate) has_launcher: bool,
}

impl Settings {
    /// How long a lease or a promise lasts from its renewal.
    fn full_lease(self) -> Duration {
        LEASE_TICKS * self.tick
    }
}

/// The state of a keeper's compute process, in the latest epoch that has begun.
enum Compute {
    None,
    /// It starts when its pieces are here.
    Waiting(Launch),
    Running,
    Stopping,
    Over {
        outcome: Outcome,
        ticks: u32,
    },
}

/// The state of one keeper.
pub(crate) struct Keeper {
    me: MemberId,
    settings: Settings,
    membership: Membership,
    /// The latest epoch that it has been called to.
    epoch: Epoch,
    role: Role,
    /// The keepers that have fallen silent, and that no epoch has yet given up or taken back.
    suspected: BTreeSet<MemberId>,
    /// Until when the job cannot have gone on without it. Only a follower has this renewed, by its leader.
    job_lease: Duration,
    /// Until when each keeper that it has had a round trip with cannot have gone on without it.
    leases: BTreeMap<MemberId, Duration>,
    /// Until when each keeper that it has heard from may have a lease with it.
    promises: BTreeMap<MemberId, Duration>,
    compute: Compute,
    /// Why something of this epoch could not be brought to another keeper.
    unreachable: Option<String>,
    owes_report: bool,
    /// Whether it has said that it is [leaving](Message::Leaving).
    is_leaving: bool,
    held: BTreeSet<Piece>,
    committed: Option<CutId>,
    plans: Plans,
    now: Duration,
    actions: Vec<Action>,
    has_departed: bool,
}

/// What a leader gives a keeper that joins its job.
#[derive(Serialize, Deserialize)]
pub(crate) struct Admission {
    pub(crate) id: MemberId,
    epoch: Epoch,
    membership: Membership,
}

impl Admission {
    /// The place of one of the keepers that a job begins with.
    pub(crate) fn of_founder(id: MemberId, membership: Membership) -> Self {
        Self { id, epoch: Epoch::default(), membership }
    }
}

impl Keeper {
    /// A founder's first lease counts from time 0, so its clock must have started before any other keeper began to count its
    /// silence. Its first event should be a tick.
    pub(crate) fn new(Admission { id, epoch, membership }: Admission, settings: Settings) -> Self {
        // A later keeper begins with no lease, since the leader that has admitted it may have been given up.
        let is_founder = membership.members.contains_key(&id);
        let job_lease = if is_founder { settings.full_lease() } else { Duration::ZERO };
        Self {
            me: id,
            settings,
            membership,
            epoch,
            role: Role::Follower { watched: epoch.leader, silence: 0, echo: None },
            suspected: BTreeSet::new(),
            job_lease,
            leases: BTreeMap::new(),
            promises: BTreeMap::new(),
            compute: Compute::None,
            unreachable: None,
            owes_report: false,
            is_leaving: false,
            held: BTreeSet::new(),
            committed: None,
            plans: Plans::default(),
            now: Duration::ZERO,
            actions: Vec::new(),
            has_departed: false,
        }
    }

    pub(crate) fn member(&self, id: MemberId) -> Option<&Member> {
        self.membership.members.get(&id).or(self.plans.applicants.get(&id))
    }

    /// Whether it leads the job, or stands to.
    pub(crate) fn leads(&self) -> bool {
        !matches!(self.role, Role::Follower { .. })
    }

    /// Takes an event at the time `now`, and returns what is to be done, in order.
    pub(crate) fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        self.now = now;
        let had_trouble = self.has_trouble();
        match event {
            Event::Tick => self.on_tick(),
            Event::Message(from, KeeperMessage(message)) => self.on_message(from, message),
            Event::Closed(id) => self.on_closed(id),
            Event::Packed { serial, part } => self.on_packed(serial, part),
            Event::Received(piece) => self.on_received(piece),
            Event::Unreachable(epoch, cause) if epoch == self.epoch => {
                self.unreachable = Some(cause)
            }
            Event::Unreachable(..) => {}
            Event::Paused(processes) => self.on_paused(processes),
            Event::CannotPause(cause) => self.cancel_resize(cause),
            Event::Ended(outcome) => self.compute = Compute::Over { outcome, ticks: 0 },
            Event::Resize(processes) => self.request_resize(processes),
            Event::Stop => self.request_stop(),
            Event::Abort(report) => _ = self.membership.verdict.get_or_insert(Err(report)),
        }
        self.advance(had_trouble);
        std::mem::take(&mut self.actions)
    }

    /// Does whatever the state now calls for.
    fn advance(&mut self, had_trouble: bool) {
        match self.role {
            _ if self.has_departed => {}
            Role::Follower { watched, .. } if watched == self.me => self.stand(),
            Role::Follower { .. } if self.owes_report && !self.has_compute() => {
                self.owes_report = false;
                self.send(self.epoch.leader, Message::Report(self.epoch, self.report().into()));
            }
            Role::Follower { .. } if self.has_trouble() && !had_trouble => self.ping(),
            Role::Leader(_) if self.has_trouble() => self.stand(),
            _ => {}
        }
        // An election with nobody to wait for can follow straight on another.
        while !self.has_departed && self.advance_election() {}
    }

    fn send(&mut self, to: MemberId, message: Message) {
        self.actions.push(Action::Send(to, KeeperMessage(message)));
    }

    fn depart(&mut self, departure: Departure) {
        self.has_departed = true;
        self.actions.push(Action::Depart(departure));
    }

    fn on_message(&mut self, from: MemberId, message: Message) {
        if self.membership.absent.contains_key(&from) {
            if matches!(message, Message::Ping { .. } | Message::Call { .. }) {
                self.send(from, Message::Expelled);
            }
            return;
        }
        match message {
            // An answer would give the sender a lease, although this keeper may go on or end the job without it.
            Message::Ping { .. } if self.suspected.contains(&from) => {}
            Message::Ping { epoch, .. } if self.has_left_out(from, epoch) => {
                self.send(from, Message::Expelled)
            }
            Message::Ping { epoch, sent, echo, has_trouble } => {
                echo.into_iter().for_each(|echo| self.renew_lease(from, echo));
                let lease_length = self.on_ping(from, epoch, has_trouble).unwrap_or_default();
                self.answer_ping(from, sent, lease_length);
            }
            Message::Pong { sent, echo, lease_length, dead } => {
                dead.into_iter().for_each(|id| self.membership.note_absence(id, Absence::Dead));
                self.on_pong(from, sent, echo, lease_length);
            }
            Message::Call { .. } if self.is_leaving => self.depart(Departure::Dismissed),
            Message::Call { epoch, sent, verdict, is_ending } if epoch > self.epoch => {
                self.stop_compute(is_ending);
                self.membership.verdict = self.membership.verdict.take().or(verdict);
                self.enter(epoch, Role::Follower { watched: from, silence: 0, echo: Some(sent) });
                self.promise(from);
                self.owes_report = true;
                self.ping();
            }
            Message::Call { .. } => self.send(from, Message::Outbid(self.epoch)),
            Message::Outbid(epoch) if epoch > self.epoch && self.leads() => {
                self.epoch = epoch;
                self.stand();
            }
            Message::Report(epoch, report) if epoch == self.epoch => self.on_report(from, *report),
            Message::Start(epoch, start) if epoch == self.epoch => {
                if !matches!(self.role, Role::Follower { watched, .. } if watched == from) {
                    self.role = Role::Follower { watched: from, silence: 0, echo: None };
                }
                self.begin(*start);
                self.ping();
            }
            Message::Spare(epoch) if epoch == self.epoch => self.on_spare(from),
            Message::Stored(piece) => self.on_stored(piece),
            Message::Commit { cut, absent } if cut.epoch == self.epoch => {
                absent.into_iter().for_each(|(id, it)| self.membership.note_absence(id, it));
                self.commit(cut);
                // A new keeper can now have a lease for the job.
                if self.job_lease <= self.now {
                    self.ping();
                }
            }
            Message::Leaving => {
                self.send(from, Message::End(self.epoch));
                self.membership.note_absence(from, Absence::Dead);
                self.lose(from);
            }
            Message::Stop => self.request_stop(),
            Message::Spawn => self.actions.push(Action::Spawn(from)),
            Message::End(epoch) if epoch == self.epoch || self.is_leaving => {
                self.depart(Departure::Dismissed)
            }
            Message::Expelled if self.is_leaving => self.depart(Departure::Dismissed),
            Message::Expelled => self.depart(Departure::Expelled),
            // The rest are of epochs that this keeper has left.
            Message::Outbid(_)
            | Message::Report(..)
            | Message::Start(..)
            | Message::Spare(_)
            | Message::Commit { .. }
            | Message::End(_) => {}
        }
    }
}
