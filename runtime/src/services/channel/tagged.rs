//! The route by the provider's own tag matching, on which a receive is with the network before its message is sent.
//!
//! For quiescence, a message on this route is received once a receive has finished with it, or the provider lists it
//! as unexpected. One that its sender waits for then counts as a second message, back to that sender, as an offer does.

use std::cell::Cell;

use charmeuse_memory::{Buffer, BufferExt, SendBuffer, SendBufferExt, Sink, Source};
use charmeuse_net::{Endpoint, OperationId, Reception, Tagged};

use super::address::{EndAddress, EndId};
use super::receives::ReceiveId;
use crate::message::{LONGEST_BUFFERED, Payload};
use crate::scheduler::{Scheduler, part};

/// The provider's name for a tag or a receive of one end: 32 bits for the end, and 32 for `number`.
fn pack(end: EndId, number: u32) -> u64 {
    u64::from(end.0) << 32 | u64::from(number)
}

fn unpack(packed: u64) -> (EndId, u32) {
    (EndId((packed >> 32) as u32), packed as u32)
}

/// A message that has come and has no receive.
#[derive(Clone, Copy)]
pub(super) struct UnexpectedMessage {
    pub(super) end: EndId,
    pub(super) tag: u32,
    pub(super) bytes: usize,
}

/// A receive that the provider has finished.
pub(super) struct FinishedReceive {
    pub(super) end: EndId,
    pub(super) id: ReceiveId,
    pub(super) sink: Sink,
    /// The message's length in bytes, or `None` if the receive was cancelled.
    pub(super) sent: Option<usize>,
}

part! {
    /// The part of a PE that uses the provider's table of tagged messages.
    pub(crate) struct TaggedRoute {
        uses(scheduler: Scheduler);
        /// How many receives the provider has.
        posted: Cell<usize>,
    }
}

impl TaggedRoute {
    /// Uses the provider's table, if there is one. A failure ends the job.
    fn with_table<T>(
        &self,
        work: impl FnOnce(&dyn Tagged, &mut dyn Endpoint) -> charmeuse_net::Result<T>,
    ) -> Option<T> {
        self.scheduler.with_transport(|it| {
            it.tagged().map(|(table, endpoint)| work(table, endpoint)).transpose()
        })?
    }

    pub(super) fn is_available(&self) -> bool {
        self.with_table(|_, _| Ok(())).is_some()
    }

    /// Sends a payload. The provider copies a short one at once, unless it is for a device channel.
    pub(super) fn send(&self, to: EndAddress, tag: u32, payload: &Payload, is_device: bool) {
        self.scheduler.count_sent();
        let tag = pack(to.end, tag);
        let uncopied = payload.source().filter(|it| is_device || it.byte_len() > LONGEST_BUFFERED);
        let uncopied = uncopied.map(|it| it.clone().in_own_memory()).inspect(Source::register);
        self.with_table(|table, endpoint| match uncopied {
            Some(source) => table.send(endpoint, to.pe, tag, SendBuffer::from_source(source)),
            None => table.send_copy(endpoint, to.pe, tag, payload.bytes()),
        });
    }

    #[inline]
    pub(super) fn post(&self, end: EndId, tag: u32, id: ReceiveId, mut sink: Sink) {
        self.posted.update(|count| count + 1);
        sink.set_byte_len(sink.byte_capacity());
        sink.register();
        let (tag, id) = (pack(end, tag), OperationId(pack(end, id.0)));
        self.with_table(|table, endpoint| table.post(endpoint, tag, Buffer::from_sink(sink), id));
    }

    pub(super) fn cancel(&self, end: EndId, id: ReceiveId) {
        self.with_table(|table, endpoint| table.cancel(endpoint, OperationId(pack(end, id.0))));
    }

    pub(super) fn has_posts(&self) -> bool {
        self.posted.get() > 0
    }

    #[inline]
    pub(super) fn next_finished(&self) -> Option<FinishedReceive> {
        let next = || self.with_table(|table, endpoint| Ok(table.received(endpoint)));
        let Reception { id, sink, sent, .. } = self.has_posts().then(next)???;
        self.posted.update(|count| count - 1);
        let (end, id) = unpack(id.0);
        Some(FinishedReceive { end, id: ReceiveId(id), sink: sink.into_sink(), sent })
    }

    pub(super) fn unexpected_count(&self) -> usize {
        self.with_table(|table, endpoint| Ok(table.unexpected_count(endpoint))).unwrap_or(0)
    }

    pub(super) fn unexpected(&self) -> Vec<UnexpectedMessage> {
        let all = self.with_table(|table, endpoint| Ok(table.unexpected(endpoint)));
        let message = |(packed, bytes)| {
            let (end, tag) = unpack(packed);
            UnexpectedMessage { end, tag, bytes }
        };
        all.into_iter().flatten().map(message).collect()
    }

    /// How many of this PE's uncopied sends have been received.
    pub(super) fn sends_taken(&self) -> u64 {
        self.with_table(|table, endpoint| Ok(table.taken(endpoint))).unwrap_or(0)
    }
}
