//! [`TaskQueue`]: tasks that are built in their slots and run from there.
//!
//! A `VecDeque` copies each in and out, and both copies wait for the stores just before them. That was
//! a third of the time of a message within a PE.

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;

use crate::task::{Task, read_task, run_in_place, write_task};

const FIRST_SLOTS: usize = 16;

/// One thread's double-ended queue of tasks, to which a running task may add.
#[derive(Default)]
pub struct TaskQueue {
    /// Zero slots, or a power of two. No reference to them lasts over a call of a task.
    slots: UnsafeCell<Box<[MaybeUninit<Task>]>>,
    /// The position of the first task. `len` slots from there are full, and positions wrap.
    front: Cell<usize>,
    len: Cell<usize>,
}

impl TaskQueue {
    /// The number of tasks.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "nothing asks that")]
    pub fn len(&self) -> usize {
        self.len.get()
    }

    /// The position after the last task. It grows by one, and may wrap, with each that is added at the back.
    #[inline(always)]
    pub fn end(&self) -> usize {
        self.front.get().wrapping_add(self.len())
    }

    /// How many tasks fit before the queue grows.
    pub fn capacity(&self) -> usize {
        self.slots().len()
    }

    #[inline(always)]
    fn slots(&self) -> *mut [MaybeUninit<Task>] {
        // SAFETY: the queue is not `Sync`, and no method keeps a reference to the box.
        unsafe { &raw mut **self.slots.get() }
    }

    /// The slot at a position, or a dangling pointer if there are no slots.
    #[inline(always)]
    fn slot(&self, position: usize) -> *mut Task {
        let slots = self.slots();
        slots.cast::<Task>().wrapping_add(position & slots.len().wrapping_sub(1))
    }

    #[inline(always)]
    fn make_room(&self) {
        if self.len() == self.slots().len() {
            self.refit();
        }
    }

    /// Moves the tasks to the fewest slots that leave room for one more.
    #[cold]
    pub fn refit(&self) {
        let capacity = (self.len() + 1).next_power_of_two().max(FIRST_SLOTS);
        let mut slots = Box::new_uninit_slice(capacity);
        for position in (0..self.len()).map(|later| self.front.get().wrapping_add(later)) {
            // SAFETY: the old slot is full, and is freed below without being dropped.
            slots[position & (capacity - 1)].write(unsafe { self.slot(position).read() });
        }
        // SAFETY: the queue is not `Sync`, and no method keeps a reference to the box.
        unsafe { *self.slots.get() = slots };
    }

    /// Adds a closure at the back, building its task right in the slot.
    #[inline(always)]
    pub fn push_work(&self, work: impl FnOnce() + Send + 'static) {
        self.make_room();
        // SAFETY: `make_room` has freed the slot, and making a task runs nothing that could use the queue.
        unsafe { write_task(Task::new(work), self.slot(self.end())) };
        self.len.update(|len| len + 1);
    }

    /// Adds a task at the back.
    #[inline(always)]
    pub fn push_back(&self, task: Task) {
        self.make_room();
        // SAFETY: `make_room` has made sure that this slot exists and is free.
        unsafe { write_task(task, self.slot(self.end())) };
        self.len.update(|len| len + 1);
    }

    /// Adds a task at the front.
    pub fn push_front(&self, task: Task) {
        self.make_room();
        self.front.update(|front| front.wrapping_sub(1));
        // SAFETY: `make_room` has made sure that this slot exists and is free.
        unsafe { write_task(task, self.slot(self.front.get())) };
        self.len.update(|len| len + 1);
    }

    /// Counts the first slot as free. The caller moves its task out before the queue is used again.
    #[inline(always)]
    fn vacate(&self) -> Option<*mut Task> {
        self.len.set(self.len().checked_sub(1)?);
        Some(self.slot(self.front.replace(self.front.get().wrapping_add(1))))
    }

    /// Runs the first task, which may add others, and tells whether there was one.
    #[inline(always)]
    pub fn run_first(&self) -> bool {
        // SAFETY: the slot holds a task, and has just left the queue's count.
        self.vacate().map(|task| unsafe { run_in_place(task) }).is_some()
    }

    /// Runs the last task, and tells whether there was one.
    #[inline]
    pub fn run_last(&self) -> bool {
        let Some(others) = self.len().checked_sub(1) else { return false };
        self.len.set(others);
        // SAFETY: the slot holds a task, and has just left the queue's count.
        unsafe { run_in_place(self.slot(self.front.get().wrapping_add(others))) };
        true
    }

    /// Moves the last `count` tasks, or all if there are fewer, to the back of another queue.
    pub fn move_last(&self, count: usize, to: &Self) {
        assert!(!std::ptr::eq(self, to));
        let (count, end) = (count.min(self.len()), self.end());
        self.len.update(|len| len - count);
        for earlier in (1..=count).rev() {
            // SAFETY: the slot holds a task, and has left the queue's count. Nothing else runs before it is read.
            to.push_back(unsafe { read_task(self.slot(end.wrapping_sub(earlier))) });
        }
    }

    /// Removes all tasks, in order.
    pub fn take_all(&self) -> Vec<Task> {
        // SAFETY: the slot holds a task, and has just left the queue's count.
        std::iter::from_fn(|| self.vacate().map(|task| unsafe { read_task(task) })).collect()
    }
}

impl Drop for TaskQueue {
    fn drop(&mut self) {
        self.take_all();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::{Arc, mpsc};

    use super::*;

    thread_local!(static QUEUE: TaskQueue = TaskQueue::default());

    #[test]
    fn it_keeps_order_while_running_tasks_make_it_grow() {
        for mut rng in (0..if cfg!(miri) { 2 } else { 100 }).map(fastrand::Rng::with_seed) {
            let ((log, logged), mut model) = (mpsc::channel(), VecDeque::new());
            for number in 0..300 {
                let (log, children) = (log.clone(), rng.usize(..3) * rng.usize(..20));
                let work = move || {
                    (0..children).for_each(|_| QUEUE.with(|it| it.push_work(|| {})));
                    log.send(number).unwrap();
                };
                match rng.u8(..4) {
                    0 => {
                        QUEUE.with(|it| it.push_front(Task::new(work)));
                        model.push_front(Some((number, children)));
                    }
                    1 => {
                        QUEUE.with(|it| it.push_work(work));
                        model.push_back(Some((number, children)));
                    }
                    _ => {
                        let (next, ran) = match rng.bool() {
                            true => (model.pop_front(), QUEUE.with(TaskQueue::run_first)),
                            false => (model.pop_back(), QUEUE.with(TaskQueue::run_last)),
                        };
                        assert_eq!(ran, next.is_some());
                        assert_eq!(logged.try_recv().ok(), next.flatten().map(|it| it.0));
                        model.extend((0..next.flatten().map_or(0, |it| it.1)).map(|_| None));
                    }
                }
            }
            assert_eq!(QUEUE.with(TaskQueue::take_all).len(), model.len());
        }
    }

    #[test]
    fn the_last_tasks_move_in_order_and_the_end_counts_only_the_back() {
        let ([from, to], (log, logged)) = (<[TaskQueue; 2]>::default(), mpsc::channel());
        let task = |number, log: mpsc::Sender<_>| Task::new(move || log.send(number).unwrap());
        from.push_front(task(0, log.clone()));
        let end = from.end();
        (1..40).for_each(|number| from.push_back(task(number, log.clone())));
        from.push_front(Task::new(|| {}));
        assert_eq!(from.end().wrapping_sub(end), 39);
        from.move_last(30, &to);
        assert_eq!((from.len(), to.len()), (11, 30));
        from.move_last(99, &to);
        while to.run_first() {}
        assert_eq!(Vec::from_iter(logged.try_iter()), Vec::from_iter((10..40).chain(0..10)));
    }

    #[test]
    fn what_has_not_run_is_dropped_once() {
        let (queue, shared) = (TaskQueue::default(), Arc::new(()));
        (0..40).map(|_| shared.clone()).for_each(|it| queue.push_work(move || drop(it)));
        assert!(queue.run_first() && Arc::strong_count(&shared) == 40);
        drop(queue);
        assert_eq!(Arc::strong_count(&shared), 1);
    }
}
