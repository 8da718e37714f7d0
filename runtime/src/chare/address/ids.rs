//! The names of collections and chares within a job. A creator makes them up without communication.

use std::ops::RangeInclusive;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::protocol::location::ChareKey;
use crate::scheduler::PackedIndex;

/// Names an array, a group or a nodegroup. Its creator numbers its collections from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct CollectionId {
    pub(crate) creator: PeId,
    pub(crate) serial: u32,
}

impl CollectionId {
    /// The singletons that `creator` has made count as a collection, indexed in order.
    #[inline]
    pub(crate) fn singletons(creator: PeId) -> Self {
        Self { creator, serial: 0 }
    }

    /// As `==`, in one comparison.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn is(self, other: Self) -> bool {
        bytemuck::cast::<_, u64>(self) == bytemuck::cast(other)
    }

    #[inline]
    pub(crate) fn is_singletons(self) -> bool {
        self.serial == 0
    }

    /// A number that is one more for its creator's next collection.
    pub(crate) fn ordinal(self) -> u64 {
        u64::from(self.creator.0) << 32 | u64::from(self.serial)
    }

    /// The ids of all members that the collection can have.
    pub(crate) fn members(self) -> RangeInclusive<ChareId> {
        let member = |bits| ChareId { collection: self, index: PackedIndex::from_bits(bits) };
        member(0)..=member(u128::MAX)
    }
}

/// Names one chare: an element, a branch or a singleton.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ChareId {
    pub(crate) collection: CollectionId,
    pub(crate) index: PackedIndex,
}

impl ChareKey for ChareId {
    #[inline]
    fn as_singleton(self) -> Option<(PeId, u64)> {
        self.collection.is_singletons().then_some((self.collection.creator, self.index.low))
    }
}
