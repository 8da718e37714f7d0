//! [`Transfers`]: bringing a payload that cannot be copied on the spot into a buffer.
//!
//! An offer from another process is a [rendezvous receive](super::rendezvous). Where a device is at either
//! end, the receiver instead pulls the data in chunks, a few at a time:
//!
//! ```text
//! receiver --ChunkRequest--> sender --Chunk--> receiver ... receiver --receipt--> sender
//! ```
//!
//! Each chunk goes through pinned memory wherever the network cannot reach the device, so the copy of one
//! overlaps the transfer of the next. A sender copies nothing before it is asked, so a message that waits for
//! its post takes no memory.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use charmeuse_memory::{ElementType, Sink, SinkChunks, Source};
use charmeuse_net::{OfferId, PeId};
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::device_copy::{AfterTransfer, after_work_of, copy_whole, expose, is_one_copy};
use super::rendezvous::{self, FetchTarget, QueuedFetch, RendezvousReceives};
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, Handlers, Messenger, Offer, OfferKind,
    Payload, Receipt, Wire, encoded_by_serde,
};
use crate::scheduler::{PeLocal, Scheduler, part};

/// A chunk is long enough that a copy's start-up is small beside it.
const CHUNK: usize = 1 << 20;
/// How many chunks of one transfer are under way at most.
const WINDOW: usize = 4;
/// How many chunked transfers to one PE are under way at most. Each finishes whatever the program does, so
/// the others can wait.
const MOST_CHUNKED: usize = 64;

/// Where the chunks of a transfer come from.
enum ChunkSource {
    Local(Source),
    /// Another process holds the payload. The flag says that the network reaches it where it is.
    Remote(Receipt, bool),
}

/// One transfer in chunks.
struct ChunkedTransfer {
    source: ChunkSource,
    chunk_len: usize,
    under_way: Cell<usize>,
    /// This is taken at the end.
    target: RefCell<Option<(SinkChunks, AfterTransfer)>>,
}

part! {
    /// The part of a PE that receives data from other processes and from devices.
    pub(crate) struct Transfers {
        uses(scheduler: Scheduler, messenger: Messenger);
        receives: RefCell<RendezvousReceives>,
        chunked_under_way: Cell<usize>,
        chunked_queue: RefCell<VecDeque<ChunkedTransfer>>,
        /// The room for each chunk that has been asked of another process.
        requested: RefCell<Slab<(Sink, AfterTransfer)>>,
    }
}

impl Transfers {
    pub(crate) fn register(handlers: &mut Handlers) {
        handlers.add::<ChunkRequest>();
        handlers.add::<Chunk>();
    }

    /// Fills `sink` with as much of `payload` as fits, and then calls `then`: at once, if the payload is at hand.
    #[inline]
    pub(crate) fn fill(&self, payload: Payload, mut sink: Sink, then: impl FnOnce(Sink) + 'static) {
        if !payload.is_at_hand(&sink) {
            return self.receive(payload, sink, Box::new(then));
        }
        payload.copy_to(&mut sink);
        drop(payload);
        then(sink);
    }

    /// Fills `sink` with as much as fits of a payload that is not [at hand](Payload::is_at_hand).
    pub(super) fn receive(&self, mut payload: Payload, mut sink: Sink, then: AfterTransfer) {
        let Some(Offer { kind, bytes, receipt }) = payload.take_offer() else {
            return self.copy(payload.into_source(), sink, then);
        };
        let then: AfterTransfer = match receipt {
            None => then,
            Some(receipt) => Box::new(move |sink| {
                let send = Wire::task(move |wire| wire.send_receipt(receipt));
                Scheduler::with(|it| it.enqueue_system(send));
                then(sink);
            }),
        };
        let id = match kind {
            OfferKind::Rendezvous(id) => id,
            OfferKind::Chunked { held, is_direct } => {
                sink.set_byte_len(bytes.min(sink.byte_capacity()));
                return self.pull(ChunkSource::Remote(held, is_direct), sink, then);
            }
        };
        match sink.home_queue().cloned() {
            // The network moves all of an offer or nothing.
            _ if bytes > sink.byte_capacity() => {
                let then = |all: Sink| Self::with(|this| this.copy(all.into(), sink, then));
                self.fetch(id, bytes, FetchTarget::Staging(BYTES), Box::new(then));
            }
            None => self.fetch(id, bytes, FetchTarget::Posted(sink), then),
            Some(queue) if self.scheduler.network_reaches(sink.backend()) => {
                let fetch =
                    Self::bind(move |this| this.fetch(id, bytes, FetchTarget::Posted(sink), then));
                after_work_of(&self.scheduler, &queue, fetch);
            }
            Some(queue) => {
                let then =
                    |pinned: Sink| Scheduler::with(|it| copy_whole(it, pinned.into(), sink, then));
                if let Some(pinned) =
                    self.scheduler.unless_failed(Sink::pinned(queue.device(), bytes))
                {
                    self.fetch(id, bytes, FetchTarget::Posted(pinned), Box::new(then));
                }
            }
        }
    }

    /// Calls `then` with `payload` once its bytes are in this process: at once, if they are. An offer is brought into
    /// the runtime's own memory, and the sender's receipt waits until that copy is dropped.
    pub(crate) fn stage(
        &self,
        mut payload: Payload,
        element: &'static ElementType,
        then: impl FnOnce(Payload) + 'static,
    ) {
        let Some(Offer { kind, bytes, receipt }) = payload.take_offer() else {
            return then(payload);
        };
        let then = Box::new(move |sink: Sink| {
            then(Wire::with(|wire| wire.with_receipt(sink.into(), receipt)).into())
        });
        match kind {
            OfferKind::Rendezvous(id) => self.fetch(id, bytes, FetchTarget::Staging(element), then),
            OfferKind::Chunked { held, is_direct } => {
                match rendezvous::staging_buffer(element, bytes, held.sender) {
                    Ok(sink) => self.pull(ChunkSource::Remote(held, is_direct), sink, then),
                    Err(error) => self.scheduler.fail(error),
                }
            }
        }
    }

    fn fetch(&self, offer: OfferId, bytes: usize, target: FetchTarget, then: AfterTransfer) {
        let receive = QueuedFetch { offer, bytes, target, then };
        // To quiescence this is a message, which arrives when the sender lets go of its source.
        self.scheduler.count_sent();
        self.scheduler.with_network(|network| self.receives.borrow_mut().add(receive, network));
    }

    /// Takes the buffer of a rendezvous receive that the provider has completed.
    pub(crate) fn on_fetched(&self, offer: OfferId, sink: Sink) {
        let complete = |network: &mut _| self.receives.borrow_mut().complete(offer, &sink, network);
        if let Some(then) = self.scheduler.with_network(complete) {
            then(sink);
        }
    }

    /// Whether data is on its way into this PE, which may take any time. A receive whose offer has not
    /// arrived is not that but a message in transit, which a detection round can find to be lost.
    pub(crate) fn is_receiving(&self) -> bool {
        let started = self.receives.borrow().started();
        started > 0 && self.scheduler.with_transport(|it| Ok(it.awaited_offers())) != Some(started)
    }

    /// Fills `sink` with as much of `source` as fits. If either is on a device, `then` is called later.
    fn copy(&self, mut source: Source, mut sink: Sink, then: AfterTransfer) {
        source.truncate(sink.byte_capacity());
        if source.home_queue().or(sink.home_queue()).is_none() || is_one_copy(&source, &sink) {
            return copy_whole(&self.scheduler, source, sink, then);
        }
        sink.set_byte_len(source.byte_len());
        self.pull(ChunkSource::Local(source), sink, then);
    }

    /// Fills `sink` to its length, in chunks, from the beginning of `source`.
    fn pull(&self, source: ChunkSource, sink: Sink, then: AfterTransfer) {
        let is_direct = matches!(source, ChunkSource::Remote(_, true))
            && (sink.home_queue().is_none() || self.scheduler.network_reaches(sink.backend()));
        self.chunked_queue.borrow_mut().push_back(ChunkedTransfer {
            source,
            chunk_len: if is_direct { usize::MAX } else { CHUNK },
            under_way: Cell::new(0),
            target: RefCell::new(Some((SinkChunks::new(sink), then))),
        });
        self.start_next_pull();
    }

    fn start_next_pull(&self) {
        if self.chunked_under_way.get() == MOST_CHUNKED {
            return;
        }
        let Some(transfer) = self.chunked_queue.borrow_mut().pop_front() else { return };
        self.chunked_under_way.update(|count| count + 1);
        self.advance(&Rc::new(transfer));
    }

    fn advance(&self, transfer: &Rc<ChunkedTransfer>) {
        let ChunkedTransfer { chunk_len, under_way, target, .. } = &**transfer;
        let next = || target.borrow_mut().as_mut()?.0.take(*chunk_len);
        while under_way.get() < WINDOW
            && let Some((range, part)) = next()
        {
            under_way.update(|count| count + 1);
            self.pull_chunk(transfer, range, part);
        }
        if under_way.get() == 0
            && let Some((chunks, then)) = target.take()
        {
            self.chunked_under_way.update(|count| count - 1);
            match chunks.join() {
                Some(sink) => then(sink),
                None => self.scheduler.fail("the provider has kept a buffer that it returned"),
            }
            self.start_next_pull();
        }
    }

    fn pull_chunk(&self, transfer: &Rc<ChunkedTransfer>, range: Range<usize>, part: Sink) {
        let whole = transfer.clone();
        let then = Box::new(move |part: Sink| {
            drop(part);
            whole.under_way.update(|count| count - 1);
            Self::with(|this| this.advance(&whole));
        });
        match transfer.source {
            ChunkSource::Local(ref source) => {
                let chunk =
                    source.part(range).expect("a chunk's size is a multiple of any alignment");
                copy_whole(&self.scheduler, chunk, part, then);
            }
            ChunkSource::Remote(held, _) => {
                let request = self.requested.borrow_mut().insert((part, then));
                let request = ChunkRequest { held, range, from: self.scheduler.me(), request };
                self.messenger.transmit(held.sender, &request, None);
            }
        }
    }
}

/// Asks another process for a range of a payload that it holds.
#[derive(Serialize, Deserialize)]
struct ChunkRequest {
    held: Receipt,
    range: Range<usize>,
    from: PeId,
    /// The request's place among those of its sender.
    request: usize,
}

impl ActiveMessage for ChunkRequest {
    type Handler = Transfers;
    const IS_SYSTEM: bool = true;

    fn handle(self, transfers: &Transfers) {
        let Self { held, range, from, request } = self;
        let Some(part) = transfers.messenger.held_part(held, range) else {
            return transfers.scheduler.fail("a chunk was asked of nothing that was sent");
        };
        expose(&transfers.scheduler, part, move |part| {
            Messenger::with(|messenger| {
                messenger.transmit(from, &Chunk { request, data: part.into() }, None)
            });
        });
    }

    encoded_by_serde!();
}

/// Answers a [`ChunkRequest`].
struct Chunk {
    request: usize,
    data: Payload,
}

impl ActiveMessage for Chunk {
    type Handler = Transfers;
    const IS_SYSTEM: bool = true;

    fn handle(self, transfers: &Transfers) {
        let Some((part, then)) = transfers.requested.borrow_mut().try_remove(self.request) else {
            return transfers.scheduler.fail("a chunk came that nothing has asked for");
        };
        if self.data.byte_len() != part.byte_len() {
            return transfers.scheduler.fail("a chunk came that is not as long as was asked");
        }
        match self.data.is_offered() {
            true => transfers.receive(self.data, part, then),
            false => copy_whole(&transfers.scheduler, self.data.into_source(), part, then),
        }
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&self.request);
        frame.reachable_payload(&self.data);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self { request: frame.value()?, data: frame.payload(BYTES)? })
    }
}
