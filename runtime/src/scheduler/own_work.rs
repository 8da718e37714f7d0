//! [`OwnWork`]: the runtime's own tasks for one PE, such as the steps of a migration.
//!
//! Each has a token among the PE's normal tasks, which runs the oldest of them. So they take their turn as
//! normal tasks do. But a PE that has urgent tasks may never get to its normal ones, and so it runs its own work
//! between those, straight from here. The tokens then find nothing.

use std::collections::VecDeque;

use charmeuse_memory::Task;
use parking_lot::Mutex;

use crate::trim::Trim;

/// A queue that any PE of the process adds to. It is `None` once its PE has stopped.
pub(super) struct OwnWork(Mutex<Option<VecDeque<Task>>>);

impl OwnWork {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(VecDeque::new())))
    }

    /// Adds a task by `push`, or gives it back if the PE has stopped.
    pub(super) fn add(&self, task: Task, push: fn(&mut VecDeque<Task>, Task)) -> Result<(), Task> {
        let Some(tasks) = &mut *self.0.lock() else { return Err(task) };
        push(tasks, task);
        Ok(())
    }

    pub(super) fn pop(&self) -> Option<Task> {
        self.0.lock().as_mut()?.pop_front()
    }

    pub(super) fn trim(&self) {
        self.0.lock().as_mut().map(Trim::trim);
    }

    /// Takes the tasks that will never run.
    pub(super) fn close(&self) -> Option<VecDeque<Task>> {
        self.0.lock().take()
    }
}
