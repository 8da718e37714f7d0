//! Tasks that wait for a time.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Clock;
use crate::buffer::Task;

/// When a timer is due, and how many its PE had set before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerId(Instant, u64);

#[derive(Default)]
pub(super) struct Timers {
    tasks: BTreeMap<TimerId, Task>,
    count: u64,
}

impl Timers {
    pub(super) fn set(&mut self, time: Instant, task: Task) -> TimerId {
        self.count += 1;
        let id = TimerId(time, self.count);
        self.tasks.insert(id, task);
        id
    }

    pub(super) fn cancel(&mut self, id: TimerId) -> Option<Task> {
        self.tasks.remove(&id)
    }

    pub(super) fn len(&self) -> usize {
        self.tasks.len()
    }

    pub(super) fn next_time(&self) -> Option<Instant> {
        self.tasks.keys().next().map(|id| id.0)
    }

    pub(super) fn pop_due(&mut self, clock: &Clock) -> Option<Task> {
        let first = self.tasks.first_entry()?;
        (first.key().0 <= clock.now()).then(|| first.remove())
    }
}
