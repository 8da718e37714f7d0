//! The ways to be told of a completion.

use charmeuse_memory::{Buffer, SendBuffer};

use super::deferred::{defer, fail, on_behalf_of, running_site};
use super::{Eventual, Promise};
use crate::chare::waiting::callback::Callback;
use crate::encoding::Param;
use crate::message::Options;
use crate::scheduler::{PeLocal, Scheduler};
use crate::services::error::TransferError;

/// A way to be told that an operation has completed with a `T`. The [module](super) lists them.
///
/// A promise and `()` drop the value, which must be nothing or a buffer. With those or a callback, a
/// receive that fails ends the job.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be told of an operation that gives `{T}`",
    note = "use `AsFuture`, `AsCall(closure)`, `&promise`, one of those within `Eager(..)`, a callback, or `()`",
    note = "a promise and `()` are for operations that give nothing or a buffer"
)]
pub trait Notify<T: 'static>: sealed::Notifier + Sized {
    /// What the call that starts the operation returns.
    type Output;

    #[doc(hidden)]
    const IS_WANTED: bool = true;

    /// Prepares for an operation that finishes later, when the scheduler calls the closure.
    #[doc(hidden)]
    fn arm(self) -> (Self::Output, impl FnOnce(T) + 'static);

    /// Tells of an operation that has finished within the call.
    #[doc(hidden)]
    #[inline]
    fn done(self, value: T) -> Self::Output {
        let (output, signal) = self.arm();
        defer(move || signal(value));
        output
    }
}

mod sealed {
    /// Keeps other crates from implementing [`Notify`](super::Notify).
    pub trait Notifier {}

    /// A value that a program need not look at.
    pub trait Discardable: Sized + 'static {
        #[inline]
        fn discard(self) {}
    }
}

use sealed::{Discardable, Notifier};

impl Discardable for () {}
impl<T: 'static, M: 'static> Discardable for SendBuffer<T, M> {}
impl<T: 'static, M: 'static> Discardable for Buffer<T, M> {}

impl<T: 'static, M: 'static> Discardable for Result<Buffer<T, M>, TransferError<Buffer<T, M>>> {
    fn discard(self) {
        _ = self.map_err(fail);
    }
}

/// Asks for an [`Eventual`].
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "as_future", alias = "as_defer_future")]
pub struct AsFuture;

/// Asks for a closure to be called with the value, on this PE and between two of its entries.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "as_lpc")]
pub struct AsCall<F>(pub F);

/// Asks to be told within the call, if the operation finishes there, as an access through a
/// [local](crate::rma::GlobalPtr::is_local) pointer does. A future is then ready, and a closure has
/// run, when the call returns. Once the PE has used the segment before, that allocates and queues
/// nothing. Any other operation is signalled as if it were deferred.
///
/// ```
/// use charmeuse::completion::{AsFuture, Eager};
/// use charmeuse::rma::{Segment, rget};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let cell = Segment::from_slice(&[7_u32]);
/// assert!(rget(cell.ptr(), Eager(AsFuture))?.is_ready());
/// assert!(!rget(cell.ptr(), AsFuture)?.is_ready());
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
///
/// Awaiting a ready future lets nothing else run on the PE, not even the accesses that other PEs
/// make to it over TCP. A loop that polls a flag or a lock must therefore use [`AsFuture`], and not
/// `Eager(AsFuture)`.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "as_eager_future", alias = "as_eager_promise")]
pub struct Eager<N>(pub N);

impl Notifier for () {}
impl Notifier for AsFuture {}
impl Notifier for &Promise {}
impl<F> Notifier for AsCall<F> {}
impl<T> Notifier for Callback<T> {}
impl<N> Notifier for Eager<N> {}

impl<T: Discardable> Notify<T> for () {
    type Output = ();
    const IS_WANTED: bool = false;

    #[inline]
    fn arm(self) -> ((), impl FnOnce(T) + 'static) {
        ((), T::discard)
    }

    #[inline]
    fn done(self, value: T) {
        value.discard();
    }
}

impl<T: 'static> Notify<T> for AsFuture {
    type Output = Eventual<T>;

    #[inline]
    fn arm(self) -> (Eventual<T>, impl FnOnce(T) + 'static) {
        Eventual::pending()
    }
}

impl<T: 'static> Notify<T> for Eager<AsFuture> {
    type Output = Eventual<T>;

    #[inline]
    fn arm(self) -> (Eventual<T>, impl FnOnce(T) + 'static) {
        self.0.arm()
    }

    #[inline]
    fn done(self, value: T) -> Eventual<T> {
        Eventual::ready(value)
    }
}

impl<T: Discardable> Notify<T> for &Promise {
    type Output = ();

    #[inline]
    fn arm(self) -> ((), impl FnOnce(T) + 'static) {
        let count_off = self.count();
        ((), move |value: T| {
            value.discard();
            count_off();
        })
    }
}

impl<T: Discardable> Notify<T> for Eager<&Promise> {
    type Output = ();

    #[inline]
    fn arm(self) -> ((), impl FnOnce(T) + 'static) {
        self.0.arm()
    }

    #[inline]
    fn done(self, value: T) {
        value.discard();
    }
}

impl<T: 'static, F: FnOnce(T) + 'static> Notify<T> for AsCall<F> {
    type Output = ();

    fn arm(self) -> ((), impl FnOnce(T) + 'static) {
        let site = running_site();
        ((), move |value| on_behalf_of(site, || self.0(value)))
    }
}

impl<T: 'static, F: FnOnce(T) + 'static> Notify<T> for Eager<AsCall<F>> {
    type Output = ();

    fn arm(self) -> ((), impl FnOnce(T) + 'static) {
        self.0.arm()
    }

    #[inline]
    fn done(self, value: T) {
        self.0.0(value);
    }
}

/// Sends a completion's value to its callback. A buffer goes back as itself, even in a simulation.
fn give<T: Param>(callback: Callback<T>, value: T) {
    let must_move = Scheduler::with(|it| it.process().is_simulated());
    callback.send_with(Options { must_move, ..Options::default() }, value);
}

impl<T: Param> Notify<T> for Callback<T> {
    type Output = ();

    fn arm(self) -> ((), impl FnOnce(T) + 'static) {
        ((), move |value| give(self, value))
    }
}

impl<T: Param> Notify<Result<T, TransferError<T>>> for Callback<T> {
    type Output = ();

    fn arm(self) -> ((), impl FnOnce(Result<T, TransferError<T>>) + 'static) {
        ((), move |outcome: Result<_, _>| outcome.map_or_else(fail, |value| give(self, value)))
    }
}
