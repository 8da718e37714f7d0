//! [`SystemTasks`]: what the runtime does for itself on one PE, such as the steps of a migration.
//!
//! Each has a *token* among the PE's normal tasks, which runs the oldest of them. But a PE that has urgent tasks may
//! never get to its normal ones, and so it also runs system tasks between those, straight from here. The tokens
//! that are left over serve later system tasks, which may thus overtake normal ones.

use std::collections::VecDeque;

use charmeuse_memory::Task;
use parking_lot::Mutex;

use crate::trim::Trim;

/// A queue that any PE of the process adds to. It is `None` once its PE has stopped.
pub(super) struct SystemTasks(Mutex<Option<Open>>);

#[derive(Default)]
struct Open {
    tasks: VecDeque<Task>,
    /// How many tokens are on their way or queued: at least one for each task.
    tokens: usize,
}

/// What the caller has yet to do for a task that it has added.
pub(super) enum Added {
    NeedsToken,
    HasSpareToken,
    /// The PE has stopped, and the task is given back.
    Refused(Task),
}

impl SystemTasks {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(Open::default())))
    }

    pub(super) fn push_back(&self, task: Task) -> Added {
        let Some(open) = &mut *self.0.lock() else { return Added::Refused(task) };
        open.tasks.push_back(task);
        if open.tokens >= open.tasks.len() {
            return Added::HasSpareToken;
        }
        open.tokens += 1;
        Added::NeedsToken
    }

    /// Adds a task that needs a token, or gives it back if the PE has stopped.
    pub(super) fn push_front(&self, task: Task) -> Result<(), Task> {
        let Some(open) = &mut *self.0.lock() else { return Err(task) };
        open.tasks.push_front(task);
        open.tokens += 1;
        Ok(())
    }

    /// Takes the oldest task in exchange for a token.
    pub(super) fn redeem_token(&self) -> Option<Task> {
        let mut open = self.0.lock();
        let open = open.as_mut()?;
        open.tokens -= 1;
        open.tasks.pop_front()
    }

    /// Takes the oldest task, and leaves its token over.
    pub(super) fn pop(&self) -> Option<Task> {
        self.0.lock().as_mut()?.tasks.pop_front()
    }

    pub(super) fn trim(&self) {
        if let Some(open) = &mut *self.0.lock() {
            open.tasks.trim();
        }
    }

    /// Takes the tasks that will never run.
    pub(super) fn close(&self) -> Option<VecDeque<Task>> {
        self.0.lock().take().map(|open| open.tasks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_that_run_between_urgent_ones_share_one_token() {
        let queue = SystemTasks::new();
        let needs_token = || matches!(queue.push_back(Task::new(|| {})), Added::NeedsToken);
        let sent = (0..100).filter(|_| (needs_token(), queue.pop().unwrap()).0).count();
        assert_eq!(sent, 1);

        assert_eq!([needs_token(), needs_token()], [false, true]);
        assert!(queue.redeem_token().is_some() && queue.redeem_token().is_some());
        assert!(needs_token());
    }
}
