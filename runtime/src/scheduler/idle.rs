//! What a PE does between having no work and going to sleep.

use std::time::{Duration, Instant};

/// Polls between two readings of the clock.
const BURST: u32 = 32;
/// How long to keep the core, which covers a neighbour's reply. This is a time and not a count of
/// polls, since one over TCP is a system call, and another job may be keeping that neighbour waiting.
const SPINNING: Duration = Duration::from_micros(20);
/// How long to go on polling, while letting other threads have the core. Waking from sleep takes
/// tens of microseconds, so shorter waits are not worth one.
const PATIENCE: Duration = Duration::from_micros(500);

#[derive(PartialEq)]
pub(super) enum Rest {
    PollAgain,
    Sleep,
}

pub(super) struct Idling {
    is_crowded: bool,
    polls_left: u32,
    since: Option<Instant>,
}

impl Idling {
    /// With more PEs than cores, the PE that a spin waits for may need this very core.
    pub(super) fn new(is_crowded: bool) -> Self {
        Self { is_crowded, polls_left: 0, since: None }
    }

    #[inline]
    pub(super) fn reset(&mut self) {
        (self.polls_left, self.since) = (if self.is_crowded { 0 } else { BURST }, None);
    }

    /// Call this after each poll that found nothing.
    #[inline]
    pub(super) fn rest(&mut self) -> Rest {
        // No `spin_loop`: a poll is a pause already, and the hint adds a tenth to a ping.
        if self.polls_left > 0 {
            self.polls_left -= 1;
            return Rest::PollAgain;
        }
        let now = Instant::now();
        let idle = now - *self.since.get_or_insert(now);
        if idle < SPINNING && !self.is_crowded {
            self.polls_left = BURST;
        } else if idle < PATIENCE {
            std::thread::yield_now();
        } else {
            return Rest::Sleep;
        }
        Rest::PollAgain
    }
}
