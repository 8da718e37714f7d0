//! [`UnfinishedReductions`]: copies the reductions that are under way for a checkpoint, and puts them back.
//!
//! A restart has other trees, so the subtotals of each reduction are gathered and combined into one, which then goes to where
//! that reduction finishes. A collection's members [skip](Reductions::skip) the reductions that they had contributed to. A section's
//! reduction goes by the count of the members that had.
//!
//! ```text
//! main PE --Combine--> a PE that knows the reduction's types --Combined--> main PE
//! ```

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::collection::Reductions;
use super::partial::{PartialCopy, PartialResult, PartialResults, SavedContribution};
use super::section::{MulticastKey, Sections};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::object::directory::Directory;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::Merge;
use crate::scheduler::{Scheduler, part};
use crate::world::MAIN_PE;

/// Names a reduction in a checkpoint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum ReductionName {
    Collection { id: CollectionId, number: u64 },
    Section { multicast: MulticastKey, number: u64 },
}

/// A copy of what one PE has of one reduction.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SubtotalCopy {
    reduction: ReductionName,
    /// A member that has contributed, if this is a section's.
    witness: Option<ChareId>,
    value: PartialCopy,
}

/// All that had been contributed to one reduction. A checkpoint stores this.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedSubtotal {
    reduction: ReductionName,
    /// For a section, a member that had contributed, and how many had.
    witness: Option<ChareId>,
    members: usize,
    value: SavedContribution,
}

impl SavedSubtotal {
    pub(crate) fn collection(&self) -> CollectionId {
        self.reduction.collection()
    }
}

impl SubtotalCopy {
    pub(crate) fn collection(&self) -> CollectionId {
        self.reduction.collection()
    }
}

impl ReductionName {
    fn collection(self) -> CollectionId {
        match self {
            Self::Collection { id, .. } | Self::Section { multicast: (id, _), .. } => id,
        }
    }
}

part! {
    /// The part of a PE that saves and restores its share of the reductions that are under way.
    pub(crate) struct UnfinishedReductions {
        uses(
            scheduler: Scheduler, messenger: Messenger, directory: Directory, results: PartialResults,
            reductions: Reductions, sections: Sections,
        );
        /// On the main PE, the subtotals that have been combined, and how many have yet to be.
        saved: RefCell<Vec<SavedSubtotal>>,
        outstanding: Cell<usize>,
    }
}

impl UnfinishedReductions {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<CombineMessage>();
    }

    /// Copies all that waits on this PE.
    pub(crate) fn copy(&self) -> Vec<SubtotalCopy> {
        let mut all = Vec::new();
        let mut add = |reduction, witness, partial: &PartialResult| {
            all.extend(self.results.copy(partial).map(|value| SubtotalCopy {
                reduction,
                witness,
                value,
            }));
        };
        for collection in self.directory.collections() {
            for (number, partial) in self.reductions.state(&collection).manager.partial_results() {
                add(ReductionName::Collection { id: collection.id, number }, None, partial);
            }
        }
        for ((multicast, number), witness, partial) in self.sections.reductions.borrow().pending() {
            add(ReductionName::Section { multicast, number }, Some(witness), partial);
        }
        all
    }

    /// On the main PE, begins to combine the copies of all PEs into one subtotal for each reduction.
    pub(crate) fn combine(&self, copies: Vec<SubtotalCopy>) {
        let mut all = BTreeMap::new();
        for copy in copies {
            match all.entry(copy.reduction) {
                Entry::Vacant(room) => _ = room.insert(copy),
                Entry::Occupied(earlier) => earlier.into_mut().value.merge(copy.value),
            }
        }
        self.outstanding.set(all.len());
        for copy in all.into_values() {
            self.messenger
                .send(copy.value.decoder().unwrap_or(MAIN_PE), CombineMessage::Combine(copy));
        }
    }

    pub(crate) fn has_combined(&self) -> bool {
        self.outstanding.get() == 0
    }

    pub(crate) fn take_saved(&self) -> Vec<SavedSubtotal> {
        self.saved.take()
    }

    /// How many reductions each collection has finished whose root is this PE.
    pub(crate) fn finished(&self) -> Vec<(CollectionId, u64)> {
        let (all, me) = (self.directory.collections(), self.scheduler.me());
        let rooted = all.iter().filter(|it| it.is_created() && it.is_alive());
        let rooted = rooted.filter(|it| it.descriptor().layout.root(it.id) == me);
        rooted.map(|it| (it.id, self.reductions.state(it).manager.finished())).collect()
    }

    /// The PE on which a saved reduction finishes in this job.
    pub(crate) fn root_of(&self, saved: &SavedSubtotal) -> PeId {
        match saved.reduction {
            ReductionName::Collection { id, .. } => {
                self.directory.collection(id).descriptor().layout.root(id)
            }
            ReductionName::Section { multicast: (_, id), .. } => {
                PeId(id.sender.0 % self.scheduler.world.pe_count())
            }
        }
    }

    /// Puts a subtotal back on its [root](Self::root_of). `finished` is how many reductions its collection had
    /// finished. Their numbers now begin again at 0.
    pub(crate) fn restore(
        &self,
        SavedSubtotal { reduction, witness, members, value }: SavedSubtotal,
        finished: u64,
    ) {
        let value = PartialResult::restored(value, members);
        match reduction {
            ReductionName::Collection { id, number } => {
                self.reductions
                    .state(&self.directory.collection(id))
                    .manager
                    .restore(number - finished, value);
            }
            ReductionName::Section { multicast, number } => {
                let witness = witness.expect("a section's subtotal has one");
                self.sections.reductions.borrow_mut().restore(
                    (multicast, number),
                    witness,
                    members,
                    value,
                );
            }
        }
    }
}

/// The messages of the module's diagram.
#[derive(Serialize, Deserialize)]
enum CombineMessage {
    Combine(SubtotalCopy),
    Combined(Option<SavedSubtotal>),
}

impl ActiveMessage for CombineMessage {
    type Handler = UnfinishedReductions;
    const IS_SYSTEM: bool = true;

    fn handle(self, it: &UnfinishedReductions) {
        match self {
            Self::Combine(SubtotalCopy { reduction, witness, value }) => {
                let (members, value) = (value.members, it.results.save(value));
                let saved = value.map(|value| SavedSubtotal { reduction, witness, members, value });
                it.messenger.send(MAIN_PE, Self::Combined(saved));
            }
            Self::Combined(saved) => {
                it.saved.borrow_mut().extend(saved);
                it.outstanding.update(|count| count - 1);
            }
        }
    }

    encoded_by_serde!();
}
