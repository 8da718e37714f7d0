//! [`Runner`]: running a user's method, and ending the job when one fails or asks to exit.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use charmeuse_memory::Task;
use charmeuse_net::launch::Ending;

use super::meter::{Measure, Meter};
use super::outcome::{Failure, Result};
use super::record::ChareRecord;
use super::traits::Kind;
use crate::message::{Options, Wire};
use crate::scheduler::blame::{fail_and_unwind, message_for, panic_cause};
use crate::scheduler::recorder::{EntryPhase, SampledRun};
use crate::scheduler::{MethodInfo, Priority, Scheduler, SenderId, Subscription, part};

/// How far a PE is with a request to exit.
#[derive(Clone, Copy, Default, PartialEq)]
enum Exit {
    #[default]
    NotAsked,
    /// The job ends with this status when the running entry returns.
    Asked(u8),
    /// The job ends with this status once the monitor has found no message unmatched.
    Checking(u8),
}

/// What is measuring a run of a method.
#[derive(Clone, Copy)]
struct RunTiming {
    is_metered: bool,
    sampled: Option<SampledRun>,
}

part! {
    /// The part of a PE through which every constructor, entry and hook is called.
    pub(crate) struct Runner {
        uses(scheduler: Scheduler, wire: Wire) given(pub(crate) measure: Measure);
        pub(crate) meter: Meter = Meter::new(scheduler.process().is_simulated()),
        /// The meter or a recorder times each method.
        is_timed: Cell<bool> = (scheduler.recorder().is_some() || measure != Measure::Nothing).into(),
        /// A method has run since the balancer last cleared this.
        pub(crate) has_run: Cell<bool>,
        exit: Cell<Exit>,
        /// Wakes the monitor when an exit [needs that check](Self::unchecked_exit).
        pub(crate) exit_requested: Subscription,
        /// How many chares `Cx::local` has lent.
        pub(crate) borrowed: Cell<usize>,
        /// The label or line of the `serial` block in which the running method has failed.
        pub(crate) failed_block: Cell<Option<&'static str>>,
    }
}

impl Runner {
    /// Runs one of the user's methods. If it fails or panics, the job ends.
    #[inline]
    pub(crate) fn run<T>(
        &self,
        chare: &ChareRecord,
        method: &'static MethodInfo,
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        self.run_as(chare, method, EntryPhase::Regular, work)
    }

    #[inline(always)]
    pub(crate) fn run_as<T>(
        &self,
        chare: &ChareRecord,
        method: &'static MethodInfo,
        phase: EntryPhase,
        work: impl FnOnce() -> Result<T>,
    ) -> Option<T> {
        chare.method.set(method);
        self.has_run.set(true);
        // The method may turn the meter on or off.
        let timing = self.is_timed.get().then(|| self.start_timing(method, phase));
        let mark = self.scheduler.mark();
        let outcome = catch_unwind(AssertUnwindSafe(|| chare.as_running(work)));
        self.scheduler.divert_burst(mark, SenderId(std::ptr::from_ref(chare).addr()));
        if let Some(timing) = timing {
            self.stop_timing(chare, method, phase, timing);
        }
        self.conclude(chare, outcome)
    }

    /// Turns the meter on or off for the program.
    pub(crate) fn allow_metering(&self, is_allowed: bool) {
        self.meter.is_forbidden.set(!is_allowed);
        self.is_timed.set(self.scheduler.recorder().is_some() || self.is_metered());
    }

    /// Turns the meter on or off for the balancer.
    pub(crate) fn want_metering(&self, is_wanted: bool) {
        self.meter.is_unwanted.set(!is_wanted);
        self.allow_metering(!self.meter.is_forbidden.get());
    }

    fn is_metered(&self) -> bool {
        self.measure != Measure::Nothing && self.meter.is_on()
    }

    #[cold]
    fn start_timing(&self, method: &'static MethodInfo, phase: EntryPhase) -> RunTiming {
        // In a trace, the arrow from the send ends at the first method that the message runs.
        let options = &self.wire.options;
        let cause = || options.replace(Options { sent: None, ..options.get() }).sent;
        let sampled =
            self.scheduler.recorder().and_then(|it| it.begin_method(method, phase, cause));
        RunTiming { is_metered: self.is_metered().then(|| self.meter.start()).is_some(), sampled }
    }

    #[cold]
    fn stop_timing(
        &self,
        chare: &ChareRecord,
        method: &'static MethodInfo,
        phase: EntryPhase,
        RunTiming { is_metered, sampled }: RunTiming,
    ) {
        if is_metered {
            self.meter.stop(chare);
        }
        if let Some(recorder) = self.scheduler.recorder() {
            recorder.end_method(sampled, || chare.site_of(method), phase);
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn conclude<T>(
        &self,
        chare: &ChareRecord,
        outcome: std::thread::Result<Result<T>>,
    ) -> Option<T> {
        match outcome {
            Ok(Ok(value)) => {
                self.exit_if_asked();
                return Some(value);
            }
            Ok(Err(Failure(cause))) => self.fail(chare, &cause),
            Err(panic) => self.fail(chare, &panic_cause(&*panic)),
        }
        None
    }

    #[cold]
    fn fail(&self, chare: &ChareRecord, cause: &str) {
        let block = self.failed_block.take().map(|name| format!("in serial {name}: "));
        self.scheduler.fail_at(chare.site(), block.unwrap_or_default() + cause);
    }

    /// Deals with `method` when its chare, which is of this `kind`, is in use.
    #[cold]
    pub(crate) fn put_off(
        &self,
        chare: &ChareRecord,
        kind: Kind,
        method: &'static MethodInfo,
        retry: Task,
    ) {
        if kind == Kind::NodeGroup {
            // The PE that has the branch may need this core.
            std::thread::yield_now();
            // With a priority, a refused reader and a refused writer could wait for each other.
            self.wire
                .queue(Options { priority: Priority::NORMAL, ..self.wire.options.get() }, retry);
        } else {
            self.scheduler.fail_at(chare.site_of(method), NEVER_GIVEN_BACK);
        }
    }

    pub(crate) fn ask_to_exit(&self, status: u8) {
        self.scheduler.process().note_exit_request(status);
        match self.exit.get() {
            Exit::NotAsked if self.wire.options.get().is_suspect => {
                self.exit.set(Exit::Checking(status));
                self.exit_requested.notify(&self.scheduler);
            }
            Exit::NotAsked => self.exit.set(Exit::Asked(status)),
            Exit::Asked(_) | Exit::Checking(_) => {}
        }
    }

    /// The status of an exit that has come straight from a quiescence at which a message was unmatched.
    pub(crate) fn unchecked_exit(&self) -> Option<u8> {
        if let Exit::Checking(status) = self.exit.get() { Some(status) } else { None }
    }

    #[inline]
    pub(crate) fn is_exiting(&self) -> bool {
        self.exit.get() != Exit::NotAsked
    }

    #[inline]
    pub(crate) fn exit_if_asked(&self) {
        if let Exit::Asked(status) = self.exit.get() {
            self.scheduler.process().end(Ending::Exit(status));
        }
    }
}

/// Why an ordinary chare is not in its cell between two entries.
pub(crate) const NEVER_GIVEN_BACK: &str =
    "the chare was borrowed by `cx.local`, and never given back";

/// Serialises the arguments of a message for `method`. A panic there is its sender's if a method is running, and is
/// otherwise [blamed](crate::scheduler::blame) on the message.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn serialise_arguments(method: &'static MethodInfo, work: impl FnOnce()) {
    #[cold]
    #[inline(never)]
    fn fail(method: &'static MethodInfo, panic: Box<dyn Any + Send>) -> ! {
        if ChareRecord::is_any_running() {
            resume_unwind(panic)
        }
        fail_and_unwind(&message_for(method, None, "serialised"), panic)
    }
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| fail(method, panic));
}
