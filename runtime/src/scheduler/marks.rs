//! Work that waits for a device.
//!
//! The PE polls, since a driver's own callbacks are slow and stop the queue. It does so less often the
//! longer nothing has finished, which adds a sixteenth to a wait at most, and lets it sleep.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::backend::{self, QueueEvent};

const LONGEST_PAUSE: Duration = Duration::from_micros(500);

type Sequel = Box<dyn FnOnce()>;

#[derive(Default)]
pub(super) struct Marks {
    /// One for each queue, in the queue's order. None is empty.
    lines: Vec<VecDeque<(QueueEvent, Sequel)>>,
    /// When the last came or went, and when to look next. `None` if there are none.
    times: Option<(Instant, Instant)>,
}

impl Marks {
    pub(super) fn next_poll(&self) -> Option<Instant> {
        self.times.map(|(_, next)| next)
    }

    fn take_reached(
        &mut self,
        now: Instant,
        is_reached: impl Fn(&QueueEvent) -> backend::Result<bool>,
    ) -> backend::Result<Vec<Sequel>> {
        let mut due = Vec::new();
        let Some((changed, _)) = self.times.filter(|&(_, next)| next <= now) else {
            return Ok(due);
        };
        for line in &mut self.lines {
            while line.front().map_or(Ok(false), |(mark, _)| is_reached(mark))? {
                due.extend(line.pop_front().map(|(_, then)| then));
            }
        }
        self.lines.retain(|line| !line.is_empty());
        let changed = if due.is_empty() { changed } else { now };
        let next = now + LONGEST_PAUSE.min((now - changed) / 16);
        self.times = (!self.lines.is_empty()).then_some((changed, next));
        Ok(due)
    }
}

impl Scheduler {
    /// Calls `then` between two tasks, once `mark` is reached. Quiescence waits for that.
    pub(crate) fn after(&self, mark: QueueEvent, then: impl FnOnce() + 'static) {
        let (Marks { lines, times }, now) = (&mut *self.marks.borrow_mut(), self.now());
        let is_its = |line: &&mut VecDeque<(QueueEvent, _)>| {
            line.front().is_some_and(|(first, _)| first.queue() == mark.queue())
        };
        match lines.iter_mut().find(is_its) {
            Some(line) => line.push_back((mark, Box::new(then))),
            None => lines.push([(mark, Box::new(then) as Sequel)].into()),
        }
        *times = Some((now, now));
        self.is_alert.set(true);
    }

    /// Ends the job if a device has failed.
    pub(crate) fn unless_failed<T>(&self, outcome: backend::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.fail(error)).ok()
    }

    pub(super) fn poll_marks(&self) {
        if self.marks.borrow().times.is_none() {
            return;
        }
        // A simulation must not depend on the device's speed.
        let is_reached = |mark: &QueueEvent| match self.process.is_simulated() {
            true => mark.wait().map(|()| true),
            false => mark.is_complete(),
        };
        let due = self.marks.borrow_mut().take_reached(self.now(), is_reached);
        for then in self.unless_failed(due).into_iter().flatten() {
            if !self.process.has_ended() {
                self.ledger.count_task();
                then();
            }
        }
    }
}
