//! [`Stopwatch`]: the monotonic clock, at less than half the cost of a reading.

use std::time::Instant;

/// For so many nanoseconds after a reading of the kernel's clock, the cycle counter is trusted. That bounds the error if the counter
/// changes its rate, or differs between cores.
const TRUSTED: u64 = 100_000;
/// The least time over which the counter's rate is measured.
const BASELINE: u64 = 1_000_000;
/// A reading of the kernel's clock that takes more cycles has been interrupted.
const LONGEST_READING: u64 = 1000;

/// The cycle counter and the kernel's clock at one moment.
#[derive(Clone, Copy, Default)]
struct Reading {
    cycles: u64,
    nanos: u64,
}

/// Tells one thread the nanoseconds since an instant. Between readings of the kernel's clock it goes by the processor's cycle counter,
/// so a time can be a few nanoseconds before the one that it gave last.
pub struct Stopwatch {
    start: Instant,
    latest: Reading,
    /// Where the current measurement of the rate began.
    baseline: Option<Reading>,
    /// Nanoseconds per cycle, times 2<sup>32</sup>.
    rate: u64,
    /// The cycles in [`TRUSTED`] nanoseconds, or 0 while the rate is unknown.
    trusted_cycles: u64,
}

#[inline(always)]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    return unsafe { std::arch::x86_64::_rdtsc() };
    // A counter that stands still has no rate, and so is never trusted.
    #[cfg(not(all(target_arch = "x86_64", not(miri))))]
    0
}

impl Stopwatch {
    /// A stopwatch that has run since `start`.
    pub fn new(start: Instant) -> Self {
        Self { start, latest: Reading::default(), baseline: None, rate: 0, trusted_cycles: 0 }
    }

    /// The nanoseconds since the start.
    #[inline(always)]
    pub fn nanos(&mut self) -> u64 {
        self.extrapolate(cycles()).unwrap_or_else(|| self.read_kernel_clock())
    }

    #[inline(always)]
    fn extrapolate(&self, cycles: u64) -> Option<u64> {
        let passed = cycles.wrapping_sub(self.latest.cycles);
        (passed < self.trusted_cycles).then(|| self.latest.nanos + ((passed * self.rate) >> 32))
    }

    #[inline(never)]
    fn read_kernel_clock(&mut self) -> u64 {
        let (before, nanos) = (cycles(), self.start.elapsed().as_nanos() as u64);
        let taken = cycles().wrapping_sub(before);
        if taken < LONGEST_READING {
            self.calibrate(Reading { cycles: before.wrapping_add(taken / 2), nanos });
        }
        nanos
    }

    fn calibrate(&mut self, now: Reading) {
        self.latest = now;
        let baseline = self.baseline.get_or_insert(now);
        let nanos = now.nanos - baseline.nanos;
        if nanos >= BASELINE {
            let cycles = now.cycles.saturating_sub(std::mem::replace(baseline, now).cycles);
            let rate = (u128::from(nanos) << 32).checked_div(cycles.into());
            self.rate = rate.and_then(|it| it.try_into().ok()).unwrap_or(0);
            self.trusted_cycles = (TRUSTED << 32).checked_div(self.rate).unwrap_or(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counter_is_trusted_for_a_while_once_it_has_a_rate() {
        let mut watch = Stopwatch::new(Instant::now());
        watch.calibrate(Reading { cycles: 7, nanos: 0 });
        assert_eq!(watch.extrapolate(8), None);

        let cycles = 7 + 2 * BASELINE;
        watch.calibrate(Reading { cycles, nanos: BASELINE });
        let times =
            [cycles - 1, cycles + 100, cycles + 2 * TRUSTED].map(|it| watch.extrapolate(it));
        assert_eq!(times, [None, Some(BASELINE + 50), None]);

        for (stuck_or_back, nanos) in [(cycles, 2 * BASELINE), (0, 3 * BASELINE)] {
            watch.calibrate(Reading { cycles: stuck_or_back, nanos });
            assert_eq!(watch.extrapolate(stuck_or_back), None);
        }
    }
}
