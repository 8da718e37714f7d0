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

use serde::{Deserialize, Serialize};

use super::survey::{Survey, is_movable, uses_at_sync};
use super::{Balancer, Settings};
use crate::model::collective::wave::{self, Question, Wave, WaveId};
use crate::model::letter::registry::Registry;
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::meter::Measure;
use crate::model::moving::departure::{self, Mover};
use crate::model::moving::portable::Hook;
use crate::model::moving::{AtSync, Transits};
use crate::model::pe::Pe;
use crate::model::place::address::Key;
use crate::model::service::{Waiter, Waiting};
use crate::provider::PeId;
use crate::services::Services;

pub(crate) fn register(registry: &mut Registry) {
    registry.letter::<Notice>();
    registry.letter::<Wave<SyncGather>>();
    registry.letter::<Wave<PeriodicGather>>();
    registry.letter::<Wave<End>>();
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Occasion {
    AtSync,
    Period,
}

/// One PE's state.
#[derive(Default)]
pub(crate) struct Balancing {
    settings: Settings,
    /// The steps for `at_sync` that have ended here, and whether PE 0 has been asked for the next.
    syncs: Cell<u64>,
    has_asked: Cell<bool>,
    is_check_due: Cell<bool>,
    unanswered: Cell<Option<WaveId>>,
    /// The moves from here that are not over.
    moving: Cell<usize>,
    root: RefCell<Root>,
}

/// PE 0's own.
#[derive(Default)]
struct Root {
    /// How many steps for `at_sync` have been asked for, and after how many of the job's creations.
    syncs: u64,
    creations: u64,
    /// What the last wave for `at_sync` has found.
    population: Population,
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

fn with<R>(work: impl FnOnce(&Balancing) -> R) -> R {
    Services::with(|services| work(&services.balancing))
}

impl Balancing {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(crate) fn measures(&self) -> Measure {
        match self.settings.balancer {
            None => Measure::Nothing,
            Some(balancer) if balancer.uses_traffic() => Measure::TimeAndCalls,
            Some(_) => Measure::Time,
        }
    }

    pub(crate) fn start_period(&self, pe: &Pe) {
        let period = self.settings.balancer.and(self.settings.period);
        let Some(end) = period.and_then(|period| pe.scheduler.now().checked_add(period)) else {
            return;
        };
        let pass = |pe: &Pe| {
            pe.scheduler.end_own_timer();
            with(|it| {
                it.root.borrow_mut().has_period_passed = true;
                it.begin_step(pe);
            });
        };
        pe.scheduler.set_own_timer(end, Pe::task(pass));
    }

    /// Looks, once no entry runs, whether all elements here have called `at_sync`.
    pub(crate) fn check_soon(&self, pe: &Pe) {
        if !self.is_check_due.replace(true) {
            pe.scheduler.enqueue(Pe::task(|pe| {
                pe.outbox.after_insertions(pe, |pe| with(|it| it.check(pe)))
            }));
        }
    }

    fn check(&self, pe: &Pe) {
        self.is_check_due.set(false);
        // An element may have created an array, and called `at_sync`, since this check was queued.
        if pe.outbox.has_unnumbered_creations() {
            return self.check_soon(pe);
        }
        let (mut expected, waiting) = (0, pe.moves.at_sync.get());
        let (mut is_inserted, mut arrays) = (true, 0);
        for array in pe.directory.collections().iter().filter(|it| uses_at_sync(pe, it)) {
            let gathering = array.gathering.borrow();
            expected += gathering.members();
            is_inserted &= gathering.is_allowed;
            arrays += 1;
        }
        pe.moves.is_watched.set(waiting > 0 || self.unanswered.get().is_some());
        if waiting < expected || !is_inserted {
            return;
        }
        if let Some(wave) = self.unanswered.take() {
            self.has_asked.set(true);
            pe.directory.visit(|tenant| {
                if tenant.seat().mobility().is_at_sync() {
                    tenant.seat().change_mobility(|it| it.sync = AtSync::Counted);
                }
            });
            let answer = SyncAnswer {
                population: Population { transits: pe.moves.transits.get(), arrays },
                creations: pe.outbox.creations(pe),
                surveys: self.survey(pe, Occasion::AtSync),
            };
            wave::answer::<SyncGather>(pe, wave, answer);
        } else if waiting > 0 && !self.has_asked.replace(true) {
            let (syncs, creations) = (self.syncs.get() + 1, pe.directory.creations.count());
            Notice::Ready { syncs, creations }.send(pe, crate::provider::ROOT_PE);
        }
    }

    fn survey(&self, pe: &Pe, occasion: Occasion) -> Vec<Survey> {
        vec![
            self.settings
                .balancer
                .map_or_else(|| Survey::blank(pe), |_| Survey::take(pe, occasion)),
        ]
    }

    /// On PE 0, if one is due and none under way.
    fn begin_step(&self, pe: &Pe) {
        let mut root = self.root.borrow_mut();
        let (is_asked, creations) = (root.syncs > self.syncs.get(), root.creations);
        let activity = root.activity;
        root.activity = match activity {
            Activity::None | Activity::Polling if is_asked => Activity::Stepping,
            Activity::None if std::mem::take(&mut root.has_period_passed) => Activity::Polling,
            _ => return,
        };
        drop(root);
        if is_asked {
            wave::start(pe, SyncGather { creations, is_repeat: false })
        } else {
            wave::start(pe, PeriodicGather)
        }
    }

    fn decide(&self, pe: &Pe, occasion: Occasion, surveys: Vec<Survey>) {
        let began = pe.scheduler.now();
        let plan = self.settings.balancer.map(|balancer| Plan::new(balancer, surveys)).transpose();
        let Plan { moves, report } = match plan {
            Ok(plan) => plan.unwrap_or_default(),
            Err(cause) => return pe.scheduler.fail(cause),
        };
        self.root.borrow_mut().step =
            Some(Step { occasion, began, moving: moves.len() + 1, report });
        moves.into_iter().for_each(|(from, moves)| Notice::Move(occasion, moves).send(pe, from));
        self.on_pe_moved(pe);
    }

    pub(crate) fn on_moved(&self, pe: &Pe) {
        self.moving.update(|count| count - 1);
        if self.moving.get() == 0 {
            Notice::Moved.send(pe, crate::provider::ROOT_PE);
        }
    }

    fn on_pe_moved(&self, pe: &Pe) {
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
                (pe.moves.steps.count() + 1, (pe.scheduler.now() - began).as_secs_f64());
            let line =
                format!("charmeuse: balancing step {number}: {report} in {:.3} ms\n", cost * 1e3);
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        wave::start(pe, End(occasion));
    }

    fn end_here(&self, pe: &Pe, occasion: Occasion) {
        pe.meter.clear();
        let (is_sync, mut waiting) = (occasion == Occasion::AtSync, Vec::new());
        pe.directory.visit(|tenant| {
            let seat = tenant.seat();
            // An element that waits for its own step keeps its load for that.
            let keeps_load = match seat.mobility().sync {
                AtSync::Waiting => true,
                _ => !is_sync && seat.collection.as_ref().is_some_and(|it| uses_at_sync(pe, it)),
            };
            if seat.extras_if_any().is_some() && !keeps_load {
                waiting.extend(seat.mobility().is_at_sync().then_some(seat.key));
                seat.change_mobility(|it| {
                    (it.measured, it.given, it.sync) = (0.0, None, AtSync::Working)
                });
            }
        });
        if is_sync {
            self.syncs.update(|count| count + 1);
            self.has_asked.set(false);
            pe.moves.at_sync.update(|count| count - waiting.len());
            pe.moves.is_watched.set(pe.moves.at_sync.get() > 0);
            pe.moves.note_change(pe);
        }
        pe.moves.steps.advance(pe);
        departure::run_hooks(pe, &waiting, Hook::Resume);
    }

    fn finish_step(&self, pe: &Pe, occasion: Occasion) {
        self.root.borrow_mut().activity = Activity::None;
        if occasion == Occasion::Period {
            self.start_period(pe);
        }
        self.begin_step(pe);
    }

    pub(crate) fn waits(&self, pe: &Pe) -> Vec<Waiting> {
        let mut waits = Vec::new();
        pe.directory.visit(|tenant| {
            let (seat, predicate) =
                (tenant.seat(), "`at_sync` waits for the other elements to call it");
            let wait = || Waiting {
                site: seat.site(),
                waiter: Waiter::Receiver,
                predicate,
                detail: String::new(),
            };
            waits.extend(seat.mobility().is_at_sync().then(wait));
        });
        waits
    }
}

#[derive(Default)]
struct Plan {
    /// By the PE that they leave.
    moves: BTreeMap<PeId, Vec<(Key, PeId)>>,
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
    Ready { syncs: u64, creations: u64 },
    Move(Occasion, Vec<(Key, PeId)>),
    Moved,
}

impl Letter for Notice {
    fn open(self, pe: &Pe) {
        with(|it| match self {
            Self::Ready { syncs, creations } => {
                let mut root = it.root.borrow_mut();
                (root.syncs, root.creations) =
                    (root.syncs.max(syncs), root.creations.max(creations));
                drop(root);
                it.begin_step(pe);
            }
            Self::Move(occasion, moves) => {
                it.moving.set(moves.len());
                for (key, to) in moves {
                    if is_movable(pe, key, occasion) {
                        departure::begin(pe, key, to, Mover::Balancer)
                    } else {
                        it.on_moved(pe)
                    }
                }
            }
            Self::Moved => it.on_pe_moved(pe),
        });
    }

    encoded_by_serde!();
}

#[derive(Clone, Serialize, Deserialize)]
struct SyncGather {
    /// A PE must know the arrays of those who wait, lest it think that it has no part in them.
    creations: u64,
    is_repeat: bool,
}

/// Counts that grow whenever some PEs gain or lose an element that uses `at_sync`, other than by its
/// destruction.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Population {
    transits: Transits,
    /// The arrays of such elements that each of the PEs has created, summed.
    arrays: u64,
}

/// What some PEs say once all their elements wait in `at_sync`.
#[derive(Clone, Serialize, Deserialize)]
struct SyncAnswer {
    population: Population,
    /// How many of the job's creations cover those that the PEs have asked for.
    creations: u64,
    surveys: Vec<Survey>,
}

impl Question for SyncGather {
    type Answer = SyncAnswer;
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        pe.directory.creations.after(pe, self.creations, move |pe| {
            with(|it| {
                it.unanswered.set(Some(wave));
                it.check_soon(pe);
            });
        });
    }

    fn merge(all: &mut SyncAnswer, more: SyncAnswer) {
        let Population { transits, arrays } = &mut all.population;
        transits.begun += more.population.transits.begun;
        transits.ended += more.population.transits.ended;
        *arrays += more.population.arrays;
        all.creations = all.creations.max(more.creations);
        all.surveys.extend(more.surveys);
    }

    fn conclude(self, pe: &Pe, SyncAnswer { population, creations, surveys }: SyncAnswer) {
        let before = with(|it| std::mem::replace(&mut it.root.borrow_mut().population, population));
        let is_settled = population == before
            && population.transits.begun == population.transits.ended
            // A repeat has waited for all that elements created before they called `at_sync`.
            && (self.is_repeat || creations <= self.creations);
        if is_settled {
            with(|it| it.decide(pe, Occasion::AtSync, surveys));
        } else {
            wave::start(pe, Self { creations, is_repeat: true });
        }
    }
}

/// It is no work, so that a job which has stalled is still found to have.
#[derive(Clone, Serialize, Deserialize)]
struct PeriodicGather;

impl Question for PeriodicGather {
    type Answer = Vec<Survey>;
    const IS_WORK: bool = false;

    fn ask(self, pe: &Pe, wave: WaveId) {
        wave::answer::<Self>(pe, wave, with(|it| it.survey(pe, Occasion::Period)));
    }

    fn merge(all: &mut Vec<Survey>, more: Vec<Survey>) {
        all.extend(more);
    }

    fn conclude(self, pe: &Pe, all: Vec<Survey>) {
        with(|it| {
            if it.root.borrow().activity != Activity::Polling {
                return it.start_period(pe);
            }
            if all.iter().all(Survey::is_idle) {
                return it.finish_step(pe, Occasion::Period);
            }
            it.root.borrow_mut().activity = Activity::Stepping;
            // As work, so that no quiescence is found in the middle of it.
            let decide = |pe: &Pe| with(|it| it.decide(pe, Occasion::Period, all));
            pe.scheduler.enqueue(Pe::task(|pe| pe.pause.admit(pe, decide)));
        });
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct End(Occasion);

impl Question for End {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        pe.scheduler.enqueue(Pe::task(move |pe| {
            with(|it| it.end_here(pe, self.0));
            wave::answer::<Self>(pe, wave, ());
        }));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        with(|it| it.finish_step(pe, self.0));
    }
}
