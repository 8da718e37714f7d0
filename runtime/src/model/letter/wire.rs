//! The encoding of letters as frames between processes.
//!
//! A frame is the letter's number in the [`Registry`](super::registry::Registry) and then its
//! values. The few that every message has are raw bytes, and the others are in postcard's format.
//! Options, if there are any, go in front under a number of their own.
//!
//! A payload may be a loan, whose description the receiver trusts. So no byte that a user's
//! `Serialize` wrote may ever be read as one: a value that payloads follow is preceded by its length,
//! and the frame is refused unless the value's `Deserialize` reads exactly that much.

mod decoder;
mod encoder;

pub use decoder::Decoder;
pub use encoder::Encoder;
use serde::{Deserialize, Serialize};

use super::{Letter, codec, encoded_by_serde};
use crate::model::pe::Pe;
use crate::provider::PeId;
use crate::scheduler::MethodInfo;

/// A send of up to this many bytes on a channel or between ranks completes at once, and a longer one
/// when it has been received.
pub(crate) const LONGEST_BUFFERED: usize = 8 << 10;
/// In place of an inline payload's length, says that a [`Described`] follows.
const DESCRIBED: u32 = u32::MAX;
/// Likewise for a [`Lent`](super::lending::Lent), whose sender may be waiting for a source callback.
const LENT: u32 = u32::MAX - 1;
const LENT_AND_WATCHED: u32 = u32::MAX - 2;

/// Why bytes could not be decoded. The box keeps a `Result` word-aligned, and so cheap to move.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.0)]
pub struct Unreadable(Box<(codec::Error, Option<&'static MethodInfo>)>);

impl Unreadable {
    /// Says whose arguments the bytes were, where the letter's type does not.
    pub(crate) fn within(mut self, method: &'static MethodInfo) -> Self {
        self.0.1 = Some(method);
        self
    }

    pub(super) fn method(&self) -> Option<&'static MethodInfo> {
        self.0.1
    }
}

impl From<codec::Error> for Unreadable {
    #[cold]
    fn from(error: codec::Error) -> Self {
        Self(Box::new((error, None)))
    }
}

impl From<postcard::Error> for Unreadable {
    #[cold]
    fn from(error: postcard::Error) -> Self {
        codec::Error::from(error).into()
    }
}

pub(crate) type Result<T> = std::result::Result<T, Unreadable>;

#[derive(Serialize, Deserialize)]
enum Data<'a> {
    Inline(#[serde(with = "serde_bytes")] &'a [u8]),
    Offered {
        serial: u64,
        bytes: usize,
    },
    /// The next of the receiver's [`Pe::shared`].
    Shared,
    /// The sender holds it until the receipt, and sends the chunks that it is asked for.
    Pulled {
        bytes: usize,
        is_direct: bool,
    },
}

/// A payload that is long, or whose sender wants a receipt.
type Described<'a> = (Option<Receipt>, Data<'a>);

/// Tells the sender of a watched payload that it has been received.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(super) sender: PeId,
    /// In the sender's [`Pe::unreceipted`].
    pub(super) slot: usize,
}

impl Letter for Receipt {
    fn open(self, pe: &Pe) {
        if pe.unreceipted.borrow_mut().try_remove(self.slot).is_none() {
            pe.scheduler.fail("a receipt came for nothing that was sent");
        }
    }

    encoded_by_serde!();
}

/// The longest [buffered payload](Encoder::buffered_payload) that is sure to be copied into its frame.
#[inline]
pub(crate) fn longest_copied(pe: &Pe) -> usize {
    pe.scheduler.longest_inline().min(LONGEST_BUFFERED)
}

/// Lets postcard append to a vector in place.
struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            // Most integers, for which a call to `memcpy` costs more than the rest.
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline(always)]
fn try_append(bytes: &mut Vec<u8>, value: &impl Serialize) -> codec::Result<()> {
    codec::write(value, Appender(bytes))
}

#[inline]
fn append<T: Serialize>(bytes: &mut Vec<u8>, value: &T) {
    if let Err(error) = try_append(bytes, value) {
        refuse(std::any::type_name::<T>(), error);
    }
}

#[cold]
fn refuse(type_name: &str, error: codec::Error) -> ! {
    panic!("cannot serialise {type_name} for another process: {error}")
}

/// A value's encoding by itself.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(&mut bytes, value);
    bytes
}

pub(crate) fn try_encode(value: &impl Serialize) -> codec::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    try_append(&mut bytes, value).map(|()| bytes)
}
