//! Reductions over a section, which climb the tree that their multicast has built over the members' homes.
//!
//! ```text
//! member --Contribution--> its home --Contribution--> the parent PE ... the root: finish
//! member --MemberGone----> its home --SubtreeGone---> the parent PE, if nothing is left below it
//! ```
//!
//! A PE keeps nothing for a multicast as such. Each member knows its home's place in the tree, and brings
//! that along. A PE passes a reduction on when each of its members and children has contributed or is gone.
//!
//! `I` names a multicast, `K` a member, and `P` is a partial result.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::RangeInclusive;

use charmeuse_net::PeId;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::merge::Merge;

/// A PE forgets the dropouts of a multicast that is not used while this many more come, or at the
/// latest twice as many.
const REMEMBERED: u64 = 1 << 16;

/// A PE's place in the tree of one multicast.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MulticastNode {
    pub(crate) pe: PeId,
    pub(crate) parent: Option<PeId>,
    /// How many members and children it has.
    pub(crate) inputs: usize,
}

/// One of the things that a PE waits for in a reduction.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum SectionInput<K> {
    Member(K),
    Child(PeId),
}

/// What a PE in a multicast's tree hears from one of its members or children. Each names a multicast and
/// the number of one of its reductions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SectionMessage<I, K, P> {
    Contribution {
        reduction: (I, u64),
        from: SectionInput<K>,
        /// Any member whose contribution is in the value, for reports.
        witness: K,
        /// The receiver's place in the tree, if this comes from a member.
        node: Option<MulticastNode>,
        value: P,
    },
    /// A member has been destroyed, and misses the reductions from this one on.
    MemberGone((I, u64), K, MulticastNode),
    /// No member below this child takes part in the reductions from this one on.
    SubtreeGone((I, u64), PeId),
}

impl<I: Copy, K, P> SectionMessage<I, K, P> {
    pub(crate) fn multicast(&self) -> I {
        let (Self::Contribution { reduction, .. }
        | Self::MemberGone(reduction, ..)
        | Self::SubtreeGone(reduction, _)) = self;
        reduction.0
    }
}

/// What [`SectionReductions`] asks its PE to do.
pub(crate) enum SectionAction<I, K, P> {
    Send(PeId, SectionMessage<I, K, P>),
    /// Give the result of a whole reduction to its callback.
    Finish(P),
}

/// A contribution that a program must not have made.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SectionError {
    #[error(
        "a member has contributed twice to one reduction of a section, through a clone of its handle"
    )]
    Twice,
    #[error("a destroyed member's handle has been used for a contribution")]
    Destroyed,
}

/// A reduction that has had a contribution on this PE.
#[derive(Clone)]
struct OpenSectionReduction<K, P> {
    node: Option<MulticastNode>,
    heard: FxHashSet<SectionInput<K>>,
    /// The inputs that are gone without having contributed.
    absent: FxHashSet<SectionInput<K>>,
    /// How many members had contributed before a restart.
    restored: usize,
    witness: K,
    value: P,
}

/// The inputs of this PE in one multicast that are gone.
#[derive(Clone)]
struct Dropouts<K> {
    node: Option<MulticastNode>,
    first_missed: FxHashMap<SectionInput<K>, u64>,
}

/// One PE's state for the reductions of all sections.
#[derive(Clone)]
pub(crate) struct SectionReductions<I, K, P> {
    pending: BTreeMap<(I, u64), OpenSectionReduction<K, P>>,
    /// The dropouts of the multicasts that were used lately, and of those that were used before.
    dropouts: [BTreeMap<I, Dropouts<K>>; 2],
    dropouts_heard: u64,
}

impl<I, K, P> Default for SectionReductions<I, K, P> {
    fn default() -> Self {
        Self { pending: BTreeMap::new(), dropouts: Default::default(), dropouts_heard: 0 }
    }
}

type Actions<I, K, P> = SmallVec<[SectionAction<I, K, P>; 1]>;

impl<I: Copy + Ord, K: Copy + Eq + Hash, P: Merge> SectionReductions<I, K, P> {
    pub(crate) fn on_message(
        &mut self,
        message: SectionMessage<I, K, P>,
    ) -> Result<Actions<I, K, P>, SectionError> {
        match message {
            SectionMessage::Contribution { reduction, from, witness, node, value } => {
                let pending = self.begin(reduction, witness);
                if !pending.heard.insert(from) {
                    return Err(SectionError::Twice);
                }
                if pending.absent.contains(&from) {
                    return Err(SectionError::Destroyed);
                }
                (pending.witness, pending.node) = (witness, pending.node.or(node));
                pending.value.merge(value);
                Ok(self.pass_on(reduction).into_iter().collect())
            }
            SectionMessage::MemberGone(first, member, node) => {
                Ok(self.lose(first, SectionInput::Member(member), Some(node)))
            }
            SectionMessage::SubtreeGone(first, child) => {
                Ok(self.lose(first, SectionInput::Child(child), None))
            }
        }
    }

    /// Adds what so many `members` had contributed before a restart. This PE's place in the tree comes with the next member's message.
    pub(crate) fn restore(&mut self, reduction: (I, u64), witness: K, members: usize, value: P) {
        let pending = self.begin(reduction, witness);
        pending.restored += members;
        pending.value.merge(value);
    }

    /// The reductions that wait here, each with a member that has contributed and the result so far.
    pub(crate) fn pending(&self) -> impl Iterator<Item = ((I, u64), K, &P)> {
        self.pending.iter().map(|(&reduction, it)| (reduction, it.witness, &it.value))
    }

    /// Forgets the dropouts of these multicasts, for which no message is to come any more. If one of their reductions
    /// still waits here, it returns that one's multicast and a member that has contributed.
    pub(crate) fn forget(&mut self, multicasts: RangeInclusive<I>) -> Option<(I, K)> {
        for dropouts in &mut self.dropouts {
            let known = Vec::from_iter(dropouts.range(multicasts.clone()).map(|(&it, _)| it));
            known.iter().for_each(|it| _ = dropouts.remove(it));
        }
        let mut waiting =
            self.pending.range((*multicasts.start(), 0)..=(*multicasts.end(), u64::MAX));
        waiting.next().map(|(&(multicast, _), it)| (multicast, it.witness))
    }

    /// The destroyed members that this PE remembers, each as its [`SectionMessage::MemberGone`] said.
    pub(crate) fn destroyed_members(&self) -> impl Iterator<Item = ((I, u64), K, MulticastNode)> {
        self.dropouts.iter().flatten().flat_map(|(&multicast, Dropouts { node, first_missed })| {
            first_missed.iter().filter_map(move |(input, &first)| match *input {
                SectionInput::Member(member) => Some(((multicast, first), member, (*node)?)),
                SectionInput::Child(_) => None,
            })
        })
    }

    /// The dropouts of a multicast, which counts as a use of them.
    fn dropouts(&mut self, multicast: I) -> Option<&Dropouts<K>> {
        let [newer, older] = &mut self.dropouts;
        newer.extend(older.remove_entry(&multicast));
        newer.get(&multicast)
    }

    fn begin(
        &mut self,
        reduction @ (multicast, number): (I, u64),
        witness: K,
    ) -> &mut OpenSectionReduction<K, P> {
        if !self.pending.contains_key(&reduction) {
            let dropouts = self.dropouts(multicast);
            let first_missed = dropouts.iter().flat_map(|it| &it.first_missed);
            let gone = first_missed.filter(|&(_, &first)| first <= number);
            let (absent, node) =
                (gone.map(|(&input, _)| input).collect(), dropouts.and_then(|it| it.node));
            let (heard, value) = Default::default();
            self.pending.insert(
                reduction,
                OpenSectionReduction { node, heard, absent, restored: 0, witness, value },
            );
        }
        self.pending.get_mut(&reduction).expect("it has just been inserted")
    }

    /// Passes a reduction on if nothing is missing from it here.
    fn pass_on(&mut self, reduction: (I, u64)) -> Option<SectionAction<I, K, P>> {
        let OpenSectionReduction { node, heard, absent, restored, .. } = &self.pending[&reduction];
        let node = node.filter(|node| node.inputs == heard.len() + absent.len() + restored)?;
        let OpenSectionReduction { witness, value, .. } = self.pending.remove(&reduction)?;
        let Some(parent) = node.parent else { return Some(SectionAction::Finish(value)) };
        let from = SectionInput::Child(node.pe);
        let message = SectionMessage::Contribution { reduction, from, witness, node: None, value };
        Some(SectionAction::Send(parent, message))
    }

    /// Notes that `input` misses the reductions from number `first` on.
    fn lose(
        &mut self,
        (multicast, first): (I, u64),
        input: SectionInput<K>,
        node: Option<MulticastNode>,
    ) -> Actions<I, K, P> {
        // A later element of a member's index may have held its handle too.
        if self.dropouts(multicast).is_some_and(|it| it.first_missed.contains_key(&input)) {
            return Actions::new();
        }
        let none = || Dropouts { node: None, first_missed: FxHashMap::default() };
        let dropouts = self.dropouts[0].entry(multicast).or_insert_with(none);
        dropouts.first_missed.insert(input, first);
        dropouts.node = dropouts.node.or(node);
        let node = dropouts.node;
        let subtree_gone =
            node.filter(|node| node.inputs == dropouts.first_missed.len()).and_then(|node| {
                let first = dropouts.first_missed.values().copied().max()?;
                let message = SectionMessage::SubtreeGone((multicast, first), node.pe);
                Some(SectionAction::Send(node.parent?, message))
            });
        self.dropouts_heard += 1;
        if self.dropouts_heard.is_multiple_of(REMEMBERED) {
            self.dropouts[1] = std::mem::take(&mut self.dropouts[0]);
        }

        let mut affected = Vec::new();
        for (&reduction, pending) in
            self.pending.range_mut((multicast, first)..=(multicast, u64::MAX))
        {
            pending.node = pending.node.or(node);
            if !pending.heard.contains(&input) {
                pending.absent.insert(input);
            }
            affected.push(reduction);
        }
        affected.into_iter().filter_map(|it| self.pass_on(it)).chain(subtree_gone).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::*;

    type Message = SectionMessage<(), char, Vec<char>>;

    /// PE 0 is the root and has `a`. PE 1 is its child and has `b` and `c`.
    const NODES: [MulticastNode; 2] = [
        MulticastNode { pe: PeId(0), parent: None, inputs: 2 },
        MulticastNode { pe: PeId(1), parent: Some(PeId(0)), inputs: 2 },
    ];

    #[derive(Clone, Default)]
    struct Section {
        pes: [SectionReductions<(), char, Vec<char>>; 2],
        results: Vec<String>,
        expected: &'static [&'static str],
    }

    impl Model for Section {
        type Event = (usize, Message);

        fn apply(&mut self, (pe, message): Self::Event, pending: &mut Vec<Self::Event>) {
            for action in self.pes[pe].on_message(message).unwrap() {
                match action {
                    SectionAction::Send(to, message) => pending.push((to.0 as usize, message)),
                    SectionAction::Finish(names) => self.results.push(String::from_iter(names)),
                }
            }
            self.results.sort();
        }

        fn check(&self) {
            assert_eq!(self.results, self.expected);
            assert!(self.pes.iter().all(|pe| pe.pending().next().is_none()));
        }
    }

    fn contribution(member: char, number: u64) -> (usize, Message) {
        let (pe, from, value) =
            (usize::from(member != 'a'), SectionInput::Member(member), vec![member]);
        let (reduction, node) = (((), number), Some(NODES[pe]));
        (pe, SectionMessage::Contribution { reduction, from, witness: member, node, value })
    }

    fn gone(member: char, first: u64) -> (usize, Message) {
        let pe = usize::from(member != 'a');
        (pe, SectionMessage::MemberGone(((), first), member, NODES[pe]))
    }

    #[test]
    fn a_destroyed_member_drops_out_of_just_the_later_reductions() {
        let events = [
            contribution('a', 0),
            contribution('b', 0),
            contribution('b', 1),
            gone('a', 1),
            gone('c', 0),
        ];
        assert!(explore(&Section { expected: &["ab", "b"], ..Section::default() }, &events) > 100);
    }

    #[test]
    fn a_subtree_with_no_member_left_is_not_waited_for() {
        let events = [
            contribution('a', 0),
            contribution('a', 1),
            contribution('b', 0),
            gone('b', 1),
            gone('c', 0),
        ];
        assert!(explore(&Section { expected: &["a", "ab"], ..Section::default() }, &events) > 100);
    }

    #[test]
    fn a_contribution_that_is_repeated_or_from_the_dead_is_refused() {
        for (first, error) in
            [(contribution('b', 0), SectionError::Twice), (gone('b', 0), SectionError::Destroyed)]
        {
            let mut pe = SectionReductions::default();
            assert!(pe.on_message(first.1).is_ok());
            assert_eq!(pe.on_message(contribution('b', 0).1).err(), Some(error));
        }
    }
}
