//! The data of a send on a channel or between ranks, from the sender's buffer to the receiver's.
//!
//! The length alone decides whether a send waits for its receive, so that a program which works in
//! one process cannot deadlock across several.

use std::cell::RefCell;

use charmeuse_memory::{
    Buffer, BufferExt, ElementType, Memory, Plain, SendBuffer, SendBufferExt, Sink, Source,
};
use slab::Slab;

use super::completion::Notify;
use super::error::{TransferError, TransferErrorKind};
use crate::integer::Integer;
use crate::matching::Transfers;
use crate::message::{LONGEST_BUFFERED, Payload};
use crate::scheduler::{PeLocal, Scheduler, part};

/// Payloads travel as bytes. Their types are checked apart.
pub(super) const BYTES: &ElementType = ElementType::of::<u8>();

pub(super) fn tag(value: impl Integer) -> Result<u32, TransferErrorKind> {
    let tag = value.widen();
    tag.try_into().map_err(|_| TransferErrorKind::BadTag { tag })
}

/// How a stall report says that a message of this length waits.
pub(super) fn waiting_message(bytes: usize) -> &'static str {
    match bytes {
        ..=LONGEST_BUFFERED => "a message waits for a receive",
        _ => "a message of over 8 KiB waits for a receive, and so does its send",
    }
}

part! {
    /// The part of a PE that waits for sources to be dropped, which another thread may do.
    pub(crate) struct Watches {
        uses(scheduler: Scheduler);
        waiting: RefCell<Slab<Sequel>>,
    }
}

type Sequel = Box<dyn FnOnce(Source)>;

impl Watches {
    /// A handle to the same memory. Once it and its clones are gone, this PE calls `then`.
    pub(super) fn watch(&self, source: Source, then: impl FnOnce(Source) + 'static) -> Source {
        let (place, mailbox) =
            (self.waiting.borrow_mut().insert(Box::new(then)), self.scheduler.mailbox().clone());
        source.with_release_hook(move |source| {
            _ = mailbox.submit(Self::task(move |this| {
                let then = this.waiting.borrow_mut().remove(place);
                then(source);
            }));
        })
    }
}

/// Starts a send, and has `dispatch` carry its payload. That has finished with a payload of up to
/// `copied` bytes by the time that it returns.
#[inline]
pub(super) fn send<T: Plain, M: Memory, N: Notify<SendBuffer<T, M>>>(
    buffer: SendBuffer<T, M>,
    notify: N,
    copied: usize,
    dispatch: impl FnOnce(Payload),
) -> N::Output {
    let bytes = buffer.source().byte_len();
    if bytes <= LONGEST_BUFFERED {
        // A sender that has kept a handle writes through `make_mut`, which copies if it must.
        let may_share = bytes > size_of::<u64>()
            && !buffer.source().has_release_hook()
            && (bytes <= copied || buffer.source().is_shared_without_hook());
        dispatch(match may_share {
            true => buffer.source().clone().into(),
            false => Payload::copy_of(BYTES, buffer.source().bytes()),
        });
        return notify.done(buffer);
    }
    send_uncopied(buffer, notify, dispatch)
}

/// The same for a send that completes when it has been received.
#[inline]
pub(super) fn send_uncopied<T: Plain, M: Memory, N: Notify<SendBuffer<T, M>>>(
    buffer: SendBuffer<T, M>,
    notify: N,
    dispatch: impl FnOnce(Payload),
) -> N::Output {
    let (output, signal) = notify.arm();
    let give_back = move |source| signal(SendBuffer::from_source(source));
    let source = match N::IS_WANTED {
        true => Watches::with(|watches| watches.watch(buffer.into_source(), give_back)),
        false => buffer.into_source(),
    };
    dispatch(source.into());
    output
}

/// Moves a payload into `sink`, now or later, and then calls `then`.
#[inline]
pub(super) fn receive(
    transfers: &Transfers,
    payload: Payload,
    mut sink: Sink,
    then: impl FnOnce(Sink) + 'static,
) {
    if !payload.is_at_hand(&sink) {
        return transfers.receive(payload, sink, Box::new(then));
    }
    payload.copy_to(&mut sink);
    drop(payload);
    then(sink);
}

/// Brings a payload into this process, now or later, and then calls `then`.
pub(super) fn stage(
    transfers: &Transfers,
    mut payload: Payload,
    then: impl FnOnce(Payload) + 'static,
) {
    match payload.take_offer() {
        Some(offer) => transfers.stage(offer, BYTES, |source| then(source.into())),
        None => then(payload),
    }
}

/// The outcome of a receive into `sink` that has met a message of `sent` bytes.
#[inline]
pub(super) fn outcome<T: Plain, M: Memory>(
    mut sink: Sink,
    sent: usize,
) -> Result<Buffer<T, M>, TransferError<Buffer<T, M>>> {
    let (size, room) = (size_of::<T>(), sink.byte_capacity());
    sink.set_byte_len(sent.min(room) / size * size);
    if sent > room {
        let kind = TransferErrorKind::Truncated { sent: sent / size, capacity: room / size };
        return Err(TransferError::new(kind, Buffer::from_sink(sink)));
    }
    Ok(Buffer::from_sink(sink))
}
