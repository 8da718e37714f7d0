//! [`Cuts`]: checkpoints of a job that is running. The main PE takes one at a time, in [steps](super::cut_steps).
//!
//! An *attempt* that finds a chare pinned, or does not come to rest in time, lets the job go on, and is made again after a pause.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use charmeuse_net::launch::Ending;

use super::Checkpointed;
use super::contents::Manifest;
use super::cut_output::CutOutput;
use super::cut_steps::{CutSteps, Findings, Step};
use super::keeper_link::{KeeperLink, ToKeeper};
use super::requests::{Reason, Request, ResizeError};
use super::save::{Saving, not_written, warn};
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
/// Unless `+every` says otherwise, a resilient job runs for this many times as long as its last copy has taken, and at least
/// for the shortest period.
const PERIOD_PER_COPY: u32 = 20;
const SHORTEST_COPY_PERIOD: Duration = Duration::from_secs(1);

const NEVER_AT_REST: &str = "the job does not come to rest while its calls are held, as when constructors, nodegroups or `[whenidle]` entries keep it busy";
const OTHER_CHECKPOINT_WAITS: &str = "the program's own checkpoint waits for a quiescence";

pub(super) fn register(handlers: &mut Handlers) {
    handlers.add::<Reason>();
    handlers.add::<QueryMessage<Step>>();
}

/// The cut that the main PE is taking.
struct Cut {
    reason: Reason,
    began: Instant,
    /// When its latest attempt began.
    attempted: Instant,
    /// How long the next attempt may take to come to rest, and the pause before the one after that.
    limit: Duration,
    pause: Duration,
    /// When the attempt under way is given up. It has none once the job has come to rest.
    deadline: Option<Instant>,
    /// When the next attempt is due, during a pause.
    next_attempt: Option<Instant>,
    /// How many attempts have been given up.
    attempts: u32,
    has_warned: bool,
    has_held_no_call: bool,
    has_tried_at_stall: bool,
    is_packed: bool,
}

impl Cut {
    fn new(reason: Reason, now: Instant) -> Self {
        Self {
            reason,
            began: now,
            attempted: now,
            limit: FIRST_LIMIT,
            pause: SHORTEST_PAUSE,
            deadline: None,
            next_attempt: None,
            attempts: 0,
            has_warned: false,
            has_held_no_call: false,
            has_tried_at_stall: false,
            is_packed: false,
        }
    }
}

part! {
    /// The part of a PE that asks for cuts, and on the main PE takes them.
    pub(crate) struct Cuts {
        uses(
            scheduler: Scheduler, messenger: Messenger, external: ExternalWork, quiescence: QuiescenceWaiters,
            snapshot: Snapshot, saving: Saving, steps: CutSteps, output: CutOutput, directory: Directory,
            unfinished: UnfinishedReductions,
        ) given(settings: CheckpointSettings, keeper: Option<Arc<KeeperLink>>);
        current: RefCell<Option<Cut>>,
        waiting: RefCell<VecDeque<Reason>>,
        is_stopping: Cell<bool>,
        /// Why the last copy for the keepers has failed, if it has. The same cause draws no second warning.
        copy_failure: RefCell<Option<String>>,
        /// Whether some attempt of this job has found a value that cannot be serialised.
        has_met_unsaveable: Cell<bool>,
    }
}

/// When a cut begins and ends, on the main PE.
impl Cuts {
    /// Sets the timer for the first periodic cut, if the job has any. A resilient job is copied at once.
    pub(crate) fn start_period(&self) {
        self.await_period(Duration::ZERO);
        if self.keeper.is_some() {
            self.messenger.send(MAIN_PE, Reason::Copy);
        }
    }

    fn await_period(&self, least: Duration) {
        let period =
            self.settings.folder.as_ref().and(self.settings.period).map(|period| period.max(least));
        period.into_iter().for_each(|it| self.after(it, |this| this.add(Reason::Period)));
    }

    fn await_copy(&self, last_copy: Duration, least: Duration) {
        let given = self.settings.period.filter(|_| self.settings.folder.is_none());
        let period = given.unwrap_or(SHORTEST_COPY_PERIOD.max(PERIOD_PER_COPY * last_copy));
        self.after(period.max(least), |this| this.add(Reason::Copy));
    }

    /// The folder that a cut is for, unless it is for the keepers.
    fn folder(&self, reason: &Reason) -> Option<PathBuf> {
        match reason {
            Reason::Program(request) => Some(request.folder()),
            Reason::Period | Reason::Stop => self.settings.folder.clone(),
            Reason::Copy | Reason::Resize(_) => None,
        }
    }

    /// Has the job take a cut and stand still, for its keepers to resize it.
    pub(crate) fn pause(&self) {
        self.messenger.send(MAIN_PE, Reason::Resize(None));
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
        if let (Reason::Stop, Some(cut @ Cut { is_packed: false, .. })) = (&reason, &mut *current)
            && cut.reason.is_periodic()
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

    /// Makes one more attempt in a job that seems stalled, since that may be waiting for the cut. Tells whether the cut may
    /// yet wake the job.
    pub(crate) fn retry_at_stall(&self) -> bool {
        let is_asked_for = !self.waiting.borrow().iter().all(Reason::is_periodic);
        let is_first = |cut: &mut Cut| {
            (is_asked_for || !cut.reason.is_periodic())
                && !std::mem::replace(&mut cut.has_tried_at_stall, true)
        };
        if self.output.awaits_keepers.get() {
            return true;
        }
        let is_due = self.current.borrow_mut().as_mut().is_some_and(is_first);
        is_due && self.end_pause()
    }

    fn begin_next(&self) {
        if self.current.borrow().is_some() {
            return;
        }
        let Some(reason) = self.waiting.borrow_mut().pop_front() else { return };
        self.current.replace(Some(Cut::new(reason, self.scheduler.now())));
        self.attempt();
    }

    fn finish(&self, outcome: Result<(), String>) {
        let Cut { reason, attempted, has_held_no_call, is_packed, .. } =
            self.current.take().expect("a cut is under way");
        let folder = self.folder(&reason).unwrap_or_default();
        let least_period = if has_held_no_call { IDLE_PAUSE } else { Duration::ZERO };
        match (reason, outcome) {
            (Reason::Stop, Ok(())) => {
                let line =
                    format!("charmeuse: the job is saved in {}, and stops\n", folder.display());
                _ = std::io::stderr().write_all(line.as_bytes());
                return self.scheduler.process().end(Ending::Exit(STOPPED));
            }
            (Reason::Stop, Err(cause)) => {
                return self.scheduler.process().end(Ending::failure(not_written(&folder, cause)));
            }
            (Reason::Program(Request { callback, .. }), Ok(())) => {
                callback.send(Checkpointed::Written)
            }
            (Reason::Program(Request { callback, .. }), Err(cause)) => {
                self.saving.report_failure(callback, &folder, cause)
            }
            (Reason::Period, outcome) => {
                outcome.err().inspect(|cause| warn(&not_written(&folder, cause)));
                self.await_period(least_period);
            }
            (Reason::Copy, outcome) => {
                let (cause, earlier) = (outcome.err(), self.copy_failure.take());
                if let Some(cause) = cause.as_ref().filter(|_| cause != earlier) {
                    warn(&format!(
                        "no copy of the job can be kept, so a loss would undo its work: {cause}"
                    ));
                }
                self.copy_failure.replace(cause);
                self.await_copy(self.scheduler.now() - attempted, least_period);
            }
            (Reason::Resize(processes), Ok(())) => {
                // No other cut may begin in a job that stands still.
                let cut = Cut::new(Reason::Resize(processes), attempted);
                self.current.replace(Some(Cut { is_packed, ..cut }));
                return self.tell_keeper(ToKeeper::Paused(processes));
            }
            (Reason::Resize(_), Err(cause)) => {
                warn(&format!("the job cannot be resized: {cause}"));
                self.tell_keeper(ToKeeper::CannotPause(cause));
            }
        }
        self.begin_next();
    }

    fn tell_keeper(&self, news: ToKeeper) {
        self.keeper.as_ref().expect("only a resilient job is resized").tell(news);
    }

    /// Turns the job's exit into a failure, if the program has asked for a cut that is not on disk.
    pub(crate) fn on_end(&self) {
        let mut reasons =
            self.current.take().map(|cut| cut.reason).into_iter().chain(self.waiting.take());
        let asked = reasons.find_map(|reason| reason.request().map(Request::folder));
        if let Some(folder) = asked.or(self.steps.unconfirmed.take().pop()) {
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
            this.with_cut(|cut| cut.attempted = this.scheduler.now());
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
        let callback = reason.request().map_or_else(Callback::ignore, |it| it.callback);
        let requests =
            Vec::from_iter(self.waiting.borrow().iter().flat_map(Reason::request).cloned());
        let requests = (!requests.is_empty())
            .then(|| document("another checkpoint's callback", &requests, &mut failures))
            .flatten();
        let manifest = self.snapshot.manifest(callback, serials, failures);
        self.with_cut(|cut| cut.is_packed = manifest.is_ok());
        match manifest.map(|it| Manifest { finished_reductions, requests, ..it }) {
            Ok(manifest) if reason.is_last() => self.write(manifest),
            Ok(manifest) => self.resume(|this| this.write(manifest)),
            Err(failures) => self.resume(move |this| {
                this.ask_all(Step::Discard, move |this, _| {
                    // Unlike a pin, such a value is likely to stay. So the first is named at once.
                    let cause = failures.to_string();
                    if !this.has_met_unsaveable.replace(true) {
                        this.with_cut(|cut| this.warn_of_wait(cut, &cause));
                    }
                    this.retry_later(&cause)
                })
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

    /// Says what a cut is waiting for, unless that has been said.
    fn warn_of_wait(&self, cut: &mut Cut, cause: &str) {
        let subject = match self.folder(&cut.reason) {
            Some(folder) => format!("the checkpoint in {}", folder.display()),
            None => "the job's next cut".into(),
        };
        if !std::mem::replace(&mut cut.has_warned, true) {
            warn(&format!("{subject} has to wait: {cause}"));
        }
    }

    fn retry_later(&self, cause: &str) {
        let now = self.scheduler.now();
        let pause = self.with_cut(|cut| {
            if now - cut.began >= WARNING_DELAY {
                self.warn_of_wait(cut, cause);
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

    fn write(&self, manifest: Manifest) {
        let reason = self.with_cut(|cut| cut.reason.clone());
        self.output.write(self.folder(&reason), manifest, move |outcome| {
            Self::with(|this| match (reason, outcome) {
                (Reason::Resize(_), Err(cause)) => this.resume(|this| this.finish(Err(cause))),
                (_, outcome) => this.finish(outcome),
            })
        });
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

impl<C: Migratable> Cx<C> {
    /// Saves the whole job in `folder` while it runs, for [`+restart`](crate::Job::restart). Calls, transfers and
    /// reductions may be under way. The job pauses while it is copied, and goes on while the copy is written.
    ///
    /// `callback` is as for [`checkpoint`](Self::checkpoint). A chare that is pinned, as by a live async entry, puts the
    /// checkpoint off until it no longer is.
    pub fn checkpoint_now(&self, folder: impl AsRef<Path>, callback: Callback<Checkpointed>) {
        Cuts::with(|it| {
            it.steps.unconfirmed.borrow_mut().push(folder.as_ref().into());
            it.request(Request::new(folder.as_ref(), callback));
        });
    }

    /// Has a [resilient](crate::Job::resilient) job go on with this many processes, each of as many PEs as before.
    ///
    /// The job runs on until it can take a cut, and restarts from that. So every chare then gets
    /// [`restarted`](Migratable::restarted), even if the size stays. New processes start on the hosts that have the fewest. If the job
    /// cannot be saved, it draws a warning and keeps its size.
    ///
    /// # Errors
    ///
    /// If the job is not resilient, or cannot have so many processes.
    #[doc(alias = "shrink", alias = "expand")]
    pub fn resize(&self, processes: usize) -> Result<(), ResizeError> {
        Cuts::with(|it| {
            it.keeper.as_ref().ok_or(ResizeError::NotResilient)?;
            it.messenger.send(MAIN_PE, Reason::Resize(Some(ResizeError::check(processes)?)));
            Ok(())
        })
    }
}
