//! What a rank's receive does with the message that it has met.

use std::any::type_name;
use std::rc::Rc;

use charmeuse_memory::{Buffer, BufferExt, Plain, Sink};

use super::Status;
use super::rank::Data;
use super::round::Label;
use crate::encoding::type_hash::TypeHash;
use crate::matching::Transfers;
use crate::matching::envelope::Envelope;
use crate::message::Payload;
use crate::services::completion::Slot;
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::freight::{self, BYTES};

pub(super) type Received<T> = Result<(Buffer<T>, Status), TransferError<Buffer<T>>>;

/// The future of a receive, whose type tells what the buffer holds.
pub(super) trait Receiver {
    /// The message, of this [type](Data::element), has been put in the sink as far as it fits.
    fn complete(&self, sink: Sink, status: Status, element: u32);
}

impl<T: Plain> Receiver for Slot<Received<T>> {
    fn complete(&self, sink: Sink, status: Status, element: u32) {
        self.fill(if element == TypeHash::of::<T>().short() {
            freight::outcome(sink, status.count::<u8>()).map(|buffer| (buffer, status))
        } else {
            Err(wrong_type(status.source(), type_name::<T>()).with(Buffer::from_sink(sink)))
        });
    }
}

#[cold]
pub(super) fn wrong_type(sender: usize, expected: &'static str) -> TransferError {
    TransferErrorKind::WrongType { sender, expected }.into()
}

pub(super) enum Receive {
    /// The program's. It leaves the sink alone unless the message has this [type](Data::element).
    Posted(Sink, u32, Rc<dyn Receiver>),
    /// A collective's, which takes the payload itself.
    Whole(Label, Box<dyn FnOnce(Data)>),
}

impl Receive {
    /// The label of the collective that has posted it, if one has.
    pub(super) fn label(&self) -> Option<Label> {
        if let Self::Whole(label, _) = self { Some(*label) } else { None }
    }

    #[inline(always)]
    pub(super) fn copy(
        self,
        transfers: &Transfers,
        envelope: Envelope,
        element: u32,
        bytes: &[u8],
    ) {
        match self {
            Self::Posted(mut sink, expected, receiver) if expected == element => {
                sink.fill_with(bytes);
                receiver.complete(sink, Status::new(envelope, bytes.len()), element);
            }
            _ => self.take(
                transfers,
                envelope,
                Data { element, payload: Payload::copy_of(BYTES, bytes) },
            ),
        }
    }

    #[inline(never)]
    pub(super) fn take(
        self,
        transfers: &Transfers,
        envelope: Envelope,
        Data { element, payload }: Data,
    ) {
        let status = Status::new(envelope, payload.byte_len());
        match self {
            Self::Posted(sink, expected, receiver) if expected == element => {
                freight::receive(transfers, payload, sink, move |sink| {
                    receiver.complete(sink, status, element)
                });
            }
            Self::Posted(sink, _, receiver) => {
                freight::stage(transfers, payload, move |_| {
                    receiver.complete(sink, status, element)
                });
            }
            Self::Whole(_, then) => {
                freight::stage(transfers, payload, move |payload| then(Data { element, payload }))
            }
        }
    }
}
