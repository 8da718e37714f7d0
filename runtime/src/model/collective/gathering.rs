//! One PE's books for the [reductions](super::reduction) of one collection.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::total::{Checksum, Totals};
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::Site;

/// Each open reduction takes memory, so a number from a damaged frame must not open billions.
const MOST_OPEN: u64 = 1 << 24;

/// How a new member takes part.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub(crate) first_reduction: u64,
    pub(crate) checksum: Checksum,
}

/// What some PEs have for one reduction.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(super) totals: Totals,
    pub(super) contributors: Checksum,
    /// Those who are members from this reduction on, less those who no longer are.
    pub(super) newcomers: Checksum,
}

impl Part {
    pub(super) fn merge(&mut self, pe: &Pe, other: Self) {
        self.totals.merge(pe, other.totals);
        self.contributors += other.contributors;
        self.newcomers += other.newcomers;
    }
}

/// A reduction that this PE has yet to close.
#[derive(Default)]
pub(super) struct Round {
    pub(super) part: Part,
    /// The members here that have contributed to it, or begin with a later one.
    pub(super) members_past: usize,
    pub(super) children_heard: usize,
}

/// One PE's share in a collection's reductions.
#[derive(Default)]
pub(crate) struct Gathering {
    pub(super) members: usize,
    closed: u64,
    /// From number `closed` on.
    open: VecDeque<Round>,
    /// How many are known to have begun, and the first contributor here to the latest that had one.
    pub(crate) begun: u64,
    pub(crate) latest: Option<Site>,
    /// False of an array that was created empty, until `done_inserting`.
    pub(crate) is_allowed: bool,
    pub(super) is_due: bool,
    pub(super) has_said_empty: bool,
    /// The children that have been without members, and what they were last told had begun.
    pub(super) empty_children: Vec<(PeId, u64)>,
    root: Root,
}

/// PE 0's own share.
#[derive(Default)]
struct Root {
    finished: u64,
    members: Checksum,
    unfinished: BTreeMap<u64, Part>,
}

impl Gathering {
    pub(crate) fn holds_any(&self) -> bool {
        !self.open.is_empty() || !self.root.unfinished.is_empty()
    }

    /// Whether some contributions here wait for others.
    pub(crate) fn is_under_way(&self) -> bool {
        let parts = self.open.iter().map(|round| &round.part).chain(self.root.unfinished.values());
        parts.into_iter().any(|part| part.contributors != Checksum::default())
    }

    pub(crate) fn members(&self) -> usize {
        self.members
    }

    /// How many reductions are open before `number`, unless it is closed.
    #[inline]
    fn place(&self, number: u64) -> Option<usize> {
        let place = number.checked_sub(self.closed)?;
        assert!(place <= MOST_OPEN, "a collection has over {MOST_OPEN} reductions under way");
        Some(place as usize)
    }

    /// Hears from another PE that `count` reductions have begun.
    #[inline]
    pub(super) fn note_begun(&mut self, count: u64) {
        if self.place(count).is_some() {
            self.begun = self.begun.max(count);
        }
    }

    /// `None` if it is closed.
    #[inline]
    pub(super) fn round(&mut self, number: u64) -> Option<&mut Round> {
        let place = self.place(number)?;
        if place >= self.open.len() {
            self.open.resize_with(place + 1, Round::default);
        }
        self.open.get_mut(place)
    }

    pub(super) fn rounds_before(&mut self, number: u64) -> impl Iterator<Item = &mut Round> {
        let count = self.place(number).unwrap_or(0);
        self.open.resize_with(self.open.len().max(count), Round::default);
        self.open.iter_mut().take(count)
    }

    /// Counts a member that is about to be constructed here.
    #[inline]
    pub(crate) fn admit(&mut self, first_reduction: u64) {
        self.members += 1;
        self.begun = self.begun.max(first_reduction);
        self.rounds_before(first_reduction).for_each(|round| round.members_past += 1);
    }

    /// Enters an element, wherever it will be, in the first reduction that is open here.
    #[inline]
    pub(crate) fn enrol(&mut self, checksum: Checksum) -> Enrolment {
        let first_reduction = self.closed;
        self.round(first_reduction).expect("it is open").part.newcomers += checksum;
        Enrolment { first_reduction, checksum }
    }

    pub(super) fn close(&mut self, children: usize) -> Option<(u64, Part)> {
        let (number, members) = (self.closed, self.members);
        let round = (self.is_allowed && number < self.begun).then(|| self.round(number))??;
        (round.members_past == members && round.children_heard == children).then_some(())?;
        self.closed += 1;
        Some((number, self.open.pop_front()?.part))
    }

    /// On PE 0, adds to a reduction that has been closed there or elsewhere.
    pub(super) fn file(&mut self, pe: &Pe, number: u64, part: Part) {
        self.root.unfinished.entry(number).or_default().merge(pe, part);
    }

    pub(super) fn pop_finished(&mut self) -> Option<Totals> {
        let root = &mut self.root;
        let first = root.unfinished.first_entry().filter(|_| root.finished < self.closed)?;
        let mut members = root.members;
        members += first.get().newcomers;
        (first.get().contributors == members).then_some(())?;
        (root.finished, root.members) = (root.finished + 1, members);
        Some(first.remove().totals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wild_number_is_refused_before_it_takes_memory() {
        let uses: [fn(&mut Gathering, u64); 3] =
            [Gathering::admit, Gathering::note_begun, |it, number| _ = it.round(number)];
        for (apply, number) in uses.into_iter().flat_map(|it| [(it, 1 << 29), (it, u64::MAX)]) {
            let panic = std::panic::catch_unwind(|| apply(&mut Gathering::default(), number));
            let cause = panic.unwrap_err().downcast::<String>().unwrap();
            assert_eq!(*cause, "a collection has over 16777216 reductions under way");
        }
    }
}
