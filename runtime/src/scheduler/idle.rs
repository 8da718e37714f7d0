//! What a PE does between having no work and going to sleep.

use std::time::{Duration, Instant};

/// Polls before the clock is first read: some tens of microseconds, which covers a neighbour's reply.
const SPINS: u32 = 2048;
/// How long to go on polling, while letting other threads have the core. Waking from sleep takes
/// tens of microseconds, so shorter waits are not worth one.
const PATIENCE: Duration = Duration::from_micros(500);

#[derive(PartialEq)]
pub(super) enum Rest {
    PollAgain,
    Sleep,
}

pub(super) struct Idling {
    spins: u32,
    spun: u32,
    yielding_since: Option<Instant>,
}

impl Idling {
    /// With more PEs than cores, the PE that a spin waits for may need this very core.
    pub(super) fn new(crowded: bool) -> Self {
        Self { spins: if crowded { 0 } else { SPINS }, spun: 0, yielding_since: None }
    }

    #[inline]
    pub(super) fn reset(&mut self) {
        (self.spun, self.yielding_since) = (0, None);
    }

    /// Call this after each poll that found nothing.
    #[inline]
    pub(super) fn rest(&mut self) -> Rest {
        if self.spun < self.spins {
            self.spun += 1;
            // No `spin_loop`: a poll is a pause already, and the hint adds a tenth to a ping.
        } else if self.yielding_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            std::thread::yield_now();
        } else {
            return Rest::Sleep;
        }
        Rest::PollAgain
    }
}
