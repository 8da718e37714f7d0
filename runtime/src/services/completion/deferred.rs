//! Running completions between entries, and reporting their failures under the entry that started them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::chare::object::record::ChareRecord;
use crate::chare::waiting::executor::Executor;
use crate::scheduler::blame::panic_cause;
use crate::scheduler::{PeLocal, Scheduler, Site, part};

/// How much capacity the empty queue of deferred work keeps.
const SPARE: usize = 4096;

/// A completion that has yet to run.
type DeferredWork = Box<dyn FnOnce()>;

part! {
    /// The part of a PE that runs completions between its entries.
    pub(crate) struct Completions {
        uses(scheduler: Scheduler, executor: Executor);
        deferred: RefCell<VecDeque<DeferredWork>>,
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
