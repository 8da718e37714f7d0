//! How the ranks of one PE share one list of a communicator's members, after a split and after a move.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::message::WorldRank;
use crate::chare::address::ids::CollectionId;
use crate::matching::Context;

/// Names one colour of one split.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SplitGroup {
    pub(super) collection: CollectionId,
    /// The communicator that is being split.
    pub(super) parent: Context,
    /// How many collectives on that communicator have come before the split.
    pub(super) turn: u32,
    pub(super) colour: i128,
}

/// A rank's place in a new communicator.
pub(super) struct Membership {
    pub(super) context: Context,
    pub(super) rank: u32,
    pub(super) members: Rc<[WorldRank]>,
}

/// For each group that has ranks on this PE, what gives each of those its place.
pub(super) type SplitWaiters =
    BTreeMap<SplitGroup, FxHashMap<WorldRank, Box<dyn FnOnce(Membership)>>>;

/// The lists of members of the communicators that ranks have brought to this PE.
#[derive(Default)]
pub(super) struct SharedMembers(FxHashMap<(CollectionId, Context), Weak<[WorldRank]>>);

impl SharedMembers {
    /// The list of one communicator, which is made of `runs` unless a rank here has it.
    pub(super) fn share(&mut self, key: (CollectionId, Context), runs: &[Run]) -> Rc<[WorldRank]> {
        let members = || runs.iter().flat_map(Run::members);
        // An element that is inserted again can make another communicator of the same context.
        let known = self.0.get(&key).and_then(Weak::upgrade);
        known.filter(|it| it.iter().copied().eq(members())).unwrap_or_else(|| {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|_, list| list.strong_count() > 0);
                self.0.reserve(self.0.len());
            }
            let list = Rc::from_iter(members());
            self.0.insert(key, Rc::downgrade(&list));
            list
        })
    }
}

/// Members whose ranks in the world are evenly spaced. A row or a column of a grid is one such run, so each of its ranks
/// packs a few bytes, and not a whole list.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    first: u32,
    /// A descending run has a stride that wraps.
    stride: u32,
    len: u32,
}

impl Run {
    pub(super) fn all_of(members: &[WorldRank]) -> Vec<Self> {
        let mut runs = Vec::<Self>::new();
        for &WorldRank(member) in members {
            match runs.last_mut() {
                Some(run) if run.len == 1 => {
                    (run.stride, run.len) = (member.wrapping_sub(run.first), 2)
                }
                Some(run) if run.member(run.len).0 == member => run.len += 1,
                _ => runs.push(Self { first: member, stride: 0, len: 1 }),
            }
        }
        runs
    }

    fn member(&self, place: u32) -> WorldRank {
        WorldRank(self.first.wrapping_add(self.stride.wrapping_mul(place)))
    }

    fn members(&self) -> impl Iterator<Item = WorldRank> {
        (0..self.len).map(|place| self.member(place))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_column_is_one_run_in_either_direction() {
        let mut column = Vec::from_iter((3..1000).step_by(10).map(WorldRank));
        assert_eq!(Run::all_of(&column), [Run { first: 3, stride: 10, len: 100 }]);
        column.reverse();
        assert_eq!(Run::all_of(&column).len(), 1);
    }

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn any_list_comes_back_and_is_shared(ranks in prop::collection::vec(0..6_u32, 0..20)) {
            let members = Vec::from_iter(ranks.into_iter().map(WorldRank));
            let (runs, mut lists) = (Run::all_of(&members), SharedMembers::default());
            let [first, second] = [(); 2].map(|()| lists.share((CollectionId::default(), Context(2)), &runs));
            prop_assert_eq!(&*first, &*members);
            prop_assert!(Rc::ptr_eq(&first, &second));
        }
    }
}
