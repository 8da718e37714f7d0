//! [`Cuts`]: checkpoints of a job that is running. The main PE takes one at a time, in [steps](super::cut_steps).

mod attempt;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use charmeuse_net::launch::Ending;

use super::Checkpointed;
use super::cut_output::CutOutput;
use super::cut_steps::{CutSteps, Step};
use super::keeper_link::{KeeperLink, ToKeeper};
use super::requests::{Reason, Request, ResizeError};
use super::save::{Saving, not_written, warn};
use super::settings::{CheckpointSettings, STOPPED};
use super::snapshot::Snapshot;
use crate::chare::migration::migratable::Migratable;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::ordering::tree_query::QueryMessage;
use crate::chare::reduction::unfinished::UnfinishedReductions;
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::MAIN_PE;

/// How long a first attempt waits for the job to come to rest. Each that runs out of time doubles it.
const FIRST_LIMIT: Duration = Duration::from_secs(1);
/// The first pause before another attempt. Each one doubles it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// The least pause after an attempt that has held no call. The job may be stalled, which shows only if it is left alone.
const IDLE_PAUSE: Duration = Duration::from_secs(2);
/// Unless `+every` says otherwise, a resilient job runs for this many times as long as its last copy has taken, and at least
/// for the shortest period.
const PERIOD_PER_COPY: u32 = 20;
const SHORTEST_COPY_PERIOD: Duration = Duration::from_secs(1);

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

impl ActiveMessage for Reason {
    type Handler = Cuts;
    const IS_SYSTEM: bool = true;

    fn handle(self, cuts: &Cuts) {
        cuts.add(self);
    }

    encoded_by_serde!();
}

impl<C: Migratable> Cx<C> {
    /// Saves the whole job in `folder` while it runs, for [`+restart`](crate::Job::restart). The
    /// callback is [told the outcome](Checkpointed), and [`checkpoint`](Self::checkpoint) lists
    /// what can be saved.
    ///
    /// A checkpoint of a running job is a *cut*, and [`+checkpoint`](crate::Job::checkpoint) takes the
    /// same kind. Each PE stops running calls, and holds them in their chares, until no message is
    /// on its way. It then copies its chares into memory and goes on, while a thread writes the
    /// copy. A cut therefore needs as much memory again as the chares have.
    ///
    /// Calls, broadcasts, multicasts, posted transfers, reductions and SDAG may all be under way. A
    /// send whose buffer has yet to be received is completed by a copy.
    ///
    /// # When a cut cannot be taken
    ///
    /// | the cut finds | then |
    /// |---|---|
    /// | a chare that is not [`Migratable`], or a folder that cannot be written | It fails, with a warning that names the cause. A periodic cut is tried again after the next period, and a job that was to stop after the cut fails. |
    /// | a pinned chare, or anything else that cannot be saved just now | The job goes on, and the cut is tried again. A warning names the cause after five seconds, or at once for the first value that cannot be serialised. |
    /// | that the job does not come to rest within a second | The job runs freely for four seconds, and the cut is tried again with both times doubled. |
    ///
    /// A live async entry pins its chare, which goes on getting its calls. A cut waits for a short
    /// async entry, but a job with one that lasts the whole run is never saved. Drive such a chare
    /// by SDAG, or [return from the entry now and then](crate::ranks#ranks-that-move).
    ///
    /// After a cut that has found no call under way, the next period lasts at least two seconds, so
    /// that a stall can be detected.
    pub fn checkpoint_now(&self, folder: impl AsRef<Path>, callback: Callback<Checkpointed>) {
        Cuts::with(|it| {
            it.steps.unconfirmed.borrow_mut().push(folder.as_ref().into());
            it.request(Request::new(folder.as_ref(), callback));
        });
    }

    /// Has a [resilient](crate::Job::resilient) job go on with this many processes, each with as
    /// many PEs as before.
    ///
    /// The job runs on until it can take a [cut](Self::checkpoint_now), and restarts from that, so
    /// nothing is done twice. Every chare then gets [`restarted`](Migratable::restarted), even if
    /// the size stays the same. Elements go to their home PEs, and a [balancer](crate::balance)
    /// takes over from there.
    ///
    /// New processes start on the hosts that have the fewest, and the processes with the highest
    /// numbers are those that leave.
    ///
    /// If the job cannot be saved, it prints a warning and keeps its size. If it loses a process
    /// first, the request is dropped, and the chares are told that a
    /// [loss](crate::RestartCause::Loss) caused the restart.
    ///
    /// # Errors
    ///
    /// If the job is not resilient, or if `processes` is not from 1 to 1,024.
    #[doc(alias = "shrink", alias = "expand")]
    pub fn resize(&self, processes: usize) -> Result<(), ResizeError> {
        Cuts::with(|it| {
            it.keeper.as_ref().ok_or(ResizeError::NotResilient)?;
            it.messenger.send(MAIN_PE, Reason::Resize(Some(ResizeError::check(processes)?)));
            Ok(())
        })
    }
}
