//! [`Scheduler`]: how a PE's tasks are queued, and the order in which they run.
//!
//! A task for this PE goes into its `ready` queue. One for another PE of the process goes into a lock-free ring,
//! of which each sender has one for each receiver, and comes out of that PE's `threads.receive()` in order.
//!
//! First run the tasks from the mailbox, what has waited for a device, timers and urgent tasks, with the runtime's
//! system tasks between those. Then normal tasks from other PEs, from this one and from the network take turns.
//! Those from this one run in order, but for a burst, which goes by the [lane](super::lane).

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use charmeuse_memory::device::QueueEvent;
use charmeuse_memory::{Task, TaskQueue, device};
use charmeuse_net as provider;
use charmeuse_net::launch::Ending;
use charmeuse_net::threads::{Mailbox, TaskEndpoint};
use charmeuse_net::{PeId, Transport};

use super::device_events::DeviceEvents;
use super::lane::{Lane, QueueMark, SenderId};
use super::network::Network;
use super::pe_local::{PeLocal, part};
use super::priority::{Priority, PriorityQueue};
use super::process::Process;
use super::recorder::Recorder;
use super::site::Site;
use super::system_tasks::Added;
use super::timers::{TimerId, TimerQueue};
use crate::trim::{Trim, is_roomy};
use crate::world::World;

/// The most urgent tasks between two polls, and the most system tasks between two urgent ones.
const MOST_URGENT: usize = 16;
/// How many tasks a PE that is never idle runs before those that it has postponed.
const LONGEST_POSTPONEMENT: u64 = 4096;
/// So many tasks may wait for a PE of the same process before more count as their sender's backlog.
const LOCAL_WINDOW: usize = 128;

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

/// Whether timers or idle tasks go first on a PE that has nothing else to do. They alternate, so that a
/// timer which is always due does not keep its PE from ever being idle.
#[derive(Clone, Copy, Default)]
pub(super) enum IdleTurn {
    #[default]
    Timers,
    IdleTasks,
    /// Timers have waited since so many tasks had run. They wait no longer if another task comes.
    IdleTasksSince(u64),
}

part! {
    /// One PE's queues and timers, and its connections to the other PEs.
    pub(crate) struct Scheduler {
        uses() given(pub(crate) world: World, pub(super) process: Arc<Process>, pub(super) network: RefCell<Option<Network>>);
        /// The PEs that values move to without being serialised: this process's, or in a simulation none.
        moves_to: Range<u32> = if process.is_simulated() { 0..0 } else { world.local_pes() },
        longest_inline: usize = network.borrow().as_ref().map_or(0, Network::longest_inline),
        /// Empty memory for the next frame that is sent.
        pub(crate) spare_frame: Cell<Vec<u8>>,
        /// The tasks of the normal priority.
        pub(super) ready: TaskQueue,
        lane: Lane = Lane::new(world.pe_count()),
        pub(super) prioritised: RefCell<PriorityQueue>,
        /// Some task has had a priority here.
        has_priorities: Cell<bool>,
        pub(super) timers: RefCell<TimerQueue>,
        /// How many of the timers are the runtime's own.
        pub(super) own_timers: Cell<usize>,
        pub(super) idle_turn: Cell<IdleTurn>,
        pub(super) device_events: RefCell<DeviceEvents>,
        /// There may be a timer, a device event, a bundle or an urgent task to look at before each normal task.
        pub(super) is_alert: Cell<bool>,
        pub(super) postponed: RefCell<Vec<Task>>,
        /// The count of tasks run at which the postponed ones are due.
        pub(super) postponed_until: Cell<u64> = u64::MAX.into(),
        pub(super) idle_tasks: RefCell<Vec<Task>>,
        /// An idle task, and the time before which it is not to run.
        pub(super) idle_timer: RefCell<Option<(Instant, Task)>>,
        /// How long this PE has waited for work, but for the first few polls of each wait.
        pub(crate) idle_time: Cell<Duration>,
        pub(super) counters: Counters,
        recorder: Option<Box<Recorder>> = process.recording.clone().map(|it| Recorder::new(world, it)),
        pub(super) mailbox: Arc<Mailbox> = process.mailbox(world.me()).clone(),
        /// The queues to and from the other PEs of this process.
        pub(super) threads: RefCell<TaskEndpoint> = process.task_endpoint(world.me()).into(),
    }
}

impl Scheduler {
    /// The scheduler of a PE. A job of one process has no `transport`, unless it is simulated.
    pub(crate) fn over(transport: Option<Transport>, world: World, process: Arc<Process>) -> Self {
        let network = transport.map(|it| Network::new(it, &world, !process.is_simulated()));
        Self::new(world, process, network.into())
    }

    #[inline]
    pub(crate) fn me(&self) -> PeId {
        self.world.me()
    }

    #[inline]
    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    pub(crate) fn shared_process(&self) -> Arc<Process> {
        self.process.clone()
    }

    /// Whether the job is over, after which the PE runs no more of the program.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    #[inline(always)]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_deref()
    }

    /// The queue through which any thread reaches this PE.
    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    /// Whether a value goes to `pe` as it is, and is not serialised.
    #[inline]
    pub(crate) fn moves_to(&self, pe: PeId) -> bool {
        self.moves_to.contains(&pe.0)
    }

    /// The longest payload that is copied into a frame. A longer one goes by rendezvous.
    #[inline]
    pub(crate) fn longest_inline(&self) -> usize {
        self.longest_inline
    }

    pub(crate) fn now(&self) -> Instant {
        self.process.clock.now()
    }

    /// Runs `task` later, on this PE.
    #[inline(always)]
    pub(crate) fn enqueue(&self, task: Task) {
        self.ready.push_back(task);
    }

    /// Runs a [system task](super::system_tasks) later, on a PE of this process.
    pub(crate) fn run_system_on(&self, to: PeId, task: Task) {
        match self.process.system_tasks(to).push_back(task) {
            Added::NeedsToken => self.run_on(to, Self::bind(Self::redeem_token)),
            Added::HasSpareToken => {}
            Added::Refused(task) => self.run_on(to, || task.run()),
        }
    }

    /// As [`run_system_on`](Self::run_system_on), on this PE.
    pub(crate) fn enqueue_system(&self, task: Task) {
        self.run_system_on(self.me(), task);
    }

    /// Runs a system task before the others that were enqueued.
    pub(crate) fn enqueue_system_first(&self, task: Task) {
        let added = self.process.system_tasks(self.me()).push_front(task);
        self.enqueue_first(added.err().unwrap_or_else(|| Self::task(Self::redeem_token)));
    }

    fn redeem_token(&self) {
        if let Some(task) = self.process.system_tasks(self.me()).redeem_token() {
            task.run();
        }
    }

    /// Runs tasks that have waited for something, as system tasks. One that calls an entry other than a constructor
    /// must be [`requeued`](Self::requeued).
    pub(crate) fn enqueue_all_system(&self, tasks: impl IntoIterator<Item = Task>) {
        tasks.into_iter().for_each(|task| self.enqueue_system(task));
    }

    /// A task that enqueues `task`, which then does not run ahead of more urgent ones.
    pub(crate) fn requeued(task: Task) -> Task {
        Self::task(|this| this.enqueue(task))
    }

    /// Runs `task` before the others that were enqueued.
    pub(crate) fn enqueue_first(&self, task: Task) {
        self.ready.push_front(task);
    }

    /// Runs `task` once nothing more urgent, or as urgent and older, is waiting.
    pub(crate) fn enqueue_with(&self, priority: Priority, task: Task) {
        if priority == Priority::NORMAL {
            return self.enqueue(task);
        }
        self.prioritised.borrow_mut().push(priority, task);
        self.has_priorities.set(true);
        self.is_alert.update(|was| was || priority.is_urgent());
    }

    /// Runs `work` later, on a PE of this process.
    #[inline(always)]
    pub(crate) fn run_on(&self, to: PeId, work: impl FnOnce() + Send + 'static) {
        if to == self.me() {
            self.ready.push_work(work);
        } else {
            self.threads.borrow_mut().send(to, work);
        }
    }

    #[inline(always)]
    pub(crate) fn mark(&self) -> QueueMark {
        QueueMark::of(&self.ready)
    }

    /// Moves what a method of `sender` has queued since `mark` to the [lane](super::lane), if it belongs there.
    #[inline(always)]
    pub(crate) fn divert_burst(&self, mark: QueueMark, sender: SenderId) {
        self.lane.admit(&self.ready, mark, sender, Self::lane_token);
    }

    /// Runs `task` after all that the lane has now.
    pub(crate) fn after_lane(&self, task: Task) {
        if self.lane.tasks.len() == 0 { task.run() } else { self.lane.tasks.push_back(task) }
    }

    fn lane_token() -> Task {
        Self::task(|this| this.lane.run_next(&this.ready, Self::lane_token))
    }

    /// Has a PE of this process run `task` next, at the cost of a lock.
    pub(crate) fn run_next_on(&self, to: PeId, task: Task) {
        // A mailbox is closed only when the job is over.
        _ = self.process.mailbox(to).submit(task);
    }

    /// Runs at most `most` tasks from the other PEs of the process, and as many from this one.
    #[inline(always)]
    pub(crate) fn run_tasks(&self, most: usize) {
        self.threads.borrow_mut().poll();
        self.run_round(most, || {
            let task = self.threads.borrow_mut().receive();
            task.map(Task::run).is_some()
        });
        self.run_round(most, || self.ready.run_first());
    }

    #[inline(always)]
    fn run_round(&self, most: usize, run_next: impl Fn() -> bool) {
        for _ in 0..most {
            if (self.is_alert.get() || self.mailbox.has_mail()) && !self.run_urgent() {
                return;
            }
            if self.has_ended() || !run_next() {
                return;
            }
            self.count_task();
        }
    }

    #[inline]
    pub(super) fn run_task(&self, task: Task) {
        if !self.has_ended() {
            self.count_task();
            task.run();
            self.send_bundles();
        }
    }

    /// Runs some of what goes before normal tasks, and tells whether that was all.
    #[inline(never)]
    fn run_urgent(&self) -> bool {
        self.poll_devices();
        self.send_bundles();
        for _ in 0..MOST_URGENT {
            if self.mailbox.has_mail() {
                let submitted = self.threads.borrow_mut().take_mail();
                submitted.into_iter().for_each(|task| self.run_task(task));
            }
            self.run_system_tasks_if_starved();
            let Some(task) =
                self.due_timer().or_else(|| self.prioritised.borrow_mut().pop_urgent())
            else {
                self.is_alert.set(self.next_timer_or_poll().is_some());
                return true;
            };
            self.run_task(task);
        }
        false
    }

    /// Runs some system tasks, if an urgent one is about to keep the PE from its normal ones.
    fn run_system_tasks_if_starved(&self) {
        if self.has_urgent() {
            let tasks = std::iter::from_fn(|| self.process.system_tasks(self.me()).pop());
            tasks.take(MOST_URGENT).for_each(|task| self.run_task(task));
        }
    }

    fn poll_devices(&self) {
        if self.device_events.borrow().next_poll().is_none() {
            return;
        }
        // A simulation must not depend on the device's speed.
        let is_complete = |event: &QueueEvent| match self.process.is_simulated() {
            true => event.wait().map(|()| true),
            false => event.is_complete(),
        };
        let due = self.device_events.borrow_mut().take_complete(self.now(), is_complete);
        for then in self.unless_failed(due).into_iter().flatten().take_while(|_| !self.has_ended())
        {
            self.count_task();
            then();
        }
    }

    fn due_timer(&self) -> Option<Task> {
        match self.idle_turn.get() {
            IdleTurn::IdleTasks if self.queued() == 0 && !self.idle_tasks.borrow().is_empty() => {
                self.idle_turn.set(IdleTurn::IdleTasksSince(self.tasks_run()));
                return None;
            }
            IdleTurn::IdleTasksSince(since) if since == self.tasks_run() => return None,
            _ => {}
        }
        let due = self.timers.borrow_mut().pop_due(&self.process.clock);
        due.inspect(|_| self.idle_turn.set(IdleTurn::IdleTasks))
    }

    /// Whether what arrives has to queue, so that priorities can order it.
    #[inline]
    pub(crate) fn has_priorities(&self) -> bool {
        self.has_priorities.get()
    }

    /// Whether an urgent task waits, which the running system task has then overtaken.
    #[inline]
    pub(crate) fn has_urgent(&self) -> bool {
        self.prioritised.borrow().has_urgent()
    }

    fn normal_tasks(&self) -> usize {
        self.ready.len() + self.lane.surplus()
    }

    /// How many tasks have been enqueued and not run.
    pub(crate) fn queued(&self) -> usize {
        self.normal_tasks() + self.prioritised.borrow().len()
    }

    /// The PEs of this process that are behind with what this one has sent, and by how many tasks.
    pub(crate) fn local_backlog(&self) -> Vec<(PeId, usize)> {
        let (threads, own) = (self.threads.borrow(), (self.me(), self.normal_tasks()));
        let behind =
            threads.backlog_by_receiver().chain([own]).filter(|&(_, tasks)| tasks > LOCAL_WINDOW);
        behind.map(|(pe, tasks)| (pe, tasks - LOCAL_WINDOW)).collect()
    }

    /// Runs `task` when there is nothing else to do, or after some thousand others.
    pub(crate) fn postpone(&self, task: Task) {
        self.postponed.borrow_mut().push(task);
        let due = self.tasks_run() + LONGEST_POSTPONEMENT;
        self.postponed_until.update(|earlier| earlier.min(due));
    }

    /// Runs `task` once, when the PE is idle. Quiescence does not wait for it, or notice it.
    pub(crate) fn when_idle(&self, task: Task) {
        self.idle_tasks.borrow_mut().push(task);
    }

    /// As [`when_idle`](Self::when_idle), but not before `time`. This replaces any earlier such task.
    pub(crate) fn when_idle_after(&self, time: Instant, task: Task) {
        self.idle_timer.replace(Some((time, task)));
    }

    /// Runs `task` between two others, at `time` or after.
    pub(crate) fn set_timer(&self, time: Instant, task: Task) -> TimerId {
        self.is_alert.set(true);
        self.timers.borrow_mut().set(time, task)
    }

    /// Sets a timer of the runtime's own, which is not work, and so cannot wake a stalled job.
    pub(crate) fn set_own_timer(&self, time: Instant, task: Task) {
        self.own_timers.update(|count| count + 1);
        let fire = Self::task(move |this| {
            this.own_timers.update(|count| count - 1);
            this.count_as_monitoring();
            task.run();
        });
        self.set_timer(time, fire);
    }

    /// Lets no timer fire before `end`, in place of any earlier hold.
    pub(crate) fn hold_timers(&self, end: Option<Instant>) {
        self.timers.borrow_mut().held_until = end;
    }

    /// Returns the timer's task, unless it has run.
    pub(crate) fn cancel_timer(&self, timer: TimerId) -> Option<Task> {
        self.timers.borrow_mut().cancel(timer)
    }

    /// Calls `then` between two tasks, once a device has completed `event`. Quiescence waits for that.
    pub(crate) fn after_event(&self, event: QueueEvent, then: impl FnOnce() + 'static) {
        self.device_events.borrow_mut().add(self.now(), event, Box::new(then));
        self.is_alert.set(true);
    }

    /// Gives back the memory of the queues that have drained.
    pub(crate) fn trim(&self) {
        for queue in [&self.ready, &self.lane.tasks] {
            if is_roomy(queue.len(), queue.capacity()) {
                queue.refit();
            }
        }
        self.threads.borrow_mut().trim();
        self.prioritised.borrow_mut().trim();
        self.postponed.borrow_mut().trim();
        self.process.system_tasks(self.me()).trim();
    }

    /// Ends the job for a cause that belongs to no entry.
    #[cold]
    pub(crate) fn fail(&self, cause: impl Display) {
        self.process.end(Ending::failure(format!("{}: {cause}", self.me())));
    }

    /// Ends the job for a cause that belongs to an entry.
    #[cold]
    pub(crate) fn fail_at(&self, site: Site, cause: impl Display) {
        self.process.end(Ending::failure(format!("{}, {site}: {cause}", self.me())));
    }

    #[cold]
    pub(crate) fn fail_network(&self, error: provider::Error) {
        self.process.end(Ending::network_failure(format!("{}: {error}", self.me())));
    }

    /// Ends the job if a device has failed.
    pub(crate) fn unless_failed<T>(&self, outcome: device::Result<T>) -> Option<T> {
        outcome.map_err(|error| self.fail(error)).ok()
    }

    /// Whether this PE has queued a task, or sent one within its process, since it last [took them
    /// out](Self::take_tasks).
    pub(crate) fn has_tasks(&self) -> bool {
        let has_sent = self.threads.borrow().backlog_by_receiver().next().is_some();
        self.queued() > 0 || !self.postponed.borrow().is_empty() || has_sent
    }

    /// Takes out the tasks that will never run, so that they can be dropped while the PE is still there.
    /// Other threads can submit no more.
    pub(crate) fn take_tasks(&self) -> impl Sized + use<> {
        let normal = (self.ready.take_all(), self.lane.tasks.take_all());
        let queued = (normal, self.prioritised.take(), self.postponed.take());
        let waiting = (self.timers.take(), self.device_events.take());
        let idle = (self.idle_tasks.take(), self.idle_timer.take());
        let unsent = self.network.borrow_mut().as_mut().map(Network::take_unsent);
        let system = self.process.system_tasks(self.me()).close();
        (queued, waiting, idle, system, unsent, self.threads.borrow_mut().close())
    }
}
