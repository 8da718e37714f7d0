//! [`Pacer`]: how many tasks a busy PE runs between two polls of its network.
//!
//! A poll can be a system call, so short tasks should share one. But nothing moves through most networks between polls,
//! so long tasks should each be followed by one. Timing every task would cost as much as a short one. So after each
//! tick of the coarse clock, the next 64 tasks have a poll each. If even more run before the following tick, they are
//! evidently short, and share their polls.

/// The most tasks of one kind, or frames, between two polls.
pub(crate) const ROUND: usize = 16;
/// How many tasks after each tick have a poll each. A tick is 1 to 10 ms.
const SINGLE_TASKS: u64 = 64;

/// Decides when a busy PE polls. Tasks are given by their count since the PE began.
#[derive(Default)]
pub(crate) struct Pacer {
    tick: u64,
    polled_at: u64,
    /// Until this count, each task is followed by a poll.
    single_until: u64,
    /// Whether a transfer was open at the last poll. Then the clock is read after each task, however short they seem.
    is_moving_data: bool,
}

impl Pacer {
    /// How many tasks of each kind to run before the next call of [`is_due`](Self::is_due).
    #[inline]
    pub(crate) fn round(&self, tasks: u64) -> usize {
        if tasks < self.single_until || self.is_moving_data { 1 } else { ROUND }
    }

    /// Whether a PE that has run tasks since its last poll should poll now.
    #[inline]
    pub(crate) fn is_due(&self, tasks: u64, read_tick: impl FnOnce() -> u64) -> bool {
        self.polled_at < self.single_until
            || tasks - self.polled_at >= ROUND as u64
            || (self.is_moving_data && read_tick() != self.tick)
    }

    #[inline]
    pub(crate) fn on_poll(&mut self, tasks: u64, tick: u64, is_moving_data: bool) {
        (self.polled_at, self.is_moving_data) = (tasks, is_moving_data);
        if std::mem::replace(&mut self.tick, tick) != tick {
            self.single_until = tasks + SINGLE_TASKS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs tasks of these lengths in microseconds, with a tick every 4 ms, and returns the times of the polls.
    fn polls(lengths: &[u64], is_moving_data: bool) -> Vec<u64> {
        let (mut pacer, mut tasks, mut now, mut polls) = (Pacer::default(), 0, 0, Vec::new());
        pacer.on_poll(0, 1, is_moving_data);
        while tasks < lengths.len() {
            let round = &lengths[tasks..lengths.len().min(tasks + pacer.round(tasks as u64))];
            (tasks, now) = (tasks + round.len(), now + round.iter().sum::<u64>());
            if pacer.is_due(tasks as u64, || 1 + now / 4000) {
                pacer.on_poll(tasks as u64, 1 + now / 4000, is_moving_data);
                polls.push(now);
            }
        }
        polls
    }

    #[test]
    fn each_long_task_has_a_poll_and_short_ones_share() {
        for length in [100, 50_000] {
            assert_eq!(polls(&[length; 1000], false).len(), 1000);
        }
        for is_moving_data in [false, true] {
            assert!(polls(&[1; 40_000], is_moving_data).len() < 40_000 / 12);
        }
    }

    #[test]
    fn with_a_transfer_open_even_the_first_long_task_after_short_ones_has_a_poll() {
        let lengths = [&[1; 208][..], &[10_000; 20]].concat();
        let longest_gap = |polls: Vec<u64>| polls.windows(2).map(|it| it[1] - it[0]).max();
        assert_eq!(longest_gap(polls(&lengths, true)), Some(10_000));
        assert_eq!(longest_gap(polls(&lengths, false)), Some(160_000));
    }
}
