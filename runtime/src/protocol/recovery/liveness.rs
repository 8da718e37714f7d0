//! How a keeper notices that another is lost, or that its epoch cannot go on.

use std::time::Duration;

use charmeuse_net::launch::keepers::MemberId;

use super::events::{Departure, Message, Outcome};
use super::membership::Absence;
use super::roles::{Role, SILENT_TICKS};
use super::{Compute, Keeper};

/// When a compute process has reported its end, the first one's will do so too. Its keeper waits this long for that.
const TICKS_FOR_FIRST: u32 = 5;

impl Keeper {
    pub(super) fn on_tick(&mut self) {
        self.promises.retain(|_, until| *until > self.now);
        if let Compute::Over { ticks, .. } = &mut self.compute {
            *ticks += 1;
        }
        let quorum_lease = if self.leads() { self.quorum_lease() } else { Duration::ZERO };
        match &mut self.role {
            Role::Follower { watched, .. } if *watched == self.me => {}
            Role::Follower { watched, silence: SILENT_TICKS.., .. } => {
                let watched = *watched;
                self.lose(watched);
            }
            Role::Follower { silence, .. } => {
                *silence += 1;
                self.ping();
            }
            Role::Candidate(election) => self.suspected.extend(election.on_tick()),
            Role::Leader(leadership) => {
                leadership.quorum_lease = quorum_lease;
                let silent = leadership.on_tick();
                if silent.is_empty() {
                    self.take_applicants_in();
                }
                silent.into_iter().for_each(|id| self.lose(id));
            }
        }
    }

    pub(super) fn ping(&mut self) {
        if let Role::Follower { watched, echo, .. } = self.role {
            // Until the epoch begins, any trouble is that of an earlier one.
            let has_trouble = self.has_trouble() && self.membership.latest().0 == self.epoch;
            let (epoch, sent, echo) =
                (self.epoch, self.now, echo.filter(|_| self.may_promise(watched)));
            self.send(watched, Message::Ping { epoch, sent, echo, has_trouble });
        }
    }

    pub(super) fn answer_ping(
        &mut self,
        from: MemberId,
        ping_sent: Duration,
        lease_length: Duration,
    ) {
        let echo = self.may_promise(from).then_some(ping_sent);
        if echo.is_some() {
            self.promise(from);
        }
        let dead = match self.role {
            Role::Candidate(_) if self.member(from).is_some() => self.membership.dead().collect(),
            Role::Candidate(_) | Role::Follower { .. } | Role::Leader(_) => Vec::new(),
        };
        self.send(from, Message::Pong { sent: self.now, echo, lease_length, dead });
    }

    /// `sent` is the pong's time by the sender's clock, and `echoed` is that of this keeper's ping by its own.
    pub(super) fn on_pong(
        &mut self,
        from: MemberId,
        sent: Duration,
        echoed: Option<Duration>,
        lease_length: Duration,
    ) {
        echoed.into_iter().for_each(|echoed| self.renew_lease(from, echoed));
        let may_promise = self.may_promise(from);
        if let Role::Follower { watched, silence, echo } = &mut self.role
            && *watched == from
        {
            (*silence, *echo) = (0, may_promise.then_some(sent));
            if let Some(echoed) = echoed.filter(|_| !lease_length.is_zero()) {
                self.job_lease = self.job_lease.max(echoed + lease_length);
            }
            if may_promise {
                self.promise(from);
            }
        }
    }

    /// Whether this keeper may give another a lease. A candidate waits only for the promises that reports tell it of, and that
    /// were made to members. So a follower that has reported promises only to its candidate, and no keeper promises to a stranger.
    fn may_promise(&self, to: MemberId) -> bool {
        let is_voting = !self.leads() && self.membership.latest().0 != self.epoch;
        to == self.epoch.leader || (!is_voting && self.member(to).is_some())
    }

    /// Notes that a keeper may take a lease from what it has just sent.
    pub(super) fn promise(&mut self, to: MemberId) {
        self.promises.insert(to, self.now + self.settings.full_lease());
    }

    /// Notes that another keeper has answered what this one sent at the time `sent`.
    pub(super) fn renew_lease(&mut self, with: MemberId, sent: Duration) {
        self.leases.insert(with, sent + self.settings.full_lease());
    }

    /// Until when this keeper and those that it has leases with are a quorum. Any other quorum then has one that has promised
    /// not to leave it out.
    pub(super) fn quorum_lease(&self) -> Duration {
        let longest = self.now + self.settings.full_lease();
        let mut ends = Vec::from_iter(self.leases.values().copied().chain([longest]));
        ends.sort_unstable();
        let has_quorum_until = |end: &Duration| {
            let others = self.leases.iter().filter(|(_, until)| *until >= end).map(|(id, _)| *id);
            self.membership.is_quorum(&others.chain([self.me]).collect())
        };
        ends[..ends.partition_point(has_quorum_until)].last().copied().unwrap_or_default()
    }

    pub(super) fn on_closed(&mut self, id: MemberId) {
        if self.now < self.job_lease.max(self.leases.remove(&id).unwrap_or_default()) {
            self.membership.note_absence(id, Absence::Dead);
        }
        self.plans.applicants.remove(&id);
        self.lose(id);
    }

    /// Goes on without a keeper that has died or fallen silent.
    pub(super) fn lose(&mut self, id: MemberId) {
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
        if self.is_leaving {
            return self.depart(Departure::Dismissed);
        } else if !self.membership.members.contains_key(&self.me) {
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
    pub(super) fn has_trouble(&self) -> bool {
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

#[cfg(test)]
mod tests;
