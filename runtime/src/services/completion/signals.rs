//! Running completions outside any entry: later, under an entry's name, and without deep recursion.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::model::chare::{Seat, panic_cause};
use crate::model::pe::Pe;
use crate::scheduler::Site;
use crate::services::Services;

/// Chained futures fire, and drop, one from another. Beyond this depth they take turns instead.
const DEEPEST: u32 = 32;

/// How much room for deferred work is kept.
const SPARE: usize = 4096;

type Work = Box<dyn FnOnce()>;

#[derive(Default)]
pub(crate) struct Signals {
    deferred: RefCell<VecDeque<Work>>,
    /// Something will run what is deferred from now on.
    is_due: Cell<bool>,
    /// The entry whose completion is running.
    site: Cell<Option<Site>>,
}

impl Signals {
    /// Calls `work`, which deals with something that has arrived. Then it runs what is deferred, and
    /// an entry that this has woken.
    #[inline]
    pub(crate) fn promptly<R>(&self, pe: &Pe, work: impl FnOnce() -> R) -> R {
        pe.tasks.promptly(pe, || {
            self.is_due.set(true);
            let result = work();
            self.is_due.set(false);
            if !self.deferred.borrow().is_empty() {
                self.run_deferred(pe);
            }
            result
        })
    }

    /// What these defer waits for another turn.
    fn run_deferred(&self, pe: &Pe) {
        let count = self.deferred.borrow().len();
        let next = || {
            self.deferred.borrow_mut().pop_front().filter(|_| !pe.scheduler.process().has_ended())
        };
        std::iter::from_fn(next).take(count).for_each(|work| work());
        if self.deferred.borrow().is_empty() {
            self.deferred.borrow_mut().shrink_to(SPARE);
        }
    }

    pub(crate) fn clear(&self) {
        self.deferred.take();
    }
}

/// Has the scheduler call `work`, after what was deferred before.
pub(crate) fn defer(work: impl FnOnce() + 'static) {
    Services::with_pe(|services, pe| {
        if !services.signals.is_due.replace(true) {
            pe.scheduler
                .enqueue(Pe::task(|pe| Services::with(|it| it.signals.promptly(pe, || ()))));
        }
        services.signals.deferred.borrow_mut().push_back(Box::new(work));
    });
}

/// The running entry, or else the one whose completion is running.
#[inline]
pub(crate) fn running_site() -> Option<Site> {
    let of_completion = || Services::if_any(|services| services?.signals.site.get());
    Seat::with_running(|seat| seat.map(Seat::site)).or_else(of_completion)
}

/// Runs `work`, whose failure is reported as that of `site`.
pub(crate) fn on_behalf_of(site: Option<Site>, work: impl FnOnce()) {
    Services::with(|services| {
        let outer = services.signals.site.replace(site);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
            fail(panic_cause(&*panic));
        }
        services.signals.site.set(outer);
    });
}

/// Ends the job for a failure that nobody can be told of.
#[cold]
pub(super) fn fail(cause: impl Display) {
    Pe::with(|pe| match running_site() {
        Some(site) => pe.scheduler.fail_at(site, cause),
        None => pe.scheduler.fail(cause),
    });
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static TOO_DEEP: RefCell<VecDeque<Work>> = const { RefCell::new(VecDeque::new()) };
}

/// Calls `work` now or, deep within other calls of this, before the outermost returns.
pub(super) fn shallow(work: impl FnOnce() + 'static) {
    struct Level(u32);
    impl Drop for Level {
        fn drop(&mut self) {
            DEPTH.set(self.0);
        }
    }

    let outer = Level(DEPTH.replace(DEPTH.get() + 1));
    if outer.0 >= DEEPEST {
        // As a thread ends the queue may be gone, and then the work is leaked.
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
