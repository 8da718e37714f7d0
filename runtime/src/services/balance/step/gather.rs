//! The queries that bring the main PE the loads, one for each way in which a step begins.
//!
//! A PE answers a [`SyncGather`] once all its elements wait. PEs answer at different times, so the query is repeated
//! until no element has come to a PE, left one or been inserted since the query before.

use serde::{Deserialize, Serialize};

use super::{Balancing, Phase, SyncProgress};
use crate::chare::object::population::Transits;
use crate::chare::ordering::tree_query::{Query, QueryId};
use crate::protocol::creation::Frontier;
use crate::scheduler::PeLocal;
use crate::services::balance::balancer::Procedure;
use crate::services::balance::database::{PeLoads, StepTrigger};

/// Asks each PE for its loads, once all its elements have called `at_sync`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SyncGather {
    /// A PE answers only after these creations. Otherwise it could miss an array whose elements are waiting.
    pub(super) creations: Frontier,
    pub(super) is_repeat: bool,
}

/// Counts that grow whenever some PEs gain or lose an element that uses `at_sync`, other than by its
/// destruction.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Turnover {
    pub(super) transits: Transits,
    /// How many arrays of such elements each PE has constructed, summed over the PEs.
    pub(super) arrays: u64,
}

/// The answer of some PEs to a [`SyncGather`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SyncAnswer {
    pub(super) turnover: Turnover,
    /// The creations that those PEs know of.
    pub(super) creations: Frontier,
    pub(super) loads: Vec<PeLoads>,
}

impl Query for SyncGather {
    type Handler = Balancing;

    type Answer = SyncAnswer;

    fn ask(self, it: &Balancing, query: QueryId) {
        it.creations.after(&self.creations, it, move |it| {
            it.unanswered.set(Some(query));
            it.check_soon();
        });
    }

    fn merge(all: &mut SyncAnswer, more: SyncAnswer) {
        let Turnover { transits, arrays } = &mut all.turnover;
        transits.begun += more.turnover.transits.begun;
        transits.ended += more.turnover.transits.ended;
        *arrays += more.turnover.arrays;
        all.creations.merge(&more.creations);
        all.loads.extend(more.loads);
    }

    fn conclude(self, it: &Balancing, SyncAnswer { turnover, creations, loads }: SyncAnswer) {
        let before = std::mem::replace(&mut it.coordinator.borrow_mut().turnover, turnover);
        let is_settled = turnover == before
            && turnover.transits.begun == turnover.transits.ended
            // A repeated query has waited for all that elements created before they called `at_sync`.
            && (self.is_repeat || self.creations.includes(&creations));
        if is_settled {
            it.coordinator.borrow_mut().sync = SyncProgress::Gathered(loads);
            it.begin_step();
        } else {
            it.queries.ask_all(Self { creations, is_repeat: true });
        }
    }
}

/// Asks each PE for its loads at once. It does not count as work, so that a stall is still detected.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PeriodicGather;

impl Query for PeriodicGather {
    type Handler = Balancing;

    type Answer = Vec<PeLoads>;
    const IS_WORK: bool = false;

    fn ask(self, it: &Balancing, query: QueryId) {
        it.queries.answer::<Self>(query, it.pe_loads(StepTrigger::Period));
    }

    fn merge(all: &mut Vec<PeLoads>, more: Vec<PeLoads>) {
        all.extend(more);
    }

    fn conclude(self, it: &Balancing, all: Vec<PeLoads>) {
        if !matches!(it.coordinator.borrow().phase, Phase::Polling) {
            return it.start_period();
        }
        // A step is work, so one in a job that does nothing would keep its stall from being found.
        let is_idle = |loads: &PeLoads| match it.settings.needs.procedure {
            Procedure::WhenWorthwhile => !loads.has_run_entries,
            Procedure::Central | Procedure::ByQuotas => loads.movable == 0.0,
        };
        if all.iter().all(is_idle) {
            return it.finish_step(StepTrigger::Period);
        }
        it.coordinator.borrow_mut().phase = Phase::Stepping;
        // The decision runs as work, so that no quiescence is found in the middle of the step.
        let decide = Balancing::bind(|it| it.decide(StepTrigger::Period, all));
        it.scheduler.enqueue_system(Balancing::task(|it| it.external.admit(decide)));
    }
}

/// Asks each PE for its loads at once, for a step that the program has asked for.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RequestedGather;

impl Query for RequestedGather {
    type Handler = Balancing;

    type Answer = Vec<PeLoads>;

    fn ask(self, it: &Balancing, query: QueryId) {
        it.queries.answer::<Self>(query, it.pe_loads(StepTrigger::Request));
    }

    fn merge(all: &mut Vec<PeLoads>, more: Vec<PeLoads>) {
        all.extend(more);
    }

    fn conclude(self, it: &Balancing, all: Vec<PeLoads>) {
        it.decide(StepTrigger::Request, all);
    }
}
