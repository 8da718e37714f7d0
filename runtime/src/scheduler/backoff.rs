//! What a PE does between having no work and going to sleep.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Polls between two readings of the clock.
const BURST: u32 = 32;
/// How long to keep the core, which covers a neighbour's reply. This is a time and not a count of
/// polls, since one over TCP is a system call, and another job may be keeping that neighbour waiting.
const SPINNING: Duration = Duration::from_micros(20);
/// How long to go on polling, while letting other threads have the core. Waking from sleep takes
/// tens of microseconds, so shorter waits are not worth one.
const YIELDING: Duration = Duration::from_micros(500);

/// Decides whether an idle PE polls again, yields its core or sleeps.
pub(crate) struct Backoff {
    is_oversubscribed: bool,
    polls_left: u32,
    /// When this wait began, and the latest reading of the clock in it.
    wait: Option<(Instant, Instant)>,
}

impl Backoff {
    /// With more PEs than cores, the PE that a spin waits for may need this very core.
    pub(crate) fn new(is_oversubscribed: bool) -> Self {
        Self { is_oversubscribed, polls_left: 0, wait: None }
    }

    #[inline]
    pub(crate) fn reset(&mut self) {
        (self.polls_left, self.wait) = (if self.is_oversubscribed { 0 } else { BURST }, None);
    }

    /// Reads the clock, adds the time since this wait's last reading to `total`, and returns the length of the wait.
    pub(super) fn count_idle_time(&mut self, total: &Cell<Duration>) -> Duration {
        let now = Instant::now();
        let (began, latest) = self.wait.get_or_insert((now, now));
        total.update(|total| total + (now - std::mem::replace(latest, now)));
        now - *began
    }

    /// Follows each poll that has found nothing, and tells whether the PE should sleep. The wait counts as `idle_time`.
    #[inline]
    pub(crate) fn should_sleep(&mut self, idle_time: &Cell<Duration>) -> bool {
        // No `spin_loop`: a poll is a pause already, and the hint adds a tenth to a ping.
        if self.polls_left > 0 {
            self.polls_left -= 1;
            return false;
        }
        let idle = self.count_idle_time(idle_time);
        if idle < SPINNING && !self.is_oversubscribed {
            self.polls_left = BURST;
        } else if idle < YIELDING {
            std::thread::yield_now();
        } else {
            return true;
        }
        false
    }
}
