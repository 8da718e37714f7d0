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
use charmeuse_net::{Activity, OperationId, PeId};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::key_cache::{SegmentName, SegmentOffset};
use super::table::SegmentTable;
use crate::matching::Transfers;
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, Messenger, Payload, encoded_by_serde,
};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::completion::defer;
use crate::trim::Trim;

/// The most puts and gets that the provider is given at once.
const MOST_IN_FLIGHT: usize = 256;
/// The most atomic operations in one message.
const LONGEST_BATCH: usize = 512;

/// What is called when an access has completed.
enum OnAccessed {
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
    Get(Buffer<u8>),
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
        under_way: RefCell<Slab<(SegmentName, OnAccessed)>>,
        in_use: RefCell<FxHashMap<SegmentName, InUse>>,
        in_flight: Cell<usize>,
        queued: RefCell<VecDeque<(OperationId, SegmentOffset, NetworkAccess)>>,
        /// Atomic operations for each owner, which go when the running entry has returned.
        batches: RefCell<FxHashMap<PeId, Vec<AtomicRequest>>>,
    }
}

impl RemoteAccesses {
    fn begin(&self, segment: SegmentName, then: OnAccessed) -> OperationId {
        self.in_use.borrow_mut().entry(segment).or_default().accesses += 1;
        OperationId(self.under_way.borrow_mut().insert((segment, then)) as u64)
    }

    pub(super) fn put(&self, target: SegmentOffset, source: Source, then: Box<dyn FnOnce()>) {
        if source.byte_len() == 0 {
            return defer(then);
        }
        let id = self.begin(target.segment, OnAccessed::Put(then));
        if self.segments.is_on_network(target.segment) {
            return self.launch(id, target, NetworkAccess::Put(source));
        }
        // The data is copied, since the source must be free by the time that the owner answers.
        let data = Payload::copy_of(BYTES, source.bytes());
        let put = Some((self.scheduler.me(), target));
        self.messenger.send(target.segment.owner, DataMessage { id, put, data });
    }

    pub(super) fn get(&self, target: SegmentOffset, sink: Sink, then: Box<dyn FnOnce(Sink)>) {
        let (from, bytes) = (self.scheduler.me(), sink.byte_len());
        if bytes == 0 {
            return defer(move || then(sink));
        }
        if self.segments.is_on_network(target.segment) {
            let id = self.begin(target.segment, OnAccessed::Get(None, then));
            return self.launch(id, target, NetworkAccess::Get(Buffer::from_sink(sink)));
        }
        let id = self.begin(target.segment, OnAccessed::Get(Some(sink), then));
        self.messenger.send(target.segment.owner, AccessMessage::Get { from, id, target, bytes });
    }

    pub(super) fn update(
        &self,
        target: SegmentOffset,
        width: AtomicWidth,
        update: AtomicOp,
        then: Box<dyn FnOnce(u64)>,
    ) {
        let id = self.begin(target.segment, OnAccessed::Update(then));
        let (mut batches, owner) = (self.batches.borrow_mut(), target.segment.owner);
        if batches.is_empty() {
            self.scheduler.enqueue(Self::task(|it| {
                it.batches.take().into_iter().for_each(|batch| it.send_batch(batch))
            }));
        }
        let batch = batches.entry(owner).or_default();
        batch.push(AtomicRequest { id, target, width, update });
        if batch.len() == LONGEST_BATCH {
            self.send_batch((owner, std::mem::take(batch)));
        }
    }

    fn send_batch(&self, (owner, batch): (PeId, Vec<AtomicRequest>)) {
        if !batch.is_empty() {
            self.messenger.send(owner, AccessMessage::Update(self.scheduler.me(), batch));
        }
    }

    fn launch(&self, id: OperationId, target: SegmentOffset, data: NetworkAccess) {
        if self.in_flight.get() == MOST_IN_FLIGHT {
            return self.queued.borrow_mut().push_back((id, target, data));
        }
        self.in_flight.update(|count| count + 1);
        let (segment, at) = (target.segment.id(), target.at);
        self.segments.with_provider(|table, endpoint| match data {
            NetworkAccess::Put(source) => {
                // A source in another process's heap is copied only here, so that queued puts take no memory.
                let source = source.in_own_memory();
                source.register();
                table.put(endpoint, segment, at, SendBuffer::from_source(source), id)
            }
            NetworkAccess::Get(sink) => {
                sink.sink().register();
                table.get(endpoint, segment, at, sink, id)
            }
        });
    }

    /// Completes the accesses that the provider has finished.
    #[inline]
    pub(crate) fn on_progress(&self) -> Activity {
        let finished =
            || self.segments.with_provider(|table, endpoint| Ok(table.finished(endpoint)));
        let mut activity = Activity::Idle;
        while self.in_flight.get() > 0
            && let Some((id, got)) = finished().flatten()
        {
            activity = Activity::Busy;
            self.in_flight.update(|count| count - 1);
            let next = self.queued.borrow_mut().pop_front();
            next.into_iter().for_each(|(id, target, data)| self.launch(id, target, data));
            self.finish(id, got.map_or(AccessResult::Put, |it| AccessResult::Got(it.into_sink())));
        }
        activity
    }

    fn finish(&self, id: OperationId, answer: AccessResult) {
        let refuse_answer = || self.scheduler.fail("an answer came for no access that was made");
        let Some((segment, then)) = self.under_way.borrow_mut().try_remove(id.0 as usize) else {
            return refuse_answer();
        };
        self.count_off(segment);
        match (then, answer) {
            (OnAccessed::Put(then), AccessResult::Put) => then(),
            (OnAccessed::Get(None, then), AccessResult::Got(sink)) => then(sink),
            (OnAccessed::Get(Some(sink), then), AccessResult::Data(data))
                if data.byte_len() == sink.byte_len() =>
            {
                self.transfers.fill(data, sink, then);
            }
            (OnAccessed::Update(then), AccessResult::Updated(before)) => then(before),
            _ => refuse_answer(),
        }
    }

    fn count_off(&self, segment: SegmentName) {
        let on_idle = match self.in_use.borrow_mut().entry(segment) {
            Entry::Occupied(last) if last.get().accesses == 1 => last.remove().on_idle,
            others => return others.or_default().accesses -= 1,
        };
        self.under_way.borrow_mut().trim();
        self.queued.borrow_mut().trim();
        self.in_use.borrow_mut().trim();
        on_idle.into_iter().for_each(|then| self.detach_when_done(segment, then));
    }

    /// Unmaps a segment that is being freed, and runs `then`, once this PE's accesses to it have completed.
    pub(super) fn detach_when_done(&self, segment: SegmentName, then: Task) {
        if let Some(in_use) = self.in_use.borrow_mut().get_mut(&segment) {
            in_use.on_idle = Some(then);
            return;
        }
        self.segments.scheduler.with_transport(|transport| {
            transport.detach(segment.id());
            Ok(())
        });
        then.run();
    }

    /// The memory that another PE's access names. That PE has checked the bounds, so only a forged pointer fails here.
    fn memory(&self, target: SegmentOffset, bytes: usize) -> Option<SharedWords> {
        let words = self.segments.own(target.segment).filter(|it| it.holds(target.at, bytes));
        if words.is_none() {
            self.scheduler.fail("an access came that is outside this PE's segments");
        }
        words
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

impl ActiveMessage for AccessMessage {
    type Handler = RemoteAccesses;

    fn handle(self, accesses: &RemoteAccesses) {
        match self {
            Self::Update(from, batch) => {
                let apply = |AtomicRequest { id, target, width, update }| {
                    let words = accesses.memory(target, width as usize)?;
                    Some((id, words.update(target.at, width, update)))
                };
                let values = batch.into_iter().map_while(apply).collect();
                accesses.messenger.send(from, Self::Updated(values));
            }
            Self::Updated(values) => {
                for (id, before) in values {
                    accesses.finish(id, AccessResult::Updated(before));
                }
            }
            Self::Get { from, id, target, bytes } => {
                let Some(words) = accesses.memory(target, bytes) else { return };
                let mut copy = Sink::scratch(BYTES, bytes);
                words.read(target.at, copy.bytes_mut());
                let data = Source::from(copy).into();
                accesses.messenger.send(from, DataMessage { id, put: None, data });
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
        let Some(words) = accesses.memory(target, data.byte_len()) else { return };
        accesses.transfers.stage(data, BYTES, move |data| {
            words.write(target.at, data.bytes());
            Messenger::with(|it| it.send(from, AccessMessage::PutDone(id)));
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
