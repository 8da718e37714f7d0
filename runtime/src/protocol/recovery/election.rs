//! How a candidate finds out who is left, and decides how the job goes on.

use std::collections::{BTreeMap, BTreeSet};

use charmeuse_net::launch::keepers::MemberId;

use super::events::{Action, Departure, Message, Occasion, Outcome, Report, Start};
use super::membership::{Absence, Epoch, Roster, Verdict};
use super::pieces::{CutId, Holders};
use super::roles::{Election, Leadership, Role, SILENT_TICKS, Stage, Vote};
use super::{Compute, Keeper};

/// The job ends when its compute processes have been started again this often in a row, and no cut has shown progress. A process
/// that is killed for its memory would be killed for ever.
const MOST_SETBACKS: u32 = 10;
/// The most causes that a line for the user lists.
const MOST_NAMED: usize = 4;
const COPIES_ARE_GONE: &str = "both copies of a part of the job's last cut are gone";

/// What has ended the latest epoch.
#[derive(Default)]
struct Causes {
    /// A clause for each process that is lost.
    losses: Vec<String>,
    exit: Option<u8>,
    failure: Option<String>,
    crash: Option<String>,
    cut_off: Option<String>,
    needs_same_size: Option<String>,
}

impl Causes {
    /// How the job ends, unless it can go on. A loss can make the other processes fail in any way, so it overrules their failures.
    fn verdict(&self) -> Option<Verdict> {
        let failure = self.failure.clone().or(self.crash.clone());
        let is_believed = self.losses.is_empty() && self.needs_same_size.is_none();
        self.exit.map(Ok).or(failure.filter(|_| is_believed).map(Err))
    }

    /// What has gone wrong, if anything has.
    fn describe(&self) -> Option<String> {
        let Some(named) = self.losses.chunks(MOST_NAMED).next() else {
            return self.needs_same_size.clone().or(self.cut_off.clone());
        };
        Some(match self.losses.len() - named.len() {
            0 => named.join(", "),
            more => format!("{}, and {more} more are lost", named.join(", ")),
        })
    }
}

fn count_of_processes(count: u32) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

impl Keeper {
    /// Begins an election for a new epoch that this keeper is to lead.
    pub(super) fn stand(&mut self) {
        if let Compute::Over { outcome: Outcome::Exit(status), .. } = self.compute {
            self.membership.verdict.get_or_insert(Ok(status));
        }
        let is_ending = matches!(
            self.compute,
            Compute::Over { outcome: Outcome::Exit(_) | Outcome::Failure(_), .. }
        );
        let tells_verdict = self.membership.verdict.is_some();
        let election = Election { tells_verdict, is_ending, ..Election::default() };
        self.stop_compute(false);
        let epoch = Epoch { round: self.epoch.round + 1, leader: self.me };
        self.enter(epoch, Role::Candidate(election));
    }

    pub(super) fn on_report(&mut self, from: MemberId, report: Report) {
        let Report { membership, held, promises, outcome } = report;
        if let Role::Candidate(election) = &mut self.role {
            let outcome = outcome.map(|it| (membership.latest().0, it));
            for (to, left) in promises {
                let until = election.promises.entry(to).or_default();
                *until = (self.now + left).max(*until);
            }
            election.awaited.remove(&from);
            election.votes.insert(from, Vote { held, outcome });
            self.membership.merge(membership);
        }
    }

    /// Calls the keepers that have not been called, and decides if all have reported. Tells whether another election has begun.
    pub(super) fn advance_election(&mut self) -> bool {
        let (epoch, has_compute) = (self.epoch, self.has_compute());
        let Role::Candidate(election) = &mut self.role else { return false };
        if self.membership.absent.contains_key(&self.me) {
            self.depart(Departure::Expelled);
            return false;
        }
        let expected = self.membership.present().chain(self.plans.applicants.keys().copied());
        let group = BTreeSet::from_iter(expected.filter(|id| !self.suspected.contains(id)));
        election.awaited.retain(|id, _| group.contains(id));
        election.votes.retain(|id, _| group.contains(id));
        let is_called = |id| election.awaited.contains_key(id) || election.votes.contains_key(id);
        let uncalled = Vec::from_iter(group.iter().filter(|&id| *id != self.me && !is_called(id)));
        election.awaited.extend(uncalled.iter().map(|&&id| (id, 0)));
        let is_promised = (election.promises.iter().chain(&self.promises)).any(|(id, until)| {
            *until > self.now && !group.contains(id) && self.membership.is_present(*id)
        });
        let is_complete = election.awaited.is_empty() && !has_compute && !is_promised;
        let (verdict, is_ending) = (self.membership.verdict.clone(), election.is_ending);
        for &id in uncalled {
            self.send(
                id,
                Message::Call { epoch, sent: self.now, verdict: verdict.clone(), is_ending },
            );
        }
        if is_complete {
            self.on_report(self.me, self.report());
            self.decide(&group);
        }
        self.epoch != epoch
    }

    fn election(&mut self) -> &mut Election {
        match &mut self.role {
            Role::Candidate(election) => election,
            _ => unreachable!("only a candidate decides"),
        }
    }

    /// Starts or ends the job, unless new keepers have to be waited for. All of `group` have reported.
    fn decide(&mut self, group: &BTreeSet<MemberId>) {
        let (causes, mut holders) = (self.causes(group), Holders::default());
        for (&id, vote) in &self.election().votes {
            vote.held.iter().for_each(|&piece| holders.add(id, piece));
        }
        let cut = holders.latest_whole();
        if let Some(verdict) = self.membership.verdict.clone().or(causes.verdict()) {
            return self.conclude(group, verdict);
        }
        let trouble = causes.describe();
        let report =
            |end: String| Err(Vec::from_iter(trouble.iter().cloned().chain([end])).join("; "));
        if !self.membership.is_quorum(group) {
            let size = count_of_processes(group.len() as u32);
            let end = format!(
                "the job ends here, with {size}, since the others may be going on behind a break in the network"
            );
            // That is no verdict, as it must not spread to those others.
            return self.dismiss(group, report(end));
        }
        if let Some(obstacle) = self.obstacle(group, cut) {
            return self.conclude(group, report(obstacle));
        }
        if let Some(cut) = cut.filter(|_| causes.needs_same_size.is_some()) {
            self.plans.resize = Some((cut.processes, Stage::Due));
        }
        let wanted = self.plans.resize.map_or(group.len() as u32, |(processes, _)| processes);
        if !self.recruit(group, wanted) {
            self.start(group, wanted.min(group.len() as u32), cut.zip(Some(holders)), &causes);
        }
    }

    fn causes(&self, group: &BTreeSet<MemberId>) -> Causes {
        let Role::Candidate(election) = &self.role else { return Causes::default() };
        let ((latest, roster), mut causes) = (self.membership.latest(), Causes::default());
        for &id in &roster.members {
            let name = || self.membership.name(id);
            if !group.contains(&id) && roster.rank_of(id).is_some() {
                let is_dead = self.membership.absent.get(&id) == Some(&Absence::Dead);
                let fate = if is_dead { "has died" } else { "has stopped answering" };
                causes.losses.push(format!("{} {fate}", name()));
            }
            let outcome = election.votes.get(&id).and_then(|vote| vote.outcome.clone());
            match outcome.filter(|(epoch, _)| *epoch == latest).map(|(_, outcome)| outcome) {
                Some(Outcome::Exit(status)) => _ = causes.exit.get_or_insert(status),
                Some(Outcome::Failure(report)) => _ = causes.failure.get_or_insert(report),
                Some(Outcome::Crash(status)) => {
                    let report = format!("{} ended before the job did ({status})", name());
                    causes.crash.get_or_insert(report);
                }
                Some(Outcome::Lost(fate)) => causes.losses.push(format!("{} {fate}", name())),
                Some(Outcome::CutOff(cause)) => _ = causes.cut_off.get_or_insert(cause),
                Some(Outcome::NeedsSameSize(cause)) => causes.needs_same_size = Some(cause),
                Some(Outcome::Stopped) | None => {}
            }
        }
        causes
    }

    /// Why `group` cannot go on from `cut`, if it cannot.
    fn obstacle(&self, group: &BTreeSet<MemberId>, cut: Option<CutId>) -> Option<String> {
        let is_recruit = |&id| self.member(id).is_some_and(|it| it.is_recruit);
        Some(if self.settings.has_launcher && group.iter().all(is_recruit) {
            // They would not notice the launcher's end.
            "no process is left that a launcher has started".into()
        } else if cut.is_none() && self.membership.has_cut && !self.settings.has_folder {
            format!("{COPIES_ARE_GONE}, and it has no `+checkpoint` folder to go back to")
        } else if self.plans.setbacks >= MOST_SETBACKS {
            format!("the job has gone back {MOST_SETBACKS} times without getting any further")
        } else {
            return None;
        })
    }

    /// Ends the job, once every keeper knows the verdict. If this one died any earlier, the others would run the job's end again.
    fn conclude(&mut self, group: &BTreeSet<MemberId>, verdict: Verdict) {
        if !self.election().tells_verdict {
            self.membership.verdict = Some(verdict);
            return self.stand();
        }
        self.dismiss(group, verdict);
    }

    fn dismiss(&mut self, group: &BTreeSet<MemberId>, verdict: Verdict) {
        if verdict.is_ok() && !self.membership.is_quorum(group) {
            let line = "the job has reached its end here, but most of its processes have stopped answering, and may run that again";
            self.actions.push(Action::Announce(line.into()));
        }
        let followers = Vec::from_iter(group.iter().copied().filter(|&id| id != self.me));
        followers.into_iter().for_each(|id| self.send(id, Message::End(self.epoch)));
        self.depart(Departure::Concluded(verdict));
    }

    /// Has the keepers start as many more as the job lacks, and tells whether those are still waited for.
    fn recruit(&mut self, group: &BTreeSet<MemberId>, wanted: u32) -> bool {
        let missing = (wanted as usize).saturating_sub(group.len());
        if missing == 0 || self.election().recruiting.is_some() {
            return missing > 0
                && self.election().recruiting.is_some_and(|ticks| ticks <= SILENT_TICKS);
        }
        self.election().recruiting = Some(0);
        // Each host has one keeper that starts others, and the number that it has so far.
        let mut hosts = BTreeMap::new();
        for &id in group {
            let host = self.member(id).expect("it has been called").host;
            hosts.entry(host).or_insert((0, id)).0 += 1;
        }
        for _ in 0..missing {
            let (count, sponsor) = hosts.values_mut().min().expect("this keeper has a host");
            *count += 1;
            match *sponsor {
                own if own == self.me => self.actions.push(Action::Spawn(own)),
                other => self.send(other, Message::Spawn),
            }
        }
        true
    }

    fn start(
        &mut self,
        group: &BTreeSet<MemberId>,
        processes: u32,
        copies: Option<(CutId, Holders)>,
        causes: &Causes,
    ) {
        let (latest, before) = (self.membership.latest().0, self.membership.latest().1.processes);
        let (cut, trouble) = (copies.as_ref().map(|(cut, _)| *cut), causes.describe());
        let occasion = match (&trouble, self.plans.resize) {
            _ if latest == Epoch::default() => Occasion::Beginning,
            (None, Some((_, Stage::Due))) => Occasion::Resize,
            // The program has yet to hear of the restart that could not be made at another size.
            _ if causes.losses.is_empty() && causes.needs_same_size.is_some() => {
                self.plans.occasion
            }
            _ => Occasion::Loss,
        };
        let size = count_of_processes(processes);
        let sequel = match (cut, self.membership.has_cut) {
            (Some(_), _) => format!("the job goes on from its last cut, with {size}"),
            (None, true) => format!("{COPIES_ARE_GONE}, so it restarts with {size}"),
            (None, false) => format!("the job has no cut yet, so it starts again with {size}"),
        };
        let line = match (trouble, occasion) {
            (Some(trouble), _) => Some(format!("{trouble}; {sequel}")),
            (None, Occasion::Loss) => Some(format!("the processes have lost touch; {sequel}")),
            (None, Occasion::Resize) => {
                Some(format!("the job goes on with {size}, where it had {before}"))
            }
            (None, Occasion::Beginning) => None,
        };
        self.actions.extend(line.map(Action::Announce));
        self.plans.occasion = occasion;
        // A job can shrink only so often, so that does not count.
        let is_setback = occasion == Occasion::Loss && processes >= before;
        self.plans.setbacks += u32::from(is_setback || causes.needs_same_size.is_some());
        self.plans.resize = self.plans.resize.map(|_| (processes, Stage::Begun));

        let roster = Roster { members: group.iter().copied().collect(), processes };
        self.membership.members.append(&mut self.plans.applicants);
        self.membership.begin(self.epoch, roster.clone());
        for id in std::mem::take(&mut self.suspected) {
            if self.membership.absent.get(&id) == Some(&Absence::GivenUp) {
                self.send(id, Message::Expelled);
            }
        }
        let plan = |(cut, holders): (_, Holders)| holders.plan(cut, &self.membership);
        let mut transfers = copies.map(plan).unwrap_or_default();
        self.role = Role::Leader(Leadership::new(roster, self.quorum_lease()));
        // This keeper's own turn comes last, so that the others need not wait for it to start a process.
        for &id in group.iter().rev() {
            let transfers = transfers.remove(&id).unwrap_or_default();
            let start = Start { membership: self.membership.clone(), cut, occasion, transfers };
            match id == self.me {
                true => self.begin(start),
                false => self.send(id, Message::Start(self.epoch, start.into())),
            }
        }
    }
}
