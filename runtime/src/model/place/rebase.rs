//! Reading the addresses in a checkpoint as those of the job that restarts from it.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::address::{CollectionId, JobId, Key};
use super::layout::Layout;
use crate::buffer::Scoped;
use crate::model::letter::registry::entries::EntryId;
use crate::provider::PeId;

pub(crate) struct Rebase {
    pub(crate) job: JobId,
    pub(crate) pes: u32,
    pub(crate) layouts: FxHashMap<CollectionId, Layout>,
    /// By their old numbers, with the names of those that the program no longer has.
    pub(crate) entries: Vec<Result<EntryId, String>>,
    pub(crate) missing: Cell<Option<String>>,
}

thread_local!(static CURRENT: Scoped<Rebase> = const { Scoped::new() });

impl Rebase {
    /// Applies to all that `work` deserialises.
    pub(crate) fn apply<T>(&self, work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        let outcome = Scoped::lend(&CURRENT, self, work);
        match self.missing.take() {
            Some(entry) => Err(format!("it refers to {entry}, which the program does not have")),
            None => outcome,
        }
    }

    pub(crate) fn renumber(&self, old: u32, entry: &mut EntryId) {
        match self.entries.get(old as usize) {
            Some(Ok(new)) => *entry = *new,
            Some(Err(name)) => self.missing.set(Some(format!("the entry `{name}`"))),
            None => self.missing.set(Some(format!("entry {old}"))),
        }
    }

    /// A value that has been deserialised, as `change` leaves it during a restart.
    #[inline]
    pub(crate) fn adjust<T>(mut value: T, change: impl FnOnce(&Self, &mut T)) -> T {
        Scoped::with(&CURRENT, |rebase| rebase.map(|rebase| change(rebase, &mut value)));
        value
    }

    /// A branch that is no more is looked for on PE 0, which reports it.
    pub(crate) fn home(&self, Key { collection, index }: Key) -> PeId {
        match self.layouts.get(&collection) {
            Some(layout) => layout.home(index).unwrap_or(PeId::ROOT),
            None => PeId(collection.creator.0 % self.pes),
        }
    }
}

/// Implements serde's traits for a type that derives them with `#[serde(remote = "Self")]`, with a
/// change for a restart.
macro_rules! rebased {
    ($type:ty, $change:expr) => {
        impl serde::Serialize for $type {
            #[inline]
            fn serialize<S: serde::Serializer>(
                &self,
                serializer: S,
            ) -> std::result::Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            #[inline]
            fn deserialize<D: serde::Deserializer<'de>>(
                deserializer: D,
            ) -> std::result::Result<Self, D::Error> {
                let adjust =
                    |value| $crate::model::place::rebase::Rebase::adjust::<Self>(value, $change);
                Self::deserialize(deserializer).map(adjust)
            }
        }
    };
}

pub(crate) use rebased;
