//! [`Cuts`]: a checkpoint of a job that is running. The main PE takes all PEs through these [steps](Step):
//!
//! ```text
//! Hold     calls stay in the chares that they come to, until the job comes to rest as at a quiescence
//! Pause    if a PE has woken since, wait for that again
//! Settle   the data of waiting messages is fetched; what cannot be saved is found
//! Detach   only if senders wait for their buffers: those are copied, and the job has to come to rest again
//! Pack     each PE copies its image into memory
//! Resume   the held calls run, and the job goes on
//! Write    the disk's threads write the images, and then the main PE's commits the manifest
//! ```
//!
//! At rest no message is on its way: each is in a chare, and each contribution in a subtotal. So the images make up a
//! consistent cut. An attempt that finds a chare pinned, or does not come to rest in time, goes straight to `Resume`, and
//! is made again.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use charmeuse_net::PeId;
use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::Checkpointed;
use super::contents::{FinishedReductions, Manifest};
use super::error::{Error, Result};
use super::failures::Failures;
use super::folder::{Attempt, Folder};
use super::obstacles::{Moment, Obstacles};
use super::paths::FileKind;
use super::pe_image::{PackedImage, PeImage};
use super::save::{Saving, warn};
use super::serials::{SerialCounters, Serials};
use super::settings::{CheckpointSettings, STOPPED};
use super::snapshot::Snapshot;
use crate::chare::call::held::HeldCalls;
use crate::chare::entry::holds::Holds;
use crate::chare::entry::parking::Parking;
use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::traits::Kind;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::reduction::unfinished::UnfinishedReductions;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::files::Disk;
use crate::world::MAIN_PE;

/// How long a first attempt waits for the job to come to rest. Each that runs out of time doubles it.
const FIRST_LIMIT: Duration = Duration::from_secs(1);
/// The pause before another attempt doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The least pause after an attempt that has held no call. The job may be stalled, which shows only if it is left alone.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// A cut that has been put off for this long draws a warning.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<Reason>();
    handlers.add::<QueryMessage<Step>>();
}

/// Why a cut is taken. Any PE sends this to the main PE.
#[derive(Clone, Serialize, Deserialize)]
enum Reason {
    Period,
    /// A signal has come, and the job is to stop.
    Stop,
    Program(OsString, Callback<Checkpointed>),
}

/// The cut that the main PE is taking.
struct Cut {
    reason: Reason,
    folder: PathBuf,
    began: Instant,
    has_warned: bool,
    /// How long the next attempt may take to come to rest, and the pause before the one after that.
    limit: Duration,
    pause: Duration,
    /// When the attempt under way is given up. It has none once the job has come to rest.
    deadline: Option<Instant>,
    /// The attempt has held no call.
    is_idle: bool,
    /// What follows the step `Resume`.
    outcome: Option<Outcome>,
    /// The generation that is being written, and its manifest.
    draft: Option<(Attempt, Manifest)>,
}

/// How an attempt has ended.
enum Outcome {
    Packed(Box<Manifest>),
    /// Something is in the way that may pass.
    PutOff(String),
    Failed(String),
}

part! {
    /// The part of a PE that takes cuts.
    pub(crate) struct Cuts {
        uses(
            scheduler: Scheduler, messenger: Messenger, external: ExternalWork, queries: TreeQueries,
            parking: Parking, holds: Holds, held: HeldCalls, quiescence: QuiescenceWaiters,
            unfinished: UnfinishedReductions, disk: Disk, serials: SerialCounters, snapshot: Snapshot,
            saving: Saving, obstacles: Obstacles,
        ) given(settings: CheckpointSettings);
        image: RefCell<Option<PackedImage>>,
        /// The folders of this PE's requests that may still be on their way to the main PE.
        unconfirmed: RefCell<Vec<PathBuf>>,
        // Only the main PE uses the rest.
        current: RefCell<Option<Cut>>,
        waiting: RefCell<VecDeque<Reason>>,
        is_stopping: Cell<bool>,
    }
}

/// When a cut begins and ends, on the main PE.
impl Cuts {
    /// Sets the timer for the first periodic cut, if the job has any.
    pub(crate) fn start_period(&self) {
        self.await_period(Duration::ZERO);
    }

    fn await_period(&self, least: Duration) {
        let period =
            self.settings.folder.as_ref().and(self.settings.period).map(|period| period.max(least));
        period.into_iter().for_each(|it| self.after(it, |this| this.add(Reason::Period)));
    }

    /// Has the job saved and stopped. Any PE can call this.
    pub(crate) fn stop(&self) {
        self.messenger.send(MAIN_PE, Reason::Stop);
    }

    fn after(&self, delay: Duration, work: impl FnOnce(&Self) + Send + 'static) {
        let Some(time) = self.scheduler.now().checked_add(delay) else { return };
        // The timer is no work, and what it starts has to be.
        let start = Scheduler::task(|scheduler| scheduler.enqueue_system(Self::task(work)));
        self.scheduler.set_own_timer(time, start);
    }

    fn with_cut<R>(&self, work: impl FnOnce(&mut Cut) -> R) -> R {
        work(self.current.borrow_mut().as_mut().expect("a cut is under way"))
    }

    fn add(&self, reason: Reason) {
        // A launcher may signal every process.
        if !(matches!(reason, Reason::Stop) && self.is_stopping.replace(true)) {
            self.waiting.borrow_mut().push_back(reason);
            self.begin_next();
        }
    }

    fn begin_next(&self) {
        if self.current.borrow().is_some() {
            return;
        }
        let Some(reason) = self.waiting.borrow_mut().pop_front() else { return };
        let folder = match &reason {
            Reason::Program(folder, _) => folder.into(),
            _ => self.settings.folder.clone().expect("only a job with a folder has other reasons"),
        };
        let (has_warned, deadline, is_idle, outcome, draft) = Default::default();
        let (began, limit, pause) = (self.scheduler.now(), FIRST_LIMIT, SHORTEST_PAUSE);
        self.current.replace(Some(Cut {
            reason,
            folder,
            began,
            has_warned,
            limit,
            pause,
            deadline,
            is_idle,
            outcome,
            draft,
        }));
        self.attempt();
    }

    /// Makes an attempt, once no restart or other checkpoint has paused this PE.
    fn attempt(&self) {
        self.external.admit(Self::bind(|this| {
            if this.saving.is_requested() {
                return this.put_off("the program's own checkpoint waits for a quiescence".into());
            }
            this.quiescence.set_provisional(None);
            // A group that has held calls restarts only on as many PEs, so its calls run if the job comes to rest all the same.
            let with_groups = this.with_cut(|cut| cut.limit > FIRST_LIMIT);
            this.queries.ask_all(Step::Hold { with_groups });
        }));
    }

    fn await_rest(&self) {
        let (limit, now) = (self.with_cut(|cut| cut.limit), self.scheduler.now());
        self.with_cut(|cut| cut.deadline = Some(now + limit));
        self.quiescence.set_provisional(Some(Self::task(|this| {
            this.with_cut(|cut| cut.deadline = None);
            this.queries.ask_all(Step::Pause);
        })));
        // This timer does no work unless the attempt is late, so that it cannot hide a stall.
        self.scheduler.set_own_timer(
            now + limit,
            Self::task(move |this| {
                let is_late =
                    |cut: &mut Cut| cut.deadline.take_if(|it| *it == now + limit).is_some();
                if this.current.borrow_mut().as_mut().is_some_and(is_late) {
                    this.with_cut(|cut| cut.limit *= 2);
                    this.quiescence.set_provisional(None);
                    this.queries.ask_all(Step::Survey);
                }
            }),
        );
    }

    /// Lets the job go on, unless it is to stop, and then follows up the attempt.
    fn end_attempt(&self, outcome: Outcome) {
        match outcome {
            Outcome::Packed(manifest)
                if self.with_cut(|cut| matches!(cut.reason, Reason::Stop)) =>
            {
                self.open_folder(*manifest)
            }
            outcome => {
                self.with_cut(|cut| cut.outcome = Some(outcome));
                self.queries.ask_all(Step::Resume);
            }
        }
    }

    fn put_off(&self, cause: String) {
        let now = self.scheduler.now();
        let pause = self.with_cut(|cut| {
            if now - cut.began >= PATIENCE && !std::mem::replace(&mut cut.has_warned, true) {
                warn(&format!("the checkpoint in {} has to wait: {cause}", cut.folder.display()));
            }
            let next = LONGEST_PAUSE.min(2 * cut.pause);
            let pause = std::mem::replace(&mut cut.pause, next);
            if cut.is_idle && pause == LONGEST_PAUSE { IDLE_PAUSE } else { pause }
        });
        self.after(pause, Self::attempt);
    }

    fn open_folder(&self, mut manifest: Manifest) {
        let path = self.with_cut(|cut| cut.folder.clone());
        let open = move || {
            let folder = Folder::open(&path)?;
            folder.discard_leftovers().run_alone();
            Attempt::begin(folder)
        };
        self.on_disk(open, |this, attempt| {
            let (folder, generation) = (attempt.folder.path.clone().into(), attempt.generation);
            manifest.contents.generation = generation;
            this.with_cut(|cut| cut.draft = Some((attempt, manifest)));
            this.queries.ask_all(Step::Write { folder, generation });
        });
    }

    fn commit(&self, mut images: Vec<(PeId, PeImage)>, failures: Failures) {
        let (mut attempt, mut manifest) =
            self.with_cut(|cut| cut.draft.take()).expect("its images were being written");
        images.sort_by_key(|(pe, _)| *pe);
        manifest.contents.pe_images = images.into_iter().map(|(_, image)| image).collect();
        let commit = move || {
            let outcome = match failures.is_empty() {
                true => attempt.commit(&manifest),
                false => Err(attempt.explain(Error::OnPes(failures))),
            };
            attempt.discard_unused().run_alone();
            outcome
        };
        self.on_disk(commit, |this, ()| this.finish(Ok(())));
    }

    /// Has the disk's thread do `work`. If that fails, so does the cut.
    fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        then: impl FnOnce(&Self, T) + Send + 'static,
    ) {
        self.disk.run(
            || work().map_err(|error| error.to_string()),
            |outcome| {
                Self::with(|this| match outcome {
                    Ok(value) => then(this, value),
                    Err(cause) => {
                        this.with_cut(|cut| cut.outcome = Some(Outcome::Failed(cause)));
                        this.queries.ask_all(Step::Discard);
                    }
                })
            },
        );
    }

    fn finish(&self, outcome: Result<(), String>) {
        let Cut { reason, folder, is_idle, .. } = self.current.take().expect("a cut is under way");
        let report = |cause| format!("no checkpoint was written in {}: {cause}", folder.display());
        match (reason, outcome) {
            (Reason::Stop, Ok(())) => {
                _ = writeln!(
                    std::io::stderr(),
                    "charmeuse: the job is saved in {}, and stops",
                    folder.display()
                );
                return self.scheduler.process().end(Ending::Exit(STOPPED));
            }
            (Reason::Stop, Err(cause)) => {
                return self.scheduler.process().end(Ending::failure(report(cause)));
            }
            (Reason::Program(_, callback), Ok(())) => callback.send(Checkpointed::Written),
            (Reason::Program(_, callback), Err(cause)) => {
                self.saving.report_failure(callback, &report(cause.clone()), cause)
            }
            (Reason::Period, outcome) => {
                outcome.err().inspect(|cause| warn(&report(cause.clone())));
                self.await_period(if is_idle { IDLE_PAUSE } else { Duration::ZERO });
            }
        }
        self.begin_next();
    }

    /// Turns the job's exit into a failure, if the program has asked for a cut that is not on disk.
    pub(crate) fn on_end(&self) {
        let reasons =
            self.current.take().map(|cut| cut.reason).into_iter().chain(self.waiting.take());
        let mut asked = reasons.filter_map(|it| {
            if let Reason::Program(folder, _) = it { Some(folder.into()) } else { None }
        });
        if let Some(folder) = asked.next().or(self.unconfirmed.take().pop()) {
            self.saving.report_exit(&folder, "wait for its callback");
        }
    }
}

impl ActiveMessage for Reason {
    type Handler = Cuts;
    const IS_SYSTEM: bool = true;

    fn handle(self, cuts: &Cuts) {
        cuts.add(self);
    }

    encoded_by_serde!();
}

/// The steps of an attempt, as in the module's list.
#[derive(Clone, Serialize, Deserialize)]
enum Step {
    Hold {
        with_groups: bool,
    },
    /// The job has not come to rest in time, so its pinned chares are looked for.
    Survey,
    Pause,
    Settle,
    Detach,
    Pack,
    Resume,
    Write {
        folder: OsString,
        generation: u64,
    },
    /// The folder has failed, so the images are dropped.
    Discard,
}

/// What some PEs have found in a step. Each step uses only some of the fields.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Findings {
    has_woken: bool,
    has_held_calls: bool,
    has_awaited_payloads: bool,
    has_unmigratable: bool,
    failures: Failures,
    serials: Serials,
    finished_reductions: FinishedReductions,
    images: Vec<(PeId, PeImage)>,
}

impl Findings {
    /// How the attempt ends because of the failures.
    fn outcome(self) -> Outcome {
        let cause = match self.failures.is_empty() {
            true => "the job does not come to rest while its calls are held, as when constructors, nodegroups or `[whenidle]` entries keep it busy".into(),
            false => self.failures.to_string(),
        };
        if self.has_unmigratable { Outcome::Failed(cause) } else { Outcome::PutOff(cause) }
    }
}

/// One PE's share of each step.
impl Cuts {
    fn answer(&self, query: QueryId, findings: Findings) {
        self.queries.answer::<Step>(query, findings);
    }

    fn survey(&self, failures: Failures) -> Findings {
        Findings {
            has_held_calls: self.holds.count.get() > 0,
            has_unmigratable: self.obstacles.has_unmigratable(),
            failures,
            ..Findings::default()
        }
    }

    fn take_step(&self, step: Step, query: QueryId) {
        match step {
            Step::Hold { with_groups } => {
                self.external.pause();
                let is_held =
                    |kind| kind != Kind::NodeGroup && (with_groups || kind != Kind::Group);
                let types = self.snapshot.registry.migratable.iter().filter(|it| is_held(it.kind));
                self.holds.begin(types.map(|it| it.chare).collect());
            }
            Step::Survey => return self.answer(query, self.survey(self.obstacles.pins())),
            Step::Pause => unreachable!("pausing is no work"),
            Step::Settle => {
                self.unfinished.begin_copying();
                return self.snapshot.settle(Self::task(move |this| {
                    let (has_awaited_payloads, failures) =
                        (this.parking.has_awaited_payloads(), this.obstacles.all(Moment::Cut));
                    this.answer(query, Findings { has_awaited_payloads, ..this.survey(failures) });
                }));
            }
            Step::Detach => self.parking.detach_payloads(),
            Step::Pack => {
                return self.scheduler.when_idle(Self::task(move |this| this.pack(query)));
            }
            Step::Resume => {
                // The answer goes first, since the held calls may take long.
                self.answer(query, Findings::default());
                self.unfinished.take_copies();
                self.external.resume();
                return self.held.release_all();
            }
            Step::Write { folder, generation } => {
                return self.write(Path::new(&folder), generation, query);
            }
            Step::Discard => drop(self.image.take()),
        }
        self.answer(query, Findings::default());
    }

    fn pack(&self, query: QueryId) {
        let (image, failures) = match self.snapshot.pack(Moment::Cut, None) {
            Ok(image) => (Some(image), Failures::default()),
            Err(failures) => (None, failures),
        };
        self.image.replace(image);
        let (serials, finished_reductions) =
            (self.serials.get(), self.unfinished.finished().into_iter().collect());
        self.answer(
            query,
            Findings { failures, serials, finished_reductions, ..Findings::default() },
        );
    }

    fn write(&self, folder: &Path, generation: u64, query: QueryId) {
        let (image, me) = (self.image.take().expect("it has been packed"), self.scheduler.me());
        let path = FileKind::Process.path(folder, generation, self.scheduler.world.process().0);
        let write = move || {
            let mut failures = Failures::default();
            let images =
                Vec::from_iter(failures.note("the files", image.write(&path)).map(|it| (me, it)));
            Findings { images, failures, ..Findings::default() }
        };
        self.disk.run(write, move |findings| Self::with(|this| this.answer(query, findings)));
    }

    /// On the main PE, begins what follows a step that all PEs have taken.
    fn follow(&self, step: Step, found: Findings) {
        if let Step::Survey | Step::Settle = step {
            self.with_cut(|cut| cut.is_idle = !found.has_held_calls);
        }
        match step {
            Step::Hold { .. } | Step::Detach => self.await_rest(),
            Step::Survey => self.end_attempt(found.outcome()),
            Step::Pause if found.has_woken => self.await_rest(),
            Step::Pause if self.saving.is_requested() => self.end_attempt(Outcome::PutOff(
                "the program's own checkpoint waits for a quiescence".into(),
            )),
            Step::Pause => self.queries.ask_all(Step::Settle),
            Step::Settle if !found.failures.is_empty() => self.end_attempt(found.outcome()),
            Step::Settle if found.has_awaited_payloads => self.queries.ask_all(Step::Detach),
            Step::Settle => self.queries.ask_all(Step::Pack),
            Step::Pack => {
                let callback = self.with_cut(|cut| match cut.reason {
                    Reason::Program(_, callback) => callback,
                    Reason::Period | Reason::Stop => Callback::ignore(),
                });
                let Findings { serials, failures, finished_reductions, .. } = found;
                self.end_attempt(match self.snapshot.manifest(callback, serials, failures) {
                    Ok(manifest) => {
                        Outcome::Packed(Box::new(Manifest { finished_reductions, ..manifest }))
                    }
                    Err(failures) => Outcome::PutOff(failures.to_string()),
                });
            }
            Step::Write { .. } => self.commit(found.images, found.failures),
            Step::Resume | Step::Discard => {
                if let Step::Resume = step {
                    self.quiescence.end_provisional();
                }
                match self.with_cut(|cut| cut.outcome.take()).expect("the attempt has ended") {
                    Outcome::Packed(manifest) => self.open_folder(*manifest),
                    Outcome::PutOff(cause) => self.put_off(cause),
                    Outcome::Failed(cause) => self.finish(Err(cause)),
                }
            }
        }
    }
}

impl Query for Step {
    type Handler = Cuts;
    type Answer = Findings;
    /// `Pause` must not wake a PE. The other steps are queued, and so count as work.
    const IS_WORK: bool = false;

    fn ask(self, cuts: &Cuts, query: QueryId) {
        let Self::Pause = self else {
            return cuts.scheduler.enqueue_system(Cuts::task(move |it| it.take_step(self, query)));
        };
        cuts.external.pause();
        cuts.scheduler.when_idle(Cuts::task(move |it| {
            let has_woken = !it.scheduler.has_rested();
            if !has_woken {
                it.unconfirmed.take();
            }
            it.answer(query, Findings { has_woken, ..Findings::default() });
        }));
    }

    fn merge(all: &mut Findings, more: Findings) {
        all.has_woken |= more.has_woken;
        all.has_held_calls |= more.has_held_calls;
        all.has_awaited_payloads |= more.has_awaited_payloads;
        all.has_unmigratable |= more.has_unmigratable;
        all.failures.extend(more.failures);
        all.serials = all.serials.max(more.serials);
        all.finished_reductions.extend(more.finished_reductions);
        all.images.extend(more.images);
    }

    fn conclude(self, cuts: &Cuts, found: Findings) {
        cuts.scheduler.enqueue_system(Cuts::task(move |it| it.follow(self, found)));
    }
}

impl<C: Migratable> Cx<C> {
    /// Saves the whole job in `folder` while it runs, for [`+restart`](crate::Job::restart). Calls, transfers and
    /// reductions may be under way. The job pauses while it is copied, and goes on while the copy is written.
    ///
    /// `callback` is as for [`checkpoint`](Self::checkpoint). A chare that is pinned, as by a live async entry, puts the
    /// checkpoint off until it no longer is.
    pub fn checkpoint_now(&self, folder: impl AsRef<Path>, callback: Callback<Checkpointed>) {
        Cuts::with(|it| {
            it.unconfirmed.borrow_mut().push(folder.as_ref().into());
            it.messenger.send(MAIN_PE, Reason::Program(folder.as_ref().into(), callback));
        });
    }
}
