//! [`TypeHash`]: a type's name between processes.

use std::any::TypeId;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

/// Stands for a type in all processes of a job, as they run one executable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct TypeHash(#[serde(with = "postcard::fixint::le")] u64);

impl TypeHash {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Self {
        Self(FxBuildHasher.hash_one(TypeId::of::<T>()))
    }

    /// Enough to catch a mistake, where a header has no room for more.
    #[inline]
    pub(crate) fn short(self) -> u32 {
        self.0 as u32
    }
}
