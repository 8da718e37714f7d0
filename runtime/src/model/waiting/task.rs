//! `[threaded]` entries: futures that a PE polls between its other entries.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use rustc_hash::FxHashMap;

use crate::model::chare::lodging::{Access, Taken};
use crate::model::chare::{Chare, Cx, Result};
use crate::model::letter::options::{Options, Refnum};
use crate::model::pe::Pe;
use crate::provider::threads::Mailbox;
use crate::scheduler::{MethodInfo, Site};

/// The context of a `[threaded]` entry. It derefs to a [`Cx`].
///
/// Other entries of the chare run while this one awaits, so it has no `self`.
///
/// ```
/// # use charmeuse::prelude::*;
/// # charmeuse_test_library::sample::in_four_workers(async |cx| {
/// // entry [sync] long square(long number);
/// let [a, b] = [0, 1].map(|index| cx.collection().at(index).square(3 + index));
/// assert_eq!(a.await + b.await, 25);
/// # Ok(()) });
/// ```
pub struct AsyncCx<C> {
    cx: Rc<Cx<C>>,
    /// Present while the entry is being polled.
    chare: RefCell<Option<Taken<C>>>,
}

impl<C: Chare> AsyncCx<C> {
    /// Lends `work` the chare. Nothing else touches it between two awaits.
    ///
    /// # Panics
    ///
    /// Within another call of this.
    #[track_caller]
    pub fn with<R>(&self, work: impl FnOnce(&mut C) -> R) -> R {
        let Ok(mut chare) = self.chare.try_borrow_mut() else {
            panic!("`cx.with` cannot be re-entered")
        };
        work(chare.as_mut().expect("a cancelled entry no longer has its chare").this().exclusive())
    }
}

impl<C> Deref for AsyncCx<C> {
    type Target = Cx<C>;

    fn deref(&self) -> &Cx<C> {
        &self.cx
    }
}

impl<C> fmt::Debug for AsyncCx<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cx.fmt(f)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TaskId(u64);

/// A task's waker, which any thread may use.
struct Alarm {
    task: TaskId,
    mailbox: Arc<Mailbox>,
    is_queued: AtomicBool,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if self.is_queued.swap(true, Ordering::AcqRel) {
            return;
        }
        let (id, is_home) =
            (self.task, |pe: &&Pe| Arc::ptr_eq(pe.scheduler.mailbox(), &self.mailbox));
        let poll = Pe::task(move |pe| pe.tasks.poll(pe, id));
        Pe::if_any(|pe| match pe.filter(is_home) {
            Some(pe) => Options::inherited(pe).queue(pe, poll),
            None => _ = self.mailbox.submit(poll),
        });
    }
}

/// A waker for the runtime's own futures. Where it can, it wakes with no atomic operation.
pub(crate) struct Wakeup(Sleeper);

enum Sleeper {
    Task(Weak<dyn AnyTask>),
    /// A combinator's waker.
    Other(Waker),
}

impl Wakeup {
    /// The waker of the entry that is being polled, which [explains its wait](Tasks::explain_wait).
    #[inline]
    pub(crate) fn new(pe: &Pe, context: &Context<'_>) -> Self {
        let polled = pe.tasks.explain();
        Self(match polled.waker().will_wake(context.waker()) {
            true => Sleeper::Task(Rc::downgrade(&polled)),
            false => Sleeper::Other(context.waker().clone()),
        })
    }

    #[inline(always)]
    pub(crate) fn wake(self) {
        match self.0 {
            Sleeper::Task(task) => task.upgrade().into_iter().for_each(wake),
            Sleeper::Other(waker) => waker.wake(),
        }
    }
}

#[inline]
fn wake(task: Rc<dyn AnyTask>) {
    Pe::if_any(|pe| match pe.filter(|pe| task.is_on(pe) && pe.tasks.wants_next.replace(false)) {
        Some(pe) => pe.tasks.next.set(Some(task)),
        None => task.waker().wake_by_ref(),
    });
}

struct Running<C> {
    cx: Rc<AsyncCx<C>>,
    method: &'static MethodInfo,
    /// That of the message that started it.
    refnum: Option<Refnum>,
    future: RefCell<Pin<Box<dyn Future<Output = Result<()>>>>>,
    alarm: Arc<Alarm>,
    waker: Waker,
    is_explained: Cell<bool>,
}

trait AnyTask {
    fn poll(self: Rc<Self>, pe: &Pe);
    fn waker(&self) -> &Waker;
    fn is_on(&self, pe: &Pe) -> bool;
    fn site(&self) -> Site;
    /// Whether it waits for something that a stall report lists by itself.
    fn is_explained(&self) -> &Cell<bool>;
}

impl<C: Chare> AnyTask for Running<C> {
    fn poll(self: Rc<Self>, pe: &Pe) {
        let (id, cx) = (self.alarm.task, &*self.cx.cx);
        let Some(chare) = cx.lodging.take(pe, Access::Exclusive) else {
            return cx.put_off(pe, self.method, Pe::task(move |pe| pe.tasks.poll(pe, id)));
        };
        self.cx.chare.replace(Some(chare));
        // If this misses a wake-up, that has queued a poll of its own.
        if self.alarm.is_queued.load(Ordering::Relaxed) {
            self.alarm.is_queued.swap(false, Ordering::AcqRel);
        }
        self.is_explained.set(false);
        pe.tasks.polled.replace(Some(self.clone()));
        let (waker, borrowed) = (&self.waker, pe.borrowed.get());
        let poll = || match self.future.borrow_mut().as_mut().poll(&mut Context::from_waker(waker))
        {
            Poll::Pending if pe.borrowed.get() > borrowed => {
                Err("a chare borrowed by `cx.local` cannot be kept across an await".into())
            }
            Poll::Pending => Ok(Poll::Pending),
            Poll::Ready(outcome) => outcome.map(Poll::Ready),
        };
        let options = Options { refnum: self.refnum, ..pe.options.get() };
        if options.apply(pe, || cx.seat.run(pe, self.method, poll)) != Some(Poll::Pending) {
            cx.seat.extras().tasks.borrow_mut().remove(&id);
            pe.tasks.cancel(id);
        }
        pe.tasks.polled.take();
        cx.release(pe, self.cx.chare.take().expect("lent above"));
    }

    fn waker(&self) -> &Waker {
        &self.waker
    }

    fn is_on(&self, pe: &Pe) -> bool {
        Arc::ptr_eq(pe.scheduler.mailbox(), &self.alarm.mailbox)
    }

    fn site(&self) -> Site {
        self.cx.seat.site_of(self.method)
    }

    fn is_explained(&self) -> &Cell<bool> {
        &self.is_explained
    }
}

/// The live async entries of one PE.
#[derive(Default)]
pub(crate) struct Tasks {
    live: RefCell<FxHashMap<TaskId, Rc<dyn AnyTask>>>,
    started: Cell<u64>,
    polled: RefCell<Option<Rc<dyn AnyTask>>>,
    /// Within [`promptly`](Self::promptly), until a task has been woken, and then that task.
    wants_next: Cell<bool>,
    next: Cell<Option<Rc<dyn AnyTask>>>,
}

impl Tasks {
    fn poll(&self, pe: &Pe, id: TaskId) {
        let task = self.live.borrow().get(&id).cloned();
        task.into_iter().for_each(|task| task.poll(pe));
    }

    /// Calls `work`, which runs no entry, and then polls the first task that it has woken by a
    /// [`Wakeup`]. That spares a trip through the scheduler, with its poll of the network.
    #[inline]
    pub(crate) fn promptly<R>(&self, pe: &Pe, work: impl FnOnce() -> R) -> R {
        // With priorities, a task must wait its turn.
        self.wants_next.set(!pe.scheduler.has_priorities());
        let result = work();
        self.wants_next.set(false);
        // One that is no longer filed has been cancelled.
        let is_due =
            |task: &Rc<_>| Rc::strong_count(task) > 1 && !pe.scheduler.process().has_ended();
        self.next.take().filter(is_due).into_iter().for_each(|task| task.poll(pe));
        result
    }

    #[inline]
    fn explain(&self) -> Rc<dyn AnyTask> {
        let Some(polled) = self.polled.borrow().clone() else {
            panic!("only a `[threaded]` entry can wait, and only by `.await`")
        };
        polled.is_explained().set(true);
        polled
    }

    /// The entry that is polling one of the runtime's own futures.
    pub(crate) fn explain_wait(&self) -> Site {
        self.explain().site()
    }

    pub(crate) fn cancel(&self, id: TaskId) {
        let _dropped_outside_the_borrow = self.live.borrow_mut().remove(&id);
    }

    /// Visits the entries that await some future of the user's own.
    pub(crate) fn visit_unexplained(&self, visit: impl FnMut(Site)) {
        let live = self.live.borrow();
        live.values()
            .filter(|task| !task.is_explained().get())
            .map(|task| task.site())
            .for_each(visit);
    }

    pub(crate) fn take_all(&self) -> impl Iterator<Item = impl Sized + use<>> + use<> {
        self.live.take().into_values()
    }
}

/// Starts the `[threaded]` entry that is being delivered.
pub fn spawn<C: Chare>(cx: &Cx<C>, entry: impl AsyncFnOnce(&AsyncCx<C>) -> Result<()> + 'static) {
    Pe::with(|pe| {
        let id = TaskId(pe.tasks.started.replace(pe.tasks.started.get() + 1));
        let context = Rc::new(AsyncCx { cx: cx.share(pe), chare: RefCell::new(None) });
        let mailbox = pe.scheduler.mailbox().clone();
        let alarm = Arc::new(Alarm { task: id, mailbox, is_queued: AtomicBool::new(true) });
        let task = Running {
            cx: context.clone(),
            method: cx.seat.method.get(),
            refnum: pe.options.get().refnum,
            future: RefCell::new(Box::pin(async move { entry(&context).await })),
            waker: alarm.clone().into(),
            alarm,
            is_explained: Cell::new(false),
        };
        pe.tasks.live.borrow_mut().insert(id, Rc::new(task));
        cx.seat.extras().tasks.borrow_mut().insert(id);
        // The message has waited its turn already.
        let options = pe.options.get();
        pe.submit(pe.scheduler.id(), move |pe| options.apply(pe, || pe.tasks.poll(pe, id)));
    });
}
