//! Reading the addresses in a checkpoint as those of the job that restarts from it.

use std::cell::Cell;
use std::sync::Arc;

use charmeuse_memory::Scoped;
use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize};

use super::ids::{ChareId, CollectionId};
use super::layout::Layout;
use crate::encoding::PackError;

/// How the addresses of a saved job map to this one's. It has plain numbers for the job and the
/// entries, because their own types would be rebased whenever it is deserialised during a restart.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rebase {
    pub(crate) job: u32,
    pub(crate) pes: u32,
    pub(crate) layouts: FxHashMap<CollectionId, Layout>,
    /// The new number of each entry by its old one, or why it has none.
    pub(crate) entries: Vec<Result<u32, String>>,
    /// Whether the values are laid out as in version 1 of the checkpoint format.
    pub(crate) is_version_1: bool,
}

/// A [`Rebase`] that is being applied.
struct Applied {
    rebase: Arc<Rebase>,
    /// Why an entry that a value refers to has no new number.
    missing: Cell<Option<String>>,
}

thread_local!(static CURRENT: Scoped<Applied> = const { Scoped::new() });

impl Rebase {
    /// Applies to all that `work` deserialises.
    pub(crate) fn apply<T>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T, PackError>,
    ) -> Result<T, PackError> {
        let applied = Applied { rebase: self.clone(), missing: Cell::new(None) };
        let outcome = Scoped::lend(&CURRENT, &applied, work);
        applied.missing.take().map_or(outcome, |cause| Err(cause.into()))
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        Scoped::with(&CURRENT, |applied| applied.map(|it| it.rebase.clone()))
    }

    /// This rebase after `earlier`, for a value that has been through two restarts unread.
    pub(crate) fn after(&self, earlier: &Self) -> Self {
        let entries = earlier.entries.iter().map(|entry| self.new_number(entry.clone()?)).collect();
        Self { layouts: self.layouts.clone(), entries, is_version_1: earlier.is_version_1, ..*self }
    }

    fn new_number(&self, entry: u32) -> Result<u32, String> {
        let unknown = || Err(format!("it refers to entry {entry}, which was never declared"));
        self.entries.get(entry as usize).cloned().unwrap_or_else(unknown)
    }

    /// Gives an entry its new number. If it has none, [`apply`](Self::apply) fails.
    pub(crate) fn renumber(&self, entry: &mut u32) {
        match self.new_number(*entry) {
            Ok(new) => *entry = new,
            Err(cause) => _ = Scoped::with(&CURRENT, |it| it.map(|it| it.missing.set(Some(cause)))),
        }
    }

    /// A value that has been deserialised, as `change` leaves it during a restart.
    #[inline]
    pub(crate) fn adjust<T>(mut value: T, change: impl FnOnce(&Self, &mut T)) -> T {
        Scoped::with(&CURRENT, |applied| applied.map(|it| change(&it.rebase, &mut value)));
        value
    }

    /// The home of a chare in this job, unless a custom map decides that or it is a branch that is no more.
    pub(crate) fn home(&self, ChareId { collection, index }: ChareId) -> Option<PeId> {
        match self.layouts.get(&collection) {
            Some(layout) => layout.home(index),
            None => Some(PeId(collection.creator.0 % self.pes)),
        }
    }

    /// Whether what is being deserialised is laid out as in version 1 of the checkpoint format.
    #[inline]
    pub(crate) fn is_reading_version_1() -> bool {
        Scoped::with(&CURRENT, |applied| applied.is_some_and(|it| it.rebase.is_version_1))
    }
}

/// Deserialises a list of the runtime's own records, and leaves out those that refer to an entry which
/// the program no longer has. Such a record is of no more use, and must not stop a restart.
pub(crate) fn without_obsolete<'de, D, T, List>(deserializer: D) -> Result<List, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
    List: FromIterator<T> + IntoIterator<Item = T>,
{
    struct Record<T>(Option<T>);

    impl<'de, T: Deserialize<'de>> Deserialize<'de> for Record<T> {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let swap = |new| Scoped::with(&CURRENT, |it| it.and_then(|it| it.missing.replace(new)));
            let (earlier, record) = (swap(None), T::deserialize(deserializer)?);
            Ok(Self(swap(earlier).is_none().then_some(record)))
        }
    }

    Ok(Vec::<Record<T>>::deserialize(deserializer)?.into_iter().filter_map(|it| it.0).collect())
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
                    |value| $crate::chare::address::rebase::Rebase::adjust::<Self>(value, $change);
                Self::deserialize(deserializer).map(adjust)
            }
        }
    };
}

pub(crate) use rebased;
