//! What a rank's receive does with the message that it has met.

use std::any::type_name;
use std::rc::Rc;

use charmeuse_memory::{Buffer, BufferExt, Plain, Sink};

use super::message::{CollectiveLabel, Status};
use crate::chare::waiting::oneshot::OneshotSlot;
use crate::encoding::type_hash::TypeHash;
use crate::matching::{Envelope, Incoming, Transfers};
use crate::message::{BYTES, Payload};
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::two_sided;

/// What a receive completes with.
pub(super) type Received<T> = Result<(Buffer<T>, Status), TransferError<Buffer<T>>>;

/// The pending future of a receive, whose type tells what its buffer holds.
pub(super) trait ReceiveCompletion {
    /// Completes the receive. A message of this [type](Incoming::element) has met it, and is in the sink as
    /// far as it fits.
    fn complete(&self, sink: Sink, status: Status, element: u32);
}

impl<T: Plain> ReceiveCompletion for OneshotSlot<Received<T>> {
    fn complete(&self, sink: Sink, status: Status, element: u32) {
        self.fill(if element == TypeHash::of::<T>().short() {
            two_sided::outcome(sink, status.count::<u8>()).map(|buffer| (buffer, status))
        } else {
            Err(wrong_type(status.source(), type_name::<T>()).with(Buffer::from_sink(sink)))
        });
    }
}

#[cold]
pub(super) fn wrong_type(sender: usize, expected: &'static str) -> TransferError {
    TransferErrorKind::WrongType { sender, expected }.into()
}

/// A receive that waits for its message.
pub(super) enum PostedReceive {
    /// A receive of the program's. It leaves the sink alone unless the message has this
    /// [type](Incoming::element).
    IntoBuffer(Sink, u32, Rc<dyn ReceiveCompletion>),
    /// A receive of a collective's, which takes the payload itself.
    ForCollective(CollectiveLabel, Box<dyn FnOnce(Incoming)>),
}

impl PostedReceive {
    /// The label of the collective that has posted it, if one has.
    pub(super) fn label(&self) -> Option<CollectiveLabel> {
        if let Self::ForCollective(label, _) = self { Some(*label) } else { None }
    }

    /// As [`take`](Self::take), for a message whose bytes are borrowed. Usually this makes no payload.
    #[inline(always)]
    pub(super) fn copy(
        self,
        transfers: &Transfers,
        envelope: Envelope,
        element: u32,
        bytes: &[u8],
    ) {
        match self {
            Self::IntoBuffer(mut sink, expected, receiver) if expected == element => {
                sink.fill_with(bytes);
                receiver.complete(sink, Status::new(envelope, bytes.len()), element);
            }
            _ => {
                let payload = Payload::copy_of(BYTES, bytes);
                self.take(transfers, Incoming { envelope, element, payload });
            }
        }
    }

    /// Transfers the data of the message that this receive has met, and then completes.
    #[inline(never)]
    pub(super) fn take(self, transfers: &Transfers, message: Incoming) {
        let (status, Incoming { envelope, element, payload }) = (Status::of(&message), message);
        match self {
            Self::IntoBuffer(sink, expected, receiver) if expected == element => {
                transfers.fill(payload, sink, move |sink| receiver.complete(sink, status, element));
            }
            Self::IntoBuffer(sink, _, receiver) => {
                transfers.stage(payload, BYTES, move |_| receiver.complete(sink, status, element));
            }
            Self::ForCollective(_, then) => {
                let then = move |payload| then(Incoming { envelope, element, payload });
                transfers.stage(payload, BYTES, then);
            }
        }
    }
}
