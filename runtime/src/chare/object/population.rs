//! What the load balancer needs to know of the elements on a PE, which they keep up to date as they come and go.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::collection::Descriptor;
use crate::scheduler::{EventCount, Scheduler, Subscription, part};

/// What an element takes along for the load balancer. Checkpoints hold it, so it must stay as it is.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BalancingState {
    /// The element has called `set_migratable(false)`.
    pub(crate) is_fixed: bool,
    pub(crate) sync: AtSync,
    /// The seconds that were measured since the last step, and what the element has said instead.
    pub(crate) measured: f64,
    pub(crate) given: Option<f64>,
}

impl BalancingState {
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
    /// The element waits, and the step under way has counted it. A later one waits for the next step.
    Counted,
}

/// How many migrations and insertions, of elements that use `at_sync`, have begun and ended on some PEs.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transits {
    pub(crate) begun: u64,
    pub(crate) ended: u64,
}

part! {
    /// The part of a PE that counts its elements for the load balancer.
    pub(crate) struct Population {
        uses(scheduler: Scheduler);
        /// How many elements here use `at_sync`, and how many of those have called it.
        participants: Cell<usize>,
        pub(crate) at_sync: Cell<usize>,
        /// How many arrays of such elements this PE has opened, and how many of those have their first elements.
        pub(crate) arrays_opened: Cell<u64>,
        pub(crate) arrays_filled: Cell<u64>,
        pub(crate) transits: Cell<Transits>,
        /// The balancer's steps that have ended here. An element never arrives from a later one.
        pub(crate) steps: EventCount,
        /// The balancer waits for the other elements, though none here has called `at_sync`.
        pub(crate) is_watched: Cell<bool>,
        /// Wakes the balancer, while it waits, when an element has come or gone.
        pub(crate) changed: Subscription,
    }
}

impl Population {
    /// Counts an element that has come, or with -1 one that has gone.
    pub(crate) fn count(&self, element: BalancingState, change: isize) {
        self.at_sync
            .update(|count| count.wrapping_add_signed(change * isize::from(element.is_at_sync())));
        self.note_change();
    }

    /// Counts a member that has entered the directory, or with -1 one that has left it.
    #[inline]
    pub(super) fn count_participant(&self, of: &Descriptor, change: isize) {
        if of.uses_at_sync {
            self.participants.update(|count| count.wrapping_add_signed(change));
        }
    }

    /// Whether every element here that uses `at_sync` has called it, and no array waits for `done_inserting`.
    pub(crate) fn is_at_sync(&self) -> bool {
        self.at_sync.get() >= self.participants.get() && self.arrays_filled == self.arrays_opened
    }

    /// Has the balancer look at the elements again, if it waits for them.
    pub(crate) fn note_change(&self) {
        if self.at_sync.get() > 0 || self.is_watched.get() {
            self.changed.notify(&self.scheduler);
        }
    }
}
