//! What a scheduler counts, and how quiescence detection reads that.

use std::sync::atomic::{Ordering, fence};

use super::network::Network;
use super::tasks::Scheduler;
use crate::protocol::quiescence::{IdleCounts, Unmatched};

impl Scheduler {
    #[inline]
    pub(crate) fn tasks_run(&self) -> u64 {
        self.counters.tasks.get()
    }

    /// How many tasks have run that were work.
    #[inline]
    pub(crate) fn work_done(&self) -> u64 {
        self.tasks_run() - self.counters.monitoring_tasks.get()
    }

    #[inline]
    pub(crate) fn count_task(&self) {
        self.counters.tasks.update(|count| count + 1);
    }

    /// Says that the running task, or the frame being handled, only watches the job and is not work.
    pub(crate) fn count_as_monitoring(&self) {
        self.counters.monitoring_tasks.update(|count| count + 1);
    }

    /// Counts a message that goes to another process.
    #[inline]
    pub(crate) fn count_sent(&self) {
        self.counters.sent.update(|count| count + 1);
    }

    #[inline]
    pub(crate) fn count_received(&self) {
        self.counters.received.update(|count| count + 1);
    }

    /// Whether this PE has done no work since its last detection round.
    pub(crate) fn has_rested(&self) -> bool {
        self.counters.work_at_last_round.get() == self.work_done()
    }

    /// The scheduler's part of a detection round, from an idle task. `None` if work has come since the PE fell idle.
    ///
    /// The caller has just found out whether another thread has a handle to this PE.
    pub(crate) fn idle_counts(&self) -> Option<IdleCounts> {
        // A thread that has dropped its handle has finished submitting.
        fence(Ordering::Acquire);
        let has_tasks = self.queued() > 0 || !self.postponed.borrow().is_empty();
        if has_tasks || self.mailbox.has_mail() || self.device_events.borrow().next_poll().is_some()
        {
            return None;
        }
        let (counters, mut timers) = (&self.counters, self.timers.borrow_mut());
        let offers_taken = self.network.borrow_mut().as_mut().map_or(0, Network::offers_taken);
        Some(IdleCounts {
            sent: counters.sent.get(),
            received: counters.received.get() + offers_taken,
            has_worked: counters.work_at_last_round.replace(self.work_done()) != self.work_done(),
            has_timer_fired: timers.take_has_fired(),
            can_wake: timers.len() > self.own_timers.get(),
            unmatched: Unmatched::None,
        })
    }
}
