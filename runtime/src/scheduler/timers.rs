//! Tasks that wait for a time.

use std::collections::BTreeMap;
use std::time::Instant;

use charmeuse_memory::Task;

use super::clock::Clock;

/// Names a timer, by when it is due and how many its PE had set before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerId(Instant, u64);

/// The timers of one PE, in the order that they are due.
#[derive(Default)]
pub(super) struct TimerQueue {
    tasks: BTreeMap<TimerId, Task>,
    count: u64,
    /// No timer is due before this time.
    pub(super) held_until: Option<Instant>,
    has_fired: bool,
}

impl TimerQueue {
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
        self.tasks.keys().next().map(|id| self.held_until.map_or(id.0, |end| end.max(id.0)))
    }

    pub(super) fn pop_due(&mut self, clock: &Clock) -> Option<Task> {
        (self.next_time()? <= clock.now()).then_some(())?;
        self.has_fired = true;
        self.tasks.pop_first().map(|(_, task)| task)
    }

    /// Whether a timer has fired since the last call.
    pub(super) fn take_has_fired(&mut self) -> bool {
        std::mem::take(&mut self.has_fired)
    }
}
