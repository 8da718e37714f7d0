//! [`Eventual`]: a future that can be ready from the start, and chained without an async entry.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::deferred::{on_behalf_of, running_site, shallow};
use crate::chare::waiting::executor::{Executor, LocalWaker};
use crate::scheduler::PeLocal;

/// The value of an operation that may not have completed. It stays on its PE.
///
/// A `[threaded]` entry can await it. Any entry can chain work to it, with [`then`](Self::then).
/// Dropping it cancels neither the operation nor what is chained to that.
#[must_use = "the operation goes on, but nothing learns how it ends"]
#[doc(alias = "MPI_Request", alias = "future")]
pub struct Eventual<T>(State<T>);

/// How far an [`Eventual`] has come.
enum State<T> {
    Ready(T),
    Pending(Rc<Slot<T>>),
    Spent,
}

/// Where the value of one that is pending goes.
pub(crate) struct Slot<T> {
    value: RefCell<Option<T>>,
    watcher: Cell<Option<Watcher<T>>>,
}

enum Watcher<T> {
    Entry(LocalWaker),
    Chain(Link<T>),
}

/// What follows an eventual. It may own a long chain of others, which it drops without recursion.
struct Link<T>(Option<Box<dyn FnOnce(T)>>, fn(Box<dyn FnOnce(T)>));

impl<T> Drop for Link<T> {
    fn drop(&mut self) {
        self.0.take().map(self.1);
    }
}

const SPENT: &str = "this eventual has given its value already";

impl<T: 'static> Eventual<T> {
    /// An eventual that is ready, to start a chain from.
    #[inline]
    pub fn ready(value: T) -> Self {
        Self(State::Ready(value))
    }

    /// An eventual that is not ready, and the closure that gives it its value.
    #[inline]
    pub(crate) fn pending() -> (Self, impl FnOnce(T) + 'static) {
        let (eventual, slot) = Self::with_slot();
        (eventual, move |value| slot.fill(value))
    }

    #[inline(always)]
    pub(crate) fn with_slot() -> (Self, Rc<Slot<T>>) {
        let slot = Rc::new(Slot { value: RefCell::new(None), watcher: Cell::new(None) });
        (Self(State::Pending(slot.clone())), slot)
    }

    /// Whether the value is there. That changes only when the running entry returns or awaits.
    #[inline]
    pub fn is_ready(&self) -> bool {
        match &self.0 {
            State::Ready(_) => true,
            State::Pending(slot) => slot.value.borrow().is_some(),
            State::Spent => false,
        }
    }

    fn is_spent(&self) -> bool {
        matches!(self.0, State::Spent)
    }

    /// The value, if it is ready.
    ///
    /// # Errors
    ///
    /// If it is not, this returns the eventual.
    #[inline]
    #[doc(alias = "MPI_Test")]
    pub fn into_ready(mut self) -> Result<T, Self> {
        self.take().ok_or(self)
    }

    #[inline(always)]
    fn take(&mut self) -> Option<T> {
        let taken = match &self.0 {
            State::Ready(_) => match std::mem::replace(&mut self.0, State::Spent) {
                State::Ready(value) => return Some(value),
                _ => None,
            },
            State::Pending(slot) => slot.value.take(),
            State::Spent => None,
        };
        taken.inspect(|_| self.0 = State::Spent)
    }

    /// If its operation cannot finish, a stall report lists that.
    #[inline(never)]
    fn await_with(&self, context: &Context<'_>) {
        let State::Pending(slot) = &self.0 else { panic!("{SPENT}") };
        slot.watcher.set(Some(Watcher::Entry(Executor::with(|it| LocalWaker::new(it, context)))));
    }

    /// Calls `next` with the value: at once, if that is ready.
    #[track_caller]
    fn listen(mut self, next: impl FnOnce(T) + 'static) {
        match (self.take(), &self.0) {
            (Some(value), _) => next(value),
            (None, State::Pending(slot)) => {
                let link = Link(Some(Box::new(next)), |next| shallow(move || drop(next)));
                slot.watcher.set(Some(Watcher::Chain(link)));
            }
            (None, _) => panic!("{SPENT}"),
        }
    }

    /// The result of `next` on the value. If that is ready, `next` runs now, and otherwise between
    /// two entries of this PE.
    #[inline]
    #[track_caller]
    pub fn then<U: 'static>(self, next: impl FnOnce(T) -> U + 'static) -> Eventual<U> {
        self.and_then(move |value| Eventual::ready(next(value)))
    }

    /// As [`then`](Self::then), for a `next` that starts another operation.
    #[inline]
    #[track_caller]
    pub fn and_then<U: 'static>(
        mut self,
        next: impl FnOnce(T) -> Eventual<U> + 'static,
    ) -> Eventual<U> {
        if let Some(value) = self.take() {
            return next(value);
        }
        let ((result, signal), site) = (Eventual::pending(), running_site());
        self.listen(move |value| on_behalf_of(site, || next(value).listen(signal)));
        result
    }

    /// Both values, once both are ready.
    #[inline]
    #[track_caller]
    #[doc(alias = "when_all")]
    pub fn join<U: 'static>(self, other: Eventual<U>) -> Eventual<(T, U)> {
        self.and_then(move |first| other.then(move |second| (first, second)))
    }
}

impl<T: 'static> Slot<T> {
    #[inline(always)]
    pub(crate) fn fill(&self, value: T) {
        match self.watcher.take() {
            Some(Watcher::Chain(mut link)) => {
                let next = link.0.take().expect("a link is followed once");
                shallow(move || next(value));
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

impl<T> Unpin for Eventual<T> {}

impl<T: 'static> Future for Eventual<T> {
    type Output = T;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        if let Some(value) = self.take() {
            return Poll::Ready(value);
        }
        self.await_with(context);
        Poll::Pending
    }
}

impl<T: 'static> fmt::Debug for Eventual<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Eventual").field("is_ready", &self.is_ready()).finish()
    }
}

/// All the values, in the order given, once all are ready. It passes over any that [`wait_any`] has
/// given already.
#[doc(alias = "MPI_Waitall", alias = "waitall")]
#[track_caller]
pub fn wait_all<T: 'static>(eventuals: impl IntoIterator<Item = Eventual<T>>) -> Eventual<Vec<T>> {
    /// The values so far, and the closure that takes them all. Whoever drops the last handle sees whether they
    /// are all there.
    struct Gathered<T, S>(Vec<Cell<Option<T>>>, S);

    fn let_go<T>(gathered: Rc<Gathered<T, impl FnOnce(Vec<T>)>>) {
        if let Some(Gathered(values, signal)) = Rc::into_inner(gathered)
            && let Some(values) = values.into_iter().map(Cell::into_inner).collect()
        {
            signal(values);
        }
    }

    let eventuals = Vec::from_iter(eventuals.into_iter().filter(|it| !it.is_spent()));
    let (all, signal) = Eventual::pending();
    let gathered = Rc::new(Gathered(eventuals.iter().map(|_| Cell::new(None)).collect(), signal));
    for (position, eventual) in eventuals.into_iter().enumerate() {
        let gathered = gathered.clone();
        eventual.listen(move |value| {
            gathered.0[position].set(Some(value));
            let_go(gathered);
        });
    }
    let_go(gathered);
    all
}

/// Waits for one of `eventuals`, and gives its position and value. Later calls pass over that one, and give
/// `None` once every value has been given.
#[doc(alias = "MPI_Waitany", alias = "waitany")]
pub async fn wait_any<T: 'static>(eventuals: &mut [Eventual<T>]) -> Option<(usize, T)> {
    std::future::poll_fn(|context| {
        let mut outcome = Poll::Ready(None);
        let unspent = eventuals.iter_mut().enumerate().filter(|it| !it.1.is_spent());
        for (position, eventual) in unspent {
            match Pin::new(eventual).poll(context) {
                Poll::Ready(value) => return Poll::Ready(Some((position, value))),
                Poll::Pending => outcome = Poll::Pending,
            }
        }
        outcome
    })
    .await
}
