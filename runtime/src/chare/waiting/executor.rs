//! `[threaded]` entries: futures that a PE polls between its other entries.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use charmeuse_memory::FastAny;
use charmeuse_net::threads::Mailbox;
use rustc_hash::FxHashMap;

use crate::chare::object::cell::{Access, ChareGuard};
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::outcome::Result;
use crate::chare::object::record::{AsyncEntryId, ChareRecord};
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::{Chare, Kind};
use crate::integer::next_serial;
use crate::message::{Refnum, Wire};
use crate::scheduler::blame::drop_blaming;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site, part};
use crate::trim::Trim;

/// One in so many polls that would go first waits its turn, so that an entry which keeps signalling itself lets other tasks run.
const FAIRNESS_INTERVAL: u64 = 16;

/// The context of an async entry, which a `.ci` file marks `[threaded]`. It derefs to a [`Cx`].
///
/// Other entries of the chare run while this one awaits. So it has no `self`, and reaches the chare
/// through [`with`](Self::with). Destroying a chare drops its async entries. Unlike SDAG, an async
/// entry cannot be serialised, so its chare cannot move or be saved while it waits.
///
/// | to await | write |
/// |---|---|
/// | the value of a `[sync]` or `[iget]` entry | `proxy.entry(args)`, which returns a [`Reply`](crate::Reply) |
/// | a callback's value, such as a reduction's | [`Callback::future`](crate::Callback::future) or [`Callback::ask`](crate::Callback::ask) |
/// | a trigger's message | [`cx.when()`](Self::when) |
/// | a one-sided access, or a send or receive of a channel or a rank | its [`Eventual`](crate::completion::Eventual) |
/// | a time | [`Cx::sleep`] |
/// | quiescence | [`Cx::quiescence`] |
///
/// Other crates' futures and combinators work too. If another thread is to wake one, keep an
/// [`External`](crate::External) alive meanwhile, or the job counts as stalled.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Account(u32);
///
/// #[chare(array)]
/// impl Account {
///     #[entry]
///     fn new(_cx: &Cx<Self>, balance: u32) -> Self {
///         Account(balance)
///     }
///
///     #[entry]
///     fn withdraw_all(&mut self, _cx: &Cx<Self>) -> u32 {
///         std::mem::take(&mut self.0)
///     }
///
///     #[entry]
///     async fn take_over(cx: &AsyncCx<Self>, other: usize) -> u32 {
///         let amount = cx.collection().at(other).withdraw_all().await;
///         cx.with(|this| {
///             this.0 += amount;
///             this.0
///         })
///     }
/// }
///
/// let balance = Job::new().pes(2).call::<Account, _>(async |_| {
///     AccountProxy::create(2, 50).at(0).take_over(1).await
/// });
/// assert_eq!(balance, Ok(100));
/// ```
pub struct AsyncCx<C> {
    cx: Rc<Cx<C>>,
    /// The chare is here while the entry is being polled.
    chare: RefCell<Option<ChareGuard<C>>>,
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

/// An async entry's waker, which any thread may use.
struct EntryWaker {
    task: AsyncEntryId,
    mailbox: Arc<Mailbox>,
    is_queued: AtomicBool,
}

impl EntryWaker {
    fn is_on(&self, executor: &Executor) -> bool {
        Arc::ptr_eq(executor.scheduler.mailbox(), &self.mailbox)
    }
}

impl Wake for EntryWaker {
    fn wake(self: Arc<Self>) {
        if self.is_queued.swap(true, Ordering::AcqRel) {
            return;
        }
        let id = self.task;
        let poll = Executor::task(move |executor| executor.poll(id));
        Executor::try_with(|executor| match executor.filter(|it| self.is_on(it)) {
            Some(executor) => executor.wire.queue(executor.wire.options.get().inherited(), poll),
            None => _ = self.mailbox.submit(poll),
        });
    }
}

/// A waker for the runtime's own futures. Where it can, it wakes with no atomic operation.
pub(crate) struct LocalWaker(WakeTarget);

/// What a [`LocalWaker`] wakes.
enum WakeTarget {
    Task(Weak<AsyncEntry>),
    /// A combinator's waker.
    Other(Waker),
}

impl LocalWaker {
    /// The waker of the entry that is being polled, which [explains its wait](Executor::explain_wait).
    #[inline]
    pub(crate) fn new(executor: &Executor, context: &Context<'_>) -> Self {
        let polled = executor.explain();
        Self(match polled.waker.will_wake(context.waker()) {
            true => WakeTarget::Task(Rc::downgrade(&polled)),
            false => WakeTarget::Other(context.waker().clone()),
        })
    }

    #[inline(always)]
    pub(crate) fn wake(self) {
        match self.0 {
            WakeTarget::Task(task) => {
                if let Some(task) = task.upgrade() {
                    wake(task)
                }
            }
            WakeTarget::Other(waker) => waker.wake(),
        }
    }
}

#[inline]
fn wake(task: Rc<AsyncEntry>) {
    Executor::try_with(|executor| {
        match executor
            .filter(|executor| task.shared.is_on(executor) && executor.wants_next.replace(false))
        {
            Some(executor) => executor.next.set(Some(task)),
            None => task.waker.wake_by_ref(),
        }
    });
}

/// An [`AsyncCx`] of any chare.
trait AnyAsyncCx {
    fn record(&self) -> &ChareRecord;

    /// Takes the chare out of its cell, for one poll. If it is in use, the error is its kind.
    fn acquire(&self) -> std::result::Result<(), Kind>;

    fn release(&self);
}

impl<C: Chare> AnyAsyncCx for AsyncCx<C> {
    fn record(&self) -> &ChareRecord {
        &self.cx.record
    }

    fn acquire(&self) -> std::result::Result<(), Kind> {
        let chare = self.cx.cell.take(Access::Exclusive).ok_or(C::KIND)?;
        // `self.chare` is `None` between polls, and forgetting that spares the code for dropping a guard.
        std::mem::forget(self.chare.replace(Some(chare)));
        Ok(())
    }

    fn release(&self) {
        self.cx.release(self.chare.take().expect("it has been acquired"));
    }
}

/// A `[threaded]` entry that has started and not finished.
struct AsyncEntry {
    cx: Rc<dyn AnyAsyncCx>,
    method: &'static MethodInfo,
    /// The reference number of the message that started it.
    refnum: Option<Refnum>,
    future: RefCell<Pin<Box<dyn Future<Output = Result<()>>>>>,
    shared: Arc<EntryWaker>,
    waker: Waker,
    /// The entry waits for something that a stall report lists by itself.
    is_explained: Cell<bool>,
}

impl AsyncEntry {
    fn poll(self: Rc<Self>, executor: &Executor) {
        let (id, record) = (self.shared.task, self.cx.record());
        if let Err(kind) = self.cx.acquire() {
            let retry = Executor::task(move |executor| executor.poll(id));
            return executor.runner.put_off(record, kind, self.method, retry);
        }
        // If this misses a wake-up, that has queued a poll of its own.
        if self.shared.is_queued.load(Ordering::Relaxed) {
            self.shared.is_queued.swap(false, Ordering::AcqRel);
        }
        self.is_explained.set(false);
        executor.polled.replace(Some(self.clone()));
        let (waker, borrowed) = (&self.waker, executor.runner.borrowed.get());
        let poll = || match self.future.borrow_mut().as_mut().poll(&mut Context::from_waker(waker))
        {
            Poll::Pending if executor.runner.borrowed.get() > borrowed => {
                Err("a chare borrowed by `cx.local` cannot be kept across an await".into())
            }
            Poll::Pending => Ok(Poll::Pending),
            Poll::Ready(outcome) => outcome.map(Poll::Ready),
        };
        let outer_refnum = executor.wire.replace_refnum(self.refnum);
        let outcome = executor.runner.run(record, self.method, poll);
        executor.wire.replace_refnum(outer_refnum);
        if outcome != Some(Poll::Pending) {
            let own = &record.extras().async_entries;
            own.borrow_mut().remove(&id);
            own.borrow_mut().trim();
            executor.cancel(id);
        }
        executor.polled.take();
        self.cx.release();
    }

    fn site(&self) -> Site {
        self.cx.record().site_of(self.method)
    }
}

impl Drop for AsyncEntry {
    fn drop(&mut self) {
        let future = std::mem::replace(self.future.get_mut(), Box::pin(std::future::pending()));
        drop_blaming(future, || format!("{}, as its variables were dropped", self.site()));
    }
}

part! {
    /// The part of a PE that polls its live async entries.
    pub(crate) struct Executor {
        uses(scheduler: Scheduler, wire: Wire, runner: Runner, directory: Directory);
        live: RefCell<FxHashMap<AsyncEntryId, Rc<AsyncEntry>>>,
        started: Cell<u64>,
        polled: RefCell<Option<Rc<AsyncEntry>>>,
        /// Within [`catch_wake`](Self::catch_wake), `wants_next` is set until an entry is woken, and then `next` has that.
        wants_next: Cell<bool>,
        next: Cell<Option<Rc<AsyncEntry>>>,
        /// The calls of [`with_next_turn`](Self::with_next_turn) so far.
        next_turns: Cell<u64>,
        /// An empty slot that a oneshot has left. An entry that awaits in a loop then allocates none.
        pub(super) spare_slot: Cell<Option<Rc<dyn FastAny>>>,
    }
}

impl Executor {
    /// Starts an async entry of the chare of `cx`, as the method that its record names.
    pub(super) fn spawn<C: Chare>(
        &self,
        cx: Rc<Cx<C>>,
        entry: impl AsyncFnOnce(&AsyncCx<C>) -> Result<()> + 'static,
    ) {
        let cx = Rc::new(AsyncCx { cx, chare: RefCell::new(None) });
        self.start(cx.clone(), Box::pin(async move { entry(&cx).await }));
    }

    fn start(&self, cx: Rc<dyn AnyAsyncCx>, future: Pin<Box<dyn Future<Output = Result<()>>>>) {
        let (id, options) = (AsyncEntryId(next_serial(&self.started)), self.wire.options.get());
        let mailbox = self.scheduler.mailbox().clone();
        let shared = Arc::new(EntryWaker { task: id, mailbox, is_queued: AtomicBool::new(true) });
        cx.record().extras().async_entries.borrow_mut().insert(id);
        let task = AsyncEntry {
            method: cx.record().method.get(),
            cx,
            refnum: options.refnum,
            future: RefCell::new(future),
            waker: shared.clone().into(),
            shared,
            is_explained: Cell::new(false),
        };
        self.live.borrow_mut().insert(id, Rc::new(task));
        // The message has waited its turn already.
        let poll = Self::task(move |this| this.wire.with_options(options, || this.poll(id)));
        self.scheduler.run_next_on(self.scheduler.me(), poll);
    }

    fn poll(&self, id: AsyncEntryId) {
        let task = self.live.borrow().get(&id).cloned();
        if let Some(task) = task {
            task.poll(self);
        }
    }

    /// Calls `work`, which runs no entry, and then polls the first task that it has woken by a
    /// [`LocalWaker`]. That spares a trip through the scheduler, with its poll of the network.
    #[inline]
    pub(crate) fn promptly<R>(&self, work: impl FnOnce() -> R) -> R {
        // With priorities, a task must wait its turn.
        let (result, woken) = self.catch_wake(!self.scheduler.has_priorities(), work);
        // One that is no longer filed has been cancelled.
        let is_due = |task: &Rc<_>| Rc::strong_count(task) > 1 && !self.scheduler.has_ended();
        if let Some(task) = woken.filter(is_due) {
            task.poll(self);
        }
        result
    }

    /// Calls `work`. If that `is_wanted`, the first entry that it wakes is returned, and not queued.
    #[inline(always)]
    fn catch_wake<R>(
        &self,
        is_wanted: bool,
        work: impl FnOnce() -> R,
    ) -> (R, Option<Rc<AsyncEntry>>) {
        self.wants_next.set(is_wanted);
        let result = work();
        self.wants_next.set(false);
        (result, self.next.take())
    }

    /// As [`promptly`](Self::promptly), for work within a method. The poll is then the PE's next task, and so comes before the
    /// chare's next message.
    #[inline]
    pub(crate) fn with_next_turn(&self, work: impl FnOnce()) {
        let is_plain = self.wire.options.get().inherited().is_plain();
        let is_fair = !(next_serial(&self.next_turns) + 1).is_multiple_of(FAIRNESS_INTERVAL);
        let ((), woken) =
            self.catch_wake(is_plain && is_fair && !self.scheduler.has_priorities(), work);
        if let Some(id) = woken.map(|task| task.shared.task) {
            self.scheduler.enqueue_first(Self::task(move |this| this.poll(id)));
        }
    }

    #[inline]
    fn explain(&self) -> Rc<AsyncEntry> {
        let Some(polled) = self.polled.borrow().clone() else {
            panic!("only a `[threaded]` entry can wait, and only by `.await`")
        };
        polled.is_explained.set(true);
        polled
    }

    /// The entry that is polling one of the runtime's own futures.
    pub(crate) fn explain_wait(&self) -> Site {
        self.explain().site()
    }

    pub(crate) fn cancel(&self, id: AsyncEntryId) {
        let _dropped_outside_the_borrow = self.live.borrow_mut().remove(&id);
    }

    /// Visits the entries that await some future of the user's own.
    pub(crate) fn visit_unexplained(&self, visit: impl FnMut(Site)) {
        let live = self.live.borrow();
        let unexplained = live.values().filter(|task| !task.is_explained.get());
        unexplained.map(|task| task.site()).for_each(visit);
    }

    /// One of the live entries.
    pub(crate) fn any_live(&self) -> Option<Site> {
        self.live.borrow().values().next().map(|task| task.site())
    }

    /// Takes all entries out, at the end of the job.
    pub(crate) fn take_all(&self) -> impl Iterator<Item = impl Sized + use<>> + use<> {
        self.live.take().into_values()
    }

    pub(crate) fn trim(&self) {
        self.live.borrow_mut().trim();
        self.spare_slot.take();
    }
}

/// Starts the `[threaded]` entry that is being delivered.
pub fn spawn<C: Chare>(cx: &Cx<C>, entry: impl AsyncFnOnce(&AsyncCx<C>) -> Result<()> + 'static) {
    Executor::with(|executor| executor.spawn(executor.directory.share(cx), entry));
}
