//! What a PE measures for the load balancer.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::record::ChareRecord;
use crate::chare::address::ids::ChareId;

/// What each method counts as in a simulation, which must not depend on the clock.
const SIMULATED_SECONDS: f64 = 1e-6;

/// What the load balancer needs to have measured.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Measure {
    #[default]
    Nothing,
    Time,
    TimeAndCalls,
}

/// Measures the time that one PE's chares take, and the calls between them.
#[derive(Default)]
pub(crate) struct Meter {
    is_simulated: bool,
    /// The program has turned measuring off, or else the balancer needs no times until its next step.
    pub(super) is_forbidden: Cell<bool>,
    pub(super) is_unwanted: Cell<bool>,
    /// The seconds that have been charged to any method, so that a method is not charged for those within it.
    charged: Cell<f64>,
    /// For each method that is running, when it began and what had been charged by then.
    running: RefCell<Vec<(Instant, f64)>>,
    /// Since the last step: the seconds of singletons, and the calls from one chare to an element.
    pub(crate) background: Cell<f64>,
    pub(crate) calls: RefCell<FxHashMap<(ChareId, ChareId), u64>>,
}

impl Meter {
    pub(crate) fn new(is_simulated: bool) -> Self {
        Self { is_simulated, ..Self::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        !self.is_forbidden.get() && !self.is_unwanted.get()
    }

    pub(crate) fn start(&self) {
        self.running.borrow_mut().push((Instant::now(), self.charged.get()));
    }

    pub(crate) fn stop(&self, record: &ChareRecord) {
        let (time, charged) = self.running.borrow_mut().pop().expect("a method has started");
        let own = (time.elapsed().as_secs_f64() - (self.charged.get() - charged)).max(0.0);
        let seconds = if self.is_simulated { SIMULATED_SECONDS } else { own };
        self.charged.update(|all| all + own);
        match record.collection {
            Some(_) => record.update_balancing(|it| it.measured += seconds),
            None => self.background.update(|all| all + seconds),
        }
    }

    pub(crate) fn clear(&self) {
        self.background.set(0.0);
        self.calls.borrow_mut().clear();
    }

    pub(crate) fn count_call(&self, to: ChareId) {
        if self.is_on()
            && let Some(from) = ChareRecord::with_running(|record| {
                Some(record.filter(|it| it.collection.is_some())?.id)
            })
        {
            *self.calls.borrow_mut().entry((from, to)).or_default() += 1;
        }
    }
}
