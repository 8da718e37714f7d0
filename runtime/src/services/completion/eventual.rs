//! [`Eventual`]: a future that can be ready from the start, and chained without an async entry.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use super::deferred::{on_behalf_of, running_site};
use crate::chare::waiting::oneshot::{AnySlot, Oneshot, OneshotSlot};

/// The value of an operation that may not have completed. It stays on its PE.
///
/// An async entry can await it. Any entry can chain work to it with [`then`](Self::then) and
/// [`and_then`](Self::and_then), or combine several with [`join`](Self::join) and [`wait_all`].
/// Dropping it cancels neither the operation nor what is chained to it.
///
/// ```
/// use charmeuse::completion::AsFuture;
/// use charmeuse::rma::{Segment, rget};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let table = Segment::from_slice(&[6_u32, 7]);
/// let (first, second) = (rget(table.ptr(), AsFuture)?, rget(table.ptr().at(1), AsFuture)?);
/// let product = first.join(second).then(|(first, second)| first * second);
/// assert!(!product.is_ready());
/// assert_eq!(product.await, 42);
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
///
/// A chained closure cannot reach the state of its chare. To change that state, have the closure
/// send the chare a [`Callback`](crate::Callback).
#[must_use = "the operation goes on, but nothing learns how it ends"]
#[doc(alias = "MPI_Request", alias = "future")]
pub struct Eventual<T>(Oneshot<T>);

impl<T: 'static> Eventual<T> {
    /// An eventual that is ready, to start a chain from.
    #[inline]
    pub fn ready(value: T) -> Self {
        Self(Oneshot::ready(value))
    }

    /// An eventual that is not ready, and the closure that gives it its value.
    #[inline]
    pub(crate) fn pending() -> (Self, impl FnOnce(T) + 'static) {
        let (eventual, slot) = Self::with_slot();
        (eventual, move |value| slot.fill(value))
    }

    #[inline(always)]
    pub(crate) fn with_slot() -> (Self, Rc<OneshotSlot<T>>) {
        let (oneshot, slot) = Oneshot::pending();
        (Self(oneshot), slot)
    }

    /// As [`Oneshot::weak_slot`].
    #[inline]
    pub(crate) fn weak_slot(&self) -> Option<Weak<dyn AnySlot>> {
        self.0.weak_slot()
    }

    /// Whether the value is there. That changes only when the running entry returns, or awaits
    /// something that is not ready.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.0.is_ready()
    }

    /// The value, if it is ready.
    ///
    /// # Errors
    ///
    /// If it is not, this returns the eventual.
    #[inline]
    #[doc(alias = "MPI_Test")]
    pub fn into_ready(mut self) -> Result<T, Self> {
        self.0.take().ok_or(self)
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
        if let Some(value) = self.0.take() {
            return next(value);
        }
        let ((result, signal), site) = (Eventual::pending(), running_site());
        self.0.listen(move |value| on_behalf_of(site, || next(value).0.listen(signal)));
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

impl<T: 'static> Future for Eventual<T> {
    type Output = T;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.0.poll(context)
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

    let eventuals = Vec::from_iter(eventuals.into_iter().filter(|it| !it.0.is_spent()));
    let (all, signal) = Eventual::pending();
    let gathered = Rc::new(Gathered(eventuals.iter().map(|_| Cell::new(None)).collect(), signal));
    for (position, eventual) in eventuals.into_iter().enumerate() {
        let gathered = gathered.clone();
        eventual.0.listen(move |value| {
            gathered.0[position].set(Some(value));
            let_go(gathered);
        });
    }
    let_go(gathered);
    all
}

/// Waits for one of `eventuals`, and gives its position and value. Later calls pass over that one,
/// and give `None` once every value has been given.
///
/// This suits a few requests that you replace as they complete. Each call has to look at all of
/// them, as `MPI_Waitany` does, since it cannot know which you have replaced. A loop over n
/// requests therefore takes n² steps, where [`in_completion_order`] takes n.
#[doc(alias = "MPI_Waitany", alias = "waitany")]
pub async fn wait_any<T: 'static>(eventuals: &mut [Eventual<T>]) -> Option<(usize, T)> {
    std::future::poll_fn(|context| {
        let mut outcome = Poll::Ready(None);
        let unspent = eventuals.iter_mut().enumerate().filter(|it| !it.1.0.is_spent());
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

/// Returns as many eventuals as it is given, of which the n-th has the position and the value of
/// the n-th to become ready. Those that are ready at the call come first, in the order given. It
/// passes over any that [`wait_any`] has given already.
///
/// Awaiting them in turn does what a loop of `wait_any` does, at a constant cost for each.
///
/// ```
/// use charmeuse::completion::{AsFuture, Eager, in_completion_order};
/// use charmeuse::rma::{Segment, rget};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let table = Segment::from_slice(&[10_u32, 11]);
/// // The second request is eager, so it completes before the first.
/// let requests = [rget(table.ptr(), AsFuture)?, rget(table.ptr().at(1), Eager(AsFuture))?];
/// let mut seen = Vec::new();
/// for next in in_completion_order(requests) {
///     seen.push(next.await);
/// }
/// assert_eq!(seen, [(1, 11), (0, 10)]);
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
#[doc(alias = "MPI_Waitsome", alias = "as_completed")]
pub fn in_completion_order<T: 'static>(
    eventuals: impl IntoIterator<Item = Eventual<T>>,
) -> Vec<Eventual<(usize, T)>> {
    let given = Vec::from_iter(eventuals.into_iter().enumerate().filter(|it| !it.1.0.is_spent()));
    let (ordered, slots): (Vec<_>, Vec<_>) = given.iter().map(|_| Eventual::with_slot()).unzip();
    let slots = Rc::new(RefCell::new(slots.into_iter()));
    for (position, eventual) in given {
        let slots = slots.clone();
        eventual.0.listen(move |value| {
            let slot = slots.borrow_mut().next().expect("there is a slot for each eventual");
            slot.fill((position, value));
        });
    }
    ordered
}
