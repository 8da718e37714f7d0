//! [`Misfit`]: why a message does not fit the buffer that it has met.
//!
//! Posts, channels and ranks all report these mistakes in the same words. Where the program has a `Result` to look
//! at, it gets them as a `TransferError`, and otherwise they end the job.

/// A way in which a message and its receiver's buffer disagree.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Misfit {
    #[error("truncated: {sent} elements were sent, but the buffer has room for {capacity}")]
    TooLong { sent: usize, capacity: usize },
    /// Only a post knows the name of the type that was `sent`.
    #[error("wrong type: {expected} is expected, but {sender} has {}", sent.unwrap_or("another type"))]
    WrongType { expected: &'static str, sender: String, sent: Option<&'static str> },
}
