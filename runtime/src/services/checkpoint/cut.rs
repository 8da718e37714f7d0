//! [`Cuts`]: checkpoints of a job that is running. The main PE takes one at a time, in [steps](super::cut_steps).
//!
//! An *attempt* that finds a chare pinned, or does not come to rest in time, lets the job go on, and is made again after a pause.
//! All that touches the folder is done by disk threads, while the job goes on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::Checkpointed;
use super::contents::Manifest;
use super::cut_steps::{CutSteps, Findings, Step};
use super::error::{Error, Result};
use super::folder::{Attempt, Folder};
use super::save::{Saving, warn};
use super::settings::{CheckpointSettings, STOPPED};
use super::snapshot::Snapshot;
use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::external::ExternalWork;
use crate::chare::ordering::tree_query::QueryMessage;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::files::Disk;
use crate::world::MAIN_PE;

/// How long a first attempt waits for the job to come to rest. Each that runs out of time doubles it.
const FIRST_LIMIT: Duration = Duration::from_secs(1);
/// After an attempt that has run out of time, the job runs freely for this many times as long. The chares that were held may be
/// what the others wait for.
const RESPITE: u32 = 4;
/// The pause before another attempt doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The least pause after an attempt that has held no call. The job may be stalled, which shows only if it is left alone.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// A cut that has been put off for this long draws a warning.
const PATIENCE: Duration = Duration::from_secs(5);

const RESTLESS: &str = "the job does not come to rest while its calls are held, as when constructors, nodegroups or `[whenidle]` entries keep it busy";
const BEHIND_ANOTHER: &str = "the program's own checkpoint waits for a quiescence";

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
}

part! {
    /// The part of a PE that asks for cuts, and on the main PE takes them.
    pub(crate) struct Cuts {
        uses(
            scheduler: Scheduler, messenger: Messenger, external: ExternalWork, quiescence: QuiescenceWaiters,
            disk: Disk, snapshot: Snapshot, saving: Saving, steps: CutSteps,
        ) given(settings: CheckpointSettings);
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
        let (has_warned, deadline, is_idle) = Default::default();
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
        }));
        self.attempt();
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
        if let Some(folder) = asked.next().or(self.steps.unconfirmed.take().pop()) {
            self.saving.report_exit(&folder, "wait for its callback");
        }
    }
}

/// The course of an attempt, on the main PE.
impl Cuts {
    fn take(&self, step: Step, then: impl FnOnce(&Self, Findings) + 'static) {
        self.steps.ask_all(step, |found| Self::with(|this| then(this, found)));
    }

    /// Makes an attempt, once no restart or other checkpoint has paused this PE.
    fn attempt(&self) {
        self.external.admit(Self::bind(|this| {
            if this.saving.is_requested() {
                this.with_cut(|cut| cut.is_idle = true);
                return this.put_off(BEHIND_ANOTHER);
            }
            this.quiescence.set_provisional(None);
            // A group that has held calls restarts only on as many PEs, so its calls run if the job comes to rest all the same.
            let with_groups = this.with_cut(|cut| cut.limit > FIRST_LIMIT);
            this.take(Step::Hold { with_groups }, |this, _| this.await_rest());
        }));
    }

    fn await_rest(&self) {
        let deadline = self.scheduler.now() + self.with_cut(|cut| cut.limit);
        self.with_cut(|cut| cut.deadline = Some(deadline));
        self.quiescence.set_provisional(Some(Self::task(|this| {
            this.with_cut(|cut| cut.deadline = None);
            this.take(Step::Pause, Self::on_paused);
        })));
        // This timer does no work unless the attempt is late, so that it cannot hide a stall.
        let check = Self::task(move |this| {
            let is_late = |cut: &mut Cut| cut.deadline.take_if(|it| *it == deadline).is_some();
            if this.current.borrow_mut().as_mut().is_some_and(is_late) {
                this.with_cut(|cut| {
                    if !matches!(cut.reason, Reason::Stop) {
                        cut.pause = RESPITE * cut.limit;
                    }
                    cut.limit *= 2;
                });
                this.quiescence.set_provisional(None);
                this.take(Step::Survey, Self::give_up);
            }
        });
        self.scheduler.set_own_timer(deadline, check);
    }

    fn on_paused(&self, found: Findings) {
        if found.has_woken {
            self.await_rest();
        } else if self.saving.is_requested() {
            self.resume(|this| this.put_off(BEHIND_ANOTHER));
        } else {
            self.take(Step::Settle, Self::on_settled);
        }
    }

    fn on_settled(&self, found: Findings) {
        self.with_cut(|cut| cut.is_idle = !found.has_held_calls);
        if !found.failures.is_empty() {
            self.give_up(found);
        } else if found.has_awaited_payloads {
            self.take(Step::Detach, |this, _| this.await_rest());
        } else {
            self.take(Step::Pack, Self::on_packed);
        }
    }

    fn on_packed(&self, Findings { serials, failures, finished_reductions, .. }: Findings) {
        let reason = self.with_cut(|cut| cut.reason.clone());
        let callback =
            if let Reason::Program(_, callback) = reason { callback } else { Callback::ignore() };
        let manifest = self.snapshot.manifest(callback, serials, failures);
        match (manifest.map(|it| Manifest { finished_reductions, ..it }), reason) {
            // A job that is to stop does nothing more, as it would do that again after its restart.
            (Ok(manifest), Reason::Stop) => self.write(manifest),
            (Ok(manifest), _) => self.resume(|this| this.write(manifest)),
            (Err(failures), _) => self.resume(move |this| {
                this.take(Step::Discard, move |this, _| this.put_off(&failures.to_string()))
            }),
        }
    }

    fn resume(&self, then: impl FnOnce(&Self) + 'static) {
        self.take(Step::Resume, |this, _| {
            this.quiescence.end_provisional();
            then(this);
        });
    }

    /// Ends an attempt that has found obstacles, or has not come to rest.
    fn give_up(&self, Findings { failures, has_held_calls, has_unmigratable, .. }: Findings) {
        self.with_cut(|cut| cut.is_idle = !has_held_calls);
        let cause = if failures.is_empty() { RESTLESS.into() } else { failures.to_string() };
        self.resume(
            move |this| {
                if has_unmigratable { this.finish(Err(cause)) } else { this.put_off(&cause) }
            },
        );
    }

    fn put_off(&self, cause: &str) {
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

    /// Writes the packed images, and then commits their manifest.
    fn write(&self, manifest: Manifest) {
        let path = self.with_cut(|cut| cut.folder.clone());
        let open = move || {
            let folder = Folder::open(&path)?;
            folder.discard_leftovers().run_alone();
            Attempt::begin(folder)
        };
        self.on_disk(open, |this, attempt| {
            let (folder, generation) = (attempt.folder.path.clone().into(), attempt.generation);
            this.take(Step::Write { folder, generation }, |this, written| {
                this.on_disk(|| commit(attempt, manifest, written), |this, ()| this.finish(Ok(())));
            });
        });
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
                    Err(cause) => this.take(Step::Discard, |this, _| this.finish(Err(cause))),
                })
            },
        );
    }
}

/// Makes a generation the checkpoint if all its images have been written, and removes what is then unused.
fn commit(
    mut attempt: Attempt,
    mut manifest: Manifest,
    Findings { mut images, failures, .. }: Findings,
) -> Result {
    images.sort_by_key(|(pe, _)| *pe);
    manifest.contents.pe_images = images.into_iter().map(|(_, image)| image).collect();
    manifest.contents.generation = attempt.generation;
    let outcome = match failures.is_empty() {
        true => attempt.commit(&manifest),
        false => Err(attempt.explain(Error::OnPes(failures))),
    };
    attempt.discard_unused().run_alone();
    outcome
}

impl ActiveMessage for Reason {
    type Handler = Cuts;
    const IS_SYSTEM: bool = true;

    fn handle(self, cuts: &Cuts) {
        cuts.add(self);
    }

    encoded_by_serde!();
}

impl<C: Migratable> Cx<C> {
    /// Saves the whole job in `folder` while it runs, for [`+restart`](crate::Job::restart). Calls, transfers and
    /// reductions may be under way. The job pauses while it is copied, and goes on while the copy is written.
    ///
    /// `callback` is as for [`checkpoint`](Self::checkpoint). A chare that is pinned, as by a live async entry, puts the
    /// checkpoint off until it no longer is.
    pub fn checkpoint_now(&self, folder: impl AsRef<Path>, callback: Callback<Checkpointed>) {
        Cuts::with(|it| {
            it.steps.unconfirmed.borrow_mut().push(folder.as_ref().into());
            it.messenger.send(MAIN_PE, Reason::Program(folder.as_ref().into(), callback));
        });
    }
}
