//! Active messages: everything that one PE tells another.
//!
//! An [`ActiveMessage`] is a value with a handler. Within a process it moves, as a task. Between processes it
//! is encoded as a frame, which begins with its handler's number. Either way the same code handles it.
//! A large array in a message is a [`Payload`], which is shared, lent, or sent by rendezvous.

mod decoder;
mod encoder;
mod format;
mod handlers;
mod lending;
mod length;
mod memo;
mod messenger;
mod options;
mod payload;
mod wire;

pub use decoder::Decoder;
pub use encoder::Encoder;
pub(crate) use format::{DecodeResult, LONGEST_BUFFERED};
pub(crate) use handlers::Handlers;
pub use length::Length;
pub(crate) use memo::Memo;
pub(crate) use messenger::{
    ActiveMessage, Messenger, decode_and_handle, encoded_by_serde, pack_payload,
};
pub use options::refnum;
pub use options::{FirstArgument, NoInteger};
pub(crate) use options::{Options, Refnum, Stamped, priority};
pub(crate) use payload::{BYTES, Offer, OfferKind, Receipt};
pub use payload::{Payload, device_payload, payload};
pub(crate) use wire::Wire;
