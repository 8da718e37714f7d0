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
use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::database::{LoadDatabase, PeLoads, StepTrigger};
use super::{Balancer, BalancerSettings};
use crate::chare::address::ids::ChareId;
use crate::chare::migration::departure::{Departures, Requester};
use crate::chare::migration::vtable::Hook;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::population::{AtSync, Population, Transits};
use crate::chare::object::runner::Runner;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::reduction::collection::Reductions;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Frontier;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::wait::{ServiceWait, Waiter};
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
            creations: Creations, outbox: Outbox, reductions: Reductions, departures: Departures,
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
    state: CoordinatorState,
    step: Option<RunningStep>,
}

/// What the main PE is doing for the balancer.
#[derive(Clone, Copy, Default, PartialEq)]
enum CoordinatorState {
    #[default]
    None,
    /// A [`PeriodicGather`] is out. Quiescence does not wait for that, so neither may a step for `at_sync`.
    Polling,
    Stepping,
}

/// A step whose migrations are under way.
struct RunningStep {
    trigger: StepTrigger,
    began: Instant,
    /// How many PEs have migrations under way.
    moving: usize,
    report: Option<String>,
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
                .enqueue(Self::task(|this| this.outbox.after_insertions(this, Self::check)));
        }
    }

    fn check(&self) {
        self.is_check_due.set(false);
        // An element may have created an array, and called `at_sync`, since this check was queued.
        if self.outbox.has_queued_creations() {
            return self.check_soon();
        }
        let (mut expected, waiting) = (0, self.population.at_sync.get());
        let (mut is_inserted, mut arrays) = (true, 0);
        for array in self.directory.collections().iter().filter(|it| self.loads.uses_at_sync(it)) {
            let manager = &self.reductions.state(array).manager;
            expected += manager.members();
            is_inserted &= manager.is_allowed();
            arrays += 1;
        }
        self.population.is_watched.set(waiting > 0 || self.unanswered.get().is_some());
        if waiting < expected || !is_inserted {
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
                turnover: Turnover { transits: self.population.transits.get(), arrays },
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
        vec![
            self.settings.balancer.map_or_else(|| self.loads.blank(), |_| self.loads.take(trigger)),
        ]
    }

    /// Begins a step on the main PE, if one is due and none is under way.
    fn begin_step(&self) {
        let mut coordinator = self.coordinator.borrow_mut();
        let (is_asked, creations) =
            (coordinator.syncs > self.syncs.get(), coordinator.creations.clone());
        let state = coordinator.state;
        coordinator.state = match state {
            CoordinatorState::None | CoordinatorState::Polling if is_asked => {
                CoordinatorState::Stepping
            }
            CoordinatorState::None if std::mem::take(&mut coordinator.has_period_passed) => {
                CoordinatorState::Polling
            }
            _ => return,
        };
        drop(coordinator);
        if is_asked {
            self.queries.ask_all(SyncGather { creations, is_repeat: false })
        } else {
            self.queries.ask_all(PeriodicGather)
        }
    }

    /// Runs the balancer, and tells each PE which of its elements are to leave.
    fn decide(&self, trigger: StepTrigger, all_loads: Vec<PeLoads>) {
        let began = self.scheduler.now();
        let plan = self
            .settings
            .balancer
            .map(|balancer| MigrationPlan::new(balancer, all_loads))
            .transpose();
        let MigrationPlan { moves, report } = match plan {
            Ok(plan) => plan.unwrap_or_default(),
            Err(cause) => return self.scheduler.fail(cause),
        };
        self.coordinator.borrow_mut().step =
            Some(RunningStep { trigger, began, moving: moves.len() + 1, report });
        moves
            .into_iter()
            .for_each(|(from, moves)| self.messenger.send(from, StepMessage::Move(trigger, moves)));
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
        coordinator.step.as_mut().expect("moves are a step's").moving -= 1;
        let Some(RunningStep { trigger, began, report, .. }) =
            coordinator.step.take_if(|it| it.moving == 0)
        else {
            return;
        };
        drop(coordinator);
        // The report comes before the elements are resumed, as they may end the job.
        if let Some(report) = report.filter(|_| !self.settings.is_quiet) {
            let (number, cost) =
                (self.population.steps.get() + 1, (self.scheduler.now() - began).as_secs_f64());
            let line =
                format!("charmeuse: balancing step {number}: {report} in {:.3} ms\n", cost * 1e3);
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        self.queries.ask_all(EndStep(trigger));
    }

    fn end_here(&self, trigger: StepTrigger) {
        self.runner.meter.clear();
        let (is_sync, mut waiting) = (trigger == StepTrigger::AtSync, Vec::new());
        self.directory.visit(|chare| {
            let record = chare.record();
            // An element that waits for a step for `at_sync` keeps its load for that step.
            let keeps_load = match record.balancing().sync {
                AtSync::Waiting => true,
                _ => {
                    !is_sync
                        && record.collection.as_ref().is_some_and(|it| self.loads.uses_at_sync(it))
                }
            };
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
        self.coordinator.borrow_mut().state = CoordinatorState::None;
        if trigger == StepTrigger::Period {
            self.start_period();
        }
        self.begin_step();
    }

    pub(crate) fn waits(&self) -> Vec<ServiceWait> {
        let mut waits = Vec::new();
        self.directory.visit(|chare| {
            let (record, predicate) =
                (chare.record(), "`at_sync` waits for the other elements to call it");
            let wait = || ServiceWait {
                site: record.site(),
                waiter: Waiter::Receiver,
                predicate,
                detail: String::new(),
            };
            waits.extend(record.balancing().is_at_sync().then(wait));
        });
        waits
    }
}

/// The migrations that a balancer has chosen, and the line that reports them.
#[derive(Default)]
struct MigrationPlan {
    /// Each element with its destination, by the PE that it leaves.
    moves: BTreeMap<PeId, Vec<(ChareId, PeId)>>,
    report: Option<String>,
}

/// What is wrong with the places that a balancer has returned.
#[derive(Debug, thiserror::Error)]
enum PlacementError {
    #[error("the balancer `{name}` has placed {placed} objects of {count}")]
    WrongCount { name: String, placed: usize, count: usize },
    #[error("the balancer `{name}` has chosen PE {pe}, but the job has {count}")]
    NoSuchPe { name: String, pe: usize, count: usize },
}

impl MigrationPlan {
    fn new(balancer: &dyn Balancer, all_loads: Vec<PeLoads>) -> Result<Self, PlacementError> {
        let (loads, elements) = PeLoads::combine(all_loads);
        let (name, old, new) = (balancer.name(), loads.places(), balancer.place(&loads));
        if new.len() != old.len() {
            return Err(PlacementError::WrongCount {
                name: name.into(),
                placed: new.len(),
                count: old.len(),
            });
        }
        let count = loads.background().len();
        if let Some(&pe) = new.iter().find(|&&pe| pe >= count) {
            return Err(PlacementError::NoSuchPe { name: name.into(), pe, count });
        }
        let (mut moves, mut moved) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for ((&from, &to), element) in
            old.iter().zip(&new).zip(elements).filter(|((from, to), _)| from != to)
        {
            moves.entry(PeId(from as u32)).or_default().push((element, PeId(to as u32)));
            moved += 1;
        }
        let (before, after, all) = (loads.imbalance(&old), loads.imbalance(&new), old.len());
        let report = format!("imbalance {before:.3} -> {after:.3}, {name} moved {moved} of {all}");
        Ok(Self { moves, report: Some(report) })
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
                        it.departures.begin(
                            element,
                            to,
                            Requester::Balancer(Balancing::task(Balancing::on_moved)),
                        )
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
        if it.coordinator.borrow().state != CoordinatorState::Polling {
            return it.start_period();
        }
        if all.iter().all(PeLoads::is_idle) {
            return it.finish_step(StepTrigger::Period);
        }
        it.coordinator.borrow_mut().state = CoordinatorState::Stepping;
        // The decision runs as work, so that no quiescence is found in the middle of the step.
        let decide = Balancing::bind(|it| it.decide(StepTrigger::Period, all));
        it.scheduler.enqueue(Balancing::task(|it| it.external.admit(decide)));
    }
}

/// Has each PE clear its loads, and resume the elements that have waited for the step.
#[derive(Clone, Serialize, Deserialize)]
struct EndStep(StepTrigger);

impl Query for EndStep {
    type Handler = Balancing;

    type Answer = ();

    fn ask(self, it: &Balancing, query: QueryId) {
        it.scheduler.enqueue(Balancing::task(move |it| {
            it.end_here(self.0);
            it.queries.answer::<Self>(query, ());
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, it: &Balancing, (): ()) {
        it.finish_step(self.0);
    }
}
