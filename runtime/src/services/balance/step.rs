//! A step of the balancer. PE 0 takes one at a time.
//!
//! 1. A PE whose elements have all called `at_sync` tells PE 0, or the period has passed.
//! 2. A wave gathers the loads. For `at_sync`, a PE answers once all its elements wait.
//!    PEs answer at different times, so the wave is repeated until no element has come to a PE, left
//!    one or been inserted since the wave before.
//! 3. PE 0 runs the balancer, and tells the PEs that lose elements. Each says when they have landed.
//! 4. A second wave clears the loads, and resumes the elements.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::survey::{LoadDatabase, Survey};
use super::{Balancer, Settings};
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
    handlers.add::<Notice>();
    handlers.add::<QueryMessage<SyncGather>>();
    handlers.add::<QueryMessage<PeriodicGather>>();
    handlers.add::<QueryMessage<End>>();
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Occasion {
    AtSync,
    Period,
}

part! {
/// The part of a PE that takes the steps of the balancer.
pub(crate) struct Balancing {
uses(scheduler: Scheduler, messenger: Messenger, runner: Runner, external: ExternalWork, population: Population, directory: Directory,
queries: TreeQueries, creations: Creations, outbox: Outbox, reductions: Reductions, departures: Departures, loads: LoadDatabase) given(settings: Settings);
    /// The steps for `at_sync` that have ended here, and whether PE 0 has been asked for the next.
    syncs: Cell<u64>,
    has_asked: Cell<bool>,
    is_check_due: Cell<bool>,
    unanswered: Cell<Option<QueryId>>,
    /// The moves from here that are not over.
    moving: Cell<usize>,
    root: RefCell<Root>,
}
}

/// PE 0's own.
#[derive(Default)]
struct Root {
    /// How many steps for `at_sync` have been asked for, and after how many of the job's creations.
    syncs: u64,
    creations: Frontier,
    /// What the last wave for `at_sync` has found.
    turnover: Turnover,
    has_period_passed: bool,
    activity: Activity,
    step: Option<Step>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    None,
    /// A [`PeriodicGather`] is out. As that is no work, a step for `at_sync` must not wait for it.
    Polling,
    Stepping,
}

struct Step {
    occasion: Occasion,
    began: Instant,
    /// The PEs that have moves under way.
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

    pub(crate) fn start_period(&self) {
        let period = self.settings.balancer.and(self.settings.period);
        let Some(end) = period.and_then(|period| self.scheduler.now().checked_add(period)) else {
            return;
        };
        let pass = Self::task(|this| {
            this.root.borrow_mut().has_period_passed = true;
            this.begin_step();
        });
        self.scheduler.set_own_timer(end, pass);
    }

    /// Looks, once no entry runs, whether all elements here have called `at_sync`.
    pub(crate) fn check_soon(&self) {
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
        if let Some(wave) = self.unanswered.take() {
            self.has_asked.set(true);
            self.directory.visit(|chare| {
                if chare.record().balancing().is_at_sync() {
                    chare.record().update_balancing(|it| it.sync = AtSync::Counted);
                }
            });
            let answer = SyncAnswer {
                turnover: Turnover { transits: self.population.transits.get(), arrays },
                creations: self.creations.frontier(),
                surveys: self.survey(Occasion::AtSync),
            };
            self.queries.answer::<SyncGather>(wave, answer);
        } else if waiting > 0 && !self.has_asked.replace(true) {
            let (syncs, creations) = (self.syncs.get() + 1, self.creations.frontier());
            self.messenger.send(MAIN_PE, Notice::Ready { syncs, creations });
        }
    }

    fn survey(&self, occasion: Occasion) -> Vec<Survey> {
        vec![
            self.settings
                .balancer
                .map_or_else(|| self.loads.blank(), |_| self.loads.take(occasion)),
        ]
    }

    /// On PE 0, if one is due and none under way.
    fn begin_step(&self) {
        let mut root = self.root.borrow_mut();
        let (is_asked, creations) = (root.syncs > self.syncs.get(), root.creations.clone());
        let activity = root.activity;
        root.activity = match activity {
            Activity::None | Activity::Polling if is_asked => Activity::Stepping,
            Activity::None if std::mem::take(&mut root.has_period_passed) => Activity::Polling,
            _ => return,
        };
        drop(root);
        if is_asked {
            self.queries.ask_all(SyncGather { creations, is_repeat: false })
        } else {
            self.queries.ask_all(PeriodicGather)
        }
    }

    fn decide(&self, occasion: Occasion, surveys: Vec<Survey>) {
        let began = self.scheduler.now();
        let plan = self.settings.balancer.map(|balancer| Plan::new(balancer, surveys)).transpose();
        let Plan { moves, report } = match plan {
            Ok(plan) => plan.unwrap_or_default(),
            Err(cause) => return self.scheduler.fail(cause),
        };
        self.root.borrow_mut().step =
            Some(Step { occasion, began, moving: moves.len() + 1, report });
        moves
            .into_iter()
            .for_each(|(from, moves)| self.messenger.send(from, Notice::Move(occasion, moves)));
        self.on_pe_moved();
    }

    pub(crate) fn on_moved(&self) {
        self.moving.update(|count| count - 1);
        if self.moving.get() == 0 {
            self.messenger.send(MAIN_PE, Notice::Moved);
        }
    }

    fn on_pe_moved(&self) {
        let mut root = self.root.borrow_mut();
        root.step.as_mut().expect("moves are a step's").moving -= 1;
        let Some(Step { occasion, began, report, .. }) = root.step.take_if(|it| it.moving == 0)
        else {
            return;
        };
        drop(root);
        // Before the elements go on, as they may end the job.
        if let Some(report) = report.filter(|_| !self.settings.is_quiet) {
            let (number, cost) =
                (self.population.steps.get() + 1, (self.scheduler.now() - began).as_secs_f64());
            let line =
                format!("charmeuse: balancing step {number}: {report} in {:.3} ms\n", cost * 1e3);
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        self.queries.ask_all(End(occasion));
    }

    fn end_here(&self, occasion: Occasion) {
        self.runner.meter.clear();
        let (is_sync, mut waiting) = (occasion == Occasion::AtSync, Vec::new());
        self.directory.visit(|chare| {
            let record = chare.record();
            // An element that waits for its own step keeps its load for that.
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

    fn finish_step(&self, occasion: Occasion) {
        self.root.borrow_mut().activity = Activity::None;
        if occasion == Occasion::Period {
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

#[derive(Default)]
struct Plan {
    /// By the PE that they leave.
    moves: BTreeMap<PeId, Vec<(ChareId, PeId)>>,
    report: Option<String>,
}

impl Plan {
    fn new(balancer: &dyn Balancer, surveys: Vec<Survey>) -> Result<Self, String> {
        let (loads, keys) = Survey::combine(surveys);
        let (name, old, new) = (balancer.name(), loads.places(), balancer.place(&loads));
        if new.len() != old.len() {
            return Err(format!(
                "the balancer `{name}` has placed {} objects of {}",
                new.len(),
                old.len()
            ));
        }
        let count = loads.background().len();
        if let Some(pe) = new.iter().find(|&&pe| pe >= count) {
            return Err(format!(
                "the balancer `{name}` has chosen PE {pe}, but the job has {count}"
            ));
        }
        let (mut moves, mut moved) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for ((&from, &to), key) in
            old.iter().zip(&new).zip(keys).filter(|((from, to), _)| from != to)
        {
            moves.entry(PeId(from as u32)).or_default().push((key, PeId(to as u32)));
            moved += 1;
        }
        let (before, after, all) = (loads.imbalance(&old), loads.imbalance(&new), old.len());
        let report = format!("imbalance {before:.3} -> {after:.3}, {name} moved {moved} of {all}");
        Ok(Self { moves, report: Some(report) })
    }
}

#[derive(Serialize, Deserialize)]
enum Notice {
    Ready { syncs: u64, creations: Frontier },
    Move(Occasion, Vec<(ChareId, PeId)>),
    Moved,
}

impl ActiveMessage for Notice {
    type Handler = Balancing;

    fn handle(self, it: &Balancing) {
        match self {
            Self::Ready { syncs, creations } => {
                let mut root = it.root.borrow_mut();
                root.syncs = root.syncs.max(syncs);
                root.creations.merge(&creations);
                drop(root);
                it.begin_step();
            }
            Self::Move(occasion, moves) => {
                it.moving.set(moves.len());
                for (key, to) in moves {
                    if it.loads.is_movable(key, occasion) {
                        it.departures.begin(
                            key,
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

#[derive(Clone, Serialize, Deserialize)]
struct SyncGather {
    /// A PE must know the arrays of those who wait, lest it think that it has no part in them.
    creations: Frontier,
    is_repeat: bool,
}

/// Counts that grow whenever some PEs gain or lose an element that uses `at_sync`, other than by its
/// destruction.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Turnover {
    transits: Transits,
    /// The arrays of such elements that each of the PEs has created, summed.
    arrays: u64,
}

/// What some PEs say once all their elements wait in `at_sync`.
#[derive(Clone, Serialize, Deserialize)]
struct SyncAnswer {
    turnover: Turnover,
    /// How many of the job's creations cover those that the PEs have asked for.
    creations: Frontier,
    surveys: Vec<Survey>,
}

impl Query for SyncGather {
    type Handler = Balancing;

    type Answer = SyncAnswer;

    fn ask(self, it: &Balancing, wave: QueryId) {
        it.creations.after(&self.creations, it, move |it| {
            it.unanswered.set(Some(wave));
            it.check_soon();
        });
    }

    fn merge(all: &mut SyncAnswer, more: SyncAnswer) {
        let Turnover { transits, arrays } = &mut all.turnover;
        transits.begun += more.turnover.transits.begun;
        transits.ended += more.turnover.transits.ended;
        *arrays += more.turnover.arrays;
        all.creations.merge(&more.creations);
        all.surveys.extend(more.surveys);
    }

    fn conclude(self, it: &Balancing, SyncAnswer { turnover, creations, surveys }: SyncAnswer) {
        let before = std::mem::replace(&mut it.root.borrow_mut().turnover, turnover);
        let is_settled = turnover == before
            && turnover.transits.begun == turnover.transits.ended
            // A repeat has waited for all that elements created before they called `at_sync`.
            && (self.is_repeat || self.creations.includes(&creations));
        if is_settled {
            it.decide(Occasion::AtSync, surveys);
        } else {
            it.queries.ask_all(Self { creations, is_repeat: true });
        }
    }
}

/// It is no work, so that a job which has stalled is still found to have.
#[derive(Clone, Serialize, Deserialize)]
struct PeriodicGather;

impl Query for PeriodicGather {
    type Handler = Balancing;

    type Answer = Vec<Survey>;
    const IS_WORK: bool = false;

    fn ask(self, it: &Balancing, wave: QueryId) {
        it.queries.answer::<Self>(wave, it.survey(Occasion::Period));
    }

    fn merge(all: &mut Vec<Survey>, more: Vec<Survey>) {
        all.extend(more);
    }

    fn conclude(self, it: &Balancing, all: Vec<Survey>) {
        if it.root.borrow().activity != Activity::Polling {
            return it.start_period();
        }
        if all.iter().all(Survey::is_idle) {
            return it.finish_step(Occasion::Period);
        }
        it.root.borrow_mut().activity = Activity::Stepping;
        // As work, so that no quiescence is found in the middle of it.
        let decide = Balancing::bind(|it| it.decide(Occasion::Period, all));
        it.scheduler.enqueue(Balancing::task(|it| it.external.admit(decide)));
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct End(Occasion);

impl Query for End {
    type Handler = Balancing;

    type Answer = ();

    fn ask(self, it: &Balancing, wave: QueryId) {
        it.scheduler.enqueue(Balancing::task(move |it| {
            it.end_here(self.0);
            it.queries.answer::<Self>(wave, ());
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, it: &Balancing, (): ()) {
        it.finish_step(self.0);
    }
}
