//! Running completions between entries, and reporting their failures under the entry that started them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::panic_cause;
use crate::chare::waiting::executor::Executor;
use crate::scheduler::{PeLocal, Scheduler, Site, part};

/// Chained futures fire, and are dropped, one from within another. Beyond this depth they are queued instead.
const DEEPEST: u32 = 32;

/// How much capacity the empty queue of deferred work keeps.
const SPARE: usize = 4096;

/// A completion that has yet to run.
type Work = Box<dyn FnOnce()>;

part! {
    /// The part of a PE that runs completions between its entries.
    pub(crate) struct Completions {
        uses(scheduler: Scheduler, executor: Executor);
        deferred: RefCell<VecDeque<Work>>,
        /// What is deferred from here on will be run, without a further task.
        is_due: Cell<bool>,
        /// The entry whose completion is running.
        site: Cell<Option<Site>>,
    }
}

impl Completions {
    /// Calls `work`, which deals with something that has arrived. Then it runs what is deferred, and
    /// an entry that this has woken.
    #[inline]
    pub(crate) fn promptly<R>(&self, work: impl FnOnce() -> R) -> R {
        self.executor.promptly(|| {
            self.is_due.set(true);
            let result = work();
            self.is_due.set(false);
            if !self.deferred.borrow().is_empty() {
                self.run_deferred();
            }
            result
        })
    }

    /// Runs the work that has been deferred so far. What that defers in turn waits for the next task.
    fn run_deferred(&self) {
        let count = self.deferred.borrow().len();
        let next =
            || self.deferred.borrow_mut().pop_front().filter(|_| !self.scheduler.has_ended());
        std::iter::from_fn(next).take(count).for_each(|work| work());
        if self.deferred.borrow().is_empty() {
            self.deferred.borrow_mut().shrink_to(SPARE);
        }
    }
}

/// Has the scheduler call `work`, after what was deferred before.
pub(crate) fn defer(work: impl FnOnce() + 'static) {
    Completions::with(|completions| {
        if !completions.is_due.replace(true) {
            completions.scheduler.enqueue(Completions::task(|it| it.promptly(|| ())));
        }
        completions.deferred.borrow_mut().push_back(Box::new(work));
    });
}

/// The running entry, or else the one whose completion is running.
#[inline]
pub(crate) fn running_site() -> Option<Site> {
    let of_completion = || Completions::try_with(|completions| completions?.site.get());
    ChareRecord::with_running(|record| record.map(ChareRecord::site)).or_else(of_completion)
}

/// Runs `work`, and reports a panic in it as a failure of `site`.
pub(crate) fn on_behalf_of(site: Option<Site>, work: impl FnOnce()) {
    Completions::with(|completions| {
        let outer = completions.site.replace(site);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            fail(panic_cause(&*panic));
        }
        completions.site.set(outer);
    });
}

/// Ends the job for a failure that nobody can be told of.
#[cold]
pub(super) fn fail(cause: impl Display) {
    Scheduler::with(|scheduler| match running_site() {
        Some(site) => scheduler.fail_at(site, cause),
        None => scheduler.fail(cause),
    });
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static TOO_DEEP: RefCell<VecDeque<Work>> = const { RefCell::new(VecDeque::new()) };
}

/// Calls `work` at once or, if it is nested deeply in other calls of this, before the outermost returns.
pub(super) fn shallow(work: impl FnOnce() + 'static) {
    /// Restores the depth when a call ends, even by a panic.
    struct Level(u32);
    impl Drop for Level {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }

    let outer = Level(DEPTH.replace(DEPTH.get() + 1));
    if outer.0 >= DEEPEST {
        // While a thread ends the queue may be gone, and then the work is leaked.
        let mut work = std::mem::ManuallyDrop::new(Some(work));
        let queue = |queue: &RefCell<VecDeque<Work>>| {
            queue.borrow_mut().extend(work.take().map(|it| Box::new(it) as Work))
        };
        _ = TOO_DEEP.try_with(queue);
        return;
    }
    work();
    while outer.0 == 0
        && let Ok(Some(work)) = TOO_DEEP.try_with(|queue| queue.borrow_mut().pop_front())
    {
        work();
    }
}
