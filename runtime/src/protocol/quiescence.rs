//! Telling when a job has nothing left to do.
//!
//! ```text
//! main PE --asks--> every PE, which answers once it is idle
//! main PE <--IdleCounts, merged on the way up-- every PE
//! ```
//!
//! That is one *detection round*. If no PE has worked between two of them, there was a moment when all were
//! idle. A task that was in a queue of a process then would have been seen before the second detection round, so only
//! the messages between processes need counting.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// What some idle PEs say of themselves in a detection round.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct IdleCounts {
    /// The messages that they have sent to, and received from, other processes.
    pub(crate) sent: u64,
    pub(crate) received: u64,
    /// One of the PEs has worked since the detection round before.
    pub(crate) has_worked: bool,
    /// A timer has fired on one of them since the detection round before.
    pub(crate) has_timer_fired: bool,
    /// A timer or another thread may yet give one of them something to do.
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

impl IdleCounts {
    pub(crate) fn merge(&mut self, other: Self) {
        self.sent += other.sent;
        self.received += other.received;
        self.has_worked |= other.has_worked;
        self.has_timer_fired |= other.has_timer_fired;
        self.can_wake |= other.can_wake;
        self.unmatched = self.unmatched.max(other.unmatched);
    }
}

/// What a detection round shows of the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JobActivity {
    Active,
    /// All PEs are idle, but a message is on its way.
    InTransit,
    /// A message has been on its way, with all PEs idle, for the whole time-out.
    Lost,
    Quiescent,
}

/// Compares each detection round of the whole job with the one before.
#[derive(Clone)]
pub(crate) struct QuiescenceDetector {
    pub(crate) timeout: Duration,
    /// The last counts of messages, and since when they have stood with no work done.
    unchanged: Option<((u64, u64), Instant)>,
}

impl QuiescenceDetector {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, unchanged: None }
    }

    pub(crate) fn on_round(&mut self, round: IdleCounts, now: Instant) -> JobActivity {
        let counts = (round.sent, round.received);
        match self.unchanged.filter(|&(before, _)| before == counts && !round.has_worked) {
            None => {
                self.unchanged = Some((counts, now));
                JobActivity::Active
            }
            Some(_) if round.sent == round.received => JobActivity::Quiescent,
            Some((_, since)) if now - since < self.timeout => JobActivity::InTransit,
            Some(_) => JobActivity::Lost,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::orderings::{Model, explore};
    use super::JobActivity::*;
    use super::*;

    /// Two processes that pass a message back and forth, while three detection rounds are taken.
    #[derive(Clone)]
    struct Job {
        detector: QuiescenceDetector,
        pes: [IdleCounts; 2],
        answers: Vec<IdleCounts>,
        rounds_left: u32,
        /// How many detection rounds have begun after the last message, and whether the latest has found quiescence.
        late_rounds: u32,
        is_found: bool,
    }

    #[derive(Clone)]
    enum Event {
        /// A message for a PE, after which so many more are sent.
        Message(usize, u32),
        Answer(usize),
    }

    impl Model for Job {
        type Event = Event;

        fn apply(&mut self, event: Event, pending: &mut Vec<Event>) {
            match event {
                Event::Message(pe, more) => {
                    let counts = &mut self.pes[pe];
                    (counts.received, counts.has_worked) = (counts.received + 1, true);
                    counts.sent += u64::from(more > 0);
                    pending.extend(more.checked_sub(1).map(|more| Event::Message(1 - pe, more)));
                }
                Event::Answer(pe) => {
                    self.answers.push(self.pes[pe]);
                    self.pes[pe].has_worked = false;
                }
            }
            if let [mut round, more] = self.answers[..] {
                round.merge(more);
                self.is_found = self.detector.on_round(round, Instant::now()) == Quiescent;
                assert!(!self.is_found || pending.is_empty(), "a message is on its way");
                self.answers.clear();
                self.rounds_left -= 1;
                if self.rounds_left > 0 {
                    self.late_rounds += u32::from(pending.is_empty());
                    pending.extend([Event::Answer(0), Event::Answer(1)]);
                }
            }
        }

        fn check(&self) {
            assert!(self.is_found || self.late_rounds < 2, "two rounds of an idle job must do");
        }
    }

    #[test]
    fn quiescence_is_found_soon_and_never_too_early() {
        let job = Job {
            detector: QuiescenceDetector::new(Duration::MAX),
            pes: [
                IdleCounts { sent: 1, has_worked: true, ..IdleCounts::default() },
                IdleCounts::default(),
            ],
            answers: Vec::new(),
            rounds_left: 3,
            late_rounds: 0,
            is_found: false,
        };
        assert!(explore(&job, &[Event::Message(1, 3), Event::Answer(0), Event::Answer(1)]) > 1000);
    }

    #[test]
    fn a_message_is_lost_only_after_the_whole_time_out_without_work() {
        let (mut detector, mut now) =
            (QuiescenceDetector::new(Duration::from_secs(2)), Instant::now());
        let found = [false, false, true, false, false].map(|has_worked| {
            now += Duration::from_secs(1);
            detector.on_round(
                IdleCounts { sent: 5, received: 4, has_worked, ..IdleCounts::default() },
                now,
            )
        });
        assert_eq!(found, [Active, InTransit, Active, InTransit, Lost]);
    }
}
