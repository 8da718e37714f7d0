//! Finding out when a new bound array has all its elements.
//!
//! Each home constructs its elements, but sends one whose bound elements are on another PE there. Until
//! all of those exist the array is *incomplete*, and every PE holds back its broadcasts and the
//! broadcasts that were sent after its creation.
//!
//! ```text
//! root --Completion--> each home
//! root <--answer------ each home: the elements that I sent away are constructed
//! root --Completion, as a header--> each PE: deliver the broadcasts
//! ```

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::chare::address::ids::CollectionId;
use crate::chare::object::collection::Collection;
use crate::chare::object::directory::Directory;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::tree_broadcast::{Broadcast, broadcast};
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::matching::Header;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::Reach;

/// What one home has sent away of one new array.
#[derive(Default)]
struct SentAway {
    /// How many of the elements are not known to be constructed.
    unconstructed: usize,
    unanswered: Option<QueryId>,
}

part! {
    /// The part of a PE that waits for the elements of new bound arrays which it has sent to other PEs.
    pub(crate) struct BoundArrays {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, queries: TreeQueries);
        sent_away: RefCell<FxHashMap<CollectionId, SentAway>>,
    }
}

impl BoundArrays {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<ConstructedAway>();
        handlers.add::<QueryMessage<Completion>>();
        handlers.add::<Broadcast<Completion>>();
    }

    pub(super) fn count_sent_away(&self, array: CollectionId) {
        self.update(array, |it| it.unconstructed += 1);
    }

    /// Follows the construction of this PE's share of a bound array.
    pub(super) fn on_constructed(&self, array: &Collection) {
        let tree = array.descriptor().layout.tree(array.id);
        if tree.root == self.scheduler.me() {
            self.queries.ask(tree, Completion(array.id));
        }
    }

    /// Makes a change, and answers the root if that has asked and nothing is missing.
    fn update(&self, array: CollectionId, change: impl FnOnce(&mut SentAway)) {
        let mut state = self.sent_away.borrow_mut().remove(&array).unwrap_or_default();
        change(&mut state);
        match state {
            SentAway { unconstructed: 0, unanswered: Some(id) } => {
                self.queries.answer::<Completion>(id, ())
            }
            _ => _ = self.sent_away.borrow_mut().insert(array, state),
        }
    }
}

/// Tells a home that an element which it has sent away has been constructed.
#[derive(Serialize, Deserialize)]
pub(super) struct ConstructedAway(pub(super) CollectionId);

impl ActiveMessage for ConstructedAway {
    type Handler = BoundArrays;
    const IS_SYSTEM: bool = true;

    fn handle(self, arrays: &BoundArrays) {
        arrays.update(self.0, |it| it.unconstructed = it.unconstructed.saturating_sub(1));
    }

    encoded_by_serde!();
}

/// Asks each home whether an array is complete, and then tells each PE that it is.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Completion(CollectionId);

impl Query for Completion {
    type Handler = BoundArrays;
    type Answer = ();

    fn ask(self, arrays: &BoundArrays, id: QueryId) {
        let answer =
            BoundArrays::task(move |arrays| arrays.update(self.0, |it| it.unanswered = Some(id)));
        arrays.directory.when_created(self.0, answer);
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, arrays: &BoundArrays, (): ()) {
        broadcast(&arrays.messenger, Reach::Pes, self, ());
    }
}

impl Header<()> for Completion {
    type Handler = BoundArrays;
    const IS_SYSTEM: bool = true;

    fn handle(self, arrays: &BoundArrays, (): ()) {
        // A PE that is no home has not been asked, and so may not have created the array yet.
        let complete = Creations::task(move |creations| creations.set_complete(self.0));
        arrays.directory.when_created(self.0, complete);
    }
}
