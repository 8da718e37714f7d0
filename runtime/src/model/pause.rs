//! Keeping a quiescent job so, for as long as a checkpoint takes.

use std::cell::RefCell;

use super::pe::Pe;
use crate::buffer::Task;

/// While a PE is paused, what would have woken it.
#[derive(Default)]
pub(crate) struct Pause(RefCell<Option<Vec<Task>>>);

impl Pause {
    pub(crate) fn begin(&self) {
        self.0.borrow_mut().get_or_insert_default();
    }

    pub(crate) fn end(&self, pe: &Pe) {
        self.0.take().into_iter().flatten().for_each(|task| pe.scheduler.enqueue(task));
    }

    /// Does work that no message has caused: now, or when the pause ends.
    pub(crate) fn admit(&self, pe: &Pe, work: impl FnOnce(&Pe) + Send + 'static) {
        if let Some(held) = &mut *self.0.borrow_mut() {
            return held.push(Pe::task(work));
        }
        work(pe);
    }

    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        self.0.take()
    }
}
