//! Reductions over a whole collection, whose members may come, go and move.
//!
//! Reductions are numbered, and climb a tree over the collection's home PEs. Each PE *closes* them in
//! order: once its members have contributed and its children have reported, it reports to its parent.
//!
//! ```text
//! child --Closed--> parent ... root: finish, once the contributors are just the members
//! child --Empty---> parent --Begun--> child    a PE with no members cannot see a reduction begin
//! any PE --Late---> root                       for a reduction that this PE has closed, or never will
//! ```
//!
//! A member can be constructed on, or move to, a PE that has closed its next reduction or is not in the
//! tree. So the tree alone does not say when a reduction is whole. The root follows the membership by
//! the insertions and destructions in the reports, and compares it with the contributors. It compares
//! checksums and not counts, as a newcomer's contribution may arrive before the news of its insertion.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{AddAssign, SubAssign};

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::merge::Merge;
use crate::trim::Trim;

/// Each open reduction takes memory, so a number from a damaged frame must not open billions.
const MOST_OPEN: u64 = 1 << 24;

/// Stands for a set of members, as the sum of a hash of each.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checksum(pub(crate) u64);

impl AddAssign for Checksum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl SubAssign for Checksum {
    fn sub_assign(&mut self, other: Self) {
        self.0 = self.0.wrapping_sub(other.0);
    }
}

/// A member's place in its collection's reductions, which goes wherever the member is constructed or moves.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ContributorState {
    pub(crate) next_reduction: u64,
    pub(crate) checksum: Checksum,
    /// The elements of its own array that it has inserted since its last contribution.
    pub(crate) offspring: Checksum,
}

impl ContributorState {
    #[inline]
    pub(crate) fn new(next_reduction: u64, checksum: Checksum) -> Self {
        Self { next_reduction, checksum, offspring: Checksum::default() }
    }
}

/// What some PEs have for one reduction.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Subtotal<P> {
    pub(crate) value: P,
    contributors: Checksum,
    /// The newcomers are those who are members from this reduction on, less those who have ceased to be.
    newcomers: Checksum,
}

impl<P: Merge> Merge for Subtotal<P> {
    fn merge(&mut self, other: Self) {
        self.value.merge(other.value);
        self.contributors += other.contributors;
        self.newcomers += other.newcomers;
    }
}

/// What PEs tell each other about the reductions of one collection.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ReductionMessage<P> {
    Closed(u64, Subtotal<P>),
    Late(u64, Subtotal<P>),
    /// This child has no members, and from now on is told when reductions begin.
    Empty(PeId),
    /// A parent tells an empty child that so many reductions have begun.
    Begun(u64),
}

impl<P> ReductionMessage<P> {
    pub(crate) fn value_mut(&mut self) -> Option<&mut P> {
        match self {
            Self::Closed(_, subtotal) | Self::Late(_, subtotal) => Some(&mut subtotal.value),
            Self::Empty(_) | Self::Begun(_) => None,
        }
    }
}

/// What a [`ReductionManager`] asks its PE to do.
pub(crate) enum ReductionAction<P> {
    Send(PeId, ReductionMessage<P>),
    /// Give the result of a whole reduction to its callback.
    Finish(P),
}

/// The error for a report on a reduction that its receiver has closed.
#[derive(Debug, thiserror::Error)]
#[error("a part came for a reduction that this PE has passed on")]
pub(crate) struct AlreadyClosed;

/// A PE's place in the tree of a collection's reductions.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum ReductionRole {
    /// The PE has no parent if it is the root.
    InTree { parent: Option<PeId>, children: usize },
    /// The PE is no member's home, so reductions do not wait for it unless members come to it.
    Outside,
}

/// A reduction that this PE has yet to close.
#[derive(Clone, Default, Serialize, Deserialize)]
struct OpenReduction<P> {
    subtotal: Subtotal<P>,
    /// How many members here contribute next to the reduction after this one. The first open reduction does not count them.
    members_just_past: usize,
    children_heard: usize,
}

/// One PE's state for the reductions of one collection. `P` is a partial result.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReductionManager<P> {
    /// This PE, the root, and this PE's role. They are unknown until the collection is created here.
    place: Option<(PeId, PeId, ReductionRole)>,
    /// How many members are on this PE, how many of those are past the first open reduction, and how many past the second.
    members: usize,
    members_past: usize,
    members_further: usize,
    /// How many reductions are known to have begun, and how many have been closed here.
    begun: u64,
    closed: u64,
    /// The open reductions. Most contributions are to the first.
    first: OpenReduction<P>,
    later: VecDeque<OpenReduction<P>>,
    /// False of an array that was created empty, until `done_inserting`.
    is_allowed: bool,
    has_said_empty: bool,
    /// The children that have been without members, and how many reductions each has been told of.
    empty_children: Vec<(PeId, u64)>,
    /// What goes straight to the root, by reduction.
    late: BTreeMap<u64, Subtotal<P>>,
    /// Outside the tree, how many members here contribute to each reduction next.
    next_reductions: BTreeMap<u64, usize>,
    /// On the root: how many reductions are finished, who took part in the last, and all of the later ones.
    finished: u64,
    membership: Checksum,
    unfinished: BTreeMap<u64, Subtotal<P>>,
}

impl<P: Merge> ReductionManager<P> {
    /// Says where this PE stands, before it has any member.
    pub(crate) fn join(&mut self, me: PeId, root: PeId, role: ReductionRole) {
        self.place = Some((me, root, role));
        if let ReductionRole::Outside = role {
            self.closed = u64::MAX;
        }
    }

    pub(crate) fn is_outside(&self) -> bool {
        self.closed == u64::MAX
    }

    pub(crate) fn members(&self) -> usize {
        self.members
    }

    pub(crate) fn begun(&self) -> u64 {
        self.begun
    }

    /// How many reductions have had their results, if this PE is the root.
    pub(crate) fn finished(&self) -> u64 {
        self.finished
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.is_allowed
    }

    /// Lets reductions be closed, as the collection's first members are known. Tells whether that is news.
    pub(crate) fn allow(&mut self) -> bool {
        !std::mem::replace(&mut self.is_allowed, true)
    }

    /// Whether some contributions here wait for others.
    pub(crate) fn is_under_way(&self) -> bool {
        self.subtotals().any(|(_, it)| it.contributors != Checksum::default())
    }

    /// The contributions that wait here, by the number of their reduction.
    pub(crate) fn partial_results(&self) -> impl Iterator<Item = (u64, &P)> {
        self.subtotals().map(|(number, it)| (number, &it.value))
    }

    fn subtotals(&self) -> impl Iterator<Item = (u64, &Subtotal<P>)> {
        let open = (self.closed..u64::MAX).zip(std::iter::once(&self.first).chain(&self.later));
        let others = self.late.iter().chain(&self.unfinished).map(|(&number, it)| (number, it));
        open.map(|(number, it)| (number, &it.subtotal)).chain(others)
    }

    /// On the root, adds to a reduction what was contributed before a restart. No reduction may have been allowed yet.
    pub(crate) fn restore(&mut self, number: u64, value: P) {
        self.note_begun(number + 1);
        let (contributors, newcomers) = Default::default();
        self.unfinished.entry(number).or_default().merge(Subtotal {
            value,
            contributors,
            newcomers,
        });
    }

    /// How many reductions are open before `number`, unless that is closed.
    #[inline]
    fn position(&self, number: u64) -> Option<usize> {
        let position = number.checked_sub(self.closed)?;
        assert!(position <= MOST_OPEN, "a collection has over {MOST_OPEN} reductions under way");
        Some(position as usize)
    }

    fn note_begun(&mut self, count: u64) {
        if self.position(count).is_some() || self.is_outside() {
            self.begun = self.begun.max(count);
        }
    }

    /// The reduction with this number, unless it is closed.
    fn open(&mut self, number: u64) -> Option<&mut OpenReduction<P>> {
        let Some(place) = self.position(number)?.checked_sub(1) else {
            return Some(&mut self.first);
        };
        self.later.resize_with(self.later.len().max(place + 1), OpenReduction::default);
        self.later.get_mut(place)
    }

    /// Counts a member whose next reduction is `next` as come, or with -1 as gone.
    #[inline]
    fn count_member(&mut self, next: u64, change: isize) {
        self.members = self.members.wrapping_add_signed(change);
        if self.is_outside() {
            let count = self.next_reductions.remove(&next).unwrap_or(0).wrapping_add_signed(change);
            self.next_reductions.extend((count > 0).then_some((next, count)));
        } else if next > self.closed {
            let add = |count: &mut usize| *count = count.wrapping_add_signed(change);
            add(&mut self.members_past);
            if next - 1 > self.closed {
                add(&mut self.members_further);
                add(&mut self.open(next - 1).expect("it is not closed").members_just_past);
            }
        }
    }

    /// Makes `newcomers` members, wherever they will be, and returns their first reduction. The PE must be
    /// in the tree.
    #[inline]
    pub(crate) fn enrol(&mut self, newcomers: Checksum) -> u64 {
        self.first.subtotal.newcomers += newcomers;
        self.closed
    }

    /// Has this PE wait for a member that is constructed here or has moved here.
    #[inline]
    pub(crate) fn admit(&mut self, next_reduction: u64) {
        self.count_member(next_reduction, 1);
        self.begun = self.begun.max(next_reduction);
    }

    /// Has this PE stop waiting for a member that moves away. It stays a member.
    pub(crate) fn withdraw(&mut self, next_reduction: u64) {
        self.count_member(next_reduction, -1);
    }

    /// Takes a destroyed member out of the reductions from its next one on. Its offspring begin with that one.
    pub(crate) fn remove(&mut self, member: ContributorState) {
        self.withdraw(member.next_reduction);
        let subtotal = self.subtotal(member.next_reduction);
        subtotal.newcomers += member.offspring;
        subtotal.newcomers -= member.checksum;
    }

    /// Counts a member's contribution to its next reduction. Returns the partial result to add its value
    /// to, and whether there may now be something to [poll](Self::poll).
    #[inline(always)]
    pub(crate) fn contribute(&mut self, member: ContributorState) -> (&mut P, bool) {
        let ContributorState { next_reduction: number, checksum, offspring } = member;
        let (closed, is_new) = (self.closed, number >= self.begun);
        if is_new {
            self.begun = number + 1;
        }
        let (subtotal, is_due) = if number == closed {
            self.members_past += 1;
            (&mut self.first.subtotal, is_new || self.members_past == self.members)
        } else {
            (self.contribute_out_of_turn(number), is_new || number < closed)
        };
        subtotal.contributors += checksum;
        subtotal.newcomers += offspring;
        (&mut subtotal.value, is_due)
    }

    /// Counts a contribution to a reduction other than the first open one.
    #[inline(never)]
    fn contribute_out_of_turn(&mut self, number: u64) -> &mut Subtotal<P> {
        self.count_member(number, -1);
        self.count_member(number + 1, 1);
        self.subtotal(number)
    }

    fn subtotal(&mut self, number: u64) -> &mut Subtotal<P> {
        if number < self.closed {
            return self.late.entry(number).or_default();
        }
        &mut self.open(number).expect("it is not closed").subtotal
    }

    pub(crate) fn on_message(&mut self, message: ReductionMessage<P>) -> Result<(), AlreadyClosed> {
        match message {
            ReductionMessage::Closed(number, subtotal) => {
                self.note_begun(number.saturating_add(1));
                let open = self.open(number).ok_or(AlreadyClosed)?;
                open.subtotal.merge(subtotal);
                open.children_heard += 1;
            }
            ReductionMessage::Late(number, subtotal) => {
                // All members may be outside the tree, which must close the reduction all the same.
                if subtotal.contributors != Checksum::default() {
                    self.note_begun(number.saturating_add(1));
                }
                self.unfinished.entry(number).or_default().merge(subtotal);
            }
            ReductionMessage::Empty(child) => self.empty_children.push((child, 0)),
            ReductionMessage::Begun(count) => self.note_begun(count),
        }
        Ok(())
    }

    /// The next thing to do, if there is one.
    pub(crate) fn poll(&mut self) -> Option<ReductionAction<P>> {
        let (me, root, role) = self.place?;
        // Outside the tree, one message carries the contributions of all the members here.
        let awaited = self.next_reductions.keys().next().copied().unwrap_or(u64::MAX);
        if let Some(late) = self.late.first_entry().filter(|late| *late.key() < awaited) {
            let (number, subtotal) = late.remove_entry();
            return Some(ReductionAction::Send(root, ReductionMessage::Late(number, subtotal)));
        }
        let ReductionRole::InTree { parent, children } = role else { return None };
        if let Some(parent) = parent.filter(|_| self.members == 0 && !self.has_said_empty) {
            self.has_said_empty = true;
            return Some(ReductionAction::Send(parent, ReductionMessage::Empty(me)));
        }
        if let Some((child, told)) =
            self.empty_children.iter_mut().find(|(_, told)| *told < self.begun)
        {
            *told = self.begun;
            return Some(ReductionAction::Send(*child, ReductionMessage::Begun(self.begun)));
        }
        while let Some((number, subtotal)) = self.close(children) {
            if let Some(parent) = parent {
                let closed = ReductionMessage::Closed(number, subtotal);
                return Some(ReductionAction::Send(parent, closed));
            }
            self.unfinished.entry(number).or_default().merge(subtotal);
        }
        self.finish().map(ReductionAction::Finish)
    }

    fn close(&mut self, children: usize) -> Option<(u64, Subtotal<P>)> {
        let number = self.closed;
        let is_whole = self.members_past == self.members && self.first.children_heard == children;
        (self.is_allowed && number < self.begun && is_whole).then_some(())?;
        let whole = std::mem::replace(&mut self.first, self.later.pop_front().unwrap_or_default());
        self.later.trim();
        (self.closed, self.members_past) = (number + 1, self.members_further);
        self.members_further -= self.first.members_just_past;
        Some((number, whole.subtotal))
    }

    fn finish(&mut self) -> Option<P> {
        let first = self.unfinished.first_entry().filter(|_| self.finished < self.closed)?;
        let mut membership = self.membership;
        membership += first.get().newcomers;
        (first.get().contributors == membership).then_some(())?;
        (self.finished, self.membership) = (self.finished + 1, membership);
        Some(first.remove().value)
    }
}

#[cfg(test)]
mod tests;
