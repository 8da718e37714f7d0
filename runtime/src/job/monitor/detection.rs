//! [`Monitor`]: runs the rounds of the [quiescence protocol](crate::protocol::quiescence), and gathers
//! reports.
//!
//! Rounds follow each other while a callback waits. Otherwise there is one now and then, to find a stall.
//! A PE answers only when it is idle, so a busy job hardly notices.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use charmeuse_net::launch::Ending;
use serde::{Deserialize, Serialize};

use super::collectives::OpenCollectives;
use super::report::StallReport;
use super::waits::Waits;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::runner::Runner;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::job::parts::ProcessShared;
use crate::job::services::Services;
use crate::job::trimming::Trimming;
use crate::matching::Transfers;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::quiescence::{IdleCounts, JobActivity, QuiescenceDetector, Unmatched};
use crate::protocol::timer_hold::{TimerCommand, TimerHolds};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::MAIN_PE;

/// The pause between detection rounds that nobody has asked for doubles from the first to the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The pause between detection rounds that a callback waits for, while only a message in transit is in the way.
const TRANSIT_PAUSE: Duration = Duration::from_millis(1);

part! {
    /// The topmost part of a PE, which answers for the others when the job is watched.
    pub(crate) struct Monitor {
        uses(
            scheduler: Scheduler, messenger: Messenger, transfers: Transfers, runner: Runner, external: ExternalWork,
            queries: TreeQueries, quiescence: QuiescenceWaiters, services: Services, waits: Waits,
            trimming: Trimming,
        ) given(shared: Arc<ProcessShared>);
        // Only the main PE uses the rest.
        detector: RefCell<QuiescenceDetector> = QuiescenceDetector::new(shared.message_timeout).into(),
        timer_holds: RefCell<TimerHolds> = TimerHolds::new().into(),
        is_counting: Cell<bool>,
        pause: Cell<Duration> = SHORTEST_PAUSE.into(),
        /// A report on a signal is being gathered.
        is_reporting: Cell<bool>,
    }
}

impl Monitor {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<QueryMessage<IdleQuery>>();
        handlers.add::<ReportCause>();
        handlers.add::<QueryMessage<ReportCause>>();
        handlers.add::<QueryMessage<ReportQuery>>();
    }

    pub(crate) fn start(&self) {
        self.runner.exit_requested.subscribe(Self::task(|this| {
            if let Some(status) = this.runner.unchecked_exit() {
                this.request_report(ReportCause::Exit(status));
            }
        }));
        if self.scheduler.me() == MAIN_PE {
            self.follow_waiters();
            self.count_after_pause();
        }
    }

    /// Starts a detection round whenever someone begins to wait for quiescence.
    fn follow_waiters(&self) {
        self.quiescence.changed.subscribe(Self::task(|this| {
            this.follow_waiters();
            this.count_when_idle();
        }));
    }

    fn count_when_idle(&self) {
        self.scheduler.when_idle(Self::task(Self::count));
    }

    fn count_after_pause(&self) {
        let pause = self.pause.replace(LONGEST_PAUSE.min(2 * self.pause.get()));
        self.scheduler.when_idle_after(self.scheduler.now() + pause, Self::task(Self::count));
    }

    fn count(&self) {
        if !self.quiescence.is_suspended() && !self.is_counting.replace(true) {
            let command = self.timer_holds.borrow_mut().command(self.scheduler.now());
            self.queries.ask_all(IdleQuery(command));
        }
    }

    /// This PE's part of a detection round, unless something is under way here.
    fn idle_counts(&self) -> Option<IdleCounts> {
        let Self { external, runner, transfers, .. } = self;
        // An exit that waits for its report is as good as a handle.
        let can_wake = external.has_handles() || runner.is_exiting();
        let mut counts = (!transfers.is_receiving()).then(|| self.services.idle_counts())??;
        counts.merge(self.scheduler.idle_counts()?);
        counts.merge(IdleCounts {
            can_wake,
            unmatched: self.waits.unmatched(),
            ..IdleCounts::default()
        });
        Some(counts)
    }

    fn answer_when_idle(&self, id: QueryId) {
        self.scheduler.when_idle(Self::task(move |this| match this.idle_counts() {
            Some(counts) => {
                if !counts.has_worked {
                    this.trimming.trim();
                }
                this.queries.answer::<IdleQuery>(id, counts);
            }
            None => this.services.retry_idle_counts(Self::task(move |it| it.answer_when_idle(id))),
        }));
    }

    fn on_round(&self, round: IdleCounts) {
        let (scheduler, waiters) = (&self.scheduler, &self.quiescence);
        let (now, is_awaited) = (scheduler.now(), waiters.any());
        let activity = self.detector.borrow_mut().on_round(round, now);
        self.is_counting.set(false);
        // A timer or a thread may have started something, and subscribed, during the detection round.
        let is_found = activity == JobActivity::Quiescent && scheduler.has_rested();
        if is_awaited && !is_found {
            self.timer_holds.borrow_mut().on_activity(now, round.has_timer_fired);
        }
        match activity {
            JobActivity::Active if is_awaited => self.count_when_idle(),
            // A pause ends only when the PE is about to sleep, which a timer may never let it be.
            JobActivity::InTransit if is_awaited && round.can_wake => self.count_when_idle(),
            JobActivity::InTransit if is_awaited => {
                scheduler.when_idle_after(now + TRANSIT_PAUSE, Self::task(Self::count))
            }
            JobActivity::Quiescent if is_found && waiters.are_calls_held() => {
                self.timer_holds.borrow_mut().on_quiescence(now);
                waiters.on_rest(round.unmatched == Unmatched::Undeliverable);
            }
            JobActivity::Quiescent if is_found && round.unmatched == Unmatched::Undeliverable => {
                self.request_report(ReportCause::Undeliverable);
            }
            JobActivity::Quiescent if is_awaited && is_found => {
                let are_timers_held = self.timer_holds.borrow_mut().on_quiescence(now);
                waiters.on_quiescence(round.unmatched != Unmatched::None);
                if are_timers_held { self.count() } else { self.count_after_pause() }
            }
            JobActivity::Quiescent if is_awaited => self.count_when_idle(),
            JobActivity::Quiescent if is_found && !round.can_wake => {
                match self.services.retry_at_stall() {
                    true => self.count_after_pause(),
                    false => self.request_report(ReportCause::Stall),
                }
            }
            JobActivity::Lost => self
                .request_report(ReportCause::Loss { sent: round.sent, received: round.received }),
            JobActivity::Active | JobActivity::InTransit | JobActivity::Quiescent => {
                self.count_after_pause()
            }
        }
    }

    /// Has the main PE gather a report from all PEs, and act on it.
    pub(crate) fn request_report(&self, cause: ReportCause) {
        self.messenger.send_urgent(MAIN_PE, cause);
    }
}

/// Asks each PE for its [`IdleCounts`], and says what it is to do with its timers.
#[derive(Clone, Serialize, Deserialize)]
struct IdleQuery(TimerCommand);

impl Query for IdleQuery {
    type Handler = Monitor;
    type Answer = IdleCounts;
    const IS_WORK: bool = false;

    fn ask(self, monitor: &Monitor, id: QueryId) {
        let scheduler = &monitor.scheduler;
        match self.0 {
            TimerCommand::Run => scheduler.hold_timers(None),
            TimerCommand::Hold(limit) => scheduler.hold_timers(Some(scheduler.now() + limit)),
            TimerCommand::KeepHolding => {}
        }
        monitor.answer_when_idle(id);
    }

    fn merge(all: &mut IdleCounts, more: IdleCounts) {
        all.merge(more);
    }

    fn conclude(self, monitor: &Monitor, round: IdleCounts) {
        monitor.on_round(round);
    }
}

/// Why a [`StallReport`] is wanted. Any PE sends this to the main PE, which then asks all PEs.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum ReportCause {
    Stall,
    Undeliverable,
    Loss {
        sent: u64,
        received: u64,
    },
    /// An exit with this status, straight from a quiescence at which a message was unmatched.
    Exit(u8),
    Signal,
}

impl ActiveMessage for ReportCause {
    type Handler = Monitor;
    const IS_WORK: bool = false;

    fn handle(self, monitor: &Monitor) {
        // A launcher may signal every process.
        if self != Self::Signal || !monitor.is_reporting.replace(true) {
            monitor.queries.ask_all(self);
        }
    }

    encoded_by_serde!();
}

/// The first round of a report.
impl Query for ReportCause {
    type Handler = Monitor;
    type Answer = OpenCollectives;
    const IS_WORK: bool = false;

    fn ask(self, monitor: &Monitor, id: QueryId) {
        match monitor.waits.mistake().filter(|_| self == Self::Undeliverable) {
            Some(mistake) => monitor.scheduler.fail(mistake),
            None => monitor.queries.answer::<Self>(id, monitor.waits.open_collectives()),
        }
    }

    fn merge(all: &mut OpenCollectives, more: OpenCollectives) {
        all.merge(more);
    }

    fn conclude(self, monitor: &Monitor, open: OpenCollectives) {
        monitor.queries.ask_all(ReportQuery(self, open));
    }
}

/// The second round of a report, which asks each PE for all that waits on it.
#[derive(Clone, Serialize, Deserialize)]
struct ReportQuery(ReportCause, OpenCollectives);

impl Query for ReportQuery {
    type Handler = Monitor;
    type Answer = StallReport;
    const IS_WORK: bool = false;

    fn ask(self, monitor: &Monitor, id: QueryId) {
        let (mut report, scheduler) = (monitor.waits.report(&self.1), &monitor.scheduler);
        if let ReportCause::Loss { .. } = self.0 {
            report.note_traffic(scheduler.me(), scheduler.network().traffic());
        }
        monitor.queries.answer::<Self>(id, report);
    }

    fn merge(all: &mut StallReport, more: StallReport) {
        all.merge(more);
    }

    fn conclude(self, monitor: &Monitor, report: StallReport) {
        let (report, process) = (report.finish(), monitor.scheduler.process());
        let cause = match self.0 {
            ReportCause::Stall if report.is_empty() => {
                "the job is stalled: nothing runs and nothing waits, but no chare has called `cx.exit`".into()
            }
            ReportCause::Stall => format!("the job is stalled: nothing runs, and nothing can wake it{}{report}", report.suspects),
            ReportCause::Undeliverable => format!("a message cannot be delivered{report}"),
            ReportCause::Loss { sent, received } => format!(
                "messages between processes are lost: {sent} were sent and {received} received \
                 over {}, and all PEs have been idle for {:?} (see `+timeout`){report}",
                monitor.shared.network,
                monitor.detector.borrow().timeout
            ),
            ReportCause::Exit(_) if report.has_unmatched() => format!("the job exited at quiescence with a message unmatched{report}"),
            ReportCause::Exit(status) => return process.end(Ending::Exit(status)),
            ReportCause::Signal => {
                monitor.is_reporting.set(false);
                let what = if report.is_empty() { "nothing waits" } else { "these wait" };
                let text = format!("charmeuse: in the running job, {what}{report}\n");
                _ = std::io::stderr().write_all(text.as_bytes());
                return;
            }
        };
        process.end(Ending::failure(cause));
    }
}
