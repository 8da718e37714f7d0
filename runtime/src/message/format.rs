//! The layout of a frame.
//!
//! A frame is a [`HandlerId`] and then the message's values. The few that every message has are raw bytes, and
//! the others are in postcard's format. Options, if there are any, go in front under an id of their own.
//!
//! A payload may be a loan, whose description the receiver trusts. So no byte that a user's
//! `Serialize` wrote may ever be read as one: a value that payloads follow is preceded by its length,
//! and the frame is refused unless the value's `Deserialize` reads exactly that much.

use serde::{Deserialize, Serialize};

use super::payload::Receipt;
use crate::encoding::codec;
use crate::scheduler::MethodInfo;

/// A send of up to this many bytes on a channel or between ranks completes at once, and a longer one
/// when it has been received.
pub(crate) const LONGEST_BUFFERED: usize = 8 << 10;

/// In place of an inline payload's length, says that a [`PayloadHeader`] follows.
pub(super) const DESCRIBED: u32 = u32::MAX;
/// In place of that length, says that the payload is lent.
pub(super) const LENT: u32 = u32::MAX - 1;
/// The number of a type of message, with which each of its frames begins.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct HandlerId(pub(super) u32);

// The scheduler's own frames have the two numbers below `OPTIONS`.
impl HandlerId {
    /// Options follow, and then a message.
    pub(super) const OPTIONS: Self = Self(u32::MAX);
    /// A control frame with the slot of a [`Receipt`].
    pub(super) const RECEIPT: Self = Self(u32::MAX - 3);
}

/// Where the bytes of a payload are.
#[derive(Serialize, Deserialize)]
pub(super) enum PayloadData<'a> {
    Inline(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The provider has the bytes, as an offer with this number.
    Offered {
        serial: u64,
        bytes: usize,
    },
    /// The payload is the next of the receiver's shared ones, in a simulation.
    Shared,
    /// The sender holds the bytes until the receipt, and sends the chunks that it is asked for.
    Pulled {
        bytes: usize,
        is_direct: bool,
    },
}

/// Describes a payload that is long, or whose sender wants a receipt.
pub(super) type PayloadHeader<'a> = (Option<Receipt>, PayloadData<'a>);

/// Why a frame could not be decoded. The box keeps a `Result` word-aligned, and so cheap to move.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.0)]
pub struct DecodeError(Box<(codec::Error, Option<&'static MethodInfo>)>);

pub(crate) type DecodeResult<T> = Result<T, DecodeError>;

impl DecodeError {
    /// Says whose arguments the bytes were, where the message's type does not.
    pub(crate) fn within(mut self, method: &'static MethodInfo) -> Self {
        self.0.1 = Some(method);
        self
    }

    pub(super) fn method(&self) -> Option<&'static MethodInfo> {
        self.0.1
    }
}

impl From<codec::Error> for DecodeError {
    #[cold]
    fn from(error: codec::Error) -> Self {
        Self(Box::new((error, None)))
    }
}

impl From<postcard::Error> for DecodeError {
    #[cold]
    fn from(error: postcard::Error) -> Self {
        codec::Error::from(error).into()
    }
}
