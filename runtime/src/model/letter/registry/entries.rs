//! A program's entries, for messages and callbacks that do not carry their entry's type.

use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::membership::{refusal, refuse};
use crate::model::call::any_message::{AnyEntry, Inheritable};
use crate::model::letter::options::Options;
use crate::model::letter::type_hash::TypeHash;
use crate::model::place::address::Target;
use crate::model::place::rebase::rebased;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(crate) struct EntryId(u32);

rebased!(EntryId, |rebase, id| rebase.renumber(&mut id.0));

/// Sends a callback's value to its entry.
pub(crate) type Invoker<T> = fn(Target, Options, T);

struct Listed {
    entry: &'static AnyEntry,
    /// An [`Invoker`], if it can be a callback.
    invoker: Option<Box<dyn Any + Send + Sync>>,
}

#[derive(Default)]
pub(crate) struct Entries {
    list: Vec<Listed>,
    ids: FxHashMap<TypeId, EntryId>,
    /// By a base's entry and a derived chare, the entry that runs.
    heirs: FxHashMap<(Inheritable, TypeHash), &'static AnyEntry>,
}

impl Entries {
    pub(super) fn add(&mut self, entry: &'static AnyEntry) {
        self.ids.entry(entry.marker).or_insert_with(|| {
            let id = EntryId(self.list.len().try_into().expect("under 2^32 entries"));
            self.list.push(Listed { entry, invoker: None });
            id
        });
    }

    pub(super) fn add_invoker(&mut self, entry: &AnyEntry, invoker: Box<dyn Any + Send + Sync>) {
        let EntryId(id) = self.id_of(entry);
        self.list[id as usize].invoker = Some(invoker);
    }

    pub(super) fn add_heir(&mut self, base: Inheritable, derived: &'static AnyEntry) {
        self.heirs.insert((base, (derived.chare)()), derived);
    }

    #[inline]
    pub(super) fn find(&self, entry: &AnyEntry) -> Option<EntryId> {
        self.ids.get(&entry.marker).copied()
    }

    pub(crate) fn id_of(&self, entry: &AnyEntry) -> EntryId {
        self.find(entry).unwrap_or_else(|| refuse(entry))
    }

    /// In the order of their numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static AnyEntry> {
        self.list.iter().map(|listed| listed.entry)
    }

    pub(crate) fn get(&self, EntryId(id): EntryId) -> Option<&'static AnyEntry> {
        Some(self.list.get(id as usize)?.entry)
    }

    /// What a `chare` runs for a call of `entry`: that, or what it has inherited or overridden.
    pub(crate) fn run_by(
        &self,
        chare: TypeHash,
        entry: &'static AnyEntry,
    ) -> Result<&'static AnyEntry, String> {
        if (entry.chare)() == chare { Ok(entry) } else { self.heir(chare, entry) }
    }

    fn heir(&self, chare: TypeHash, base: &AnyEntry) -> Result<&'static AnyEntry, String> {
        // Nothing creates a base, so nothing has yet checked that it is registered.
        self.find(base).ok_or_else(|| refusal(base))?;
        self.heirs.get(&(base.inheritable(), chare)).copied().ok_or_else(|| {
            format!(
                "the chare is of another type than the proxy, and has no entry for `{}`; if that \
                 is a template, instantiate it for the derived chare too",
                (base.marker_name)()
            )
        })
    }

    pub(crate) fn invoker<T: 'static>(&self, EntryId(id): EntryId) -> Option<Invoker<T>> {
        self.list.get(id as usize)?.invoker.as_ref()?.downcast_ref().copied()
    }
}

/// Equal for lists that number their entries alike, with the same parameters.
impl Hash for Entries {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.list
            .iter()
            .for_each(|listed| (listed.entry.marker, listed.entry.inheritable()).hash(state));
    }
}
