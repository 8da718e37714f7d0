//! The order in which a PE runs its tasks, and its sleep.
//!
//! First come tasks from the mailbox, what has waited for a device, timers and urgent tasks, with the runtime's
//! own work between those. Then normal tasks
//! from other PEs, from this one and from the network take turns. With none of those left, a task of low
//! priority runs, or else what was postponed, or else the idle tasks.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use charmeuse_memory::Task;
use charmeuse_memory::device::QueueEvent;
use charmeuse_net::threads::PeWaker;
use charmeuse_net::{self as provider, wait_for};

use super::backoff::Backoff;
use super::network::Network;
use super::tasks::{IdleTurn, Scheduler};

/// The most urgent tasks between two polls, and the most of the runtime's own between two urgent ones.
const MOST_URGENT: usize = 16;
const FIRST_SLEEP: Duration = Duration::from_millis(1);
/// Not every UCX transport signals every event, so a PE with a network looks again this often.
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
    /// Runs at most `most` tasks from the other PEs of the process, and as many from this one.
    #[inline(always)]
    pub(crate) fn run_tasks(&self, most: usize) {
        self.threads.borrow_mut().poll();
        self.run_round(most, || {
            let task = self.threads.borrow_mut().receive();
            task.map(Task::run).is_some()
        });
        self.run_round(most, || self.ready.run_first());
    }

    #[inline(always)]
    fn run_round(&self, most: usize, run_next: impl Fn() -> bool) {
        for _ in 0..most {
            if (self.is_alert.get() || self.mailbox.has_mail()) && !self.run_urgent() {
                return;
            }
            if self.has_ended() || !run_next() {
                return;
            }
            self.count_task();
        }
    }

    #[inline]
    fn run_task(&self, task: Task) {
        if !self.has_ended() {
            self.count_task();
            task.run();
            self.send_bundles();
        }
    }

    /// Runs some of what goes before normal tasks, and tells whether that was all.
    #[inline(never)]
    fn run_urgent(&self) -> bool {
        self.poll_devices();
        self.send_bundles();
        for _ in 0..MOST_URGENT {
            if self.mailbox.has_mail() {
                let submitted = self.threads.borrow_mut().take_mail();
                submitted.into_iter().for_each(|task| self.run_task(task));
            }
            self.run_own_work_if_starved();
            let Some(task) =
                self.due_timer().or_else(|| self.prioritised.borrow_mut().pop_urgent())
            else {
                self.is_alert.set(self.next_timer_or_poll().is_some());
                return true;
            };
            self.run_task(task);
        }
        false
    }

    /// Runs some of the runtime's own tasks, if an urgent one is about to keep the PE from its normal ones.
    fn run_own_work_if_starved(&self) {
        if self.prioritised.borrow().has_urgent() {
            let own = std::iter::from_fn(|| self.process.own_work(self.me()).pop());
            own.take(MOST_URGENT).for_each(|task| self.run_task(task));
        }
    }

    fn poll_devices(&self) {
        if self.device_events.borrow().next_poll().is_none() {
            return;
        }
        // A simulation must not depend on the device's speed.
        let is_complete = |event: &QueueEvent| match self.process.is_simulated() {
            true => event.wait().map(|()| true),
            false => event.is_complete(),
        };
        let due = self.device_events.borrow_mut().take_complete(self.now(), is_complete);
        for then in self.unless_failed(due).into_iter().flatten().take_while(|_| !self.has_ended())
        {
            self.count_task();
            then();
        }
    }

    fn due_timer(&self) -> Option<Task> {
        match self.idle_turn.get() {
            IdleTurn::IdleTasks if self.queued() == 0 && !self.idle_tasks.borrow().is_empty() => {
                self.idle_turn.set(IdleTurn::IdleTasksSince(self.tasks_run()));
                return None;
            }
            IdleTurn::IdleTasksSince(since) if since == self.tasks_run() => return None,
            _ => {}
        }
        let due = self.timers.borrow_mut().pop_due(&self.process.clock);
        due.inspect(|_| self.idle_turn.set(IdleTurn::IdleTasks))
    }

    fn send_bundles(&self) {
        let sent = self.network.borrow_mut().as_mut().map_or(Ok(()), Network::send_bundles);
        sent.unwrap_or_else(|error| self.fail_network(error));
    }

    pub(crate) fn has_network(&self) -> bool {
        self.network.borrow().is_some()
    }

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
            IdleWork::Nothing if backoff.should_sleep() && !self.run_idle_timer() => {
                self.sleep()?;
                self.record_idleness();
            }
            // An idle task that comes back keeps the PE from sleeping, but not others from the core.
            IdleWork::IdleTasks
                if !self.run_idle_timer()
                    && !self.idle_tasks.borrow().is_empty()
                    && backoff.should_sleep() =>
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

    fn next_timer_or_poll(&self) -> Option<Instant> {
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
        // A sender makes sure of a wake-up only at its next poll, which a long entry puts off. The
        // second look finds what was written just as this PE went to sleep.
        for longest in [Some(FIRST_SLEEP), network.is_some().then_some(LONGEST_NETWORK_SLEEP)] {
            let network = match network.as_mut().map(Network::arm).transpose()? {
                // UCX may have sends queued for a receiver that needs a core more than this PE does.
                Some(None) => {
                    std::thread::yield_now();
                    break;
                }
                armed => armed.flatten(),
            };
            let Some(threads) = threads.arm().and_then(PeWaker::event_fd) else { break };
            let time_left = wake_time.map(|time| time.saturating_duration_since(Instant::now()));
            let timeout = longest.into_iter().chain(time_left).min();
            if wait_for([threads.as_fd()].into_iter().chain(network), timeout)?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
