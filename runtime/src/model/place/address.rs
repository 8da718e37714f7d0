//! What proxies hold: where a chare or a collection is.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize};

use super::index::{IntoIndex, show_index};
use super::layout::Layout;
use super::rebase::{Rebase, rebased};
use crate::model::chare::Chare;
use crate::provider::PeId;
use crate::scheduler::Code;

/// Tells one job's proxies from another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct JobId(#[serde(with = "postcard::fixint::le")] pub(crate) u32);

rebased!(JobId, |rebase, job| job.0 = rebase.job);

/// Made without communication: the creator numbers its collections from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

    #[inline]
    pub(crate) fn is_singletons(self) -> bool {
        self.serial == 0
    }
}

/// Names a chare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) collection: CollectionId,
    pub(crate) index: Code,
}

/// Marks a proxy for one chare, as in `TileProxy<One>`.
#[doc(alias = "CProxyElement")]
#[derive(Clone, Copy, Debug, Serialize)]
pub struct One {
    pub(crate) job: JobId,
    /// Where to look first. For a nodegroup's branch, the first PE of its process.
    pub(crate) pe: PeId,
    pub(crate) key: Key,
}

impl<'de> Deserialize<'de> for One {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct One {
            job: JobId,
            pe: PeId,
            key: Key,
        }
        let One { job, pe, key } = One::deserialize(deserializer)?;
        Ok(Self { job, pe: Rebase::adjust(pe, |rebase, pe| *pe = rebase.home(key)), key })
    }
}

/// Two addresses of one chare are equal, wherever they expect it.
impl PartialEq for One {
    fn eq(&self, other: &Self) -> bool {
        (self.job, self.key) == (other.job, other.key)
    }
}

impl Eq for One {}

impl Hash for One {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.job, self.key).hash(state);
    }
}

/// Marks a proxy for a whole collection, whose methods broadcast. It is the default for arrays,
/// groups and nodegroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct All {
    pub(crate) job: JobId,
    pub(crate) id: CollectionId,
    pub(crate) layout: Layout,
}

impl<'de> Deserialize<'de> for All {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct All {
            job: JobId,
            id: CollectionId,
            layout: Layout,
        }
        let All { job, id, layout } = All::deserialize(deserializer)?;
        let layout =
            Rebase::adjust(layout, |rebase, it| *it = *rebase.layouts.get(&id).unwrap_or(it));
        Ok(Self { job, id, layout })
    }
}

/// The address of one member of a collection of `C`.
#[inline(always)]
#[track_caller]
pub fn at<C: Chare>(all: &All, index: impl IntoIndex<C::Index>) -> One {
    let index = match index.into_code() {
        Ok(index) => index,
        Err(mistake) => panic!("there is no {}{mistake}", C::NAME),
    };
    let Some(pe) = all.layout.home(index) else {
        out_of_range::<C>(index, all.layout.grid.extents)
    };
    One { job: all.job, pe, key: Key { collection: all.id, index } }
}

#[cold]
#[track_caller]
fn out_of_range<C: Chare>(index: Code, shape: Code) -> ! {
    let [index, shape] = [index, shape].map(show_index::<C>);
    panic!("there is no {}{index}: the collection's shape is {shape}", C::NAME)
}

/// What a callback can invoke an entry of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "see `One` and `All`")]
pub enum Target {
    One(One),
    All(JobId, CollectionId),
}
