//! Moving an array element to another PE, at any time.
//!
//! 1. Its PE takes it and its bound elements out of the directory, and holds their messages.
//! 2. Transfers that have met a post finish, and the data of those that have not comes here.
//! 3. They are [packed](pack), with all that waits in them.
//! 4. Once that PE's earlier insertions are done, their home is told, and holds their messages from
//!    then on. When it has answered, they go.
//! 5. The new PE unpacks them, and tells the home as if they had been constructed there.
//! 6. The old PE [replays](replay) the broadcasts that they have missed on the way.
//!
//! A bound element that is inserted meanwhile is never constructed on the old PE, as it might be
//! unable to move. It goes ahead to the new PE, and is constructed there right after the arrival. The
//! move then cannot wait for insertions in step 4, so the new PE's outbox waits for them instead.
//!
//! A reduction needs nothing more: it counts its members by a checksum, wherever they are.

mod arrival;
pub(crate) mod departure;
mod migratable;
pub(crate) mod pack;
mod passage;
pub(crate) mod portable;
pub(crate) mod replay;
pub(crate) mod tape;

use std::cell::{Cell, RefCell};

pub(crate) use arrival::{Arrival, Cargo, install};
pub use migratable::{Migratable, MigrateError, Restart};
pub(crate) use passage::Passage;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::buffer::Task;
use crate::model::letter::type_hash::TypeHash;
use crate::model::pe::Pe;
use crate::model::place::series::Series;
use crate::provider::PeId;

/// Names the move of one family from one PE.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MoveId {
    from: PeId,
    serial: u64,
}

/// One end of an element's way to a PE, by a move or by its insertion.
#[derive(Clone, Copy)]
pub(crate) enum Transit {
    Begun,
    Ended,
}

/// How many transits of elements that use `at_sync` have begun and ended on some PEs.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transits {
    pub(crate) begun: u64,
    pub(crate) ended: u64,
}

/// What an element takes along for the load balancer.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Mobility {
    /// By `set_migratable(false)`.
    pub(crate) is_fixed: bool,
    pub(crate) sync: AtSync,
    /// Since the last step: seconds that were measured, and what the element has said instead.
    pub(crate) measured: f64,
    pub(crate) given: Option<f64>,
}

impl Mobility {
    pub(crate) fn is_at_sync(self) -> bool {
        self.sync != AtSync::Working
    }
}

/// How far an element is on the way to a step of the balancer.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum AtSync {
    #[default]
    Working,
    Waiting,
    /// The step under way knows of it, as it does not of one that was inserted too late.
    Counted,
}

/// One PE's state.
#[derive(Default)]
pub(crate) struct Moves {
    departures: RefCell<FxHashMap<MoveId, departure::Departure>>,
    departures_begun: Cell<u64>,
    /// For each move to this PE that an insertion has joined, whichever of the two has come first.
    pending_joins: RefCell<FxHashMap<MoveId, Task>>,
    /// How many moves have been asked for, and begin as soon as the running task is over.
    pub(crate) deferred: Cell<usize>,
    /// The balancer's steps that have ended here. An element never arrives from a later one.
    pub(crate) steps: Series,
    /// How many elements here have called `at_sync`.
    pub(crate) at_sync: Cell<usize>,
    pub(crate) transits: Cell<Transits>,
    /// The balancer wants to hear when elements come and go.
    pub(crate) is_watched: Cell<bool>,
    /// Several elements are having a hook, and so none may leave yet.
    is_in_hooks: Cell<bool>,
}

impl Moves {
    /// Counts an element that has come, or with -1 one that has gone.
    pub(crate) fn count(&self, pe: &Pe, mobility: Mobility, change: isize) {
        self.at_sync
            .update(|count| count.wrapping_add_signed(change * isize::from(mobility.is_at_sync())));
        self.is_watched.update(|was| was || mobility.is_at_sync());
        self.note_change(pe);
    }

    /// Counts a transit for the balancer, if elements of this type use `at_sync`.
    pub(crate) fn count_transit(&self, pe: &Pe, chare: TypeHash, transit: Transit) {
        if pe.program.registry.portable(chare).is_some_and(|it| it.uses_at_sync) {
            self.transits.update(|Transits { begun, ended }| match transit {
                Transit::Begun => Transits { begun: begun + 1, ended },
                Transit::Ended => Transits { begun, ended: ended + 1 },
            });
        }
    }

    /// Has `insertion` run right after the arrival of the move that it has joined.
    pub(crate) fn meet_arrival(&self, pe: &Pe, id: MoveId, insertion: Task) {
        let arrival = self.pending_joins.borrow_mut().insert(id, insertion);
        arrival.into_iter().for_each(|arrival| pe.scheduler.enqueue(arrival));
    }

    /// Has the balancer look at the elements again, if it waits for them.
    pub(crate) fn note_change(&self, pe: &Pe) {
        if self.is_watched.get() {
            pe.service.on_members_changed(pe);
        }
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        (self.departures.take(), self.pending_joins.take(), self.steps.take_leftovers())
    }
}
