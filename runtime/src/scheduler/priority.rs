//! Tasks that have a priority.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use charmeuse_memory::Task;
use serde::{Deserialize, Serialize};
use slab::Slab;

use crate::trim::Trim;

/// The priority of a task. As in Charm++, the smaller runs first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
pub(crate) struct Priority(pub(crate) i64);

impl Priority {
    pub(crate) const EXPEDITED: Self = Self(i64::MIN);
    pub(crate) const NORMAL: Self = Self(0);

    pub(crate) fn is_urgent(self) -> bool {
        self < Self::NORMAL
    }
}

/// The tasks of one PE whose priority is not the normal one.
#[derive(Default)]
pub(super) struct PriorityQueue {
    /// Priority, order of arrival, and place in `tasks`, which are too large to sift.
    order: BinaryHeap<Reverse<(Priority, u64, usize)>>,
    tasks: Slab<Task>,
    arrivals: u64,
}

impl PriorityQueue {
    pub(super) fn push(&mut self, priority: Priority, task: Task) {
        self.arrivals += 1;
        self.order.push(Reverse((priority, self.arrivals, self.tasks.insert(task))));
    }

    pub(super) fn pop(&mut self) -> Option<Task> {
        self.order.pop().map(|Reverse((.., place))| self.tasks.remove(place))
    }

    pub(super) fn pop_urgent(&mut self) -> Option<Task> {
        self.has_urgent().then(|| self.pop())?
    }

    pub(super) fn has_urgent(&self) -> bool {
        self.order.peek().is_some_and(|Reverse((priority, ..))| priority.is_urgent())
    }

    pub(super) fn trim(&mut self) {
        self.order.trim();
        self.tasks.trim();
    }

    pub(super) fn len(&self) -> usize {
        self.order.len()
    }
}
