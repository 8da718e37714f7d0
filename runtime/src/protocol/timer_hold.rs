//! Holding timers back for a moment, so that quiescence can be found among periodic ones.
//!
//! Quiescence takes two detection rounds with no work between them, which a timer that is faster than a
//! detection round never leaves. So while a callback waits and timers fire, the main PE makes *attempts*: a few
//! detection rounds during which no timer fires. A hold has a time limit, since the job may be busy after
//! all, and timers then run freely for several times as long.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const SHORTEST_HOLD: Duration = Duration::from_millis(1);
const LONGEST_HOLD: Duration = Duration::from_millis(100);
/// An attempt has this many detection rounds, so that what the last timers have started can finish.
const ROUNDS: u32 = 8;
/// A hold's limit is this many times the length of the last attempt, and so is the pause before it.
const MARGIN: u32 = 4;

/// What a detection round tells each PE to do with its timers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TimerCommand {
    Run,
    /// Hold them, for this long at most.
    Hold(Duration),
    /// Go on with a hold, unless it has reached its limit.
    KeepHolding,
}

/// The main PE's plan of when to hold all timers.
pub(crate) struct TimerHolds {
    /// A timer has fired while a callback waited.
    are_needed: bool,
    limit: Duration,
    not_before: Option<Instant>,
    /// When the attempt under way began, and how many detection rounds it has had.
    current: Option<(Instant, u32)>,
}

impl TimerHolds {
    pub(crate) fn new() -> Self {
        Self { are_needed: false, limit: SHORTEST_HOLD, not_before: None, current: None }
    }

    /// The command for a detection round that begins now.
    pub(crate) fn command(&mut self, now: Instant) -> TimerCommand {
        if self.current.is_some() {
            TimerCommand::KeepHolding
        } else if self.are_needed && self.not_before.is_none_or(|time| time <= now) {
            self.current = Some((now, 0));
            TimerCommand::Hold(self.limit)
        } else {
            TimerCommand::Run
        }
    }

    /// Hears of a detection round after which a callback goes on waiting.
    pub(crate) fn on_activity(&mut self, now: Instant, has_timer_fired: bool) {
        self.are_needed |= has_timer_fired;
        if let Some((began, rounds)) = &mut self.current {
            *rounds += 1;
            if *rounds == ROUNDS || now - *began >= self.limit {
                self.end(now);
            }
        }
    }

    /// Hears that quiescence is found, and tells whether timers are held.
    pub(crate) fn on_quiescence(&mut self, now: Instant) -> bool {
        self.are_needed = false;
        self.end(now)
    }

    fn end(&mut self, now: Instant) -> bool {
        let Some((began, _)) = self.current.take() else { return false };
        self.not_before = Some(now + MARGIN * self.limit.min(now - began));
        self.limit = (MARGIN * (now - began)).clamp(SHORTEST_HOLD, LONGEST_HOLD);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The commands for detection rounds that each take `length`, and find activity.
    fn commands(length: Duration, has_timer_fired: bool) -> Vec<TimerCommand> {
        let (mut attempts, mut now) = (TimerHolds::new(), Instant::now());
        let round = |_| {
            let command = attempts.command(now);
            now += length;
            attempts.on_activity(now, has_timer_fired);
            command
        };
        (0..1000).map(round).collect()
    }

    #[test]
    fn a_job_whose_timers_do_not_fire_is_left_alone() {
        assert_eq!(commands(SHORTEST_HOLD, false), [TimerCommand::Run; 1000]);
    }

    #[test]
    fn a_hold_grows_to_cover_an_attempt_and_timers_mostly_run() {
        let length = Duration::from_millis(3);
        let commands = commands(length, true);
        assert!(commands.contains(&TimerCommand::Hold(MARGIN * ROUNDS * length)));
        assert!(commands.iter().filter(|&&command| command == TimerCommand::Run).count() > 780);
    }

    #[test]
    fn long_entries_do_not_stretch_a_hold_beyond_its_limit() {
        let is_too_long =
            |command| matches!(command, TimerCommand::Hold(limit) if limit > LONGEST_HOLD);
        assert!(!commands(Duration::from_secs(60), true).into_iter().any(is_too_long));
    }
}
