//! [`Dormancy`]: makes the arrays [dormant](crate::chare::object::dormant) that have nothing on a PE, and drops the
//! records of destroyed collections.
//!
//! A *sweep* looks only at the candidates that the directory has noted. There is one when the PE is trimmed, and whenever
//! the candidates have doubled in number, which keeps the cost for each constant.

use std::ops::ControlFlow;

use crate::chare::address::ids::CollectionId;
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::location::Locations;
use crate::chare::object::collection::{CollectionState, FreedSlot};
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::Kind;
use crate::chare::reduction::collection::Reductions;
use crate::scheduler::{PeLocal, part};

/// A number of candidates that is too small to be worth a sweep.
const FEW: usize = 32;

part! {
    /// The part of a PE that drops the records of the collections which it has no use for.
    pub(crate) struct Dormancy {
        uses(directory: Directory, locations: Locations, reductions: Reductions, broadcasts: Broadcasts);
    }
}

impl Dormancy {
    /// Has the next sweep come once the candidates have doubled in number.
    pub(crate) fn follow(directory: &Directory) {
        directory.sweep_threshold.set(FEW + 2 * directory.sweep_candidates.borrow().len());
        directory.sweep_due.subscribe(Self::task(Self::sweep));
    }

    pub(crate) fn sweep(&self) {
        let mut candidates = self.directory.sweep_candidates.take();
        candidates.retain(|&id| self.put_away(id).is_continue());
        self.directory.sweep_candidates.borrow_mut().extend(candidates);
        Self::follow(&self.directory);
    }

    /// Drops a collection's record if it can. Continues if something is under way, so that a later sweep should try again.
    fn put_away(&self, id: CollectionId) -> ControlFlow<()> {
        let collection = self.directory.collection(id);
        if collection.is_destroyed() {
            return self.drop_states(self.directory.remove_collection(collection));
        }
        if !collection.is_created() {
            return ControlFlow::Continue(());
        }
        let is_in_use = self.directory.has_members(&collection) || self.locations.tracks_any(id);
        if is_in_use || !collection.is_alive() || collection.descriptor().kind != Kind::Array {
            return ControlFlow::Break(());
        }
        let reductions = self.reductions.states.of(&collection).pack();
        let states = reductions.zip(self.broadcasts.states.of(&collection).pack());
        self.drop_states(
            states.and_then(|states| self.directory.make_dormant(collection, states.into())),
        )
    }

    fn drop_states(&self, freed: Option<FreedSlot>) -> ControlFlow<()> {
        let Some(freed) = freed else { return ControlFlow::Continue(()) };
        drop((self.reductions.states.remove(freed), self.broadcasts.states.remove(freed)));
        ControlFlow::Break(())
    }
}
