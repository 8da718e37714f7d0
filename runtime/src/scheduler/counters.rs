//! [`Counters`]: what a PE has done, for the detection of quiescence.

use std::cell::Cell;

/// One PE's counts of tasks and of messages between processes.
#[derive(Default)]
pub(super) struct Counters {
    pub(super) tasks: Cell<u64>,
    /// The tasks that only watched the job, and so are not work.
    pub(super) monitoring_tasks: Cell<u64>,
    pub(super) work_at_last_round: Cell<u64>,
    pub(super) sent: Cell<u64>,
    pub(super) received: Cell<u64>,
}
