//! The three events of a put.

use std::fmt;

use crate::chare::waiting::callback::Callback;
use crate::encoding::Param;
use crate::services::completion::Notify;

/// Asks a put for any of its three events, where a plain [completion](crate::completion) gives only
/// the [operation](Self::operation)'s. The put then returns a pair: the output for the source
/// event, and that for the operation.
///
/// ```
/// use charmeuse::rma::{Events, Segment, rput_buffer};
/// use charmeuse::{Callback, completion::AsFuture};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let ghosts = Segment::<f64>::zeroed(2);
/// let (on_arrival, arrival) = Callback::<u32>::future();
/// let events = Events::new().source(AsFuture).remote(on_arrival, 7);
/// let (returned, ()) = rput_buffer(vec![1.0, 2.0], ghosts.ptr(), events)?;
///
/// // The buffer comes back when it is no longer read.
/// assert_eq!(*returned.await, [1.0, 2.0]);
/// // The callback is sent, with its value, when the data is in the segment.
/// assert_eq!(arrival.await, 7);
/// assert_eq!(ghosts.to_vec(), [1.0, 2.0]);
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
///
/// The events are signalled in no promised order.
#[must_use = "pass this to a put"]
pub struct Events<S = (), O = ()> {
    source: S,
    operation: O,
    remote: Option<Box<dyn FnOnce()>>,
}

impl Events {
    /// Asks for none of the events.
    pub fn new() -> Self {
        Self { source: (), operation: (), remote: None }
    }
}

impl Default for Events {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, O> Events<S, O> {
    /// Asks to be told when the source is no longer read. [`rput_buffer`](super::rput_buffer) gives it back
    /// here.
    #[doc(alias = "source_cx")]
    pub fn source<N>(self, notify: N) -> Events<N, O> {
        Events { source: notify, operation: self.operation, remote: self.remote }
    }

    /// Asks to be told when the data is in the segment, for any PE's later access to see.
    #[doc(alias = "operation_cx")]
    pub fn operation<N>(self, notify: N) -> Events<S, N> {
        Events { source: self.source, operation: notify, remote: self.remote }
    }

    /// Sends `callback` with `value` once the data is in the segment, usually to an entry of the segment's
    /// owner.
    #[doc(alias = "remote_cx", alias = "as_rpc")]
    pub fn remote<T: Param>(self, callback: Callback<T>, value: T) -> Self {
        Self { remote: Some(Box::new(move || callback.send(value))), ..self }
    }
}

impl<S, O> fmt::Debug for Events<S, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

/// What a put takes: a [`Notify`] for its operation completion, or [`Events`]. `B` is the source
/// event's value.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be told of this put",
    note = "use `AsFuture`, `AsCall(closure)`, `&promise`, one of those within `Eager(..)`, a callback, `()`, or `Events`"
)]
pub trait PutCompletion<B>: sealed::Sealed {
    /// What the put returns.
    type Output;

    /// As [`Notify::arm`]. The source's closure is absent if nobody wants it.
    #[doc(hidden)]
    fn arm(self) -> (Self::Output, Option<impl FnOnce(B) + 'static>, impl FnOnce() + 'static);

    #[doc(hidden)]
    fn done(self, source: B) -> Self::Output;
}

mod sealed {
    /// Keeps other crates from implementing [`PutCompletion`](super::PutCompletion).
    pub trait Sealed {}
}

impl<N: Notify<()>> sealed::Sealed for N {}
impl<S, O> sealed::Sealed for Events<S, O> {}

#[diagnostic::do_not_recommend]
impl<B: 'static, N: Notify<()>> PutCompletion<B> for N {
    type Output = N::Output;

    fn arm(self) -> (N::Output, Option<impl FnOnce(B) + 'static>, impl FnOnce() + 'static) {
        let (output, signal) = Notify::arm(self);
        (output, None::<fn(B)>, move || signal(()))
    }

    #[inline]
    fn done(self, source: B) -> N::Output {
        drop(source);
        Notify::done(self, ())
    }
}

impl<B: 'static, S: Notify<B>, O: Notify<()>> PutCompletion<B> for Events<S, O> {
    type Output = (S::Output, O::Output);

    fn arm(self) -> (Self::Output, Option<impl FnOnce(B) + 'static>, impl FnOnce() + 'static) {
        let Self { source, operation, remote } = self;
        let ((first, on_source), (second, on_operation)) = (source.arm(), Notify::arm(operation));
        ((first, second), S::IS_WANTED.then_some(on_source), move || {
            remote.into_iter().for_each(|send| send());
            on_operation(());
        })
    }

    #[inline]
    fn done(self, source: B) -> Self::Output {
        self.remote.into_iter().for_each(crate::services::completion::defer);
        (self.source.done(source), Notify::done(self.operation, ()))
    }
}
