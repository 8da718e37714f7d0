//! [`Cuts`]: checkpoints of a job that is running. The main PE takes one at a time, in [steps](super::cut_steps).
//!
//! An *attempt* that finds a chare pinned, or does not come to rest in time, lets the job go on, and is made again after a pause.
//! All that touches the folder is done by disk threads, while the job goes on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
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
use super::snapshot::{Snapshot, document};
use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::traits::Kind;
use crate::chare::ordering::tree_query::QueryMessage;
use crate::chare::reduction::unfinished::{SubtotalCopy, UnfinishedReductions};
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::{Hold, QuiescenceWaiters};
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::files::Disk;
use crate::world::MAIN_PE;

/// How long a first attempt waits for the job to come to rest. Each that runs out of time doubles it.
const FIRST_LIMIT: Duration = Duration::from_secs(1);
/// After an attempt that has run out of time, the job runs freely for this many times as long. The chares that were held may be
/// what the others wait for.
const PAUSE_PER_LIMIT: u32 = 4;
/// The pause before another attempt doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The least pause after an attempt that has held no call. The job may be stalled, which shows only if it is left alone.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// For this many attempts, a cut is put off if it would restart only on as many PEs.
const ATTEMPTS_FOR_ANY_LAYOUT: u32 = 8;
/// A cut that has been put off for this long draws a warning.
const WARNING_DELAY: Duration = Duration::from_secs(5);

const NEVER_AT_REST: &str = "the job does not come to rest while its calls are held, as when constructors, nodegroups or `[whenidle]` entries keep it busy";
const OTHER_CHECKPOINT_WAITS: &str = "the program's own checkpoint waits for a quiescence";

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
    Program(Request),
}

/// The arguments of [`Cx::checkpoint_now`]. A checkpoint stores those that wait for their turn.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Request {
    folder: Vec<u8>,
    callback: Callback<Checkpointed>,
}

impl Request {
    fn folder(&self) -> PathBuf {
        OsStr::from_bytes(&self.folder).into()
    }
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
    /// When the next attempt is due, during a pause.
    next_attempt: Option<Instant>,
    /// How many attempts have been given up.
    attempts: u32,
    has_held_no_call: bool,
    has_tried_at_stall: bool,
    is_packed: bool,
}

part! {
    /// The part of a PE that asks for cuts, and on the main PE takes them.
    pub(crate) struct Cuts {
        uses(
            scheduler: Scheduler, messenger: Messenger, external: ExternalWork, quiescence: QuiescenceWaiters,
            disk: Disk, snapshot: Snapshot, saving: Saving, steps: CutSteps, directory: Directory,
            unfinished: UnfinishedReductions,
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

    pub(super) fn request(&self, request: Request) {
        self.messenger.send(MAIN_PE, Reason::Program(request));
    }

    fn after(&self, delay: Duration, work: impl FnOnce(&Self) + Send + 'static) {
        let Some(time) = self.scheduler.now().checked_add(delay) else { return };
        // Quiescence detection does not notice the runtime's own timers, but it has to notice what this one starts.
        let start = Scheduler::task(|scheduler| scheduler.enqueue_system(Self::task(work)));
        self.scheduler.set_own_timer(time, start);
    }

    fn with_cut<R>(&self, work: impl FnOnce(&mut Cut) -> R) -> R {
        work(self.current.borrow_mut().as_mut().expect("a cut is under way"))
    }

    fn add(&self, reason: Reason) {
        // A launcher may signal every process.
        if matches!(reason, Reason::Stop) && self.is_stopping.replace(true) {
            return;
        }
        let mut current = self.current.borrow_mut();
        if let (Reason::Stop, Some(cut @ Cut { reason: Reason::Period, is_packed: false, .. })) =
            (&reason, &mut *current)
        {
            // The stop takes the periodic cut over, and does not wait for its next attempt.
            (cut.reason, cut.pause) = (reason, SHORTEST_PAUSE);
            drop(current);
            self.end_pause();
        } else {
            drop(current);
            self.waiting.borrow_mut().push_back(reason);
            self.begin_next();
        }
    }

    /// Makes the next attempt at once if the cut is in a pause, and tells whether it was.
    fn end_pause(&self) -> bool {
        let was_paused = self.with_cut(|cut| cut.next_attempt.take()).is_some();
        if was_paused {
            self.scheduler.enqueue_system(Self::task(Self::attempt));
        }
        was_paused
    }

    /// Makes one more attempt in a job that seems stalled, since that may be waiting for the cut. Tells whether it does.
    pub(crate) fn retry_at_stall(&self) -> bool {
        let is_first = |cut: &mut Cut| {
            !matches!(cut.reason, Reason::Period)
                && !std::mem::replace(&mut cut.has_tried_at_stall, true)
        };
        let is_due = self.current.borrow_mut().as_mut().is_some_and(is_first);
        is_due && self.end_pause()
    }

    fn begin_next(&self) {
        if self.current.borrow().is_some() {
            return;
        }
        let Some(reason) = self.waiting.borrow_mut().pop_front() else { return };
        let folder = match &reason {
            Reason::Program(request) => request.folder(),
            _ => self.settings.folder.clone().expect("only a job with a folder has other reasons"),
        };
        let (
            has_warned,
            deadline,
            next_attempt,
            attempts,
            has_held_no_call,
            has_tried_at_stall,
            is_packed,
        ) = Default::default();
        let (began, limit, pause) = (self.scheduler.now(), FIRST_LIMIT, SHORTEST_PAUSE);
        self.current.replace(Some(Cut {
            reason,
            folder,
            began,
            has_warned,
            limit,
            pause,
            deadline,
            next_attempt,
            attempts,
            has_held_no_call,
            has_tried_at_stall,
            is_packed,
        }));
        self.attempt();
    }

    fn finish(&self, outcome: Result<(), String>) {
        let Cut { reason, folder, has_held_no_call, .. } =
            self.current.take().expect("a cut is under way");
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
            (Reason::Program(Request { callback, .. }), Ok(())) => {
                callback.send(Checkpointed::Written)
            }
            (Reason::Program(Request { callback, .. }), Err(cause)) => {
                self.saving.report_failure(callback, &report(cause.clone()), cause)
            }
            (Reason::Period, outcome) => {
                outcome.err().inspect(|cause| warn(&report(cause.clone())));
                self.await_period(if has_held_no_call { IDLE_PAUSE } else { Duration::ZERO });
            }
        }
        self.begin_next();
    }

    /// Turns the job's exit into a failure, if the program has asked for a cut that is not on disk.
    pub(crate) fn on_end(&self) {
        let reasons =
            self.current.take().map(|cut| cut.reason).into_iter().chain(self.waiting.take());
        let mut asked = reasons.filter_map(|it| {
            if let Reason::Program(request) = it { Some(request.folder()) } else { None }
        });
        if let Some(folder) = asked.next().or(self.steps.unconfirmed.take().pop()) {
            self.saving.report_exit(&folder, "wait for its callback");
        }
    }
}

/// The course of an attempt, on the main PE.
impl Cuts {
    fn ask_all(&self, step: Step, then: impl FnOnce(&Self, Findings) + 'static) {
        self.steps.ask_all(step, |found| Self::with(|this| then(this, found)));
    }

    /// Makes an attempt, once no restart or other checkpoint has paused this PE.
    fn attempt(&self) {
        self.external.admit(Self::bind(|this| {
            if this.saving.is_requested() {
                this.with_cut(|cut| cut.has_held_no_call = true);
                return this.retry_later(OTHER_CHECKPOINT_WAITS);
            }
            this.quiescence.set_hold(Hold::On);
            // A checkpoint with held calls of a group restarts only on as many PEs. So those are held only once an attempt has run out of time.
            let with_groups = this.with_cut(|cut| cut.limit > FIRST_LIMIT);
            this.ask_all(Step::Hold { with_groups }, |this, _| this.await_rest());
        }));
    }

    fn await_rest(&self) {
        let deadline = self.scheduler.now() + self.with_cut(|cut| cut.limit);
        self.with_cut(|cut| cut.deadline = Some(deadline));
        let on_rest = |has_undeliverable| {
            Self::with(|this| {
                this.with_cut(|cut| cut.deadline = None);
                match has_undeliverable {
                    // A call that is held may yet insert the element that the message waits for.
                    true => this.ask_all(Step::Survey, |this, found| {
                        this.give_up(found, "a message waits for a chare that does not exist")
                    }),
                    false => this.ask_all(Step::Pause, Self::on_paused),
                }
            })
        };
        self.quiescence.set_hold(Hold::AwaitingRest(Box::new(on_rest)));
        // This timer does no work unless the attempt is late, so that it cannot hide a stall.
        let check = Self::task(move |this| {
            let is_late = |cut: &mut Cut| cut.deadline.take_if(|it| *it == deadline).is_some();
            if this.current.borrow_mut().as_mut().is_some_and(is_late) {
                this.with_cut(|cut| {
                    if !matches!(cut.reason, Reason::Stop) {
                        cut.pause = PAUSE_PER_LIMIT * cut.limit;
                    }
                    cut.limit *= 2;
                });
                this.quiescence.set_hold(Hold::On);
                this.ask_all(Step::Survey, |this, found| this.give_up(found, NEVER_AT_REST));
            }
        });
        self.scheduler.set_own_timer(deadline, check);
    }

    fn on_paused(&self, found: Findings) {
        if found.has_woken {
            self.await_rest();
        } else if self.saving.is_requested() {
            self.resume(|this| this.retry_later(OTHER_CHECKPOINT_WAITS));
        } else {
            self.ask_all(Step::Settle, Self::on_settled);
        }
    }

    fn on_settled(&self, found: Findings) {
        self.with_cut(|cut| cut.has_held_no_call = !found.has_held_calls);
        let is_of_group = |it: &SubtotalCopy| {
            self.directory.collection(it.collection()).descriptor().kind != Kind::Array
        };
        // A group in the middle of a reduction restarts only on as many PEs, so a few attempts look for a better moment.
        let ties_layout = found.subtotals.iter().any(is_of_group)
            && self.with_cut(|cut| cut.attempts) < ATTEMPTS_FOR_ANY_LAYOUT;
        if !found.failures.is_empty() || ties_layout {
            self.give_up(found, "a group is in the middle of a reduction");
        } else if found.has_awaited_payloads {
            self.ask_all(Step::Detach, |this, _| this.await_rest());
        } else {
            self.unfinished.combine(found.subtotals);
            self.ask_all(Step::Pack, Self::on_packed);
        }
    }

    fn on_packed(&self, Findings { serials, mut failures, finished_reductions, .. }: Findings) {
        let reason = self.with_cut(|cut| cut.reason.clone());
        let callback = if let Reason::Program(Request { callback, .. }) = reason {
            callback
        } else {
            Callback::ignore()
        };
        let waiting = self.waiting.borrow().clone();
        let requests =
            Vec::from_iter(waiting.into_iter().filter_map(|it| {
                if let Reason::Program(request) = it { Some(request) } else { None }
            }));
        let requests = (!requests.is_empty())
            .then(|| document("another checkpoint's callback", &requests, &mut failures))
            .flatten();
        let manifest = self.snapshot.manifest(callback, serials, failures);
        self.with_cut(|cut| cut.is_packed = manifest.is_ok());
        match (manifest.map(|it| Manifest { finished_reductions, requests, ..it }), reason) {
            // A job that is to stop does nothing more, as it would do that again after its restart.
            (Ok(manifest), Reason::Stop) => self.write(manifest),
            (Ok(manifest), _) => self.resume(|this| this.write(manifest)),
            (Err(failures), _) => self.resume(move |this| {
                this.ask_all(Step::Discard, move |this, _| this.retry_later(&failures.to_string()))
            }),
        }
    }

    fn resume(&self, then: impl FnOnce(&Self) + 'static) {
        self.ask_all(Step::Resume, |this, _| {
            this.quiescence.set_hold(Hold::Off);
            then(this);
        });
    }

    /// Ends an attempt. Its cause is what has been found, and `otherwise` if nothing has.
    fn give_up(
        &self,
        Findings { failures, has_held_calls, has_unmigratable, .. }: Findings,
        otherwise: &str,
    ) {
        self.with_cut(|cut| cut.has_held_no_call = !has_held_calls);
        let cause = if failures.is_empty() { otherwise.into() } else { failures.to_string() };
        self.resume(move |this| {
            if has_unmigratable { this.finish(Err(cause)) } else { this.retry_later(&cause) }
        });
    }

    fn retry_later(&self, cause: &str) {
        let now = self.scheduler.now();
        let pause = self.with_cut(|cut| {
            if now - cut.began >= WARNING_DELAY && !std::mem::replace(&mut cut.has_warned, true) {
                warn(&format!("the checkpoint in {} has to wait: {cause}", cut.folder.display()));
            }
            let next = LONGEST_PAUSE.min(2 * cut.pause);
            let pause = std::mem::replace(&mut cut.pause, next);
            if cut.has_held_no_call && pause == LONGEST_PAUSE { IDLE_PAUSE } else { pause }
        });
        self.with_cut(|cut| {
            (cut.next_attempt, cut.attempts) = (Some(now + pause), cut.attempts + 1)
        });
        self.after(pause, move |this| {
            if this
                .current
                .borrow()
                .as_ref()
                .is_some_and(|cut| cut.next_attempt == Some(now + pause))
            {
                this.end_pause();
            }
        });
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
            this.ask_all(Step::Write { folder, generation }, |this, written| {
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
                    Err(cause) => this.ask_all(Step::Discard, |this, _| this.finish(Err(cause))),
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
            let folder = folder.as_ref().as_os_str().as_bytes().into();
            it.request(Request { folder, callback });
        });
    }
}
