//! The simulation's clock and its random choices.

use std::ops::Add;

use fastrand::Rng;

/// Simulated nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SimTime(pub u64);

impl Add for SimTime {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// A typical delay is from 1 to 2 to the power of this, in microseconds.
const SLOWEST: u32 = 7;

/// A seeded generator of the simulation's choices and delays.
pub struct SimRng {
    rng: Rng,
    /// One event in this many takes far longer than usual.
    straggler_rate: u32,
}

impl SimRng {
    /// A generator whose choices all follow from `seed`.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { straggler_rate: 4 << rng.u32(0..6), rng }
    }

    /// Another generator, seeded from this one.
    pub fn fork(&mut self) -> Self {
        Self::new(self.rng.u64(..))
    }

    /// A number under `end`.
    pub fn below(&mut self, end: u32) -> u32 {
        self.rng.u32(..end)
    }

    /// Chooses the typical time of a PE's turn, or of the way to a PE. Some races show only when one
    /// part of a job is steadily much slower than the rest.
    pub fn typical_delay(&mut self) -> SimTime {
        SimTime(1000 << self.below(SLOWEST + 1))
    }

    /// Chooses the time of one event, around a typical time.
    pub fn delay(&mut self, typical_delay: SimTime) -> SimTime {
        let stretch = if self.below(self.straggler_rate) == 0 { self.below(7) } else { 0 };
        SimTime(self.rng.u64(1..=(2 * typical_delay.0) << stretch))
    }
}
