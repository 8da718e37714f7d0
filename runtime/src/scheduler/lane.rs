//! [`Lane`]: lets the tasks that one chare has queued in a burst take turns with the work that they lead to.
//!
//! In first-in, first-out order, a pipeline whose source sends all its items at once runs stage by stage, and the PEs that have
//! the later stages wait until then. So a burst goes to the lane, and one token in the ready queue stands for it. When a task from
//! the lane has queued others, the token goes behind those.
//!
//! There is one lane, which has one sender at a time. All that this sender queues meanwhile goes there too, and so keeps its order.

use std::cell::Cell;

use charmeuse_memory::TaskQueue;

use super::pe_local::PeLocal;
use super::tasks::Scheduler;

/// The fewest tasks that are a burst.
const SHORTEST_BURST: usize = 16;

/// Tells the chares that are alive on a PE apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SenderId(pub(crate) usize);

/// The end of the ready queue at some moment.
#[derive(Clone, Copy)]
pub(crate) struct QueueMark(usize);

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
}

impl Lane {
    /// A job of one PE has no other to keep busy, so it never uses its lane.
    pub(super) fn new(pe_count: u32) -> Self {
        let fewest = if pe_count > 1 { SHORTEST_BURST } else { usize::MAX };
        Self { tasks: TaskQueue::default(), claim: None.into(), fewest: fewest.into() }
    }
}

impl Scheduler {
    #[inline(always)]
    pub(crate) fn mark(&self) -> QueueMark {
        QueueMark(self.ready.end())
    }

    #[inline(always)]
    fn queued_since(&self, mark: QueueMark) -> usize {
        self.ready.end().wrapping_sub(mark.0)
    }

    /// Moves what a method of `sender` has queued since `mark` to the lane, if it belongs there.
    #[inline(always)]
    pub(crate) fn pace_since(&self, mark: QueueMark, sender: SenderId) {
        let queued = self.queued_since(mark);
        if queued >= self.lane.fewest.get() {
            self.pace(queued, sender);
        }
    }

    #[inline(never)]
    fn pace(&self, queued: usize, sender: SenderId) {
        let lane = &self.lane;
        match lane.claim.get() {
            Some(claim) if claim.sender == sender => {
                self.ready.move_last(queued.min(self.queued_since(claim.after_token)), &lane.tasks)
            }
            Some(_) => {}
            None => {
                self.ready.move_last(queued, &lane.tasks);
                self.ready.push_work(Self::bind(Self::run_from_lane));
                lane.claim.set(Some(Claim { sender, after_token: self.mark() }));
                lane.fewest.set(1);
            }
        }
    }

    /// What the token does.
    fn run_from_lane(&self) {
        let lane = &self.lane;
        let ends = || [self.ready.end(), lane.tasks.end()];
        let before = ends();
        lane.tasks.run_first();
        if lane.tasks.len() == 0 {
            lane.claim.set(None);
            lane.fewest.set(SHORTEST_BURST);
        } else if ends() == before {
            self.ready.push_front(Self::task(Self::run_from_lane));
        } else {
            self.ready.push_work(Self::bind(Self::run_from_lane));
        }
    }
}
