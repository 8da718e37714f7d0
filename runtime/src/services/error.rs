//! [`TransferError`]: a transfer that cannot be made, with its buffer.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;

use charmeuse_memory::{Buffer, Plain, SendBuffer};

use crate::matching::Misfit;

/// Why a one-sided access, or a send or receive on a channel or between ranks, has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum TransferErrorKind {
    /// An access reaches beyond the end of its pointer.
    #[error("out of bounds: {len} elements were accessed, and the pointer has {available} left")]
    OutOfBounds { len: usize, available: usize },
    /// A pointer was cast to a type that cannot be at its place.
    #[error("misaligned: byte {offset} of a segment is no multiple of {align}")]
    Misaligned { offset: usize, align: usize },
    /// The pointer's segment has been freed.
    #[error("dangling: the pointer's segment on PE {pe} has been freed")]
    Dangling { pe: usize },
    /// The pointer was made in another job.
    #[error("dangling: the pointer is to a segment of another job, on its PE {pe}")]
    OtherJob { pe: usize },
    /// The pointer has come without a valid key, as one does that is serialised on a thread that is no PE.
    #[error(
        "dangling: the pointer has reached this process without the key to its segment on PE {pe}"
    )]
    NoKey { pe: usize },
    /// The message is longer than the buffer's capacity. It is used up, and the buffer may hold anything.
    #[error("{}", Misfit::TooLong { sent: *sent, capacity: *capacity })]
    Truncated { sent: usize, capacity: usize },
    /// The message holds another type. It is used up.
    #[error("{}", Misfit::WrongType { expected, sender: format!("rank {sender}"), sent: None })]
    WrongType { sender: usize, expected: &'static str },
    /// There is no such rank.
    #[error("there is no rank {rank}: the communicator has {size}, numbered from 0")]
    BadRank { rank: i128, size: usize },
    /// The tag is out of range.
    #[error("a tag is from 0 to 4294967295, which {tag} is not")]
    BadTag { tag: i128 },
    /// The ranks differ in their collective, its root or its lengths, or a reducer has failed.
    #[error("{operation}: {cause}")]
    Mismatch { operation: &'static str, cause: String },
}

/// A failed transfer. It returns the buffer `B`, if the transfer took one.
///
/// `?` turns any of these into a plain `TransferError`, which drops the buffer.
///
/// ```
/// use charmeuse::rma::{Segment, rget_buffer};
/// use charmeuse::{Buffer, TransferErrorKind, completion::AsFuture};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let table = Segment::<u64>::zeroed(2);
/// let error = rget_buffer(table.ptr(), Buffer::zeroed(3), AsFuture).unwrap_err();
/// assert_eq!(*error.kind(), TransferErrorKind::OutOfBounds { len: 3, available: 2 });
/// assert_eq!(error.into_buffer().len(), 3);
/// # }).unwrap();
/// ```
///
/// [Channels](crate::Channel), [ranks](crate::ranks) and posted buffers share one matching table
/// and one way of moving data. They report a message that is too long, or of another type, in the
/// same words.
pub struct TransferError<B = ()>(Box<(TransferErrorKind, B, Option<AnySendBuffer>)>);

/// The `SendBuffer` of a `sendrecv`, whose element type is no part of the error's type.
type AnySendBuffer = AssertUnwindSafe<Box<dyn Any + Send + Sync>>;

impl<B> TransferError<B> {
    #[cold]
    pub(super) fn new(kind: TransferErrorKind, buffer: B) -> Self {
        Self(Box::new((kind, buffer, None)))
    }

    /// What has gone wrong.
    pub fn kind(&self) -> &TransferErrorKind {
        &self.0.0
    }

    /// The buffer that the transfer took.
    pub fn into_buffer(self) -> B {
        self.0.1
    }

    /// Takes out the second buffer of a failed [`sendrecv`](crate::ranks::Communicator::sendrecv) or
    /// `exchange`: the one that was to be sent. `None` for any other error, or if it does not hold `S`s.
    pub fn take_send_buffer<S: Plain>(&mut self) -> Option<SendBuffer<S>> {
        let AssertUnwindSafe(buffer) = self.0.2.take_if(|it| it.0.is::<SendBuffer<S>>())?;
        buffer.downcast().ok().map(|buffer| *buffer)
    }

    #[cold]
    pub(super) fn holding<S: Plain>(mut self, sent: SendBuffer<S>) -> Self {
        self.0.2 = Some(AssertUnwindSafe(Box::new(sent)));
        self
    }

    #[cold]
    pub(super) fn with<C>(self, buffer: C) -> TransferError<C> {
        TransferError::new(self.0.0, buffer)
    }
}

impl From<TransferErrorKind> for TransferError {
    #[cold]
    fn from(kind: TransferErrorKind) -> Self {
        Self::new(kind, ())
    }
}

impl<T, M> From<TransferError<Buffer<T, M>>> for TransferError {
    fn from(error: TransferError<Buffer<T, M>>) -> Self {
        error.with(())
    }
}

impl<T, M> From<TransferError<SendBuffer<T, M>>> for TransferError {
    fn from(error: TransferError<SendBuffer<T, M>>) -> Self {
        error.with(())
    }
}

impl<B> fmt::Display for TransferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind().fmt(f)
    }
}

impl<B> fmt::Debug for TransferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransferError").field(self.kind()).finish()
    }
}

impl<B> std::error::Error for TransferError<B> {}
