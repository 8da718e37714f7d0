//! Telling when a job has nothing left to do.
//!
//! Each PE, once idle, adds to a [`Census`]. If no PE has worked between two of them, there was a
//! moment when all were idle. A task that was in a ring or a mailbox then would have been seen
//! before the second, so only the network's messages need counting.

use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Network, Scheduler};

/// What a PE has done.
#[derive(Default)]
pub(super) struct Ledger {
    tasks: Cell<u64>,
    /// The tasks that only watched the job.
    errands: Cell<u64>,
    work_at_census: Cell<u64>,
    sent: Cell<u64>,
    received: Cell<u64>,
}

impl Ledger {
    #[inline]
    pub(super) fn count_task(&self) {
        self.tasks.update(|count| count + 1);
    }

    #[inline]
    pub(super) fn tasks_run(&self) -> u64 {
        self.tasks.get()
    }

    #[inline]
    pub(super) fn work_done(&self) -> u64 {
        self.tasks.get() - self.errands.get()
    }
}

/// What some idle PEs say of themselves.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Census {
    pub(crate) sent: u64,
    pub(crate) received: u64,
    /// One has worked since the census before.
    has_worked: bool,
    /// A timer has fired on one since the census before.
    pub(crate) has_timer_fired: bool,
    /// A timer or another thread may yet give one something to do.
    pub(crate) can_wake: bool,
    pub(crate) unmatched: Unmatched,
}

/// The worst that can be said of the messages that have arrived and not been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Unmatched {
    #[default]
    None,
    /// One waits for a post, a `when` or an element.
    Waiting,
    /// One is for an element that was destroyed, or waits for an insertion that cannot finish.
    Undeliverable,
}

impl Census {
    pub(crate) fn with_received(self, more: u64) -> Self {
        Self { received: self.received + more, ..self }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.sent += other.sent;
        self.received += other.received;
        self.has_worked |= other.has_worked;
        self.has_timer_fired |= other.has_timer_fired;
        self.can_wake |= other.can_wake;
        self.unmatched = self.unmatched.max(other.unmatched);
    }
}

impl Scheduler {
    /// Counts a message that goes to another process.
    #[inline]
    pub(crate) fn count_sent(&self) {
        self.ledger.sent.update(|count| count + 1);
    }

    #[inline]
    pub(crate) fn count_received(&self) {
        self.ledger.received.update(|count| count + 1);
    }

    /// Says that the running task, or the frame being opened, is not work.
    pub(crate) fn count_as_errand(&self) {
        self.ledger.errands.update(|count| count + 1);
    }

    /// Whether this PE has done no work since its last census.
    pub(crate) fn has_rested(&self) -> bool {
        self.ledger.work_at_census.get() == self.ledger.work_done()
    }

    /// This PE's part of a census, from a chore; `None` if work has come since it fell idle. The
    /// caller has just found out whether another thread has a handle to it.
    pub(crate) fn census(&self, has_handles: bool, unmatched: Unmatched) -> Option<Census> {
        // A thread that has dropped its handle has finished submitting.
        fence(Ordering::Acquire);
        let has_tasks = self.queued() > 0 || !self.postponed.borrow().is_empty();
        if has_tasks || self.mailbox.has_mail() || self.marks.borrow().next_poll().is_some() {
            return None;
        }
        let (ledger, work) = (&self.ledger, self.ledger.work_done());
        let offers_taken = self.network.borrow_mut().as_mut().map_or(0, Network::offers_taken);
        let has_timer_fired = self.timers.borrow_mut().take_has_fired();
        Some(Census {
            sent: ledger.sent.get(),
            received: ledger.received.get() + offers_taken,
            has_worked: ledger.work_at_census.replace(work) != work,
            has_timer_fired,
            can_wake: has_handles || self.has_users_timers(),
            unmatched,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Active,
    /// All PEs are idle, but a message is on its way.
    InTransit,
    /// That has been so for too long.
    Lost,
    Quiescent,
}

/// Compares each census of the whole job with the one before.
pub(crate) struct Judge {
    pub(crate) patience: Duration,
    /// The last counts, and since when they have stood with no work done.
    standing: Option<((u64, u64), Instant)>,
}

impl Judge {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, standing: None }
    }

    pub(crate) fn hear(&mut self, census: Census, now: Instant) -> Verdict {
        let counts = (census.sent, census.received);
        match self.standing.filter(|&(before, _)| before == counts && !census.has_worked) {
            None => {
                self.standing = Some((counts, now));
                Verdict::Active
            }
            Some(_) if census.sent == census.received => Verdict::Quiescent,
            Some((_, since)) if now - since < self.patience => Verdict::InTransit,
            Some(_) => Verdict::Lost,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    /// The verdicts on censuses a second apart, of messages sent and received and any work done.
    fn verdicts<const N: usize>(censuses: [(u64, u64, bool); N]) -> [Verdict; N] {
        let (mut judge, mut now) = (Judge::new(Duration::from_secs(2)), Instant::now());
        censuses.map(|(sent, received, has_worked)| {
            now += Duration::from_secs(1);
            judge.hear(Census { sent, received, has_worked, ..Census::default() }, now)
        })
    }

    #[test]
    fn quiescence_takes_two_equal_balanced_counts_with_no_work_between() {
        let heard = verdicts([(1, 1, false), (1, 1, true), (2, 2, false), (2, 2, false)]);
        assert_eq!(heard, [Active, Active, Active, Quiescent]);
    }

    #[test]
    fn a_message_is_lost_only_after_the_whole_time_out_without_work() {
        let idle = (5, 4, false);
        let heard = verdicts([idle, idle, (5, 4, true), idle, idle]);
        assert_eq!(heard, [Active, InTransit, Active, InTransit, Lost]);
    }
}
