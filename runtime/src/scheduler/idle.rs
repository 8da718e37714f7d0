//! What a PE does when it has no normal tasks.
//!
//! A task of low priority runs, or else what was postponed, or else the idle tasks. With none of those the PE
//! spins, yields and then sleeps.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use charmeuse_net::threads::PeWaker;
use charmeuse_net::{self as provider, PeId, wait_for};

use super::backoff::Backoff;
use super::network::Network;
use super::tasks::{IdleTurn, Scheduler};

const FIRST_SLEEP: Duration = Duration::from_millis(1);
/// Not every network signals every event, so a PE with a network looks again this often.
const LONGEST_NETWORK_SLEEP: Duration = Duration::from_millis(50);

/// What a simulated PE needs after a turn of its loop.
pub(crate) enum SimulatedTurn {
    Again,
    /// To be woken by another PE, by the network, or at this time.
    Sleep(Option<Instant>),
}

/// What a PE has run for want of normal tasks.
#[derive(PartialEq)]
pub(crate) enum IdleWork {
    /// Tasks that were postponed or have a low priority.
    Tasks,
    IdleTasks,
    Nothing,
}

impl Scheduler {
    #[inline(always)]
    pub(crate) fn run_postponed_if_due(&self) {
        if self.tasks_run() >= self.postponed_until.get() {
            self.run_postponed();
        }
    }

    #[cold]
    fn run_postponed(&self) {
        self.postponed_until.set(u64::MAX);
        self.postponed.take().into_iter().for_each(|task| self.run_task(task));
    }

    /// Runs what has waited for the PE to have no normal tasks.
    #[inline(always)]
    pub(crate) fn run_idle_work(&self) -> IdleWork {
        let unhurried =
            if self.has_priorities() { self.prioritised.borrow_mut().pop() } else { None };
        if let Some(task) = unhurried {
            self.run_task(task);
        } else if self.postponed_until.get() != u64::MAX {
            self.run_postponed();
        } else if self.idle_tasks.borrow().is_empty() {
            return IdleWork::Nothing;
        } else {
            self.run_idle_tasks();
            return IdleWork::IdleTasks;
        }
        IdleWork::Tasks
    }

    #[cold]
    fn run_idle_tasks(&self) {
        self.idle_turn.set(IdleTurn::Timers);
        for task in self.idle_tasks.take().into_iter().take_while(|_| !self.has_ended()) {
            task.run();
            self.send_bundles();
        }
    }

    /// Calls `piece` until it returns false, here and on the idle PEs of this process.
    pub(crate) fn share_loop(&self, piece: &(dyn Fn() -> bool + Sync)) {
        let wake = |pe| self.process.mailbox(PeId(pe)).wake_if_asleep();
        self.process
            .loops
            .run(self.place_in_process(), piece, || self.world.local_pes().for_each(wake));
    }

    /// How many PEs could work on a loop of this one's.
    pub(crate) fn loop_workers(&self) -> usize {
        if self.process.is_simulated() { 1 } else { self.world.pes_per_process() as usize }
    }

    /// Does a piece of another PE's loop, and tells whether there was one.
    #[inline]
    pub(crate) fn help_with_a_loop(&self) -> bool {
        let loops = &self.process.loops;
        let has_helped = loops.are_open() && loops.help(self.place_in_process());
        if has_helped {
            // The piece may have sent messages.
            self.count_task();
            self.send_bundles();
        }
        has_helped
    }

    fn place_in_process(&self) -> usize {
        (self.me().0 - self.world.first_local_pe().0) as usize
    }

    /// Runs the idle timer if it is due, and tells whether it was.
    fn run_idle_timer(&self) -> bool {
        let due = self.idle_timer.borrow_mut().take_if(|(time, _)| *time <= self.now());
        due.map(|(_, task)| task.run()).is_some()
    }

    /// Ends a turn of the PE's loop that has found no normal task, by spinning, yielding or sleeping.
    #[inline]
    pub(crate) fn rest(
        &self,
        done: IdleWork,
        has_helped: bool,
        backoff: &mut Backoff,
    ) -> provider::Result<()> {
        match self.recorder() {
            Some(recorder) if has_helped || done != IdleWork::Nothing => recorder.busy(),
            Some(_) => self.record_idleness(),
            None => {}
        }
        match done {
            IdleWork::Nothing if has_helped => backoff.reset(),
            IdleWork::Nothing
                if backoff.should_sleep(&self.idle_time) && !self.run_idle_timer() =>
            {
                self.sleep()?;
                backoff.count_idle_time(&self.idle_time);
                self.record_idleness();
            }
            // An idle task that comes back keeps the PE from sleeping, but not others from the core.
            IdleWork::IdleTasks
                if !self.run_idle_timer()
                    && !self.idle_tasks.borrow().is_empty()
                    && backoff.should_sleep(&self.idle_time) =>
            {
                std::thread::yield_now();
            }
            _ => {}
        }
        Ok(())
    }

    /// As [`rest`](Self::rest), for a thread that runs many PEs and so cannot sleep in one.
    pub(crate) fn rest_in_simulation(&self, done: IdleWork) -> SimulatedTurn {
        let has_run =
            done == IdleWork::Tasks || self.run_idle_timer() || done == IdleWork::IdleTasks;
        if !has_run && self.threads.borrow_mut().arm().is_some() {
            SimulatedTurn::Sleep(self.wake_time())
        } else {
            SimulatedTurn::Again
        }
    }

    pub(crate) fn record_idleness(&self) {
        self.recorder().inspect(|recorder| recorder.idle(self.tasks_run()));
    }

    pub(super) fn next_timer_or_poll(&self) -> Option<Instant> {
        let (timer, poll) =
            (self.timers.borrow().next_time(), self.device_events.borrow().next_poll());
        timer.into_iter().chain(poll).min()
    }

    /// When a sleeping PE has to wake by itself.
    fn wake_time(&self) -> Option<Instant> {
        let idle_timer = self.idle_timer.borrow().as_ref().map(|(time, _)| *time);
        self.next_timer_or_poll().into_iter().chain(idle_timer).min()
    }

    #[cold]
    fn sleep(&self) -> provider::Result<()> {
        let wake_time = self.wake_time();
        let (mut threads, mut network) = (self.threads.borrow_mut(), self.network.borrow_mut());
        // A sender makes sure of a wake-up only after some polls, which long entries put off. The
        // second look finds what was written just as this PE went to sleep.
        for longest in [Some(FIRST_SLEEP), network.is_some().then_some(LONGEST_NETWORK_SLEEP)] {
            let network = match network.as_mut().map(Network::arm).transpose()? {
                // The provider may have sends queued for a receiver that needs a core more than this PE does.
                Some(None) => {
                    std::thread::yield_now();
                    break;
                }
                armed => armed.flatten().unwrap_or_default().into_iter().flatten(),
            };
            let Some(threads) = threads.arm().and_then(PeWaker::event_fd) else { break };
            if self.process.loops.are_open() {
                break;
            }
            let time_left = wake_time.map(|time| time.saturating_duration_since(Instant::now()));
            let timeout = longest.into_iter().chain(time_left).min();
            if wait_for([threads.as_fd()].into_iter().chain(network), timeout)?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
