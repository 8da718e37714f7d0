//! [`CallServer`]: the PE's side of a [`Runtime`](super::Runtime).
//!
//! ```text
//! program --a task in the mailbox--> first PE, which runs the closure as an async entry
//! program <--JobEvent::Returned----- first PE
//! ```

use std::any::Any;
use std::cell::{Cell, RefCell};

use charmeuse_memory::Task;

use super::collective_calls::{CallName, CollectiveCalls};
use super::link::{JobEvent, ProgramLink};
use crate::chare::object::external::{External, ExternalWork};
use crate::chare::waiting::caller::{Caller, Callers};
use crate::chare::waiting::executor::AsyncCx;
use crate::encoding::type_hash::TypeHash;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, part};

/// A call on its way to the PE.
pub(super) struct Call {
    method: &'static MethodInfo,
    /// The name that the processes must agree on, if that is not the method's.
    name: Option<String>,
    /// The type of the program's closure.
    closure: TypeHash,
    /// Starts the closure.
    spawn: Task,
}

impl Call {
    pub(super) fn new<R, F>(method: &'static MethodInfo, closure: F) -> Self
    where
        R: Send + 'static,
        F: AsyncFnOnce(&AsyncCx<Caller>) -> R + Send + 'static,
    {
        let spawn = Callers::task(move |callers| {
            callers.spawn(method, async |cx| {
                let value = Box::new(closure(cx).await);
                CallServer::with(|server| server.finish(value));
            })
        });
        Self { method, name: None, closure: TypeHash::of::<F>(), spawn }
    }

    #[cfg(feature = "c")]
    pub(super) fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

part! {
    /// The part of a process's first PE that runs the program's calls, one at a time.
    pub(super) struct CallServer {
        uses(scheduler: Scheduler, external: ExternalWork, collective: CollectiveCalls);
        link: RefCell<Option<ProgramLink>>,
        /// Between calls this keeps an idle job from counting as stalled.
        stall_guard: Cell<Option<External>>,
    }
}

impl CallServer {
    pub(super) fn attach(&self, link: ProgramLink) {
        self.collective.is_enabled.set(link.is_collective);
        self.link.replace(Some(link));
        self.stall_guard.set(Some(self.external.handle()));
        self.scheduler.enqueue(Self::task(|this| {
            this.hand_back(JobEvent::Started(this.scheduler.shared_process()))
        }));
    }

    /// Starts a call, once no checkpoint or restart is under way and the groups that were created before it are here.
    pub(super) fn begin(&self, Call { method, name, closure, spawn }: Call) {
        self.expect_no_more_calls();
        let spawn = move || {
            Callers::with(|callers| {
                callers.with_frontier(|after| Callers::with(|it| it.after(after, spawn)))
            })
        };
        self.external.admit(move || {
            CollectiveCalls::with(|it| {
                it.enter(
                    || CallName {
                        closure,
                        name: name.unwrap_or_else(|| method.name.into()),
                        place: method.declared.into(),
                    },
                    Task::new(spawn),
                )
            })
        });
    }

    /// Lets the job count as stalled when it is idle.
    pub(super) fn expect_no_more_calls(&self) {
        self.stall_guard.take();
    }

    /// Returns a closure's value to the program, in a task of its own. If the closure has exited, that task never runs.
    fn finish(&self, value: Box<dyn Any + Send>) {
        let hand_back = Self::task(|this| this.hand_back(JobEvent::Returned(value)));
        self.scheduler.enqueue_first(CollectiveCalls::task(|it| it.leave(hand_back)));
    }

    fn hand_back(&self, event: JobEvent) {
        self.stall_guard.set(Some(self.external.handle()));
        let link = self.link.borrow();
        let link = link.as_ref().expect("only a PE with a link is called");
        _ = link.events.send(event);
        if self.scheduler.process().is_simulated() {
            _ = link.resumed.recv();
        } else {
            // The program's thread may be waiting for this very core.
            std::thread::yield_now();
        }
    }
}
