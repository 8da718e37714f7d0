//! What proxies and callbacks hold. All of it can be sent, and saved in a checkpoint.
//!
//! None of it says how a collection is spread over the PEs, which each PE knows by itself.

use std::hash::{Hash, Hasher};

use charmeuse_net::PeId;
use serde::{Deserialize, Deserializer, Serialize};

use super::ids::{ChareId, CollectionId};
use super::layout::{IndexSpace, Layout};
use super::rebase::{Rebase, rebased};
use crate::world::World;

/// In an address, says that the sender has to find out where the chare's home is.
pub(crate) const UNKNOWN_PE: PeId = PeId(u32::MAX);

/// Tells one job's proxies from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct JobId(#[serde(with = "postcard::fixint::le")] pub(crate) u32);

rebased!(JobId, |rebase, job| job.0 = rebase.job);

impl JobId {
    #[inline]
    pub(crate) fn of(world: &World) -> Self {
        Self(world.job())
    }

    /// Panics if a proxy for `chare` has outlived its job, as one that is stored or deserialised can.
    #[inline]
    pub(crate) fn check(self, world: &World, chare: &str) {
        assert!(
            self == Self::of(world),
            "this proxy or callback for {chare} belongs to another job"
        );
    }
}

/// The number of an entry in its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(crate) struct EntryId(pub(crate) u32);

rebased!(EntryId, |rebase, id| rebase.renumber(&mut id.0));

/// Marks a proxy for one chare, as in `TileProxy<One>`.
#[doc(alias = "CProxyElement")]
#[derive(Clone, Copy, Debug, Serialize)]
pub struct One {
    pub(crate) job: JobId,
    /// Where to look first, which may be wrong or [unknown](UNKNOWN_PE).
    pub(crate) hint: PeId,
    pub(crate) chare: ChareId,
}

impl<'de> Deserialize<'de> for One {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct One {
            job: JobId,
            hint: PeId,
            chare: ChareId,
        }
        let One { job, hint, chare } = One::deserialize(deserializer)?;
        Ok(Self {
            job,
            hint: Rebase::adjust(hint, |rebase, hint| {
                *hint = rebase.home(chare).unwrap_or(UNKNOWN_PE)
            }),
            chare,
        })
    }
}

/// Two addresses of one chare are equal, wherever they expect it.
impl PartialEq for One {
    fn eq(&self, other: &Self) -> bool {
        (self.job, self.chare) == (other.job, other.chare)
    }
}

impl Eq for One {}

impl Hash for One {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.job, self.chare).hash(state);
    }
}

/// Marks a proxy for a whole collection, whose methods broadcast. It is the default for arrays,
/// groups and nodegroups.
///
/// Broadcasts, multicasts and reductions travel along spanning trees in which each process has up
/// to four children. A `nocopy` or `nocopypost` array reaches each process once, however many
/// members are there.
///
/// # Which elements get a broadcast
///
/// A broadcast reaches each existing element of an array exactly once, and every PE delivers an
/// array's broadcasts in the same order. For an element that is inserted at about the same time:
///
/// | the element was inserted | it gets the broadcast |
/// |---|---|
/// | with the array, or by the broadcasting PE before the broadcast | yes |
/// | before a contribution, a quiescence or a `done_inserting` that led to the broadcast | yes |
/// | by a PE that had already sent or received the broadcast | no |
/// | at any other time | perhaps |
#[derive(Clone, Copy, Debug, Serialize)]
pub struct All {
    pub(crate) job: JobId,
    pub(crate) id: CollectionId,
    /// The indices that an array has, so that a wrong one panics where it is written. A group ignores this.
    pub(crate) indices: IndexSpace,
}

impl<'de> Deserialize<'de> for All {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct All {
            job: JobId,
            id: CollectionId,
            indices: IndexSpace,
        }
        if Rebase::is_reading_version_1() {
            let (job, id, Layout { indices, .. }) = Deserialize::deserialize(deserializer)?;
            return Ok(Self { job, id, indices });
        }
        All::deserialize(deserializer).map(|All { job, id, indices }| Self { job, id, indices })
    }
}

impl PartialEq for All {
    fn eq(&self, other: &Self) -> bool {
        (self.job, self.id) == (other.job, other.id)
    }
}

impl Eq for All {}

impl Hash for All {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.job, self.id).hash(state);
    }
}

/// What a callback can invoke an entry of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see `One`, `All` and `SectionId`")]
pub enum Target {
    One(One),
    All(JobId, CollectionId),
    Section(SectionId),
}

/// Names a section whose list of members a PE keeps, since a callback has no room for that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SectionId {
    pub(crate) job: JobId,
    pub(crate) collection: CollectionId,
    pub(crate) members_hash: u64,
    /// The PE that has made the callback. The list is on that PE, modulo the number that the job has now.
    pub(crate) origin: PeId,
}

/// Two names of one section are equal, wherever its list is kept.
impl PartialEq for SectionId {
    fn eq(&self, other: &Self) -> bool {
        (self.job, self.collection, self.members_hash)
            == (other.job, other.collection, other.members_hash)
    }
}

impl Eq for SectionId {}
