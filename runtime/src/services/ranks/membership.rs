//! [`SplitWaiters`]: the ranks of one PE that wait in a split, so that they can share one list of members.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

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
