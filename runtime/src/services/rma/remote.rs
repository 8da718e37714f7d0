//! One PE's accesses to segments that it cannot map, from their start to their completion.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use charmeuse_memory::{
    AtomicOp, AtomicWidth, Buffer, BufferExt, SendBuffer, SendBufferExt, Sink, Source,
};
use charmeuse_net::{Activity, OperationId, PeId, Transport};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::atlas::Name;
use super::reach::{Far, Reach};
use super::requests::{Bulk, Request, Requests};
use super::segment::Retire;
use crate::chare::ordering::tree_query::{QueryId, TreeQueries};
use crate::matching::Transfers;
use crate::message::{Messenger, Payload};
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::services::completion::defer;
use crate::services::freight::{self, BYTES};

/// The most puts and gets that the provider is given at once.
const MOST_IN_FLIGHT: usize = 256;
/// The most atomic operations in one letter.
const LONGEST_BATCH: usize = 512;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Target {
    pub(super) segment: Name,
    pub(super) at: usize,
}

/// What follows an access.
enum Sequel {
    Put(Box<dyn FnOnce()>),
    /// The sink is here while the owner is being asked for the data.
    Get(Option<Sink>, Box<dyn FnOnce(Sink)>),
    Update(Box<dyn FnOnce(u64)>),
}

/// What an access has come to.
pub(super) enum Answer {
    Put,
    Got(Sink),
    /// The data of a get, from the owner.
    Data(Payload),
    Updated(u64),
}

enum Data {
    Put(Source),
    Get(Sink),
}

/// A segment that this PE has accesses under way to.
#[derive(Default)]
struct InUse {
    accesses: usize,
    /// Its retirement waits for them.
    wave: Option<QueryId>,
}

part! {
/// The part of a PE that makes accesses to segments which it cannot map, and serves those of other PEs.
pub(crate) struct Accesses {
uses(pub(super) scheduler: Scheduler, pub(super) messenger: Messenger, pub(super) transfers: Transfers, pub(super) queries: TreeQueries, pub(super) segments: Reach);
    under_way: RefCell<Slab<(Name, Sequel)>>,
    in_use: RefCell<FxHashMap<Name, InUse>>,
    in_flight: Cell<usize>,
    queued: RefCell<VecDeque<(OperationId, Target, Data)>>,
    /// Atomic operations for each owner, which go when the running entry has returned.
    batches: RefCell<FxHashMap<PeId, Vec<Request>>>,
}
}

impl Accesses {
    fn begin(&self, segment: Name, sequel: Sequel) -> OperationId {
        self.in_use.borrow_mut().entry(segment).or_default().accesses += 1;
        OperationId(self.under_way.borrow_mut().insert((segment, sequel)) as u64)
    }

    pub(super) fn put(&self, target: Target, far: Far, source: Source, then: Box<dyn FnOnce()>) {
        if source.byte_len() == 0 {
            return defer(then);
        }
        let id = self.begin(target.segment, Sequel::Put(then));
        match far {
            Far::Network => self.launch(id, target, Data::Put(source)),
            // A copy, since the source must be free by the time that the owner answers.
            Far::Owner => self.messenger.send(
                target.segment.owner,
                Bulk::put(id, self.scheduler.me(), target, Payload::copy_of(BYTES, source.bytes())),
            ),
        }
    }

    pub(super) fn get(&self, target: Target, far: Far, sink: Sink, then: Box<dyn FnOnce(Sink)>) {
        match (far, sink.byte_len()) {
            (_, 0) => defer(move || then(sink)),
            (Far::Network, _) => {
                let id = self.begin(target.segment, Sequel::Get(None, then));
                self.launch(id, target, Data::Get(sink));
            }
            (Far::Owner, bytes) => {
                let id = self.begin(target.segment, Sequel::Get(Some(sink), then));
                self.messenger.send(
                    target.segment.owner,
                    Requests::Get { from: self.scheduler.me(), id, target, bytes },
                );
            }
        }
    }

    pub(super) fn update(
        &self,
        target: Target,
        width: AtomicWidth,
        update: AtomicOp,
        then: Box<dyn FnOnce(u64)>,
    ) {
        let (id, owner) = (self.begin(target.segment, Sequel::Update(then)), target.segment.owner);
        let mut batches = self.batches.borrow_mut();
        if batches.is_empty() {
            self.scheduler.enqueue(Self::task(Self::send_batches));
        }
        let batch = batches.entry(owner).or_default();
        batch.push(Request { id, target, width, update });
        if batch.len() == LONGEST_BATCH {
            self.messenger
                .send(owner, Requests::Update(self.scheduler.me(), std::mem::take(batch)));
        }
    }

    fn send_batches(&self) {
        for (owner, batch) in self.batches.take().into_iter().filter(|it| !it.1.is_empty()) {
            self.messenger.send(owner, Requests::Update(self.scheduler.me(), batch));
        }
    }

    fn launch(&self, id: OperationId, target: Target, data: Data) {
        if self.in_flight.get() == MOST_IN_FLIGHT {
            return self.queued.borrow_mut().push_back((id, target, data));
        }
        self.in_flight.update(|count| count + 1);
        let (segment, at) = (target.segment.id(), target.at);
        self.scheduler.with_transport(|Transport { endpoint, tables }| {
            let (table, endpoint) =
                (tables.segments.expect("a key comes from it"), &mut **endpoint);
            match data {
                Data::Put(source) => table.put(
                    endpoint,
                    segment,
                    at,
                    SendBuffer::from_source(source.in_own_memory()),
                    id,
                ),
                Data::Get(sink) => table.get(endpoint, segment, at, Buffer::from_sink(sink), id),
            }
        });
    }

    #[inline]
    pub(crate) fn on_progress(&self) -> Activity {
        let finished = |link: &mut Transport| {
            Ok(link.tables.segments.and_then(|it| it.finished(&mut *link.endpoint)))
        };
        let mut activity = Activity::Idle;
        while self.in_flight.get() > 0
            && let Some((id, sink)) = self.scheduler.with_transport(finished).flatten()
        {
            activity = Activity::Busy;
            self.in_flight.update(|count| count - 1);
            let next = self.queued.borrow_mut().pop_front();
            next.into_iter().for_each(|(id, target, data)| self.launch(id, target, data));
            self.finish(id, sink.map_or(Answer::Put, |buffer| Answer::Got(buffer.into_sink())));
        }
        activity
    }

    pub(super) fn finish(&self, id: OperationId, answer: Answer) {
        let stray = || self.scheduler.fail("an answer came for no access that was made");
        let Some((segment, sequel)) = self.under_way.borrow_mut().try_remove(id.0 as usize) else {
            return stray();
        };
        self.count_off(segment);
        match (sequel, answer) {
            (Sequel::Put(then), Answer::Put) => then(),
            (Sequel::Get(None, then), Answer::Got(sink)) => then(sink),
            (Sequel::Get(Some(sink), then), Answer::Data(data))
                if data.byte_len() == sink.byte_len() =>
            {
                freight::receive(&self.transfers, data, sink, then);
            }
            (Sequel::Update(then), Answer::Updated(before)) => then(before),
            _ => stray(),
        }
    }

    fn count_off(&self, segment: Name) {
        let wave = match self.in_use.borrow_mut().entry(segment) {
            Entry::Occupied(last) if last.get().accesses == 1 => last.remove().wave,
            others => return others.or_default().accesses -= 1,
        };
        wave.inspect(|&wave| self.detach_when_done(segment, wave));
    }

    /// Answers a segment's retirement, once this PE's accesses to it have completed.
    pub(super) fn detach_when_done(&self, segment: Name, wave: QueryId) {
        if let Some(in_use) = self.in_use.borrow_mut().get_mut(&segment) {
            in_use.wave = Some(wave);
            return;
        }
        self.scheduler.with_transport(|Transport { endpoint, tables }| {
            tables.segments.inspect(|table| table.detach(&mut **endpoint, segment.id()));
            Ok(())
        });
        self.queries.answer::<Retire>(wave, ());
    }

    /// Whether the provider has none. A census counts the others by their letters.
    pub(crate) fn are_settled(&self) -> bool {
        self.in_flight.get() == 0
    }
}
