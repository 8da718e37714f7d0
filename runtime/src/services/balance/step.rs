//! [`Balancing`]: the protocol of a step of the balancer. The main PE coordinates one step at a time.
//!
//! ```text
//! any PE --Ready--> main PE                   all its elements have called `at_sync`; or else the period passes
//! main PE <--SyncGather or PeriodicGather--> every PE    the loads
//! main PE --Move--> old PEs --Moved--> main PE           once their elements have landed
//! main PE <--EndStep--> every PE                         clears the loads, and resumes the elements
//! ```
//!
//! A PE answers a `SyncGather` once all its elements wait. PEs answer at different times, so the query is repeated
//! until no element has come to a PE, left one or been inserted since the query before.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::time::Instant;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::BalancerSettings;
use super::database::{LoadDatabase, PeLoads, StepTrigger};
use super::plan::MigrationPlan;
use crate::chare::address::ids::ChareId;
use crate::chare::migration::departure::{Departures, Requester};
use crate::chare::migration::vtable::Hook;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::meter::Measure;
use crate::chare::object::population::{AtSync, Population, Transits};
use crate::chare::object::runner::Runner;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Frontier;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::MAIN_PE;

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<StepMessage>();
    handlers.add::<QueryMessage<SyncGather>>();
    handlers.add::<QueryMessage<PeriodicGather>>();
    handlers.add::<QueryMessage<EndStep>>();
}

part! {
    /// The part of a PE that takes the steps of the balancer.
    pub(crate) struct Balancing {
        uses(
            scheduler: Scheduler, messenger: Messenger, runner: Runner, external: ExternalWork,
            population: Population, directory: Directory, queries: TreeQueries,
            creations: Creations, outbox: Outbox, departures: Departures,
            loads: LoadDatabase,
        ) given(settings: BalancerSettings);
        /// How many steps for `at_sync` have ended here, and whether the main PE has been asked for the next.
        syncs: Cell<u64>,
        has_asked: Cell<bool>,
        is_check_due: Cell<bool>,
        unanswered: Cell<Option<QueryId>>,
        /// How many of the migrations that the balancer has asked of this PE are not over.
        moving: Cell<usize>,
        coordinator: RefCell<Coordinator>,
    }
}

/// The state that only the main PE uses.
#[derive(Default)]
struct Coordinator {
    /// How many steps for `at_sync` have been asked for, and the creations that came before the requests.
    syncs: u64,
    creations: Frontier,
    /// What the last [`SyncGather`] has found.
    turnover: Turnover,
    has_period_passed: bool,
    phase: Phase,
}

/// What the main PE is doing for the balancer.
#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// A [`PeriodicGather`] is out. Quiescence does not wait for that, so neither may a step for `at_sync`.
    Polling,
    /// A step is gathering its loads, or is ending.
    Stepping,
    /// A step's migrations are under way, on so many `pes`.
    Moving { trigger: StepTrigger, began: Instant, pes: usize, report: Option<String> },
}

impl Balancing {
    /// Has the balancer look at the elements whenever they change.
    pub(crate) fn follow(population: &Population) {
        population.changed.subscribe(Self::task(|this| {
            Self::follow(&this.population);
            this.check_soon();
        }));
    }

    /// On the main PE, sets the timer for the next periodic step, if the job has any.
    pub(crate) fn start_period(&self) {
        let period = self.settings.balancer.and(self.settings.period);
        let Some(end) = period.and_then(|period| self.scheduler.now().checked_add(period)) else {
            return;
        };
        let pass = Self::task(|this| {
            this.coordinator.borrow_mut().has_period_passed = true;
            this.begin_step();
        });
        self.scheduler.set_own_timer(end, pass);
    }

    /// Queues a check of whether all elements here have called `at_sync`. It runs after this PE's insertions.
    fn check_soon(&self) {
        if !self.is_check_due.replace(true) {
            self.scheduler
                .enqueue_system(Self::task(|this| this.outbox.after_insertions(this, Self::check)));
        }
    }

    fn check(&self) {
        self.is_check_due.set(false);
        // An element may have created an array, and called `at_sync`, since this check was queued.
        if self.outbox.has_queued_creations() {
            return self.check_soon();
        }
        let waiting = self.population.at_sync.get();
        self.population.is_watched.set(waiting > 0 || self.unanswered.get().is_some());
        if !self.population.is_at_sync() {
            return;
        }
        if let Some(query) = self.unanswered.take() {
            self.has_asked.set(true);
            self.directory.visit(|chare| {
                if chare.record().balancing().is_at_sync() {
                    chare.record().update_balancing(|it| it.sync = AtSync::Counted);
                }
            });
            let answer = SyncAnswer {
                turnover: Turnover {
                    transits: self.population.transits.get(),
                    arrays: self.population.arrays_opened.get(),
                },
                creations: self.creations.frontier(),
                loads: self.pe_loads(StepTrigger::AtSync),
            };
            self.queries.answer::<SyncGather>(query, answer);
        } else if waiting > 0 && !self.has_asked.replace(true) {
            let (syncs, creations) = (self.syncs.get() + 1, self.creations.frontier());
            self.messenger.send(MAIN_PE, StepMessage::Ready { syncs, creations });
        }
    }

    fn pe_loads(&self, trigger: StepTrigger) -> Vec<PeLoads> {
        Vec::from_iter(
            (self.settings.measure != Measure::Nothing).then(|| self.loads.take(trigger)),
        )
    }

    /// Begins a step on the main PE, if one is due and none is under way.
    fn begin_step(&self) {
        let mut coordinator = self.coordinator.borrow_mut();
        let (is_asked, creations) =
            (coordinator.syncs > self.syncs.get(), coordinator.creations.clone());
        match coordinator.phase {
            Phase::Idle | Phase::Polling if is_asked => {
                coordinator.phase = Phase::Stepping;
                drop(coordinator);
                self.queries.ask_all(SyncGather { creations, is_repeat: false });
            }
            Phase::Idle if coordinator.has_period_passed => {
                (coordinator.phase, coordinator.has_period_passed) = (Phase::Polling, false);
                drop(coordinator);
                self.queries.ask_all(PeriodicGather);
            }
            _ => {}
        }
    }

    /// Runs the balancer, and tells each PE which of its elements are to leave.
    fn decide(&self, trigger: StepTrigger, all_loads: Vec<PeLoads>) {
        let began = self.scheduler.now();
        let plan = self.settings.balancer.map(|balancer| MigrationPlan::new(balancer, all_loads));
        let MigrationPlan { moves, report } = match plan.transpose() {
            Ok(plan) => plan.unwrap_or_default(),
            Err(cause) => return self.scheduler.fail(cause),
        };
        let pes = moves.len() + 1;
        self.coordinator.borrow_mut().phase = Phase::Moving { trigger, began, pes, report };
        for (from, moves) in moves {
            self.messenger.send(from, StepMessage::Move(trigger, moves));
        }
        self.on_pe_moved();
    }

    /// Counts one migration from this PE as over, whether or not it was made.
    fn on_moved(&self) {
        self.moving.update(|count| count - 1);
        if self.moving.get() == 0 {
            self.messenger.send(MAIN_PE, StepMessage::Moved);
        }
    }

    /// On the main PE, counts one PE's migrations as over. The last ends the step.
    fn on_pe_moved(&self) {
        let mut coordinator = self.coordinator.borrow_mut();
        let Phase::Moving { trigger, began, ref mut pes, ref report } = coordinator.phase else {
            unreachable!("moves are a step's")
        };
        *pes -= 1;
        if *pes > 0 {
            return;
        }
        // The report comes before the elements are resumed, as they may end the job.
        if let Some(report) = report.as_ref().filter(|_| !self.settings.is_quiet) {
            let number = self.population.steps.get() + 1;
            let cost = (self.scheduler.now() - began).as_secs_f64() * 1e3;
            let line = format!("charmeuse: balancing step {number}: {report} in {cost:.3} ms\n");
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        coordinator.phase = Phase::Stepping;
        drop(coordinator);
        self.queries.ask_all(EndStep(trigger));
    }

    fn end_here(&self, trigger: StepTrigger) {
        self.runner.meter.clear();
        let (is_sync, mut waiting) = (trigger == StepTrigger::AtSync, Vec::new());
        self.directory.visit(|chare| {
            let record = chare.record();
            // An element that waits for a step for `at_sync` keeps its load for that step.
            let syncs =
                || record.collection.as_ref().is_some_and(|it| it.descriptor().uses_at_sync);
            let keeps_load = record.balancing().sync == AtSync::Waiting || (!is_sync && syncs());
            if record.extras_if_any().is_some() && !keeps_load {
                waiting.extend(record.balancing().is_at_sync().then_some(record.id));
                record.update_balancing(|it| {
                    (it.measured, it.given, it.sync) = (0.0, None, AtSync::Working)
                });
            }
        });
        if is_sync {
            self.syncs.update(|count| count + 1);
            self.has_asked.set(false);
            self.population.at_sync.update(|count| count - waiting.len());
            self.population.is_watched.set(self.population.at_sync.get() > 0);
            self.population.note_change();
        }
        self.population.steps.advance(&self.scheduler);
        self.departures.run_hooks(&waiting, Hook::Resume);
    }

    fn finish_step(&self, trigger: StepTrigger) {
        self.coordinator.borrow_mut().phase = Phase::Idle;
        if trigger == StepTrigger::Period {
            self.start_period();
        }
        self.begin_step();
    }
}

/// What the main PE and another tell each other of a step, as in the module's diagram.
#[derive(Serialize, Deserialize)]
enum StepMessage {
    Ready { syncs: u64, creations: Frontier },
    Move(StepTrigger, Vec<(ChareId, PeId)>),
    Moved,
}

impl ActiveMessage for StepMessage {
    type Handler = Balancing;
    const IS_SYSTEM: bool = true;

    fn handle(self, it: &Balancing) {
        match self {
            Self::Ready { syncs, creations } => {
                let mut coordinator = it.coordinator.borrow_mut();
                coordinator.syncs = coordinator.syncs.max(syncs);
                coordinator.creations.merge(&creations);
                drop(coordinator);
                it.begin_step();
            }
            Self::Move(trigger, moves) => {
                it.moving.set(moves.len());
                for (element, to) in moves {
                    if it.loads.is_movable(element, trigger) {
                        let requester = Requester::Balancer(Balancing::task(Balancing::on_moved));
                        it.departures.begin(element, to, requester)
                    } else {
                        it.on_moved()
                    }
                }
            }
            Self::Moved => it.on_pe_moved(),
        }
    }

    encoded_by_serde!();
}

/// Asks each PE for its loads, once all its elements have called `at_sync`.
#[derive(Clone, Serialize, Deserialize)]
struct SyncGather {
    /// A PE answers only after these creations. Otherwise it could miss an array whose elements are waiting.
    creations: Frontier,
    is_repeat: bool,
}

/// Counts that grow whenever some PEs gain or lose an element that uses `at_sync`, other than by its
/// destruction.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Turnover {
    transits: Transits,
    /// How many arrays of such elements each PE has constructed, summed over the PEs.
    arrays: u64,
}

/// The answer of some PEs to a [`SyncGather`].
#[derive(Clone, Serialize, Deserialize)]
struct SyncAnswer {
    turnover: Turnover,
    /// The creations that those PEs know of.
    creations: Frontier,
    loads: Vec<PeLoads>,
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
            it.decide(StepTrigger::AtSync, loads);
        } else {
            it.queries.ask_all(Self { creations, is_repeat: true });
        }
    }
}

/// Asks each PE for its loads at once. It does not count as work, so that a stall is still detected.
#[derive(Clone, Serialize, Deserialize)]
struct PeriodicGather;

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
        if all.iter().all(PeLoads::is_idle) {
            return it.finish_step(StepTrigger::Period);
        }
        it.coordinator.borrow_mut().phase = Phase::Stepping;
        // The decision runs as work, so that no quiescence is found in the middle of the step.
        let decide = Balancing::bind(|it| it.decide(StepTrigger::Period, all));
        it.scheduler.enqueue_system(Balancing::task(|it| it.external.admit(decide)));
    }
}

/// Has each PE clear its loads, and resume the elements that have waited for the step.
#[derive(Clone, Serialize, Deserialize)]
struct EndStep(StepTrigger);

impl Query for EndStep {
    type Handler = Balancing;

    type Answer = ();

    fn ask(self, it: &Balancing, query: QueryId) {
        it.scheduler.enqueue_system(Balancing::task(move |it| {
            it.end_here(self.0);
            it.queries.answer::<Self>(query, ());
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, it: &Balancing, (): ()) {
        it.finish_step(self.0);
    }
}
