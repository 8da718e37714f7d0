//! [`Balancing`]: the protocol of a step of the balancer. The main PE coordinates one step at a time.
//!
//! ```text
//! any PE --Ready--> main PE                   all its elements have called `at_sync`; or else a request
//!                                             comes, or the period passes
//! main PE <--a Gather--> every PE             the loads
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

use super::auto::{CostModel, Verdict};
use super::balancer::Procedure;
use super::database::{Detail, LoadDatabase, PeLoads, StepTrigger};
use super::plan::{MigrationPlan, Orders, PlacementError, Shipment, Summary};
use super::{BalancerSettings, tree};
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
use crate::chare::waiting::callback::Callback;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Frontier;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::MAIN_PE;

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<StepMessage>();
    handlers.add::<QueryMessage<SyncGather>>();
    handlers.add::<QueryMessage<PeriodicGather>>();
    handlers.add::<QueryMessage<RequestedGather>>();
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
        /// What this PE has chosen to give away by its quotas.
        chosen: RefCell<Vec<Shipment>>,
        /// Entries are being timed. A simulation has no idle times to go by instead.
        is_timing: Cell<bool> = {
            let is_timing = settings.needs.procedure != Procedure::WhenWorthwhile || scheduler.process().is_simulated();
            runner.want_metering(is_timing);
            is_timing.into()
        },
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
    sync: SyncProgress,
    has_period_passed: bool,
    /// The callbacks of the requests for a step that has not begun, and of those for the step under way.
    requests: Vec<Callback<()>>,
    served: Vec<Callback<()>>,
    costs: CostModel,
    phase: Phase,
}

/// How far the loads for the next step for `at_sync` are. Steps on request go on meanwhile, since an element may wait for one
/// before it calls `at_sync`.
#[derive(Default)]
enum SyncProgress {
    #[default]
    NotAsked,
    Gathering,
    Gathered(Vec<PeLoads>),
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
    Moving { end: EndStep, began: Instant, pes: usize, summary: Option<Summary> },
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
        let needs = self.settings.needs;
        let detail = match needs.procedure {
            _ if !self.is_timing.get() => Detail::Nothing,
            Procedure::ByQuotas => Detail::Total,
            Procedure::Central | Procedure::WhenWorthwhile => {
                Detail::Objects { with_sizes: needs.sizes }
            }
        };
        Vec::from_iter(
            (needs.measure != Measure::Nothing).then(|| self.loads.take(trigger, detail)),
        )
    }

    /// On the main PE, whether a request for a step has yet to be answered.
    pub(crate) fn has_requests(&self) -> bool {
        let Coordinator { requests, served, .. } = &*self.coordinator.borrow();
        !requests.is_empty() || !served.is_empty()
    }

    /// Asks the main PE for a step, and for `done` when that is over.
    pub(super) fn request(&self, done: Callback<()>) {
        self.outbox.after_insertions(self, move |this| {
            this.messenger.send(MAIN_PE, StepMessage::Request(done))
        });
    }

    /// Begins a step on the main PE, if one is due and none is under way.
    fn begin_step(&self) {
        let mut coordinator = self.coordinator.borrow_mut();
        let (is_asked, creations) =
            (coordinator.syncs > self.syncs.get(), coordinator.creations.clone());
        if matches!(coordinator.phase, Phase::Stepping | Phase::Moving { .. }) {
            return;
        }
        match std::mem::take(&mut coordinator.sync) {
            SyncProgress::Gathered(loads) => {
                coordinator.phase = Phase::Stepping;
                drop(coordinator);
                return self.decide(StepTrigger::AtSync, loads);
            }
            SyncProgress::NotAsked if is_asked => {
                (coordinator.phase, coordinator.sync) = (Phase::Idle, SyncProgress::Gathering);
                drop(coordinator);
                self.queries.ask_all(SyncGather { creations, is_repeat: false });
                return self.begin_step();
            }
            unchanged => coordinator.sync = unchanged,
        }
        match coordinator.phase {
            _ if !coordinator.requests.is_empty() => {
                coordinator.phase = Phase::Stepping;
                coordinator.served = std::mem::take(&mut coordinator.requests);
                drop(coordinator);
                self.queries.ask_all(RequestedGather);
            }
            Phase::Idle if coordinator.has_period_passed && !is_asked => {
                (coordinator.phase, coordinator.has_period_passed) = (Phase::Polling, false);
                drop(coordinator);
                self.queries.ask_all(PeriodicGather);
            }
            _ => {}
        }
    }

    /// Runs the balancer, unless it is [`Auto`](super::Auto) and sees no need. Also tells whether entries are to be timed
    /// after this step.
    fn plan(&self, mut all: Vec<PeLoads>) -> Result<(MigrationPlan, bool), PlacementError> {
        let Some(balancer) = self.settings.balancer else { return Ok(Default::default()) };
        if !all.iter().all(|it| it.is_timed) {
            let busy = Vec::from_iter(all.iter().map(|it| it.busy));
            return Ok((
                MigrationPlan::default(),
                self.coordinator.borrow_mut().costs.calls_for_timing(&busy),
            ));
        }
        let plan = MigrationPlan::new(balancer, &mut all)?;
        let (Some(summary), Procedure::WhenWorthwhile) = (&plan.summary, balancer.procedure())
        else {
            return Ok((plan, true));
        };
        let ((part, load), is_simulated) =
            (summary.gain(), self.scheduler.process().is_simulated());
        // A load that an element has set need not be in seconds.
        let time =
            if is_simulated { load } else { all.iter().map(|it| it.busy).fold(0.0, f64::max) };
        let verdict = self.coordinator.borrow_mut().costs.assess(summary.moved, part, time);
        let plan = if verdict == Verdict::Move { plan } else { MigrationPlan::default() };
        Ok((plan, is_simulated || verdict != Verdict::Drop))
    }

    /// Tells each PE what is to leave it.
    fn decide(&self, trigger: StepTrigger, all_loads: Vec<PeLoads>) {
        let began = self.scheduler.now();
        let (MigrationPlan { orders, summary }, is_timing) = match self.plan(all_loads) {
            Ok(plan) => plan,
            Err(cause) => return self.scheduler.fail(cause),
        };
        let (end, pes) = (EndStep { trigger, is_timing }, orders.len() + 1);
        self.coordinator.borrow_mut().phase = Phase::Moving { end, began, pes, summary };
        for (from, orders) in orders {
            self.messenger.send(from, StepMessage::Move(trigger, orders));
        }
        self.on_pe_moved(MAIN_PE, Vec::new());
    }

    fn carry_out(&self, trigger: StepTrigger, orders: Orders) {
        let moves = match orders {
            Orders::Moves(moves) => moves,
            Orders::Quotas(quotas) => {
                let (objects, _) = self.loads.objects(trigger);
                let mut chosen = tree::choose(objects.iter().map(|it| it.load), quotas);
                chosen.sort_by_key(|&(_, to)| to);
                let shipment = |same: &[(usize, usize)]| Shipment {
                    to: same[0].1,
                    count: same.len(),
                    load: same.iter().map(|it| objects[it.0].load).sum(),
                };
                self.chosen.replace(chosen.chunk_by(|a, b| a.1 == b.1).map(shipment).collect());
                chosen.into_iter().map(|(at, to)| (objects[at].id(), PeId(to as u32))).collect()
            }
        };
        // The extra count, which the last line takes back, has the main PE told even if nothing moves.
        self.moving.set(moves.len() + 1);
        for (element, to) in moves {
            if self.loads.is_movable(element, trigger) {
                self.departures.begin(element, to, Requester::Balancer(Self::task(Self::on_moved)));
            } else {
                self.on_moved();
            }
        }
        self.on_moved();
    }

    /// Counts one migration from this PE as over, whether or not it was made.
    fn on_moved(&self) {
        self.moving.update(|count| count - 1);
        if self.moving.get() == 0 {
            self.messenger
                .send(MAIN_PE, StepMessage::Moved(self.scheduler.me(), self.chosen.take()));
        }
    }

    /// On the main PE, counts one PE's migrations as over, with those that it has `chosen`. The last ends the step.
    fn on_pe_moved(&self, from: PeId, chosen: Vec<Shipment>) {
        let mut coordinator = self.coordinator.borrow_mut();
        let Coordinator { phase: Phase::Moving { end, began, pes, summary }, costs, .. } =
            &mut *coordinator
        else {
            unreachable!("moves are a step's")
        };
        if let Some(summary) = summary {
            chosen.into_iter().for_each(|shipment| summary.add(from.0 as usize, shipment));
        }
        *pes -= 1;
        if *pes > 0 {
            return;
        }
        let (end, cost) = (*end, (self.scheduler.now() - *began).as_secs_f64());
        summary.as_ref().inspect(|it| costs.note_cost(it.moved, cost));
        // The report comes before the elements are resumed, as they may end the job.
        if let Some(summary) = summary.as_ref().filter(|_| !self.settings.is_quiet) {
            let number = self.population.steps.get() + 1;
            let line =
                format!("charmeuse: balancing step {number}: {summary} in {:.3} ms\n", cost * 1e3);
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        coordinator.phase = Phase::Stepping;
        drop(coordinator);
        self.queries.ask_all(end);
    }

    fn end_here(&self, EndStep { trigger, is_timing }: EndStep) {
        self.loads.clear();
        self.is_timing.set(is_timing);
        self.runner.want_metering(is_timing);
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
        let served = std::mem::take(&mut self.coordinator.borrow_mut().served);
        served.into_iter().for_each(|done| done.send(()));
        self.begin_step();
    }
}

/// What the main PE and another tell each other of a step, as in the module's diagram.
#[derive(Serialize, Deserialize)]
enum StepMessage {
    Ready { syncs: u64, creations: Frontier },
    Request(Callback<()>),
    Move(StepTrigger, Orders),
    Moved(PeId, Vec<Shipment>),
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
            Self::Request(done) => {
                it.coordinator.borrow_mut().requests.push(done);
                it.begin_step();
            }
            Self::Move(trigger, orders) => it.carry_out(trigger, orders),
            Self::Moved(from, chosen) => it.on_pe_moved(from, chosen),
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
            it.coordinator.borrow_mut().sync = SyncProgress::Gathered(loads);
            it.begin_step();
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
struct RequestedGather;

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

/// Has each PE clear its loads, and resume the elements that have waited for the step.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct EndStep {
    trigger: StepTrigger,
    /// Whether entries are timed until the next step.
    is_timing: bool,
}

impl Query for EndStep {
    type Handler = Balancing;

    type Answer = ();

    fn ask(self, it: &Balancing, query: QueryId) {
        it.scheduler.enqueue_system(Balancing::task(move |it| {
            it.end_here(self);
            it.queries.answer::<Self>(query, ());
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, it: &Balancing, (): ()) {
        it.finish_step(self.trigger);
    }
}
