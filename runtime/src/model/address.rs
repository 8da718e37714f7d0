//! What proxies hold: where a chare or a collection is.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::chare::Chare;
use crate::matching::Integer;
use crate::provider::{PeId, ProcessId, Topology};

/// Tells one job's proxies from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct JobId(#[serde(with = "postcard::fixint::le")] pub(crate) u32);

/// Made without communication: the creator numbers its collections from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct CollectionId {
    pub(super) creator: PeId,
    pub(super) serial: u32,
}

impl CollectionId {
    /// The singletons that `creator` has put on a PE count as a collection there, indexed in order.
    pub(super) fn singletons(creator: PeId) -> Self {
        Self { creator, serial: 0 }
    }

    #[inline]
    pub(super) fn is_singletons(self) -> bool {
        self.serial == 0
    }
}

/// Names a chare on its PE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Key {
    pub(super) collection: CollectionId,
    pub(super) index: u64,
}

/// Marks a proxy for one chare, as in `TileProxy<One>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct One {
    pub(super) job: JobId,
    /// For a nodegroup's branch, the first PE of its process.
    pub(super) pe: PeId,
    pub(super) key: Key,
}

/// Marks a proxy for a whole collection, whose methods broadcast. It is the default for arrays,
/// groups and nodegroups.
//
// The members lie in blocks, whose sizes differ by one at most, on the *holders*: every `step`-th
// PE from `first`. Each holder has at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct All {
    pub(super) job: JobId,
    pub(super) id: CollectionId,
    len: u64,
    first: u32,
    step: u32,
    holders: u32,
}

impl All {
    /// `len` members over every `step`-th PE of `pes`.
    pub(super) fn new(job: JobId, id: CollectionId, len: u64, pes: Range<u32>, step: u32) -> Self {
        let holders = len.min((pes.end - pes.start).div_ceil(step).into()) as u32;
        Self { job, id, len, first: pes.start, step, holders }
    }

    #[inline]
    pub(super) fn member(&self, index: u64) -> One {
        let holder = match index.checked_mul(self.holders.into()) {
            Some(product) => product / self.len,
            None => (u128::from(index) * u128::from(self.holders) / u128::from(self.len)) as u64,
        };
        let pe = PeId(self.first + holder as u32 * self.step);
        One { job: self.job, pe, key: Key { collection: self.id, index } }
    }

    /// The indices on a holder.
    pub(super) fn indices_on(&self, pe: PeId) -> Range<u64> {
        let holder = u128::from((pe.0 - self.first) / self.step);
        let start =
            |holder: u128| (holder * u128::from(self.len)).div_ceil(self.holders.into()) as u64;
        start(holder)..start(holder + 1)
    }

    /// The processes that have holders.
    pub(super) fn processes(&self, topology: Topology) -> Range<u32> {
        let Some(last) = self.holders.checked_sub(1) else { return 0..0 };
        let process = |holder| topology.process_of(PeId(self.first + holder * self.step)).0;
        process(0)..process(last) + 1
    }

    /// The holders in a process, in order.
    pub(super) fn holders_in(
        &self,
        topology: Topology,
        process: ProcessId,
    ) -> impl ExactSizeIterator<Item = PeId> + use<> {
        let (pes, Self { first, step, holders, .. }) = (topology.pes_of(process), *self);
        let holder = |pe: u32| holders.min(pe.saturating_sub(first).div_ceil(step));
        (holder(pes.start)..holder(pes.end)).map(move |holder| PeId(first + holder * step))
    }

    /// The holder that speaks for one of [`processes`](Self::processes).
    pub(super) fn leader(&self, topology: Topology, process: ProcessId) -> PeId {
        self.holders_in(topology, process).next().expect("the process has a holder")
    }
}

/// The address of one member of a collection of `C`.
#[inline]
#[track_caller]
pub fn at<C: Chare>(all: &All, index: impl Integer) -> One {
    match u64::try_from(index.widen()) {
        Ok(index) if index < all.len => all.member(index),
        _ => panic!("there is no {}[{}]: the collection has {}", C::NAME, index.widen(), all.len),
    }
}

/// Either kind of address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see the two types")]
pub enum Target {
    One(One),
    All(All),
}

/// [`One`] or [`All`]: what a proxy addresses.
pub trait Destination: Copy + Into<Target> {}

impl Destination for One {}
impl Destination for All {}

impl From<One> for Target {
    #[inline]
    fn from(one: One) -> Self {
        Self::One(one)
    }
}

impl From<All> for Target {
    #[inline]
    fn from(all: All) -> Self {
        Self::All(all)
    }
}

/// Forgets which kind of address this is.
#[inline]
pub fn target(to: &impl Destination) -> Target {
    (*to).into()
}

/// Declares a proxy type: an address that knows, by its type, the chare's entries.
#[doc(hidden)]
#[macro_export]
macro_rules! __proxy {
    ($(#[$attribute:meta])* $name:ident = $default:ty) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive($crate::__private::serde::Serialize, $crate::__private::serde::Deserialize)]
        #[serde(crate = "::charmeuse::__private::serde", transparent)]
        pub struct $name<To = $default>(To);

        impl<To: $crate::Destination> ::core::convert::From<To> for $name<To> {
            #[inline]
            fn from(address: To) -> Self {
                Self(address)
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ID: CollectionId = CollectionId { creator: PeId(0), serial: 1 };

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn holders_have_balanced_blocks_that_cover_the_indices(
            (processes, per_process) in (1..6_u32, 1..5_u32),
            (a, b) in (0..20_u32, 0..20_u32),
            len in prop_oneof![0..40_u64, any::<u64>()],
        ) {
            let topology = Topology { processes, per_process };
            let (a, b) = (a % topology.pes(), b % topology.pes());
            let all = All::new(JobId(0), ID, len, a.min(b)..a.max(b) + 1, 1);
            let mut next = 0;
            for process in 0..processes {
                let holders = all.holders_in(topology, ProcessId(process));
                prop_assert_eq!(holders.len() > 0, all.processes(topology).contains(&process));
                for pe in holders {
                    let Range { start, end } = all.indices_on(pe);
                    prop_assert_eq!(topology.process_of(pe), ProcessId(process));
                    prop_assert_eq!((start, all.member(start).pe, all.member(end - 1).pe), (next, pe, pe));
                    prop_assert!((end - start).abs_diff(len / u64::from(all.holders)) <= 1);
                    next = end;
                }
            }
            prop_assert_eq!(next, len);
        }
    }
}
