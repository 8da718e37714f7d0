//! What every keeper does for its compute process: it starts and stops that, and keeps the pieces of its cuts.

use super::events::{Action, Launch, Message, Occasion, Outcome, Report, Start};
use super::membership::Epoch;
use super::pieces::{CutId, Part, Piece};
use super::roles::Role;
use super::{Compute, Keeper};

impl Keeper {
    pub(super) fn has_compute(&self) -> bool {
        matches!(self.compute, Compute::Running | Compute::Stopping)
    }

    /// Leaves the epoch that this keeper is in, for a later one.
    pub(super) fn enter(&mut self, epoch: Epoch, role: Role) {
        (self.epoch, self.role, self.owes_report) = (epoch, role, false);
        self.suspected.remove(&epoch.leader);
        // The epoch may have to go back to a cut before the one that this keeper knows as committed.
        self.committed = None;
    }

    pub(super) fn stop_compute(&mut self, is_ending: bool) {
        match self.compute {
            Compute::Waiting(_) => self.compute = Compute::None,
            Compute::Running => {
                self.compute = Compute::Stopping;
                self.actions.push(Action::StopCompute { is_ending });
            }
            Compute::None | Compute::Stopping | Compute::Over { .. } => {}
        }
    }

    pub(super) fn report(&self) -> Report {
        let outcome = match (&self.compute, &self.unreachable) {
            (Compute::Over { outcome, .. }, _) if *outcome != Outcome::Stopped => {
                Some(outcome.clone())
            }
            (_, unreachable) => unreachable.clone().map(Outcome::CutOff),
        };
        let held = self.held.iter().copied().collect();
        let promises =
            self.promises.iter().map(|(&to, until)| (to, until.saturating_sub(self.now))).collect();
        Report { membership: self.membership.clone(), held, promises, outcome }
    }

    /// Takes this keeper's part in the beginning of its epoch.
    pub(super) fn begin(&mut self, Start { membership, cut, occasion, transfers }: Start) {
        self.membership.merge(membership);
        self.membership.has_cut |= cut.is_some();
        self.membership.has_had_loss |= occasion == Occasion::Loss;
        self.suspected.clear();
        (self.compute, self.unreachable) = (Compute::None, None);
        // The cuts after the chosen one have lost a piece. If none is chosen, all have.
        self.discard(|piece| cut.is_none_or(|chosen| piece.cut > chosen));
        let epoch = self.epoch;
        self.actions.extend(transfers.into_iter().map(|(it, to)| Action::Transfer(epoch, it, to)));
        let roster = self.membership.latest().1;
        if let Some(rank) = roster.rank_of(self.me) {
            let pieces = cut.into_iter().flat_map(|cut| cut.read_by(rank, roster.processes));
            let (keepers, pieces) = (roster.computing().to_vec(), pieces.collect());
            let has_had_loss = self.membership.has_had_loss;
            self.compute =
                Compute::Waiting(Launch { epoch, rank, keepers, occasion, has_had_loss, pieces });
            self.start_if_ready();
        } else {
            self.send(epoch.leader, Message::Spare(epoch));
        }
    }

    pub(super) fn start_if_ready(&mut self) {
        let awaits_spares = matches!(&self.role, Role::Leader(it) if !it.awaited_spares.is_empty());
        if let Compute::Waiting(launch) = &self.compute
            && !awaits_spares
            && launch.pieces.iter().all(|piece| self.held.contains(piece))
        {
            self.actions.push(Action::StartCompute(launch.clone()));
            self.compute = Compute::Running;
            self.pause_for_resize();
            if self.membership.is_stopping && self.leads() {
                self.actions.push(Action::SaveAndStop);
            }
        }
    }

    pub(super) fn on_packed(&mut self, serial: u64, part: Part) {
        // A second cut is taken only after the first was committed, even if the word of that has yet to come.
        self.membership.has_cut |= serial > 0;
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

    pub(super) fn on_received(&mut self, piece: Piece) {
        if self.committed.is_some_and(|committed| piece.cut < committed) {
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

    pub(super) fn commit(&mut self, cut: CutId) {
        // A cut needs every compute process, and the leader's has waited for the spare keepers. So all have entered the epoch.
        self.membership.settle(cut.epoch);
        (self.membership.has_cut, self.committed) = (true, Some(cut));
        self.discard(|piece| piece.cut < cut);
        if self.membership.latest().1.rank_of(self.me).is_none() && !self.is_leaving {
            self.is_leaving = true;
            self.send(self.epoch.leader, Message::Leaving);
        }
    }

    /// Has the job saved and stopped, by this epoch or by whichever follows.
    pub(super) fn request_stop(&mut self) {
        self.membership.is_stopping = true;
        match self.role {
            Role::Follower { .. } => self.send(self.epoch.leader, Message::Stop),
            _ if matches!(self.compute, Compute::Running) => self.actions.push(Action::SaveAndStop),
            Role::Candidate(_) | Role::Leader(_) => {}
        }
    }

    fn discard(&mut self, is_useless: impl Fn(&Piece) -> bool) {
        self.actions.extend(self.held.extract_if(.., is_useless).map(Action::Discard));
    }
}
