//! [`RemoteAccesses`]: accesses to segments that a PE cannot map, from their start to their completion.
//!
//! Puts and gets go to the provider where it can make them. The segment's owner carries out the others, and all
//! atomic operations:
//!
//! ```text
//! requester --Update--> owner --Updated--> requester        a batch of atomic operations
//! requester --Get--> owner --DataMessage--> requester
//! requester --DataMessage--> owner --PutDone--> requester
//! ```

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use charmeuse_memory::{
    AtomicOp, AtomicWidth, Buffer, BufferExt, SendBuffer, SendBufferExt, SharedWords, Sink, Source,
    Task,
};
use charmeuse_net::{Activity, OperationId, PeId, Transport};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::key_cache::SegmentName;
use super::table::{RemoteRoute, SegmentTable};
use crate::matching::Transfers;
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, Messenger, Payload, encoded_by_serde,
};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::completion::defer;

/// The most puts and gets that the provider is given at once.
const MOST_IN_FLIGHT: usize = 256;
/// The most atomic operations in one message.
const LONGEST_BATCH: usize = 512;

/// The byte of a segment at which an access begins.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SegmentOffset {
    pub(super) segment: SegmentName,
    pub(super) at: usize,
}

/// What is called when an access has completed.
enum Continuation {
    Put(Box<dyn FnOnce()>),
    /// A get's sink is kept here while the owner is being asked for the data.
    Get(Option<Sink>, Box<dyn FnOnce(Sink)>),
    Update(Box<dyn FnOnce(u64)>),
}

/// What a completed access has brought.
enum AccessResult {
    Put,
    Got(Sink),
    /// The data of a get, from the owner.
    Data(Payload),
    Updated(u64),
}

/// A put or a get for the provider, with its buffer.
enum NetworkAccess {
    Put(Source),
    Get(Sink),
}

/// The accesses that this PE has under way to one segment.
#[derive(Default)]
struct InUse {
    accesses: usize,
    /// If the segment is being freed, what runs once they have completed.
    on_idle: Option<Task>,
}

part! {
    /// The part of a PE that makes accesses to segments which it cannot map, and serves those of other PEs.
    pub(crate) struct RemoteAccesses {
        uses(
            pub(super) scheduler: Scheduler, messenger: Messenger, transfers: Transfers,
            pub(super) segments: SegmentTable,
        );
        under_way: RefCell<Slab<(SegmentName, Continuation)>>,
        in_use: RefCell<FxHashMap<SegmentName, InUse>>,
        in_flight: Cell<usize>,
        queued: RefCell<VecDeque<(OperationId, SegmentOffset, NetworkAccess)>>,
        /// Atomic operations for each owner, which go when the running entry has returned.
        batches: RefCell<FxHashMap<PeId, Vec<AtomicRequest>>>,
    }
}

impl RemoteAccesses {
    fn begin(&self, segment: SegmentName, continuation: Continuation) -> OperationId {
        self.in_use.borrow_mut().entry(segment).or_default().accesses += 1;
        OperationId(self.under_way.borrow_mut().insert((segment, continuation)) as u64)
    }

    pub(super) fn put(
        &self,
        target: SegmentOffset,
        route: RemoteRoute,
        source: Source,
        then: Box<dyn FnOnce()>,
    ) {
        if source.byte_len() == 0 {
            return defer(then);
        }
        let id = self.begin(target.segment, Continuation::Put(then));
        match route {
            RemoteRoute::Network => self.launch(id, target, NetworkAccess::Put(source)),
            // The data is copied, since the source must be free by the time that the owner answers.
            RemoteRoute::Owner => self.messenger.send(
                target.segment.owner,
                DataMessage {
                    id,
                    put: Some((self.scheduler.me(), target)),
                    data: Payload::copy_of(BYTES, source.bytes()),
                },
            ),
        }
    }

    pub(super) fn get(
        &self,
        target: SegmentOffset,
        route: RemoteRoute,
        sink: Sink,
        then: Box<dyn FnOnce(Sink)>,
    ) {
        match (route, sink.byte_len()) {
            (_, 0) => defer(move || then(sink)),
            (RemoteRoute::Network, _) => {
                let id = self.begin(target.segment, Continuation::Get(None, then));
                self.launch(id, target, NetworkAccess::Get(sink));
            }
            (RemoteRoute::Owner, bytes) => {
                let id = self.begin(target.segment, Continuation::Get(Some(sink), then));
                self.messenger.send(
                    target.segment.owner,
                    AccessMessage::Get { from: self.scheduler.me(), id, target, bytes },
                );
            }
        }
    }

    pub(super) fn update(
        &self,
        target: SegmentOffset,
        width: AtomicWidth,
        update: AtomicOp,
        then: Box<dyn FnOnce(u64)>,
    ) {
        let (id, owner) =
            (self.begin(target.segment, Continuation::Update(then)), target.segment.owner);
        let mut batches = self.batches.borrow_mut();
        if batches.is_empty() {
            self.scheduler.enqueue(Self::task(Self::send_batches));
        }
        let batch = batches.entry(owner).or_default();
        batch.push(AtomicRequest { id, target, width, update });
        if batch.len() == LONGEST_BATCH {
            self.messenger
                .send(owner, AccessMessage::Update(self.scheduler.me(), std::mem::take(batch)));
        }
    }

    fn send_batches(&self) {
        for (owner, batch) in self.batches.take().into_iter().filter(|it| !it.1.is_empty()) {
            self.messenger.send(owner, AccessMessage::Update(self.scheduler.me(), batch));
        }
    }

    fn launch(&self, id: OperationId, target: SegmentOffset, data: NetworkAccess) {
        if self.in_flight.get() == MOST_IN_FLIGHT {
            return self.queued.borrow_mut().push_back((id, target, data));
        }
        self.in_flight.update(|count| count + 1);
        let (segment, at) = (target.segment.id(), target.at);
        self.scheduler.with_transport(|Transport { endpoint, tables }| {
            let (table, endpoint) =
                (tables.segments.expect("a key comes from it"), &mut **endpoint);
            match data {
                NetworkAccess::Put(source) => table.put(
                    endpoint,
                    segment,
                    at,
                    SendBuffer::from_source(source.in_own_memory()),
                    id,
                ),
                NetworkAccess::Get(sink) => {
                    table.get(endpoint, segment, at, Buffer::from_sink(sink), id)
                }
            }
        });
    }

    #[inline]
    pub(crate) fn on_progress(&self) -> Activity {
        let finished = |transport: &mut Transport| {
            Ok(transport.tables.segments.and_then(|it| it.finished(&mut *transport.endpoint)))
        };
        let mut activity = Activity::Idle;
        while self.in_flight.get() > 0
            && let Some((id, sink)) = self.scheduler.with_transport(finished).flatten()
        {
            activity = Activity::Busy;
            self.in_flight.update(|count| count - 1);
            let next = self.queued.borrow_mut().pop_front();
            next.into_iter().for_each(|(id, target, data)| self.launch(id, target, data));
            self.finish(
                id,
                sink.map_or(AccessResult::Put, |buffer| AccessResult::Got(buffer.into_sink())),
            );
        }
        activity
    }

    fn finish(&self, id: OperationId, answer: AccessResult) {
        let refuse_answer = || self.scheduler.fail("an answer came for no access that was made");
        let Some((segment, continuation)) = self.under_way.borrow_mut().try_remove(id.0 as usize)
        else {
            return refuse_answer();
        };
        self.count_off(segment);
        match (continuation, answer) {
            (Continuation::Put(then), AccessResult::Put) => then(),
            (Continuation::Get(None, then), AccessResult::Got(sink)) => then(sink),
            (Continuation::Get(Some(sink), then), AccessResult::Data(data))
                if data.byte_len() == sink.byte_len() =>
            {
                self.transfers.fill(data, sink, then);
            }
            (Continuation::Update(then), AccessResult::Updated(before)) => then(before),
            _ => refuse_answer(),
        }
    }

    fn count_off(&self, segment: SegmentName) {
        let on_idle = match self.in_use.borrow_mut().entry(segment) {
            Entry::Occupied(last) if last.get().accesses == 1 => last.remove().on_idle,
            others => return others.or_default().accesses -= 1,
        };
        on_idle.into_iter().for_each(|then| self.detach_when_done(segment, then));
    }

    /// Unmaps a segment that is being freed, and runs `then`, once this PE's accesses to it have completed.
    pub(super) fn detach_when_done(&self, segment: SegmentName, then: Task) {
        if let Some(in_use) = self.in_use.borrow_mut().get_mut(&segment) {
            in_use.on_idle = Some(then);
            return;
        }
        self.scheduler.with_transport(|Transport { endpoint, tables }| {
            tables.segments.inspect(|table| table.detach(&mut **endpoint, segment.id()));
            Ok(())
        });
        then.run();
    }

    /// Whether the provider has no access under way. A detection round counts the other accesses by their messages.
    pub(crate) fn are_settled(&self) -> bool {
        self.in_flight.get() == 0
    }
}

/// One atomic operation for a segment's owner to carry out.
#[derive(Serialize, Deserialize)]
pub(super) struct AtomicRequest {
    id: OperationId,
    target: SegmentOffset,
    width: AtomicWidth,
    update: AtomicOp,
}

/// The requests and answers that have no payload.
#[derive(Serialize, Deserialize)]
pub(super) enum AccessMessage {
    Update(PeId, Vec<AtomicRequest>),
    Updated(Vec<(OperationId, u64)>),
    Get { from: PeId, id: OperationId, target: SegmentOffset, bytes: usize },
    PutDone(OperationId),
}

/// The memory that an access names. The requester has checked the bounds, so only a forged pointer fails here.
fn memory(
    accesses: &RemoteAccesses,
    SegmentOffset { segment, at }: SegmentOffset,
    bytes: usize,
) -> Option<SharedWords> {
    let words = accesses.segments.own(segment).filter(|it| it.holds(at, bytes));
    if words.is_none() {
        accesses.scheduler.fail("an access came that is outside this PE's segments");
    }
    words
}

impl ActiveMessage for AccessMessage {
    type Handler = RemoteAccesses;

    fn handle(self, accesses: &RemoteAccesses) {
        match self {
            Self::Update(from, batch) => {
                let apply = |AtomicRequest { id, target, width, update }| {
                    Some((
                        id,
                        memory(accesses, target, width as usize)?.update(target.at, width, update),
                    ))
                };
                accesses
                    .messenger
                    .send(from, Self::Updated(batch.into_iter().map_while(apply).collect()));
            }
            Self::Updated(values) => {
                values
                    .into_iter()
                    .for_each(|(id, before)| accesses.finish(id, AccessResult::Updated(before)));
            }
            Self::Get { from, id, target, bytes } => {
                let Some(words) = memory(accesses, target, bytes) else { return };
                let mut copy = Sink::scratch(BYTES, bytes);
                words.read(target.at, copy.bytes_mut());
                accesses
                    .messenger
                    .send(from, DataMessage { id, put: None, data: Source::from(copy).into() });
            }
            Self::PutDone(id) => accesses.finish(id, AccessResult::Put),
        }
    }

    encoded_by_serde!();
}

/// The active message that carries the data of a put, or the answer to a get.
pub(super) struct DataMessage {
    id: OperationId,
    /// For a put, its requester and its target.
    put: Option<(PeId, SegmentOffset)>,
    data: Payload,
}

impl ActiveMessage for DataMessage {
    type Handler = RemoteAccesses;

    fn handle(self, accesses: &RemoteAccesses) {
        let Self { id, put, data } = self;
        let Some((from, target)) = put else {
            return accesses.finish(id, AccessResult::Data(data));
        };
        let Some(words) = memory(accesses, target, data.byte_len()) else { return };
        accesses.transfers.stage(data, BYTES, move |data| {
            words.write(target.at, data.bytes());
            RemoteAccesses::with(|accesses| {
                accesses.messenger.send(from, AccessMessage::PutDone(id))
            });
        });
    }

    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.value(&(self.id, self.put));
        frame.buffered_payload(&self.data);
    }

    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        let (id, put) = frame.value()?;
        Ok(Self { id, put, data: frame.payload(BYTES)? })
    }
}
