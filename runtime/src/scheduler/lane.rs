//! [`Lane`]: lets the tasks that one chare has queued in a burst take turns with the work that they lead to.
//!
//! In first-in, first-out order, a pipeline whose source sends all its items at once runs stage by stage, and the PEs that have
//! the later stages wait until then. So a burst goes to the lane, and one token in the ready queue stands for it. When a task from
//! the lane has queued others, the token goes behind those.
//!
//! There is one lane, which has one sender at a time. All that this sender queues meanwhile goes there too, and so keeps its order.

use std::cell::Cell;

use charmeuse_memory::{Task, TaskQueue};

/// The fewest tasks that are a burst.
const SHORTEST_BURST: usize = 16;
/// The most tasks that run from the lane in a row. Other PEs can keep its sender refilling it.
const LONGEST_TURN: u32 = 16;

/// Tells the chares that are alive on a PE apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SenderId(pub(crate) usize);

/// The end of the ready queue at some moment.
#[derive(Clone, Copy)]
pub(crate) struct QueueMark(usize);

impl QueueMark {
    #[inline(always)]
    pub(super) fn of(ready: &TaskQueue) -> Self {
        Self(ready.end())
    }

    #[inline(always)]
    fn tasks_since(self, ready: &TaskQueue) -> usize {
        ready.end().wrapping_sub(self.0)
    }
}

/// Whose the lane is.
#[derive(Clone, Copy)]
struct Claim {
    sender: SenderId,
    /// Where the token was first queued. A method that has called itself must not move that to the lane.
    after_token: QueueMark,
}

/// One sender's tasks that wait apart from the ready queue.
pub(super) struct Lane {
    pub(super) tasks: TaskQueue,
    /// Present for as long as the token is queued or running.
    claim: Cell<Option<Claim>>,
    /// A method that has queued fewer tasks than this has nothing to do with the lane.
    fewest: Cell<usize>,
    /// How many tasks have run since the token was last at the back.
    turn: Cell<u32>,
    is_running: Cell<bool>,
}

impl Lane {
    /// A job of one PE has no other to keep busy, so it never uses its lane.
    pub(super) fn new(pe_count: u32) -> Self {
        let fewest = if pe_count > 1 { SHORTEST_BURST } else { usize::MAX };
        Self {
            tasks: TaskQueue::default(),
            claim: None.into(),
            fewest: fewest.into(),
            turn: 0.into(),
            is_running: false.into(),
        }
    }

    /// Takes what a method of `sender` has queued since `mark`, if that belongs here. `token` makes a task that calls
    /// [`run_next`](Self::run_next).
    #[inline(always)]
    pub(super) fn admit(
        &self,
        ready: &TaskQueue,
        mark: QueueMark,
        sender: SenderId,
        token: fn() -> Task,
    ) {
        let queued = mark.tasks_since(ready);
        if queued >= self.fewest.get() {
            self.take(ready, queued, sender, token);
        }
    }

    #[inline(never)]
    fn take(&self, ready: &TaskQueue, queued: usize, sender: SenderId, token: fn() -> Task) {
        match self.claim.get() {
            Some(claim) if claim.sender == sender => {
                ready.move_last(queued.min(claim.after_token.tasks_since(ready)), &self.tasks)
            }
            Some(_) => {}
            None => {
                ready.move_last(queued, &self.tasks);
                ready.push_back(token());
                self.claim.set(Some(Claim { sender, after_token: QueueMark::of(ready) }));
                self.fewest.set(1);
            }
        }
    }

    /// How many tasks wait here, less the token if that is in the ready queue.
    pub(super) fn surplus(&self) -> usize {
        self.tasks.len().saturating_sub(usize::from(!self.is_running.get()))
    }

    /// Runs the lane's first task, and queues the token again if there are more.
    #[inline]
    pub(super) fn run_next(&self, ready: &TaskQueue, token: fn() -> Task) {
        let queued = || [ready.len(), self.tasks.end()];
        let before = queued();
        self.is_running.set(true);
        self.tasks.run_first();
        self.is_running.set(false);
        if self.tasks.len() == 0 {
            self.claim.set(None);
            self.fewest.set(SHORTEST_BURST);
        } else if queued() == before && self.turn.get() + 1 < LONGEST_TURN {
            self.turn.update(|count| count + 1);
            ready.push_front(token());
        } else {
            self.turn.set(0);
            ready.push_back(token());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    thread_local!(static QUEUES: (TaskQueue, Lane) = (TaskQueue::default(), Lane::new(2)));

    fn token() -> Task {
        Task::new(|| QUEUES.with(|(ready, lane)| lane.run_next(ready, token)))
    }

    #[test]
    fn a_burst_that_leads_to_nothing_keeps_its_order_and_still_lets_others_run() {
        let (log, logged) = mpsc::channel();
        let task = |number, log: mpsc::Sender<_>| Task::new(move || log.send(number).unwrap());
        QUEUES.with(|(ready, lane)| {
            for (sender, numbers) in [(1, 0..100), (2, 1000..1001), (1, 100..101)] {
                let mark = QueueMark::of(ready);
                numbers.for_each(|number| ready.push_back(task(number, log.clone())));
                lane.admit(ready, mark, SenderId(sender), token);
            }
            assert_eq!(ready.len() + lane.surplus(), 102);
            while ready.run_first() {}
        });
        let expected = (0..LONGEST_TURN).chain([1000]).chain(LONGEST_TURN..=100);
        assert_eq!(Vec::from_iter(logged.try_iter()), Vec::from_iter(expected));
    }
}
