//! The simulation's random choices.

use fastrand::Rng;

use super::SimTime;

/// The usual time of an event is from 1 to 2 to the power of this, in microseconds.
const SLOWEST: u32 = 7;

/// A stream of choices that follows from a seed.
pub struct SimRng {
    rng: Rng,
    /// One event in this many takes far longer than usual.
    straggling: u32,
}

impl SimRng {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self { straggling: 4 << rng.u32(0..6), rng }
    }

    pub fn fork(&mut self) -> Self {
        Self::new(self.rng.u64(..))
    }

    /// A number under `end`.
    pub fn below(&mut self, end: u32) -> u32 {
        self.rng.u32(..end)
    }

    /// The usual time for a PE's turn, or for a way to it. Some races show only when one part of a
    /// job is steadily much slower than the rest.
    pub fn typical_delay(&mut self) -> SimTime {
        SimTime(1000 << self.below(SLOWEST + 1))
    }

    /// The time of one event whose usual time is `pace`.
    pub fn delay(&mut self, pace: SimTime) -> SimTime {
        let stretch = if self.below(self.straggling) == 0 { self.below(7) } else { 0 };
        SimTime(self.rng.u64(1..=(2 * pace.0) << stretch))
    }
}
