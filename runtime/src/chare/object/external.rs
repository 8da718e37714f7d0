//! Work that no message has caused: from threads that are not PEs, and from timers.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use charmeuse_memory::Task;
use charmeuse_net::threads::Mailbox;

use crate::scheduler::{PeLocal, Scheduler, part};

/// Lets any thread use proxies, callbacks and readonlies, by running a closure on the PE that made
/// this handle with [`Cx::external`](crate::Cx::external).
///
/// Proxies, callbacks and readonlies find their PE through a thread-local, so they panic if another
/// thread uses them directly.
///
/// While an `External` exists the job is never reported as
/// [stalled](crate::JobError#the-stall-report), since its thread may yet send. So keep one alive
/// while an async entry awaits a future that another thread is to wake, such as one of tokio's.
///
/// # Example
///
/// ```
/// use charmeuse::{Callback, Job};
///
/// let line = Job::new().pes(1).call::<(), _>(async |cx| {
///     let (external, (done, line)) = (cx.external(), Callback::future());
///     std::thread::spawn(move || {
///         let line = String::from("from a blocking read");
///         external.run(move || done.send(line))
///     });
///     line.await
/// });
/// assert_eq!(line.unwrap(), "from a blocking read");
/// ```
#[derive(Clone)]
pub struct External {
    mailbox: Arc<Mailbox>,
    _count: Arc<()>,
}

/// The job has ended, so the closure was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the job has ended")]
#[non_exhaustive]
pub struct JobEnded;

impl External {
    /// Queues `work`, which runs between two entries unless the job ends first.
    ///
    /// # Errors
    ///
    /// If the job has ended already.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) -> Result<(), JobEnded> {
        self.mailbox.submit(ExternalWork::task(|this| this.admit(work))).map_err(|_| JobEnded)
    }
}

impl fmt::Debug for External {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("External").finish_non_exhaustive()
    }
}

part! {
    /// The part of a PE that admits the work of other threads and of timers. A checkpoint pauses it, to keep a
    /// quiescent job so.
    pub(crate) struct ExternalWork {
        uses(scheduler: Scheduler);
        /// Each [`External`] has a clone of this.
        handles: Arc<()>,
        /// While the PE is paused, what would have woken it.
        held: RefCell<Option<Vec<Task>>>,
    }
}

impl ExternalWork {
    pub(crate) fn handle(&self) -> External {
        External { mailbox: self.scheduler.mailbox().clone(), _count: self.handles.clone() }
    }

    pub(crate) fn has_handles(&self) -> bool {
        Arc::strong_count(&self.handles) > 1
    }

    pub(crate) fn pause(&self) {
        self.held.borrow_mut().get_or_insert_default();
    }

    pub(crate) fn resume(&self) {
        self.held.take().into_iter().flatten().for_each(|task| self.scheduler.enqueue(task));
    }

    /// Does `work` now, or when the pause ends.
    pub(crate) fn admit(&self, work: impl FnOnce() + Send + 'static) {
        if let Some(held) = &mut *self.held.borrow_mut() {
            return held.push(Task::new(work));
        }
        work();
    }
}
