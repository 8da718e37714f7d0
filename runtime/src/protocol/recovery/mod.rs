//! [`Keeper`]: how the processes of a resilient job keep copies of its cuts, notice a loss, and agree on how to go on.
//!
//! Each keeper has at most one compute process, which runs the PEs. The keeper with the lowest id *leads*. Whatever goes wrong,
//! all compute processes are ended and a new [`Epoch`] starts new ones, from the latest cut that is still whole.
//!
//! ```text
//! always       follower ── Ping ──► leader ── Pong ──► follower     after TICKS of silence, one suspects the other
//! a cut        owner ── its piece ──► partner ── Stored ──► leader ── Commit ──► all
//! an election  candidate ── Call ──► all ── Report ──► candidate ── Start ──► all ── pieces ──► their readers
//! the end      an election whose Call has the verdict, and then End
//! ```
//!
//! A leader calls an election when it loses a follower or hears of trouble. A follower that loses its leader turns to the lowest keeper
//! that it does not suspect, and stands if that is itself. Unlike the other protocols, this one needs each sender's messages in order.
//!
//! **Only one part of a split job goes on.** A candidate needs reports from a [quorum](Membership::is_quorum). A keeper that reports has
//! ended its compute process and ignores earlier epochs, and an epoch commits nothing without all its compute processes.
//!
//! **A keeper that was given up does no harm.** The others answer it with `Expelled`. If they have all finished meanwhile, it would find
//! them dead and be a quorum by itself. So a closed connection proves a death only during a *lease*: for a while after a round trip has
//! shown that this keeper had not been given up.

mod election;
mod events;
mod leader;
mod membership;
mod pieces;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use charmeuse_net::launch::keepers::MemberId;
use serde::{Deserialize, Serialize};

use self::election::Election;
pub(crate) use self::events::{Action, Departure, Event, KeeperMessage, Launch, Occasion, Outcome};
use self::events::{Message, Report, Start};
use self::leader::{Leadership, Plans};
use self::membership::Absence;
pub(crate) use self::membership::{Epoch, Member, Membership, Verdict};
use self::pieces::CutId;
pub(crate) use self::pieces::{Part, Piece};

/// A process that has been silent for this many of another's ticks is suspected. A job that is suspended as a whole has no ticks.
pub(crate) const TICKS: u32 = 10;
/// A lease is shorter than the least time in which another keeper can count [`TICKS`].
const LEASE_TICKS: u32 = TICKS - 2;
/// When a compute process has reported its end, the first one's will do so too. Its keeper waits this long for that.
const TICKS_FOR_FIRST: u32 = 5;
/// The most processes of a resilient job. In an election, what the leader sends grows with their square.
pub(crate) const MOST_PROCESSES: u32 = 1024;

/// What all keepers of a job agree on from the start.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The least time between two [`Event::Tick`]s.
    pub(crate) tick: Duration,
    /// Whether the job has a folder to fall back to.
    pub(crate) has_folder: bool,
}

/// What a keeper does in its epoch.
enum Role {
    /// It pings `watched`, which is its leader or the one that it expects to stand.
    Follower {
        watched: MemberId,
        silence: u32,
        echo: Option<Duration>,
    },
    Candidate(Election),
    Leader(Leadership),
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
    /// Until when it cannot have been given up: by the job, and by each keeper that it has had a round trip with.
    lease: Duration,
    leases: BTreeMap<MemberId, Duration>,
    compute: Compute,
    /// Why something of this epoch could not be brought to another keeper.
    unreachable: Option<String>,
    owes_report: bool,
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
    /// A keeper whose clock is at 0. Its first event should be a tick.
    pub(crate) fn new(Admission { id, epoch, membership }: Admission, settings: Settings) -> Self {
        Self {
            me: id,
            settings,
            membership,
            epoch,
            role: Role::Follower { watched: epoch.leader, silence: 0, echo: None },
            suspected: BTreeSet::new(),
            lease: LEASE_TICKS * settings.tick,
            leases: BTreeMap::new(),
            compute: Compute::None,
            unreachable: None,
            owes_report: false,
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
            Message::Ping { epoch, sent, echo, has_trouble } => {
                echo.into_iter().for_each(|echo| self.renew_lease(from, echo));
                let is_leading = self.on_ping(from, epoch, has_trouble);
                self.send(from, Message::Pong { sent: self.now, echo: sent, is_leading });
            }
            Message::Pong { sent, echo, is_leading } => self.on_pong(from, sent, echo, is_leading),
            Message::Call { epoch, verdict, is_ending } if epoch > self.epoch => {
                self.stop_compute(is_ending);
                self.membership.verdict = self.membership.verdict.take().or(verdict);
                self.enter(epoch, Role::Follower { watched: from, silence: 0, echo: None });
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
                self.role = Role::Follower { watched: from, silence: 0, echo: None };
                self.begin(*start);
                self.ping();
            }
            Message::Stored(piece) => self.on_stored(piece),
            Message::Commit { cut, settled, absent } if cut.epoch == self.epoch => {
                absent.into_iter().for_each(|(id, it)| self.membership.note_absence(id, it));
                self.commit(cut, settled);
            }
            Message::Spawn => self.actions.push(Action::Spawn(from)),
            Message::End(epoch) if epoch == self.epoch => self.depart(Departure::Dismissed),
            Message::Expelled => self.depart(Departure::Expelled),
            // The rest are of epochs that this keeper has left.
            Message::Outbid(_)
            | Message::Report(..)
            | Message::Start(..)
            | Message::Commit { .. }
            | Message::End(_) => {}
        }
    }
}

/// Noticing losses.
impl Keeper {
    fn on_tick(&mut self) {
        if let Compute::Over { ticks, .. } = &mut self.compute {
            *ticks += 1;
        }
        match &mut self.role {
            Role::Follower { watched, .. } if *watched == self.me => {}
            Role::Follower { watched, silence: TICKS.., .. } => {
                let watched = *watched;
                self.lose(watched);
            }
            Role::Follower { silence, .. } => {
                *silence += 1;
                self.ping();
            }
            Role::Candidate(election) => self.suspected.extend(election.on_tick()),
            Role::Leader(leadership) => {
                let silent = leadership.on_tick();
                self.suspected.extend(&silent);
                if silent.is_empty() { self.take_applicants_in() } else { self.stand() }
            }
        }
    }

    fn ping(&mut self) {
        if let Role::Follower { watched, echo, .. } = self.role {
            // Until the epoch begins, any trouble is that of an earlier one.
            let has_trouble = self.has_trouble() && self.membership.latest().0 == self.epoch;
            let (epoch, sent) = (self.epoch, self.now);
            self.send(watched, Message::Ping { epoch, sent, echo, has_trouble });
        }
    }

    fn on_pong(&mut self, from: MemberId, sent: Duration, own_sent: Duration, is_leading: bool) {
        self.renew_lease(from, own_sent);
        if let Role::Follower { watched, silence, echo } = &mut self.role
            && *watched == from
        {
            (*silence, *echo) = (0, Some(sent));
            if is_leading {
                self.lease = self.lease.max(self.leases[&from]);
            }
        }
    }

    /// Notes that another keeper has answered what this one sent at the time `sent`.
    fn renew_lease(&mut self, with: MemberId, sent: Duration) {
        self.leases.insert(with, sent + LEASE_TICKS * self.settings.tick);
    }

    fn on_closed(&mut self, id: MemberId) {
        if self.now < self.lease.max(self.leases.remove(&id).unwrap_or_default()) {
            self.membership.note_absence(id, Absence::Dead);
        }
        self.plans.applicants.remove(&id);
        self.lose(id);
    }

    /// Goes on without a keeper that has died or fallen silent.
    fn lose(&mut self, id: MemberId) {
        self.suspected.insert(id);
        match &mut self.role {
            Role::Follower { watched, .. } if *watched == id => self.turn_to_next(),
            Role::Follower { .. } | Role::Candidate(_) => {}
            Role::Leader(leadership) => {
                if leadership.lose(id) {
                    self.stand();
                }
            }
        }
    }

    /// Watches the lowest keeper that is not suspected, which may be this one.
    fn turn_to_next(&mut self) {
        if !self.membership.members.contains_key(&self.me) {
            let cause = "the job has ended, or lost its leader, before this process could join it";
            return self.depart(Departure::Concluded(Err(cause.into())));
        }
        let next = self.membership.present().find(|id| !self.suspected.contains(id));
        let watched = next.unwrap_or(self.me);
        self.role = Role::Follower { watched, silence: 0, echo: None };
        self.stop_compute(false);
        if watched != self.me {
            self.ping();
        }
    }

    /// Whether the latest epoch cannot go on, as far as this keeper can tell by itself.
    fn has_trouble(&self) -> bool {
        let is_over = match &self.compute {
            // The first compute process may yet have a trace to finish.
            Compute::Over { outcome: Outcome::Exit(_) | Outcome::Failure(_), ticks } => {
                self.leads() || *ticks >= TICKS_FOR_FIRST
            }
            Compute::Over { .. } => true,
            _ => false,
        };
        is_over || self.unreachable.is_some() || self.membership.verdict.is_some()
    }
}

/// The compute process and its cuts.
impl Keeper {
    fn has_compute(&self) -> bool {
        matches!(self.compute, Compute::Running | Compute::Stopping)
    }

    /// Leaves the epoch that this keeper is in, for a later one.
    fn enter(&mut self, epoch: Epoch, role: Role) {
        (self.epoch, self.role, self.owes_report) = (epoch, role, false);
        self.suspected.remove(&epoch.leader);
    }

    fn stop_compute(&mut self, is_ending: bool) {
        match self.compute {
            Compute::Waiting(_) => self.compute = Compute::None,
            Compute::Running => {
                self.compute = Compute::Stopping;
                self.actions.push(Action::StopCompute { is_ending });
            }
            Compute::None | Compute::Stopping | Compute::Over { .. } => {}
        }
    }

    fn report(&self) -> Report {
        let outcome = match (&self.compute, &self.unreachable) {
            (Compute::Over { outcome, .. }, _) if *outcome != Outcome::Stopped => {
                Some(outcome.clone())
            }
            (_, unreachable) => unreachable.clone().map(Outcome::CutOff),
        };
        let held = self.held.iter().copied().collect();
        Report { membership: self.membership.clone(), held, outcome }
    }

    /// Takes this keeper's part in the beginning of its epoch.
    fn begin(&mut self, Start { membership, cut, occasion, transfers }: Start) {
        self.membership.merge(membership);
        self.suspected.clear();
        (self.compute, self.unreachable) = (Compute::None, None);
        // The cuts after the chosen one have lost a piece.
        self.discard(|piece| Some(piece.cut) > cut);
        let epoch = self.epoch;
        self.actions.extend(transfers.into_iter().map(|(it, to)| Action::Transfer(epoch, it, to)));
        let roster = self.membership.latest().1;
        if let Some(rank) = roster.rank_of(self.me) {
            let pieces = cut.into_iter().flat_map(|cut| cut.read_by(rank, roster.processes));
            let (keepers, pieces) = (roster.computing().to_vec(), pieces.collect());
            self.compute = Compute::Waiting(Launch { epoch, rank, keepers, occasion, pieces });
            self.start_if_ready();
        }
    }

    fn start_if_ready(&mut self) {
        if let Compute::Waiting(launch) = &self.compute
            && launch.pieces.iter().all(|piece| self.held.contains(piece))
        {
            self.actions.push(Action::StartCompute(launch.clone()));
            self.compute = Compute::Running;
            self.pause_for_resize();
        }
    }

    fn on_packed(&mut self, serial: u64, part: Part) {
        let (epoch, roster) = self.membership.latest();
        let piece = Piece { cut: CutId { epoch, serial, processes: roster.processes }, part };
        match self.membership.partner(roster, self.me) {
            _ if !matches!(self.compute, Compute::Running) => {}
            alone if alone == self.me => self.on_received(piece),
            partner => {
                self.held.insert(piece);
                self.actions.extend([Action::Keep(piece), Action::Transfer(epoch, piece, partner)]);
            }
        }
    }

    fn on_received(&mut self, piece: Piece) {
        if Some(piece.cut) < self.committed {
            return;
        }
        self.held.insert(piece);
        self.actions.push(Action::Keep(piece));
        match self.role {
            _ if piece.cut.epoch != self.epoch => self.start_if_ready(),
            Role::Follower { .. } => self.send(self.epoch.leader, Message::Stored(piece)),
            Role::Candidate(_) | Role::Leader(_) => self.on_stored(piece),
        }
    }

    fn commit(&mut self, cut: CutId, settled: Epoch) {
        self.membership.settle(settled);
        (self.membership.has_cut, self.committed) = (true, Some(cut));
        self.discard(|piece| piece.cut < cut);
        if self.membership.latest().1.rank_of(self.me).is_none() {
            self.depart(Departure::Dismissed);
        }
    }

    fn discard(&mut self, is_useless: impl Fn(&Piece) -> bool) {
        self.actions.extend(self.held.extract_if(.., is_useless).map(Action::Discard));
    }
}
