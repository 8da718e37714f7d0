//! Tasks that wait for something to happen on their own PE.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use charmeuse_memory::Task;

use super::tasks::Scheduler;

/// Counts a series of events on one PE, and keeps the tasks that wait for a certain count.
#[derive(Default)]
pub(crate) struct EventCount {
    count: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, Vec<Task>>>,
}

impl From<u64> for EventCount {
    fn from(count: u64) -> Self {
        Self { count: count.into(), ..Self::default() }
    }
}

impl EventCount {
    /// The count, unless a task waits for a higher one.
    pub(crate) fn unawaited(&self) -> Option<u64> {
        self.waiting.borrow().is_empty().then(|| self.get())
    }

    /// How many of the events have happened.
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.count.get()
    }

    /// Queues `task` once `count` events have happened.
    pub(crate) fn after(&self, scheduler: &Scheduler, count: u64, task: Task) {
        if self.get() >= count {
            return scheduler.enqueue_system(task);
        }
        self.waiting.borrow_mut().entry(count).or_default().push(task);
    }

    pub(crate) fn advance(&self, scheduler: &Scheduler) {
        self.count.update(|count| count + 1);
        let released = self.waiting.borrow_mut().remove(&self.get());
        scheduler.enqueue_all_system(released.unwrap_or_default());
    }
}

/// Lets a part wake a higher one that it knows nothing of, as a `Waker` does.
#[derive(Default)]
pub(crate) struct Subscription(Cell<Option<Task>>);

impl Subscription {
    /// Has the next [`notify`](Self::notify) queue `task`, in place of any earlier one.
    pub(crate) fn subscribe(&self, task: Task) {
        self.0.set(Some(task));
    }

    #[inline]
    pub(crate) fn notify(&self, scheduler: &Scheduler) {
        if let Some(task) = self.0.take() {
            scheduler.enqueue_system(task);
        }
    }
}
