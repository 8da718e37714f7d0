//! [`Membership`]: what a keeper knows of who is in the job, and which groups of keepers may go on without the others.

use std::collections::{BTreeMap, BTreeSet};

use charmeuse_net::launch::keepers::{Address, MemberId};
use serde::{Deserialize, Serialize};

/// One term of a leader, in which the job's compute processes are started at most once. Later ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub(super) round: u64,
    pub(super) leader: MemberId,
}

/// One keeper, as the others know it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Member {
    /// Equal for the keepers of one host.
    pub(crate) host: u64,
    pub(crate) host_name: String,
    pub(crate) address: Address,
    /// Whether another keeper has started it, for the job to grow.
    pub(crate) is_recruit: bool,
}

/// The keepers of an epoch, in the order of their ids.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Roster {
    pub(super) members: Vec<MemberId>,
    /// How many of them, from the first on, have a compute process. The rest only hold copies, and leave after the first cut.
    pub(super) processes: u32,
}

impl Roster {
    /// The keepers that have compute processes, by the numbers of those.
    pub(super) fn computing(&self) -> &[MemberId] {
        &self.members[..self.processes as usize]
    }

    /// The keepers that have no compute processes.
    pub(super) fn spares(&self) -> &[MemberId] {
        &self.members[self.processes as usize..]
    }

    pub(super) fn rank_of(&self, member: MemberId) -> Option<u32> {
        self.computing().binary_search(&member).ok().map(|rank| rank as u32)
    }
}

/// Why a keeper is out of the job for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Absence {
    /// An epoch has begun without it. It may still be running.
    GivenUp,
    /// It is known to have ended, or to take part in nothing more.
    Dead,
}

/// The job's exit status, or the report of its failure.
pub(crate) type Verdict = Result<u8, String>;

/// What a keeper knows of its job. What two keepers know can be merged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(super) members: BTreeMap<MemberId, Member>,
    /// The roster of the last epoch that all its keepers are known to have entered, and those of later epochs. Some
    /// keeper may still go by any of them.
    rosters: BTreeMap<Epoch, Roster>,
    pub(super) absent: BTreeMap<MemberId, Absence>,
    /// Whether some cut has been committed, or restarted from.
    pub(super) has_cut: bool,
    /// Whether the job has ever gone back after a loss.
    pub(super) has_had_loss: bool,
    /// Whether the job is to be saved and stopped.
    pub(super) is_stopping: bool,
    /// How the job ends, once that is decided.
    pub(super) verdict: Option<Verdict>,
}

impl Membership {
    /// The keepers that a job begins with, which get the ids from 0 up.
    pub(crate) fn of_founders(members: impl IntoIterator<Item = Member>) -> Self {
        let members = BTreeMap::from_iter((0..).map(MemberId).zip(members));
        let roster =
            Roster { members: members.keys().copied().collect(), processes: members.len() as u32 };
        let rosters = [(Epoch::default(), roster)].into();
        Self {
            members,
            rosters,
            absent: BTreeMap::new(),
            has_cut: false,
            has_had_loss: false,
            is_stopping: false,
            verdict: None,
        }
    }

    /// The latest epoch that is known to have begun, and its roster.
    pub(super) fn latest(&self) -> (Epoch, &Roster) {
        let (epoch, roster) = self.rosters.last_key_value().expect("a job begins with one");
        (*epoch, roster)
    }

    /// The earliest epoch whose roster still counts.
    fn settled(&self) -> Epoch {
        *self.rosters.first_key_value().expect("a job begins with one").0
    }

    /// The keepers that may still be in the job.
    pub(super) fn present(&self) -> impl Iterator<Item = MemberId> {
        self.members.keys().copied().filter(|id| !self.absent.contains_key(id))
    }

    /// The members that are known to have ended.
    pub(super) fn dead(&self) -> impl Iterator<Item = MemberId> {
        self.members.keys().copied().filter(|id| self.absent.get(id) == Some(&Absence::Dead))
    }

    pub(super) fn is_present(&self, id: MemberId) -> bool {
        self.members.contains_key(&id) && !self.absent.contains_key(&id)
    }

    /// Whether every keeper has heard of this one, as it is in a roster that all have entered.
    pub(super) fn is_known_to_all(&self, id: MemberId) -> bool {
        self.rosters[&self.settled()].members.binary_search(&id).is_ok()
    }

    pub(super) fn note_absence(&mut self, id: MemberId, absence: Absence) {
        let known = self.absent.entry(id).or_insert(absence);
        *known = absence.max(*known);
    }

    /// Begins an epoch, and gives up on every keeper that is not in its roster.
    pub(super) fn begin(&mut self, epoch: Epoch, roster: Roster) {
        let left_out = self.present().filter(|id| roster.members.binary_search(id).is_err());
        Vec::from_iter(left_out).into_iter().for_each(|it| self.note_absence(it, Absence::GivenUp));
        self.rosters.insert(epoch, roster);
    }

    /// Forgets the rosters before that of `epoch`, which all its keepers have entered, and the absent keepers that were only in those.
    pub(super) fn settle(&mut self, epoch: Epoch) {
        if self.rosters.contains_key(&epoch) {
            self.rosters = self.rosters.split_off(&epoch);
            let is_listed =
                |id| self.rosters.values().any(|it| it.members.binary_search(&id).is_ok());
            self.members.retain(|&id, _| is_listed(id) || !self.absent.contains_key(&id));
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        let settled = self.settled().max(other.settled());
        self.members.extend(other.members);
        self.rosters.extend(other.rosters);
        other.absent.into_iter().for_each(|(id, absence)| self.note_absence(id, absence));
        self.settle(settled);
        self.has_cut |= other.has_cut;
        self.has_had_loss |= other.has_had_loss;
        self.is_stopping |= other.is_stopping;
        self.verdict = self.verdict.take().or(other.verdict);
    }

    /// Whether `group` may go on without the other keepers. No two disjoint groups may.
    ///
    /// It must have most of each roster's voters, or half of them with the first. The voters are the keepers with compute processes
    /// that are not known to be dead. If there are none, they are the spare keepers.
    pub(super) fn is_quorum(&self, group: &BTreeSet<MemberId>) -> bool {
        self.rosters.values().all(|roster| {
            let may_live = |id: &MemberId| self.absent.get(id) != Some(&Absence::Dead);
            let computes = roster.computing().iter().any(may_live);
            let eligible = if computes { roster.computing() } else { roster.spares() };
            let voters = Vec::from_iter(eligible.iter().copied().filter(may_live));
            let votes = voters.iter().filter(|id| group.contains(id)).count();
            2 * votes > voters.len()
                || (2 * votes == voters.len() && voters.first().is_none_or(|id| group.contains(id)))
        })
    }

    /// The keeper of `roster` that holds the second copy of what `owner` has. It is on another host if the job has two, and
    /// hosts of one size share the copies out evenly.
    pub(super) fn partner(&self, roster: &Roster, owner: MemberId) -> MemberId {
        let host_of = |id: &MemberId| self.members[id].host;
        let home = host_of(&owner);
        let (neighbours, mut others): (Vec<MemberId>, Vec<_>) =
            roster.computing().iter().partition(|id| host_of(id) == home);
        let position = neighbours.partition_point(|&id| id < owner);
        // The hosts form a ring, and the next one comes first.
        others.sort_by_key(|id| host_of(id).wrapping_sub(home));
        match others.is_empty() {
            true => neighbours[(position + 1) % neighbours.len()],
            false => others[position % others.len()],
        }
    }

    /// How reports name a keeper, as in `process 3 on node17`.
    pub(super) fn name(&self, id: MemberId) -> String {
        let host = &self.members[&id].host_name;
        match self.latest().1.members.binary_search(&id) {
            Ok(rank) => format!("process {rank} on {host}"),
            Err(_) => format!("a process on {host}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_hosts(hosts: &[u64]) -> Membership {
        Membership::of_founders(hosts.iter().map(|&host| Member { host, ..Member::default() }))
    }

    #[test]
    fn partners_are_on_other_hosts_and_share_the_copies_out() {
        let partners = |hosts: &[u64]| {
            let all = on_hosts(hosts);
            Vec::from_iter(all.present().map(|id| all.partner(all.latest().1, id).0))
        };
        assert_eq!(partners(&[7]), [0]);
        assert_eq!(partners(&[7, 7, 7]), [1, 2, 0]);
        assert_eq!(partners(&[1, 1, 2, 2, 3, 3]), [2, 3, 4, 5, 0, 1]);
        assert_eq!(partners(&[9, 2, 9, 2]), [1, 0, 3, 2]);
        assert_eq!(partners(&[1, 1, 1, 1, 2, 2]), [4, 5, 4, 5, 0, 1]);
    }

    #[test]
    fn two_disjoint_groups_are_never_both_quorums() {
        let ids = |set: u32| (0..6).filter(move |bit| set >> bit & 1 == 1).map(MemberId);
        let is_quorum = |group, known_dead| {
            let mut all = on_hosts(&[0; 6]);
            ids(known_dead).for_each(|id| all.note_absence(id, Absence::Dead));
            all.is_quorum(&ids(group).collect())
        };
        let subsets = |of: u32| (0..64).filter(move |it| it & !of == 0);
        for one in 1..64 {
            for other in subsets(63 & !one).skip(1) {
                // Each may know of any deaths among the rest.
                let may_go_on = |it| subsets(63 & !(one | other)).any(|dead| is_quorum(it, dead));
                assert!(may_go_on(one) != may_go_on(other), "{one:b} and {other:b}");
            }
        }
    }
}
