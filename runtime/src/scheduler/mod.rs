//! One scheduler per PE: it runs tasks one at a time, polls the providers, and sleeps when idle.

mod idle;
mod process;
mod site;

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use idle::{Idling, Rest};
pub(crate) use process::Process;
pub(crate) use site::Site;
pub use site::{BufferInfo, MethodInfo};

use crate::buffer::{Sink, Task};
use crate::provider::launch::Ending;
use crate::provider::threads::{Mailbox, Port};
use crate::provider::{self, Activity, FetchId, Frame, Frames, Link, PeId, Tasks, wait_for};

/// The most tasks, or frames, between two polls.
const ROUND: usize = 16;
/// A busy PE polls the network once per this many tasks, since over TCP that is a system call.
const TASKS_PER_NETWORK_POLL: usize = 16;
const FIRST_SLEEP: Duration = Duration::from_millis(1);
/// Not every UCX transport signals every event, so a PE with a network looks again this often.
const LONGEST_NETWORK_SLEEP: Duration = Duration::from_millis(50);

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
    fn on_fetched(id: FetchId, sink: Sink);
}

pub(crate) struct Scheduler {
    id: PeId,
    process: Arc<Process>,
    neighbours: Range<u32>,
    ready: RefCell<VecDeque<Task>>,
    port: RefCell<Port>,
    /// Absent in a job of one process.
    link: RefCell<Option<Box<dyn Link>>>,
}

impl Scheduler {
    pub(crate) fn new(id: PeId, process: Arc<Process>, link: Option<Box<dyn Link>>) -> Self {
        Self {
            id,
            neighbours: process.pes(),
            ready: RefCell::default(),
            port: RefCell::new(process.port(id)),
            link: RefCell::new(link),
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

    /// How any thread reaches this PE.
    pub(crate) fn mailbox(&self) -> Arc<Mailbox> {
        self.process.mailbox(self.id).clone()
    }

    /// Whether `pe` is in this process.
    #[inline]
    pub(crate) fn is_near(&self, pe: PeId) -> bool {
        self.neighbours.contains(&pe.0)
    }

    /// Runs `task` later, on this PE.
    #[inline]
    pub(crate) fn enqueue(&self, task: Task) {
        self.ready.borrow_mut().push_back(task);
    }

    /// Runs `work` later, on a PE of this process.
    #[inline(always)]
    pub(crate) fn send(&self, to: PeId, work: impl FnOnce() + Send + 'static) {
        if to == self.id {
            self.enqueue(Task::new(work));
        } else {
            self.port.borrow_mut().send(to, work);
        }
    }

    /// Uses the network. A failure ends the job.
    #[inline]
    pub(crate) fn with_link<T>(
        &self,
        work: impl FnOnce(&mut dyn Link) -> provider::Result<T>,
    ) -> Option<T> {
        work(&mut *self.link()).map_err(|error| self.break_off(error)).ok()
    }

    #[inline]
    fn link(&self) -> RefMut<'_, dyn Link> {
        RefMut::map(self.link.borrow_mut(), |link| {
            link.as_deref_mut().expect("another process means a network")
        })
    }

    /// Hands the link over for closing.
    pub(crate) fn take_link(&self) -> Option<Box<dyn Link>> {
        self.link.take()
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
        self.process.end(Ending::broken(format!("{}: {error}", self.id)));
    }

    /// The tasks that will never run, for dropping. Other threads can submit no more.
    pub(crate) fn take_leftovers(&self) -> impl Sized + use<> {
        (self.ready.take(), self.port.borrow_mut().close())
    }

    /// Runs tasks until the job ends.
    pub(crate) fn run<C: Client>(&self) {
        if let Err(error) = self.work::<C>() {
            self.break_off(error);
        }
    }

    fn work<C: Client>(&self) -> provider::Result<()> {
        let mut idling = Idling::new(self.process.is_crowded());
        let networked = self.link.borrow().is_some();
        let (mut frame, mut since_network) = (Frame::default(), 0);
        loop {
            self.port.borrow_mut().poll();
            let ran = self.run_round(|| self.port.borrow_mut().receive())
                + self.run_round(|| self.ready.borrow_mut().pop_front());
            let mut activity = Activity::busy_if(ran > 0);
            since_network += ran;
            if networked && (ran == 0 || since_network >= TASKS_PER_NETWORK_POLL) {
                since_network = 0;
                activity = self.serve_network::<C>(&mut frame, activity)?;
            }
            // After the poll, which clears the doorbell that the end of the job rings.
            if self.process.has_ended() {
                return Ok(());
            } else if activity == Activity::Busy {
                idling.reset();
            } else if idling.rest() == Rest::Sleep {
                self.sleep()?;
            }
        }
    }

    /// Runs some of the tasks that `next` gives, and returns how many.
    #[inline]
    fn run_round(&self, next: impl Fn() -> Option<Task>) -> usize {
        for ran in 0..ROUND {
            match next() {
                Some(task) if !self.process.has_ended() => task.run(),
                _ => return ran,
            }
        }
        ROUND
    }

    /// Hands the client what has come, with the link free for it to use. Adds to the round's
    /// `activity`.
    fn serve_network<C: Client>(
        &self,
        frame: &mut Frame,
        mut activity: Activity,
    ) -> provider::Result<Activity> {
        for _ in (0..ROUND).take_while(|_| !self.process.has_ended()) {
            if !self.link().receive(frame) {
                break;
            }
            C::on_frame(frame);
            recycle(&mut frame.head);
            activity = Activity::Busy;
        }
        let mut link = self.link();
        if link.poll(activity)? == Activity::Busy {
            activity = Activity::Busy;
            while let Some((id, sink)) = link.next_fetched() {
                self.enqueue(Task::new(move || C::on_fetched(id, sink)));
            }
        }
        Ok(activity)
    }

    #[cold]
    fn sleep(&self) -> provider::Result<()> {
        let (mut port, mut link) = (self.port.borrow_mut(), self.link.borrow_mut());
        // A sender makes sure of a wake-up only at its next poll, which a long entry puts off. The
        // second look finds what was written just as this PE lay down.
        for timeout in [Some(FIRST_SLEEP), link.is_some().then_some(LONGEST_NETWORK_SLEEP)] {
            let network = match link.as_deref_mut().map(Frames::arm).transpose()? {
                // UCX may have sends queued for a receiver that needs a core more than this PE does.
                Some(None) => {
                    std::thread::yield_now();
                    break;
                }
                armed => armed.flatten(),
            };
            let Some(threads) = port.arm() else { break };
            if wait_for([threads].into_iter().chain(network), timeout)?.is_some() {
                break;
            }
        }
        Ok(())
    }
}
