//! What a rank's receive does with the message that it has met.

use std::any::type_name;
use std::rc::Rc;

use charmeuse_memory::{Buffer, BufferExt, Plain, Sink};

use super::message::{CollectiveLabel, Status};
use crate::chare::waiting::oneshot::OneshotSlot;
use crate::encoding::type_hash::type_code;
use crate::matching::{Envelope, InboxMessage, Transfers};
use crate::message::{BYTES, Payload};
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::two_sided;

/// What a receive completes with.
pub(super) type ReceiveOutcome<T> = Result<(Buffer<T>, Status), TransferError<Buffer<T>>>;

/// The pending future of a receive, whose type tells what its buffer holds.
pub(super) trait ReceiveCompletion {
    /// Completes the receive. A message of this [type](InboxMessage::type_code) has met it, and is in the sink as
    /// far as it fits.
    fn complete(&self, sink: Sink, status: Status, type_code: u32);
}

impl<T: Plain> ReceiveCompletion for OneshotSlot<ReceiveOutcome<T>> {
    fn complete(&self, sink: Sink, status: Status, sent_type: u32) {
        self.fill(if sent_type == type_code::<T>() {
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

/// A receive that waits for its message. Its tag is a whole word, so that moving it does not wait for a shorter store.
#[repr(usize)]
pub(super) enum PostedReceive {
    /// A receive of the program's. It leaves the sink alone unless the message has this
    /// [type](InboxMessage::type_code).
    IntoBuffer(Sink, u32, Rc<dyn ReceiveCompletion>),
    /// A receive of a collective's, which takes the payload itself.
    ForCollective(CollectiveLabel, Box<dyn FnOnce(InboxMessage)>),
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
        type_code: u32,
        bytes: &[u8],
    ) {
        match self {
            Self::IntoBuffer(mut sink, expected, receiver) if expected == type_code => {
                sink.fill_with(bytes);
                receiver.complete(sink, Status::new(envelope, bytes.len()), type_code);
            }
            _ => {
                let payload = Payload::copy_of(BYTES, bytes);
                self.take(transfers, InboxMessage { envelope, type_code, payload });
            }
        }
    }

    /// Transfers the data of the message that this receive has met, and then completes.
    #[inline(never)]
    pub(super) fn take(self, transfers: &Transfers, message: InboxMessage) {
        let (status, InboxMessage { envelope, type_code, payload }) =
            (Status::of(&message), message);
        match self {
            Self::IntoBuffer(sink, expected, receiver) if expected == type_code => {
                transfers
                    .fill(payload, sink, move |sink| receiver.complete(sink, status, type_code));
            }
            Self::IntoBuffer(sink, _, receiver) => {
                transfers
                    .stage(payload, BYTES, move |_| receiver.complete(sink, status, type_code));
            }
            Self::ForCollective(_, then) => {
                let then = move |payload| then(InboxMessage { envelope, type_code, payload });
                transfers.stage(payload, BYTES, then);
            }
        }
    }
}
