//! [`Ordered`]: reducing along a tree that depends only on the members' indices.
//!
//! The tree is that of the indices' bits. Two halves of a subtree are combined early only if both
//! are full, since nothing can come between them then. The rest waits for the end.
//!
//! Indices of a user's type have no such bits. Their values all wait for the end, where each takes
//! its index's rank among them as its number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::overflow::Overflows;
use super::reducer::{Combine, Combined, Conflict, Reducer};
use crate::chare::address::index::ArrayIndex;
use crate::chare::address::order::SortKey;
use crate::encoding::Param;
use crate::scheduler::PackedIndex;

const TWICE: &str =
    "an index has contributed, been inserted again, and contributed again, which has no order";

/// Combines an array's values along a fixed binary tree over the indices, as in `Ordered(Sum)`. The
/// result has the same bits however the elements are spread over however many PEs.
///
/// A run of consecutive indices on a PE is combined there, and costs little more than without
/// `Ordered`. Other values, as under a round-robin map or with an index type of your own, all
/// travel to the array's [root](crate::ArrayOptions#which-pes-an-array-depends-on).
///
/// An index can contribute only once to such a reduction, even if its element is destroyed and
/// inserted again.
#[derive(Clone, Copy, Debug)]
pub struct Ordered<R>(pub R);

/// The contributions to an [`Ordered`] reduction, combined as far as their order allows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subtrees<T> {
    /// The totals of full subtrees, with their heights, by their first index.
    full: BTreeMap<u128, (u32, T)>,
    /// The values from indices of a user's type.
    unranked: Vec<(SortKey, T)>,
    overflows: Overflows,
}

impl<T> Subtrees<T> {
    fn insert(
        &mut self,
        reducer: impl Combine<T>,
        mut first: u128,
        (mut height, mut total): (u32, T),
    ) -> Combined {
        let last = |first: u128, height: u32| first | ((1 << height) - 1);
        let before = self.full.range(..=last(first, height)).next_back();
        if before.is_some_and(|(&other, &(its_height, _))| last(other, its_height) >= first) {
            return Err(Conflict(TWICE.into()));
        }
        loop {
            let sibling = first ^ 1 << height;
            let is_full =
                self.full.get(&sibling).is_some_and(|(its_height, _)| *its_height == height);
            let Some((_, mut other)) = is_full.then(|| self.full.remove(&sibling)).flatten() else {
                self.full.insert(first, (height, total));
                return Ok(());
            };
            if sibling < first {
                std::mem::swap(&mut total, &mut other);
            }
            self.overflows.combine(reducer, &mut total, other)?;
            (first, height) = (first.min(sibling), height + 1);
        }
    }

    fn insert_by_rank(&mut self, reducer: impl Combine<T>) -> Combined {
        let mut values = std::mem::take(&mut self.unranked);
        SortKey::sort(&mut values);
        if values.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Conflict(TWICE.into()));
        }
        (0..).zip(values).try_for_each(|(rank, (_, value))| self.insert(reducer, rank, (0, value)))
    }
}

/// Combines the two sides of the highest bit in which the subtrees' indices differ.
fn fold<T>(
    reducer: impl Combine<T>,
    mut full: BTreeMap<u128, (u32, T)>,
    overflows: &mut Overflows,
) -> Result<T, Conflict> {
    let (first, last) = (full.keys().next(), full.keys().next_back());
    let (&first, &last) = first.zip(last).expect("a total has a contribution");
    let Some(bit) = (first ^ last).checked_ilog2() else {
        return Ok(full.remove(&first).expect("seen above").1);
    };
    let right = fold(reducer, full.split_off(&(last >> bit << bit)), overflows)?;
    let mut total = fold(reducer, full, overflows)?;
    overflows.combine(reducer, &mut total, right).map(|()| total)
}

impl<T: Param, R: Combine<T>> Reducer<T> for Ordered<R> {
    type Output = T;
    type Partial = Subtrees<T>;

    fn start<I: ArrayIndex>(self, value: T, member: PackedIndex) -> Subtrees<T> {
        let key = I::sort_key(member);
        let (full, unranked) = match key.in_grid() {
            Some(index) => ([(index.bits(), (0, value))].into(), Vec::new()),
            None => (BTreeMap::new(), vec![(key, value)]),
        };
        Subtrees { full, unranked, overflows: Overflows::default() }
    }

    fn merge(self, total: &mut Subtrees<T>, more: Subtrees<T>) -> Combined {
        total.overflows.merge(more.overflows);
        total.unranked.extend(more.unranked);
        more.full.into_iter().try_for_each(|(first, subtree)| total.insert(self.0, first, subtree))
    }

    fn finish(self, mut total: Subtrees<T>) -> Result<T, Conflict> {
        total.insert_by_rank(self.0)?;
        let value = fold(self.0, total.full, &mut total.overflows)?;
        total.overflows.check().map(|()| value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::reduce::{Sum, With};
    use super::*;

    /// Reduces on `pes` PEs with a function whose result shows how it was applied, and returns that
    /// and the most subtrees that a PE had.
    fn reduce(indices: &[u64], pes: usize) -> (String, usize) {
        let reducer =
            Ordered(With(|left: &mut String, right: String| *left = format!("({left} {right})")));
        let merged = |mut total, more| {
            assert!(reducer.merge(&mut total, more).is_ok());
            total
        };
        let on_pe = |indices: &[u64]| {
            indices
                .iter()
                .map(|&index| reducer.start::<usize>(index.to_string(), index.into()))
                .reduce(merged)
        };
        let parts: Vec<_> = indices.chunks(indices.len().div_ceil(pes)).filter_map(on_pe).collect();
        let most = parts.iter().map(|part| part.full.len()).max().unwrap();
        (reducer.finish(parts.into_iter().reduce(merged).unwrap()).ok().unwrap(), most)
    }

    #[test]
    fn the_tree_is_that_of_the_bits_and_blocks_stay_small() {
        assert_eq!(reduce(&[5, 0, 9, 1, 2], 2).0, "((((0 1) 2) 5) 9)");
        assert!(reduce(&Vec::from_iter(0..1000), 3).1 <= 20);
    }

    #[test]
    fn an_index_that_comes_twice_is_refused_wherever_it_falls() {
        let of = |index: u64| Ordered(Sum).start::<usize>(1, index.into());
        for again in 0..5 {
            let mut total = of(0);
            (1..5).for_each(|index| assert!(Ordered(Sum).merge(&mut total, of(index)).is_ok()));
            assert!(Ordered(Sum).merge(&mut of(again), total.clone()).is_err());
            assert!(Ordered(Sum).merge(&mut total, of(again)).is_err());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn neither_order_nor_placement_changes_the_grouping(
            shuffled in prop::collection::btree_set(0..48_u64, 1..40).prop_map(Vec::from_iter).prop_shuffle(),
            pes in 1..9_usize,
        ) {
            let mut sorted = shuffled.clone();
            sorted.sort();
            prop_assert_eq!(reduce(&shuffled, pes).0, reduce(&sorted, 1).0);
        }
    }
}
