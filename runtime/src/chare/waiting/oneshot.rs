//! [`Oneshot`]: the runtime's one future. `Reply`, `When` and `Eventual` are its public faces.
//!
//! A pending oneshot shares a [`OneshotSlot`] with whatever will give it its value. Both stay on one PE, so nothing
//! here is atomic. The slot has one watcher at most: an async entry that awaits the value, or a closure that takes it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use charmeuse_memory::downcast_rc;

use super::executor::{Executor, LocalWaker};
use crate::scheduler::PeLocal;

/// Chained futures fire, and are dropped, one from within another. Beyond this depth they are queued instead.
const DEEPEST: u32 = 32;

/// A value that comes once, on this PE.
pub(crate) struct Oneshot<T>(OneshotState<T>);

/// How far a [`Oneshot`] has come.
enum OneshotState<T> {
    Ready(T),
    Pending(Rc<OneshotSlot<T>>),
    Spent,
}

/// Where the value of a pending [`Oneshot`] goes.
pub(crate) struct OneshotSlot<T> {
    value: RefCell<Option<T>>,
    watcher: Cell<Option<Watcher<T>>>,
}

impl<T> Default for OneshotSlot<T> {
    #[inline(always)]
    fn default() -> Self {
        Self { value: RefCell::new(None), watcher: Cell::new(None) }
    }
}

/// What waits for the value of a slot.
enum Watcher<T> {
    Entry(LocalWaker),
    Chain(Continuation<T>),
}

/// A closure that takes a value, with the function that drops it. It may own a long chain of other oneshots, and
/// so must be dropped without recursion.
struct Continuation<T>(Option<Box<dyn FnOnce(T)>>, fn(Box<dyn FnOnce(T)>));

impl<T> Drop for Continuation<T> {
    fn drop(&mut self) {
        self.0.take().map(self.1);
    }
}

const SPENT: &str = "this future has given its value already";

impl<T> Unpin for Oneshot<T> {}

impl<T: 'static> Oneshot<T> {
    #[inline]
    pub(crate) fn ready(value: T) -> Self {
        Self(OneshotState::Ready(value))
    }

    /// A oneshot that is not ready, and the slot that gives it its value.
    #[inline(always)]
    pub(crate) fn pending() -> (Self, Rc<OneshotSlot<T>>) {
        let spare = Executor::try_with(|it| it?.spare_slot.take());
        // Unlike `Rc::new`, `default` builds the slot where it goes.
        let slot: Rc<OneshotSlot<T>> = spare.and_then(downcast_rc).unwrap_or_default();
        (Self(OneshotState::Pending(slot.clone())), slot)
    }

    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        match &self.0 {
            OneshotState::Ready(_) => true,
            OneshotState::Pending(slot) => slot.value.borrow().is_some(),
            OneshotState::Spent => false,
        }
    }

    /// A weak handle to the slot, by which to ask later whether anything still waits for the value. `None` if that is ready.
    pub(crate) fn weak_slot(&self) -> Option<Weak<dyn AnySlot>> {
        let OneshotState::Pending(slot) = &self.0 else { return None };
        Some(Rc::downgrade(slot) as Weak<dyn AnySlot>)
    }

    /// Whether the value has been taken.
    pub(crate) fn is_spent(&self) -> bool {
        matches!(self.0, OneshotState::Spent)
    }

    /// Lets go of the value, whether or not that has come.
    pub(crate) fn discard(&mut self) {
        self.0 = OneshotState::Spent;
    }

    /// Takes the value, or has the async entry that is being polled woken when that comes.
    #[inline(always)]
    pub(crate) fn poll(&mut self, context: &Context<'_>) -> Poll<T> {
        if let Some(value) = self.take() {
            return Poll::Ready(value);
        }
        self.await_with(context);
        Poll::Pending
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<T> {
        if !self.is_ready() {
            return None;
        }
        match std::mem::replace(&mut self.0, OneshotState::Spent) {
            OneshotState::Ready(value) => Some(value),
            OneshotState::Pending(slot) => slot.take_and_recycle(),
            OneshotState::Spent => None,
        }
    }

    /// Leaves the waker. Whoever has the slot explains this wait in a stall report.
    #[inline(never)]
    fn await_with(&self, context: &Context<'_>) {
        let OneshotState::Pending(slot) = &self.0 else { panic!("{SPENT}") };
        slot.watcher.set(Some(Watcher::Entry(Executor::with(|it| LocalWaker::new(it, context)))));
    }

    /// Calls `next` with the value: at once, if that is ready.
    #[track_caller]
    pub(crate) fn listen(mut self, next: impl FnOnce(T) + 'static) {
        match (self.take(), &self.0) {
            (Some(value), _) => next(value),
            (None, OneshotState::Pending(slot)) => {
                let continuation = Continuation(Some(Box::new(next)), |next| {
                    without_deep_recursion(move || drop(next))
                });
                slot.watcher.set(Some(Watcher::Chain(continuation)));
            }
            (None, _) => panic!("{SPENT}"),
        }
    }
}

impl<T: 'static> OneshotSlot<T> {
    /// Takes the value. The PE keeps the slot for its next oneshot, unless something still has a handle to it.
    #[inline(always)]
    fn take_and_recycle(mut self: Rc<Self>) -> Option<T> {
        let value = self.value.take();
        // Filling the slot has taken its watcher, so it is now as a new one.
        if Rc::get_mut(&mut self).is_some() {
            Executor::try_with(|it| it.map(|it| it.spare_slot.set(Some(self))));
        }
        value
    }

    /// Gives the oneshot its value.
    #[inline(always)]
    pub(crate) fn fill(&self, value: T) {
        match self.watcher.take() {
            Some(Watcher::Chain(mut continuation)) => {
                let next = continuation.0.take().expect("a continuation is called once");
                without_deep_recursion(move || next(value));
            }
            watcher => {
                *self.value.borrow_mut() = Some(value);
                if let Some(Watcher::Entry(wakeup)) = watcher {
                    wakeup.wake();
                }
            }
        }
    }
}

/// A [`OneshotSlot`] of any type.
pub(crate) trait AnySlot {
    /// Whether the value has yet to come, and would be seen: the oneshot is alive, or a closure is chained to it.
    fn is_awaited(self: Rc<Self>) -> bool;
}

impl<T> AnySlot for OneshotSlot<T> {
    fn is_awaited(self: Rc<Self>) -> bool {
        let watcher = self.watcher.take();
        let is_chained = matches!(watcher, Some(Watcher::Chain(_)));
        self.watcher.set(watcher);
        // The operation that will fill the slot has a handle, and so has this call. A third is the oneshot's.
        is_chained || Rc::strong_count(&self) > 2
    }
}

/// A call of a chain that waits for the stack to unwind.
type Work = Box<dyn FnOnce()>;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static TOO_DEEP: RefCell<VecDeque<Work>> = const { RefCell::new(VecDeque::new()) };
}

/// Calls `work` at once or, if it is nested deeply in other calls of this, before the outermost returns.
fn without_deep_recursion(work: impl FnOnce() + 'static) {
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
