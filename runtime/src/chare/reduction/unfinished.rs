//! [`UnfinishedReductions`]: copies the reductions that are under way for a checkpoint, and puts them back.
//!
//! A restart has other trees, so all that was contributed goes to where each reduction finishes. A collection's members
//! then [skip](Reductions::skip) the reductions that they had contributed to. A section's are known by their count.
//!
//! ```text
//! any PE --Describe--> the PE that has encoded a contribution --Described--> that PE
//! ```

use std::cell::{Cell, RefCell};

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::collection::Reductions;
use super::partial::{EncodedContribution, PartialResult, PartialResults, SavedContribution};
use super::section::{MulticastKey, Sections};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::object::directory::Directory;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{Scheduler, part};

/// Names a reduction in a checkpoint.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum ReductionName {
    Collection { id: CollectionId, number: u64 },
    Section { multicast: MulticastKey, number: u64, witness: ChareId, members: usize },
}

/// What one PE had of one reduction. A checkpoint stores this.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedSubtotal {
    reduction: ReductionName,
    contributions: Vec<SavedContribution>,
}

impl SavedSubtotal {
    pub(crate) fn collection(&self) -> CollectionId {
        match self.reduction {
            ReductionName::Collection { id, .. }
            | ReductionName::Section { multicast: (id, _), .. } => id,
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
        copies: RefCell<Vec<SavedSubtotal>>,
        /// How many contributions other PEs have yet to describe.
        undescribed: Cell<usize>,
    }
}

impl UnfinishedReductions {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<Description>();
    }

    /// Begins to copy all that waits here. No PE may contribute until the copies have been [taken](Self::take_copies).
    pub(crate) fn begin_copying(&self) {
        self.copies.take();
        for collection in self.directory.collections() {
            for (number, partial) in self.reductions.state(&collection).manager.partial_results() {
                self.copy(ReductionName::Collection { id: collection.id, number }, partial);
            }
        }
        for ((multicast, number), witness, partial) in self.sections.reductions.borrow().pending() {
            self.copy(
                ReductionName::Section { multicast, number, witness, members: partial.members },
                partial,
            );
        }
    }

    fn copy(&self, reduction: ReductionName, partial: &PartialResult) {
        let ((contributions, encoded), place) = (partial.save(), self.copies.borrow().len());
        if contributions.is_empty() && encoded.is_empty() {
            return;
        }
        self.copies.borrow_mut().push(SavedSubtotal { reduction, contributions });
        self.undescribed.update(|count| count + encoded.len());
        for encoded in encoded {
            self.messenger.send(
                encoded.encoder,
                Description::Describe { from: self.scheduler.me(), place, encoded },
            );
        }
    }

    pub(crate) fn has_copied(&self) -> bool {
        self.undescribed.get() == 0
    }

    pub(crate) fn take_copies(&self) -> Vec<SavedSubtotal> {
        self.copies.take()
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

    /// Puts a subtotal back on its [root](Self::root_of). Its collection had `finished` so many reductions, and begins
    /// again from number 0.
    pub(crate) fn restore(
        &self,
        SavedSubtotal { reduction, contributions }: SavedSubtotal,
        finished: u64,
    ) {
        match reduction {
            ReductionName::Collection { id, number } => {
                let (collection, value) =
                    (self.directory.collection(id), PartialResult::restored(contributions, 0));
                self.reductions.state(&collection).manager.restore(number - finished, value);
            }
            ReductionName::Section { multicast, number, witness, members } => {
                let value = PartialResult::restored(contributions, members);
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

/// The messages of the module's diagram. Each has the place of its subtotal among the asker's copies.
#[derive(Serialize, Deserialize)]
enum Description {
    Describe { from: PeId, place: usize, encoded: EncodedContribution },
    Described(usize, Option<SavedContribution>),
}

impl ActiveMessage for Description {
    type Handler = UnfinishedReductions;
    const IS_SYSTEM: bool = true;

    fn handle(self, it: &UnfinishedReductions) {
        match self {
            Self::Describe { from, place, encoded } => {
                it.messenger.send(from, Self::Described(place, it.results.save(&encoded)))
            }
            Self::Described(place, saved) => {
                it.copies.borrow_mut()[place].contributions.extend(saved);
                it.undescribed.update(|count| count - 1);
            }
        }
    }

    encoded_by_serde!();
}
