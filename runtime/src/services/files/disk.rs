//! [`Disk`]: the thread that waits for files on behalf of one PE.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use charmeuse_memory::Task;
use rustix::thread::{Pid, sched_getaffinity, sched_setaffinity};

use crate::scheduler::blame::panic_cause;
use crate::scheduler::{PeLocal, Scheduler, Subscription, part};

type Operation = Box<dyn FnOnce() + Send>;

part! {
    /// The part of a PE that has operations on files done in order, by a thread that it starts for the first.
    pub(crate) struct Disk {
        uses(scheduler: Scheduler);
        thread: RefCell<Option<(mpsc::Sender<Operation>, JoinHandle<()>)>>,
        /// How many operations have not had their results handled.
        pending: Cell<usize>,
        pub(crate) became_idle: Subscription,
    }
}

fn serve(operations: mpsc::Receiver<Operation>) {
    // A thread starts on the cores of its creator, and that PE may be pinned to one.
    _ = sched_getaffinity(Pid::from_raw(std::process::id() as i32))
        .and_then(|cores| sched_setaffinity(None, &cores));
    operations.into_iter().for_each(|operation| operation());
}

impl Disk {
    /// Has the thread run `operation`, and then this PE give its result to `then`. A simulation has no such thread.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(T) + Send + 'static,
    ) {
        if self.scheduler.process().is_simulated() {
            let result = operation();
            return self.scheduler.enqueue(Task::new(|| then(result)));
        }
        let (mailbox, process) =
            (self.scheduler.mailbox().clone(), self.scheduler.shared_process());
        let operation = move || {
            let Some(result) =
                (!process.has_ended()).then(|| catch_unwind(AssertUnwindSafe(operation)))
            else {
                return;
            };
            _ = mailbox.submit(Self::task(|disk| {
                disk.pending.update(|count| count - 1);
                result.map_or_else(|panic| disk.scheduler.fail(panic_cause(&*panic)), then);
                if disk.is_idle() {
                    disk.became_idle.notify(&disk.scheduler);
                }
            }));
        };
        let mut thread = self.thread.borrow_mut();
        if thread.is_none() {
            let (sender, operations) = mpsc::channel::<Operation>();
            match thread::Builder::new().name("disk".into()).spawn(|| serve(operations)) {
                Ok(handle) => *thread = Some((sender, handle)),
                Err(cause) => {
                    return self
                        .scheduler
                        .fail(format!("cannot start a thread for files: {cause}"));
                }
            }
        }
        self.pending.update(|count| count + 1);
        if let Some((sender, _)) = &*thread {
            _ = sender.send(Box::new(operation));
        }
    }

    /// Whether no operation is under way. Quiescence waits for that.
    pub(crate) fn is_idle(&self) -> bool {
        self.pending.get() == 0
    }

    /// Waits for the operation that is running, once the job has ended. Those after it are dropped.
    pub(crate) fn stop(&self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}
