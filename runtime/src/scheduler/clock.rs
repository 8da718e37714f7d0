//! The time as the schedulers see it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use charmeuse_net::sim::SimTime;

/// The source of a PE's time.
#[derive(Clone)]
pub(crate) enum Clock {
    Real,
    Simulated(Arc<SimulatedClock>),
}

impl Clock {
    pub(crate) fn now(&self) -> Instant {
        match self {
            Self::Real => Instant::now(),
            Self::Simulated(clock) => clock.start + Duration::from_nanos(clock.now.load(Relaxed)),
        }
    }
}

/// The clock of a simulation, which stands still until it is set.
pub(crate) struct SimulatedClock {
    start: Instant,
    now: AtomicU64,
}

impl SimulatedClock {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { start: Instant::now(), now: AtomicU64::new(0) })
    }

    pub(crate) fn set(&self, now: SimTime) {
        self.now.store(now.0, Relaxed);
    }

    pub(crate) fn time_of(&self, instant: Instant) -> SimTime {
        SimTime((instant - self.start).as_nanos().try_into().unwrap_or(u64::MAX))
    }
}
