//! [`OpenCollectives`]: the reductions and the `at_sync` that have begun anywhere in the job.
//!
//! A member cannot see that others have contributed. So a report takes two rounds: the first gathers this, and
//! in the second each PE compares its own chares with it.

use std::collections::{BTreeMap, BTreeSet};

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::CollectionId;
use crate::chare::address::target::{EntryId, Target};
use crate::chare::object::section_handle::MulticastId;

/// All PEs are told of this many reductions over sections at most. The oldest are kept, as a stall spreads from those.
const MOST_SECTIONS: usize = 1 << 16;

/// Something that cannot finish until all its members have made a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Collective {
    Reduction(CollectionId, u64),
    /// All reductions that follow multicasts to this entry count as one.
    Section(EntryId),
    AtSync,
}

/// The entry that a reduction's result is for, unless its callback is of another kind.
pub(super) type Recipient = Option<(Target, EntryId)>;

/// For a stall's report: the reductions and the balancing step that have begun and not finished.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct OpenCollectives {
    /// For each collection, how many of its reductions have begun, and who began the last.
    begun: BTreeMap<CollectionId, (u64, Option<String>)>,
    reductions: BTreeMap<Collective, Recipient>,
    /// The reductions over sections, by the multicast's serial number and sender, and their own number.
    sections: BTreeMap<(u64, PeId, u64), (EntryId, Recipient)>,
    /// If any element has called `at_sync`, the lines of the `when`s that such elements wait in.
    pub(super) at_sync: Option<BTreeSet<String>>,
}

impl OpenCollectives {
    pub(super) fn note_begun(&mut self, collection: CollectionId, count: u64, by: Option<String>) {
        if count > 0 {
            let known = self.begun.entry(collection).or_default();
            *known = std::mem::take(known).max((count, by));
        }
    }

    pub(super) fn note_reduction(&mut self, reduction: Collective, recipient: Recipient) {
        let known = self.reductions.entry(reduction).or_default();
        *known = known.or(recipient);
    }

    pub(super) fn note_section(&mut self, id: MulticastId, number: u64, recipient: Recipient) {
        self.add_sections([((id.serial, id.sender, number), (id.entry, recipient))]);
    }

    fn add_sections(
        &mut self,
        more: impl IntoIterator<Item = ((u64, PeId, u64), (EntryId, Recipient))>,
    ) {
        self.sections.extend(more);
        while self.sections.len() > MOST_SECTIONS {
            self.sections.pop_last();
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.begun.into_iter().for_each(|(id, (count, by))| self.note_begun(id, count, by));
        other.reductions.into_iter().for_each(|(it, recipient)| self.note_reduction(it, recipient));
        self.add_sections(other.sections);
        if let Some(whens) = other.at_sync {
            self.at_sync.get_or_insert_default().extend(whens);
        }
    }

    pub(super) fn has_begun(&self, collection: CollectionId, number: u64) -> bool {
        self.begun.get(&collection).is_some_and(|(count, _)| number < *count)
    }

    /// A member that has contributed to all the reductions of a collection that have begun.
    pub(super) fn contributor(&self, collection: CollectionId) -> Option<&str> {
        self.begun.get(&collection)?.1.as_deref()
    }

    pub(super) fn recipient(&self, reduction: Collective) -> Recipient {
        *self.reductions.get(&reduction)?
    }

    /// The recipient of a reduction over a section, if that has begun.
    pub(super) fn section(&self, id: MulticastId, number: u64) -> Option<Recipient> {
        self.sections.get(&(id.serial, id.sender, number)).map(|it| it.1)
    }

    /// Each reduction that will call an entry, with that entry. A collection's come in their order.
    pub(super) fn recipients(&self) -> impl Iterator<Item = (Collective, (Target, EntryId))> {
        let sections = self.sections.values().map(|&(entry, to)| (Collective::Section(entry), to));
        let reductions = self.reductions.iter().map(|(&reduction, &to)| (reduction, to));
        reductions.chain(sections).filter_map(|(collective, to)| Some((collective, to?)))
    }
}
