//! Which indices a collection has, and which PE is the home of each.

use std::ops::Range;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::ids::CollectionId;
use super::index::{ArrayIndex, coordinate, width};
use crate::scheduler::PackedIndex;
use crate::world::{MAIN_PE, Reach, SpanningTree, World};

/// The indices from the origin up to some extents, numbered in row-major order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Grid {
    pub(crate) extents: PackedIndex,
    rank: u8,
    pub(crate) len: u64,
}

impl Grid {
    /// `None` if it would have 2^64 points or more.
    pub(crate) fn new(extents: PackedIndex, rank: u8) -> Option<Self> {
        let mut axes = (0..rank).map(|axis| coordinate(extents, rank, axis));
        Some(Self { extents, rank, len: axes.try_fold(1, u64::checked_mul)? })
    }

    pub(crate) fn empty(rank: u8) -> Self {
        Self { extents: PackedIndex::default(), rank, len: 0 }
    }

    fn line(len: u32) -> Self {
        Self { extents: u64::from(len).into(), rank: 1, len: len.into() }
    }

    #[inline]
    pub(crate) fn position(&self, index: PackedIndex) -> Option<u64> {
        match self.rank {
            // The usual ranks apart, so that their shifts are constants.
            0 | 1 => self.position_in(1, index),
            2 => self.position_in(2, index),
            3 => self.position_in(3, index),
            rank @ 4..=6 => self.position_in(rank, index),
            _ => None,
        }
    }

    /// As [`position`](Self::position), for a caller that has the grid's rank as a constant.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn position_in(&self, rank: u8, index: PackedIndex) -> Option<u64> {
        if rank <= 1 {
            return (index.low < self.len).then_some(index.low);
        }
        let mut position = 0;
        for axis in 0..rank {
            let (at, extent) =
                (coordinate(index, rank, axis), coordinate(self.extents, rank, axis));
            position = (at < extent).then(|| position * extent + at)?;
        }
        Some(position)
    }

    #[inline]
    pub(crate) fn index(&self, mut position: u64) -> PackedIndex {
        if self.rank == 1 {
            return position.into();
        }
        let mut bits = 0;
        for (axis, shift) in (0..self.rank).rev().zip((0..).step_by(width(self.rank) as usize)) {
            let extent = coordinate(self.extents, self.rank, axis);
            bits |= u128::from(position % extent) << shift;
            position /= extent;
        }
        PackedIndex::from_bits(bits)
    }
}

/// How a collection's indices are dealt out to its hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Map {
    Block,
    RoundRobin,
    /// A group of the user's knows.
    Custom,
}

/// The PEs that are homes of a collection's members: every `step`-th from `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Hosts {
    first: u32,
    step: u32,
    count: u32,
}

impl From<Range<u32>> for Hosts {
    fn from(pes: Range<u32>) -> Self {
        Self { first: pes.start, step: 1, count: pes.end - pes.start }
    }
}

impl Hosts {
    pub(crate) fn contains(self, pe: PeId) -> bool {
        pe.0.checked_sub(self.first).is_some_and(|offset| {
            offset.is_multiple_of(self.step) && offset / self.step < self.count
        })
    }

    pub(crate) fn is_every_pe(self, world: &World) -> bool {
        self.count == world.pe_count()
    }
}

/// The indices that a collection can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct IndexSpace {
    pub(crate) grid: Grid,
    /// Indices outside the grid may be inserted.
    pub(crate) is_growing: bool,
}

impl IndexSpace {
    pub(crate) fn contains(&self, index: PackedIndex) -> bool {
        self.is_growing || self.grid.position(index).is_some()
    }

    /// As [`contains`](Self::contains), for a caller that knows the type `I` of the indices.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn contains_typed<I: ArrayIndex>(&self, index: PackedIndex) -> bool {
        self.is_growing || self.grid.position_in(I::RANK, index).is_some()
    }
}

/// A collection's indices, and the home of each. Checkpoints hold it, so it must stay as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) indices: IndexSpace,
    pub(crate) map: Map,
    pub(crate) hosts: Hosts,
}

/// The positions of a grid whose home is one PE: every `step`-th from `first`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Share {
    first: u64,
    step: u64,
    pub(crate) len: u64,
}

impl Share {
    pub(crate) fn positions(self) -> impl Iterator<Item = u64> {
        (0..self.len).map(move |slot| self.first + slot * self.step)
    }

    /// Which of [`positions`](Self::positions) this is.
    #[inline]
    pub(crate) fn slot(&self, position: u64) -> Option<usize> {
        let offset = position.checked_sub(self.first)?;
        let slot = match self.step {
            0 | 1 => offset,
            step => offset.is_multiple_of(step).then(|| offset / step)?,
        };
        (slot < self.len).then_some(slot as usize)
    }
}

impl Layout {
    pub(crate) fn of_group(world: &World) -> Self {
        Self::one_each((0..world.pe_count()).into())
    }

    pub(crate) fn of_node_group(world: &World) -> Self {
        Self::one_each(Hosts {
            first: 0,
            step: world.pes_per_process(),
            count: world.process_count(),
        })
    }

    /// An array's layout on `new` PEs, where it had `old`. One that had only some keeps its share of them.
    pub(crate) fn rescaled(self, old: u32, new: u32) -> Self {
        let scaled = |pe: u32| (u64::from(pe) * u64::from(new) / u64::from(old)) as u32;
        let (first, end) = (scaled(self.hosts.first), scaled(self.hosts.first + self.hosts.count));
        Self { hosts: (first..end.max(first + 1)).into(), ..self }
    }

    fn one_each(hosts: Hosts) -> Self {
        Self {
            indices: IndexSpace { grid: Grid::line(hosts.count), is_growing: false },
            map: Map::Block,
            hosts,
        }
    }

    /// The PE that finishes the reductions of collection `id`: its creator, if that is one of the hosts. Reductions
    /// wait for every host anyway, and their results mostly go to the creator.
    pub(crate) fn root(&self, id: CollectionId) -> PeId {
        if self.hosts.contains(id.creator) { id.creator } else { self.sequencer(id) }
    }

    /// The PE that numbers the broadcasts of array `id`. It is one of the hosts: the creator, or else one that the
    /// id picks. The main PE often runs long entries, so it is the last choice.
    pub(crate) fn sequencer(&self, id: CollectionId) -> PeId {
        let Hosts { first, step, count } = self.hosts;
        if id.creator != MAIN_PE && self.hosts.contains(id.creator) {
            return id.creator;
        }
        let skipped = u32::from(first == MAIN_PE.0 && count > 1);
        PeId(first + step * (skipped + id.serial.wrapping_add(id.creator.0) % (count - skipped)))
    }

    /// The tree over the hosts of collection `id`.
    pub(crate) fn tree(&self, id: CollectionId) -> SpanningTree {
        let Hosts { first, step, count } = self.hosts;
        let reach = if step == 1 { Reach::Pes } else { Reach::Processes };
        SpanningTree { root: self.root(id), pes: first..first + step * count, reach }
    }

    /// The home of `index`, unless it is out of range or the map is a custom one.
    pub(crate) fn home(&self, index: PackedIndex) -> Option<PeId> {
        self.home_at(index, self.indices.grid.position(index))
    }

    /// As [`home`](Self::home), for a caller that knows the type `I` of the indices.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn typed_home<I: ArrayIndex>(&self, index: PackedIndex) -> Option<PeId> {
        self.home_at(index, self.indices.grid.position_in(I::RANK, index))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn home_at(&self, index: PackedIndex, position: Option<u64>) -> Option<PeId> {
        let count = u64::from(self.hosts.count);
        let host = match (position, self.map) {
            (_, Map::Custom) => return None,
            (None, _) if !self.indices.is_growing => return None,
            (Some(position), Map::Block) => self.block_of(position)?,
            (Some(position), Map::RoundRobin) => position.checked_rem(count)?,
            (None, _) if self.indices.grid.rank == 1 => index.low.checked_rem(count)?,
            (None, _) => index.scrambled().checked_rem(count)?,
        };
        Some(PeId(self.hosts.first + host as u32 * self.hosts.step))
    }

    /// Blocks differ in size by one at most, and none is empty.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn blocks(&self) -> u64 {
        self.indices.grid.len.min(self.hosts.count.into())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn block_of(&self, position: u64) -> Option<u64> {
        let (blocks, len) = (self.blocks(), self.indices.grid.len);
        match position.checked_mul(blocks) {
            Some(product) => product.checked_div(len),
            None => Some((u128::from(position) * u128::from(blocks) / u128::from(len)) as u64),
        }
    }

    /// The positions whose home is `pe`. Empty under a custom map.
    pub(crate) fn share(&self, pe: PeId) -> Share {
        let Hosts { first, step, count } = self.hosts;
        let host = pe.0.checked_sub(first).filter(|offset| offset.is_multiple_of(step));
        let host = host.map(|offset| u64::from(offset / step)).filter(|&host| host < self.blocks());
        match (host, self.map) {
            (None, _) | (_, Map::Custom) => Share::default(),
            (Some(host), Map::RoundRobin) => {
                let step = count.into();
                Share { first: host, step, len: (self.indices.grid.len - host).div_ceil(step) }
            }
            (Some(host), Map::Block) => {
                let [first, end] = [host, host + 1].map(|block| {
                    let scaled = u128::from(block) * u128::from(self.indices.grid.len);
                    scaled.div_ceil(self.blocks().into()) as u64
                });
                Share { first, step: 1, len: end - first }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::index::IntoIndex;
    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn shares_are_balanced_cover_the_grid_and_agree_with_homes(
            (first, count) in (0..5_u32, 1..9_u32),
            map in prop_oneof![Just(Map::Block), Just(Map::RoundRobin)],
            extents in prop_oneof![[0..5_u64, 0..5, 0..5], [1..1_u64 << 21, 1..1 << 21, 1..1 << 21]],
        ) {
            let grid = Grid::new(extents.into_code().unwrap(), 3).unwrap();
            let layout = Layout { indices: IndexSpace { grid, is_growing: false }, map, hosts: (first..first + count).into() };
            let mut total = 0;
            for pe in (0..14).map(PeId) {
                let share = layout.share(pe);
                total += share.len;
                prop_assert!(share.len <= grid.len.div_ceil(count.into()));
                let last = share.len.checked_sub(1).map(|slot| (slot as usize, share.first + slot * share.step));
                for (slot, position) in share.positions().enumerate().take(64).chain(last) {
                    let index = grid.index(position);
                    prop_assert_eq!(grid.position(index), Some(position));
                    prop_assert_eq!((layout.home(index), share.slot(position)), (Some(pe), Some(slot)));
                }
            }
            prop_assert_eq!(total, grid.len);
            prop_assert_eq!(layout.home([0, extents[1], 0].into_code().unwrap()), None);
        }
    }
}
