//! What only the leader does while its epoch runs: it watches its followers, commits cuts, and resizes the job.
//!
//! ```text
//! a resize   leader ── PauseCompute ──► the first compute process ── a cut ── Paused ──► leader, which stands again
//! ```

use std::time::Duration;

use charmeuse_net::launch::keepers::MemberId;

use super::events::{Action, Message};
use super::membership::{Epoch, Member};
use super::pieces::Piece;
use super::roles::{Role, Stage};
use super::{Admission, Compute, Keeper, MOST_PROCESSES};

const NEW_LEADER: &str = "it has a new leader; try again";

impl Keeper {
    /// Notes a ping. If it is from a follower in the epoch that this keeper is running, returns for how long the job
    /// cannot go on without that follower.
    pub(super) fn on_ping(
        &mut self,
        from: MemberId,
        epoch: Epoch,
        has_trouble: bool,
    ) -> Option<Duration> {
        let is_follower = epoch == self.epoch && self.membership.members.contains_key(&from);
        match &mut self.role {
            Role::Follower { .. } => {}
            // The sender has followed a later candidate, and lost it.
            _ if epoch > self.epoch => {
                self.epoch = epoch;
                self.stand();
            }
            Role::Leader(leadership) if is_follower => {
                leadership.silence.entry(from).and_modify(|ticks| *ticks = 0);
                if !has_trouble {
                    let left = leadership.quorum_lease.saturating_sub(self.now);
                    return self.membership.is_known_to_all(from).then_some(left);
                }
                self.stand();
            }
            Role::Leader(_) | Role::Candidate(_) => {}
        }
        None
    }

    /// Whether this keeper has begun its epoch without knowing of another, which a leader took in just before it was lost.
    pub(super) fn has_left_out(&self, id: MemberId, its_epoch: Epoch) -> bool {
        matches!(self.role, Role::Leader(_)) && its_epoch <= self.epoch && self.member(id).is_none()
    }

    pub(super) fn on_spare(&mut self, from: MemberId) {
        if let Role::Leader(leadership) = &mut self.role {
            leadership.awaited_spares.remove(&from);
            self.start_if_ready();
        }
    }

    pub(super) fn on_stored(&mut self, piece: Piece) {
        let (Role::Leader(leadership), cut) = (&mut self.role, piece.cut) else { return };
        if cut.epoch != self.epoch {
            return;
        }
        leadership.stored.insert(piece);
        if leadership.stored.len() < cut.piece_count() {
            return;
        }
        leadership.stored.clear();
        leadership.commits += 1;
        // An epoch's first cut only copies what it has started from.
        if leadership.commits > 1 {
            self.plans.setbacks = 0;
        }
        for follower in Vec::from_iter(leadership.silence.keys().copied()) {
            let absent = self.membership.absent.clone();
            self.send(follower, Message::Commit { cut, absent });
        }
        self.commit(cut);
        self.actions.push(Action::ConfirmCut);
        if self.plans.resize.take_if(|(_, stage)| *stage == Stage::Begun).is_some() {
            self.actions.push(Action::Resized(Ok(cut.processes)));
        }
    }

    /// Lets a new keeper follow this one, until the next epoch takes it in. An error says why it may not.
    pub(crate) fn admit(&mut self, member: Member) -> Result<Admission, String> {
        let count = self.membership.present().count() + self.plans.applicants.len();
        if !self.leads() {
            return Err(NEW_LEADER.into());
        } else if count >= MOST_PROCESSES as usize {
            return Err(format!("it has {MOST_PROCESSES} processes, which is the most"));
        }
        // No earlier leader can have given out an id this high.
        let id = MemberId(self.epoch.round << 32 | self.plans.admissions);
        self.plans.admissions += 1;
        self.plans.applicants.insert(id, member);
        self.plans.has_new_applicant = true;
        // It enters this epoch as any keeper does, when it is called.
        Ok(Admission {
            id,
            epoch: Epoch { round: 0, leader: self.me },
            membership: self.membership.clone(),
        })
    }

    /// Grows the job by its applicants once a tick has brought no new one, so that a launcher's processes join together.
    pub(super) fn take_applicants_in(&mut self) {
        let (may_get_more, waiting) =
            (std::mem::take(&mut self.plans.has_new_applicant), self.plans.applicants.len());
        if !may_get_more && waiting > 0 && self.plans.resize.is_none() {
            self.request_resize(self.membership.latest().1.processes + waiting as u32);
        }
    }

    pub(super) fn request_resize(&mut self, processes: u32) {
        match (&self.role, self.plans.resize) {
            (Role::Follower { .. }, _) => self.cancel_resize(NEW_LEADER.into()),
            (Role::Candidate(_), _) => self.plans.resize = Some((processes, Stage::Due)),
            (Role::Leader(_), earlier) => {
                self.plans.resize = Some((processes, Stage::Pausing));
                if !matches!(earlier, Some((_, Stage::Pausing))) {
                    self.pause_for_resize();
                }
            }
        }
    }

    /// Asks for the cut that a resize waits for, if there is a compute process to ask.
    pub(super) fn pause_for_resize(&mut self) {
        if let (Compute::Running, Some((_, Stage::Pausing))) = (&self.compute, self.plans.resize) {
            self.actions.push(Action::PauseCompute);
        }
    }

    pub(super) fn on_paused(&mut self, asked: Option<u32>) {
        if let Role::Leader(_) = self.role {
            let processes = asked.or(self.plans.resize.map(|(processes, _)| processes));
            self.plans.resize = processes.map(|it| (it, Stage::Due));
            self.stand();
        }
    }

    pub(super) fn cancel_resize(&mut self, cause: String) {
        self.plans.resize = None;
        self.actions.push(Action::Resized(Err(cause)));
        for applicant in std::mem::take(&mut self.plans.applicants).into_keys() {
            self.send(applicant, Message::Expelled);
        }
    }
}
