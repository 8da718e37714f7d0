//! What channels and ranks share: when a send completes, and what a receive completes with.
//!
//! The length alone decides whether a send waits for its receive, so that a program which works in one process
//! cannot deadlock across several.

use charmeuse_memory::{Buffer, BufferExt, Memory, Plain, SendBuffer, SendBufferExt, Sink};
use charmeuse_net::PeId;

use super::completion::{Notify, SourceWatches};
use super::error::{TransferError, TransferErrorKind};
use crate::integer::Integer;
use crate::message::{BYTES, LONGEST_BUFFERED, Messenger, Payload};
use crate::scheduler::PeLocal;

#[inline]
pub(super) fn tag(value: impl Integer) -> Result<u32, TransferErrorKind> {
    let tag = value.widen();
    tag.try_into().map_err(|_| TransferErrorKind::BadTag { tag })
}

/// How a stall report says that a receive waits.
pub(super) const WAITING_RECEIVE: &str = "a receive waits for a message";

/// How a stall report says that a message of this length waits.
pub(super) fn waiting_message(bytes: usize) -> &'static str {
    match bytes {
        ..=LONGEST_BUFFERED => "a message waits for a receive",
        _ => "a message of over 8 KiB waits for a receive, and so does its send",
    }
}

/// The longest payload that an active message to `host` is done with by the time that it is sent.
#[inline]
pub(super) fn longest_copied(messenger: &Messenger, host: PeId) -> usize {
    if messenger.scheduler().world.is_local(host) { 0 } else { messenger.longest_copied() }
}

/// Starts a send, whose payload `dispatch` carries. `dispatch` is done with a payload of up to `copied` bytes
/// by the time that it returns.
#[inline]
pub(super) fn send<T: Plain, M: Memory, N: Notify<SendBuffer<T, M>>>(
    buffer: SendBuffer<T, M>,
    notify: N,
    copied: usize,
    dispatch: impl FnOnce(Payload),
) -> N::Output {
    let bytes = buffer.source().byte_len();
    if bytes <= LONGEST_BUFFERED {
        // Sharing is safe, since a sender that has kept a handle writes through `make_mut`, which copies if it
        // must.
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

/// As [`send`], for a send that completes only when it has been received.
#[inline]
pub(super) fn send_uncopied<T: Plain, M: Memory, N: Notify<SendBuffer<T, M>>>(
    buffer: SendBuffer<T, M>,
    notify: N,
    dispatch: impl FnOnce(Payload),
) -> N::Output {
    let (output, signal) = notify.arm();
    let give_back = move |source| signal(SendBuffer::from_source(source));
    let source = match N::IS_WANTED {
        true => SourceWatches::with(|watches| watches.watch(buffer.into_source(), give_back)),
        false => buffer.into_source(),
    };
    dispatch(source.into());
    output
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
