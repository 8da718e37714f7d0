//! One scheduler per PE: it runs tasks one at a time, polls the providers, and sleeps when idle.

mod bundles;
mod clock;
mod idle;
mod marks;
mod network;
mod process;
mod quiescence;
mod ranked;
pub(crate) mod recorder;
mod run;
mod site;
mod timers;

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

pub(crate) use clock::{Clock, SimulatedClock};
use marks::Marks;
pub(crate) use network::{Class, Network, Ticket, Traffic};
pub(crate) use process::{Process, Setting};
use quiescence::Ledger;
pub(crate) use quiescence::{Census, Judge, Unmatched, Verdict};
pub(crate) use ranked::Priority;
use ranked::Ranked;
use recorder::Recorder;
pub(crate) use run::Step;
use run::Turn;
pub(crate) use site::Site;
pub use site::{BufferInfo, Code, MethodInfo};
pub(crate) use timers::TimerId;
use timers::Timers;

use crate::backend::Backend;
use crate::buffer::{Sink, Task, TaskQueue};
use crate::provider::launch::Ending;
use crate::provider::threads::{Mailbox, TaskEndpoint};
use crate::provider::{self, Activity, Endpoint, Frame, OfferId, PeId, Transport};

/// How many tasks a PE that is never idle runs before what it has postponed.
const LONGEST_POSTPONEMENT: u64 = 4096;

/// So many tasks may wait for a PE of the same process before more count as their sender's backlog.
const NEAR_WINDOW: usize = 128;

/// The most memory that a reusable frame keeps.
const LARGEST_SPARE_FRAME: usize = 64 << 10;

/// Empties a frame for its next use.
#[inline]
pub(crate) fn recycle(frame: &mut Vec<u8>) {
    frame.clear();
    frame.shrink_to(LARGEST_SPARE_FRAME);
}

/// The layer above, which knows what the network's events mean.
pub(crate) trait Client: 'static {
    fn on_frame(frame: &mut Frame);
    fn on_fetched(offer: OfferId, sink: Sink);
    /// Collects what a poll has finished on the tables that only the client uses.
    fn on_progress() -> Activity;
    /// Does a piece of another process's work, and tells whether there was one.
    fn help() -> bool;
}

pub(crate) struct Scheduler {
    id: PeId,
    process: Arc<Process>,
    neighbours: Range<u32>,
    /// Those that values move to without being serialised: all of them, or in a simulation none.
    takers: Range<u32>,
    longest_inline: usize,
    /// Tasks of the normal priority.
    ready: TaskQueue,
    ranked: RefCell<Ranked>,
    /// Some task has had a priority here.
    has_priorities: Cell<bool>,
    timers: RefCell<Timers>,
    /// How many of those are the runtime's own.
    own_timers: Cell<usize>,
    turn: Cell<Turn>,
    marks: RefCell<Marks>,
    /// There may be a timer, a mark, a bundle or an urgent task to look at before each normal task.
    is_alert: Cell<bool>,
    postponed: RefCell<Vec<Task>>,
    /// The count of tasks run at which the postponed ones are due.
    postponed_until: Cell<u64>,
    chores: RefCell<Vec<Task>>,
    /// A chore, and the time before which it is not to run.
    patrol: RefCell<Option<(Instant, Task)>>,
    ledger: Ledger,
    recorder: Option<Box<Recorder>>,
    mailbox: Arc<Mailbox>,
    port: RefCell<TaskEndpoint>,
    /// Absent in a job of one process, unless it is simulated.
    network: RefCell<Option<Network>>,
}

impl Scheduler {
    pub(crate) fn new(id: PeId, process: Arc<Process>, link: Option<Transport>) -> Self {
        Self {
            id,
            neighbours: process.pes(),
            takers: if process.is_simulated() { 0..0 } else { process.pes() },
            longest_inline: link.as_ref().map_or(0, |link| link.tables.transfers.longest_inline()),
            ready: TaskQueue::default(),
            ranked: RefCell::default(),
            has_priorities: Cell::new(false),
            timers: RefCell::default(),
            own_timers: Cell::new(0),
            turn: Cell::new(Turn::Timers),
            marks: RefCell::default(),
            is_alert: Cell::new(false),
            postponed: RefCell::default(),
            postponed_until: Cell::new(u64::MAX),
            chores: RefCell::default(),
            patrol: RefCell::default(),
            ledger: Ledger::default(),
            recorder: process.recording.clone().map(|it| Recorder::new(id, process.topology, it)),
            mailbox: process.mailbox(id).clone(),
            port: RefCell::new(process.port(id)),
            network: RefCell::new(link.map(|link| Network::new(link, &process))),
            process,
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> PeId {
        self.id
    }

    #[inline]
    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    #[inline(always)]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_deref()
    }

    /// How any thread reaches this PE.
    pub(crate) fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    /// Whether `pe` is in this process.
    #[inline]
    pub(crate) fn is_near(&self, pe: PeId) -> bool {
        self.neighbours.contains(&pe.0)
    }

    /// Whether a value goes to `pe` as it is.
    #[inline]
    pub(crate) fn moves_to(&self, pe: PeId) -> bool {
        self.takers.contains(&pe.0)
    }

    /// Longer payloads are offered, and not copied into a frame.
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

    /// Runs `task` before the others that were enqueued.
    pub(crate) fn enqueue_first(&self, task: Task) {
        self.ready.push_front(task);
    }

    /// Runs `task` once nothing more urgent, or as urgent and older, is waiting.
    pub(crate) fn enqueue_with(&self, priority: Priority, task: Task) {
        if priority == Priority::NORMAL {
            return self.enqueue(task);
        }
        self.ranked.borrow_mut().push(priority, task);
        self.has_priorities.set(true);
        self.is_alert.update(|was| was || priority.is_urgent());
    }

    /// Whether what arrives has to queue, so that priorities can order it.
    #[inline]
    pub(crate) fn has_priorities(&self) -> bool {
        self.has_priorities.get()
    }

    /// How many tasks have been enqueued and not run.
    pub(crate) fn queued(&self) -> usize {
        self.ready.len() + self.ranked.borrow().len()
    }

    /// The PEs of this process that are behind with what this one has sent, and by how many tasks.
    pub(crate) fn near_backlog(&self) -> Vec<(PeId, usize)> {
        let (port, own) = (self.port.borrow(), (self.id, self.ready.len()));
        let behind =
            port.backlog_by_receiver().chain([own]).filter(|&(_, tasks)| tasks > NEAR_WINDOW);
        behind.map(|(pe, tasks)| (pe, tasks - NEAR_WINDOW)).collect()
    }

    /// How many frames wait here for their receivers' credit.
    pub(crate) fn far_backlog(&self) -> usize {
        self.network.borrow().as_ref().map_or(0, Network::backlog)
    }

    /// Runs `task` once as many of those have gone as there are now.
    pub(crate) fn after_far_backlog(&self, task: Task) {
        if self.far_backlog() > 0 { self.network().after_backlog(task) } else { self.enqueue(task) }
    }

    /// Runs `task` when there is nothing else to do, or after some thousand others.
    pub(crate) fn postpone(&self, task: Task) {
        self.postponed.borrow_mut().push(task);
        let due = self.ledger.tasks_run() + LONGEST_POSTPONEMENT;
        self.postponed_until.update(|earlier| earlier.min(due));
    }

    /// Runs `chore` once, when the PE is idle. Quiescence does not wait for it, or notice it.
    pub(crate) fn when_idle(&self, chore: Task) {
        self.chores.borrow_mut().push(chore);
    }

    /// Replaces the one chore that waits for a time too.
    pub(crate) fn patrol_at(&self, time: Instant, chore: Task) {
        self.patrol.replace(Some((time, chore)));
    }

    /// Runs `task` between two others, at `time` or after.
    pub(crate) fn set_timer(&self, time: Instant, task: Task) -> TimerId {
        self.is_alert.set(true);
        self.timers.borrow_mut().set(time, task)
    }

    /// The same for a timer that cannot wake a stalled job. Its task must call
    /// [`end_own_timer`](Self::end_own_timer).
    pub(crate) fn set_own_timer(&self, time: Instant, task: Task) {
        self.own_timers.update(|count| count + 1);
        self.set_timer(time, task);
    }

    pub(crate) fn end_own_timer(&self) {
        self.own_timers.update(|count| count - 1);
        self.count_as_errand();
    }

    pub(crate) fn has_users_timers(&self) -> bool {
        self.timers.borrow().len() > self.own_timers.get()
    }

    /// Lets no timer fire before `end`, in place of any earlier hold.
    pub(crate) fn hold_timers(&self, end: Option<Instant>) {
        self.timers.borrow_mut().held_until = end;
    }

    /// Returns the timer's task, unless it has run.
    pub(crate) fn cancel_timer(&self, timer: TimerId) -> Option<Task> {
        self.timers.borrow_mut().cancel(timer)
    }

    /// Runs `work` later, on a PE of this process.
    #[inline(always)]
    pub(crate) fn send(&self, to: PeId, work: impl FnOnce() + Send + 'static) {
        if to == self.id {
            self.ready.push_work(work);
        } else {
            self.port.borrow_mut().send(to, work);
        }
    }

    /// Sends a frame to another process, or holds it. A failure ends the job.
    #[inline]
    pub(crate) fn transmit(&self, to: PeId, class: Option<Class>, head: &mut Vec<u8>, tail: &[u8]) {
        let mut network = self.network();
        if let Err(error) = network.send(to, class, self.ledger.tasks_run(), head, tail) {
            self.break_off(error);
        } else if network.has_bundles() {
            self.is_alert.set(true);
        }
    }

    /// Whether that can be called now, for a destructor, which may run in the middle of anything.
    #[inline]
    pub(crate) fn can_transmit(&self) -> bool {
        let network = self.network.try_borrow_mut();
        network.is_ok_and(|it| it.as_ref().is_some_and(Network::is_between_frames))
            && !self.process.has_ended()
    }

    /// Uses the network. A failure ends the job.
    #[inline]
    pub(crate) fn with_network<T>(
        &self,
        work: impl FnOnce(&mut Network) -> provider::Result<T>,
    ) -> Option<T> {
        work(&mut self.network()).map_err(|error| self.break_off(error)).ok()
    }

    #[inline]
    pub(crate) fn network(&self) -> RefMut<'_, Network> {
        RefMut::map(self.network.borrow_mut(), |network| {
            network.as_mut().expect("another process means a network")
        })
    }

    /// As [`with_network`](Self::with_network), for the link itself. `None` too if there is none.
    #[inline]
    pub(crate) fn with_link<T>(
        &self,
        work: impl FnOnce(&mut Transport) -> provider::Result<T>,
    ) -> Option<T> {
        let outcome = work(&mut self.network.borrow_mut().as_mut()?.link);
        outcome.map_err(|error| self.break_off(error)).ok()
    }

    /// Whether the network moves the memory of this back end's devices itself.
    pub(crate) fn reaches(&self, backend: Backend) -> bool {
        self.with_link(|link| Ok(link.moves_memory_of(backend))) == Some(true)
    }

    /// Hands the endpoint over for closing.
    pub(crate) fn take_endpoint(&self) -> Option<Box<dyn Endpoint>> {
        self.network.take().map(Network::into_endpoint)
    }

    /// Ends the job for a cause that belongs to no entry.
    #[cold]
    pub(crate) fn fail(&self, cause: impl Display) {
        self.process.end(Ending::failure(format!("{}: {cause}", self.id)));
    }

    /// Ends the job for a cause that belongs to an entry.
    #[cold]
    pub(crate) fn fail_at(&self, site: Site, cause: impl Display) {
        self.process.end(Ending::failure(format!("{}, {site}: {cause}", self.id)));
    }

    #[cold]
    fn break_off(&self, error: provider::Error) {
        self.process.end(Ending::network_failure(format!("{}: {error}", self.id)));
    }

    /// The tasks that will never run, for dropping. Other threads can submit no more.
    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        let queued = (self.ready.take_all(), self.ranked.take(), self.postponed.take());
        let waiting =
            (self.timers.take(), self.marks.take(), self.chores.take(), self.patrol.take());
        let unsent = self.network.borrow_mut().as_mut().map(Network::take_leftovers);
        (queued, waiting, unsent, self.port.borrow_mut().close())
    }
}
