//! Events that happen in the same order on every PE.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::buffer::Task;
use crate::model::pe::Pe;

/// Counts a series of events on one PE, and keeps what waits for them.
#[derive(Default)]
pub(crate) struct Series {
    count: Cell<u64>,
    waiting: RefCell<BTreeMap<u64, Vec<Task>>>,
}

impl Series {
    /// How many have happened.
    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.count.get()
    }

    /// Calls `work` once `count` have happened: at once, if they have.
    #[inline]
    pub(crate) fn after(&self, pe: &Pe, count: u64, work: impl FnOnce(&Pe) + Send + 'static) {
        if self.count() >= count { work(pe) } else { self.hold(count, Pe::task(work)) }
    }

    /// Queues `task` once `count` have happened, which they have not.
    pub(crate) fn hold(&self, count: u64, task: Task) {
        self.waiting.borrow_mut().entry(count).or_default().push(task);
    }

    pub(crate) fn advance(&self, pe: &Pe) {
        self.count.update(|count| count + 1);
        let released = self.waiting.borrow_mut().remove(&self.count());
        released.into_iter().flatten().for_each(|task| pe.scheduler.enqueue(task));
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.waiting.borrow().is_empty()
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.waiting.take()
    }
}
