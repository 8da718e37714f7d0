//! The ranks on one PE, and the active messages between ranks, which meet their receives in [`Envelopes`].
//!
//! Active messages overtake each other, so each carries its sequence number among those from its sender to its
//! receiver. The counts end with their chare, so an element that is inserted again is out of step with the
//! ranks that knew the first. That fails the job.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::message::{CollectiveLabel, TypedPayload, WorldRank, is_world};
use super::receive::PostedReceive;
use crate::chare::address::ids::CollectionId;
use crate::chare::location::Locations;
use crate::chare::object::directory::{Directory, HomeError};
use crate::chare::object::record::{ChareRecord, PinGuard, PinningResource};
use crate::chare::ordering::creations::Creations;
use crate::chare::waiting::executor::Executor;
use crate::matching::Transfers;
use crate::matching::envelope::{Envelope, Envelopes, Pattern};
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, Messenger, Payload, decode_and_handle,
};
use crate::protocol::location::Route;
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site, part};
use crate::services::completion::running_site;
use crate::services::sequence::{ReorderBuffer, SequenceNumber};
use crate::services::two_sided;
use crate::services::wait::{ServiceWait, Waiter};

/// The header of a [`RankMessage`]. With one word of data, it fills the one cache line of a queue's slot.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct RankHeader {
    envelope: Envelope,
    collection: CollectionId,
    to: WorldRank,
    from: WorldRank,
    sequence_number: SequenceNumber,
    /// As [`TypedPayload::element`].
    element: u32,
}

const OUT_OF_TURN: &str =
    "a message is out of turn, as when a rank is destroyed and inserted again";

/// Completes a probe. It is given a message's envelope, and its length in bytes.
type Probe = Box<dyn FnOnce(Envelope, usize)>;

/// The state of one chare as a rank, which all its communicators share.
pub(super) struct Rank {
    pub(super) me: WorldRank,
    collection: CollectionId,
    _pin: PinGuard,
    /// The entry that last asked for this rank's world, for reports.
    site: Cell<Site>,
    /// How many collectives this rank has begun on its world.
    pub(super) collectives: Rc<Cell<u32>>,
    pub(super) splits: Cell<u32>,
    state: RefCell<RankState>,
}

/// The sequence numbers of a rank, and the messages, receives and probes that wait in it.
#[derive(Default)]
struct RankState {
    /// For each rank that this one has sent to, its home and the sequence number of the next message.
    outgoing: FxHashMap<WorldRank, (PeId, SequenceNumber)>,
    incoming: FxHashMap<WorldRank, ReorderBuffer<(Envelope, TypedPayload)>>,
    table: Envelopes<(&'static MethodInfo, PostedReceive), TypedPayload>,
    probes: Vec<(Pattern, Site, Probe)>,
}

impl Rank {
    /// The home of rank `to`, and the sequence number of the next message to it.
    #[inline]
    pub(super) fn address(&self, ranks: &Ranks, to: WorldRank) -> (PeId, SequenceNumber) {
        let mut state = self.state.borrow_mut();
        let (host, sequence_number) = state.outgoing.entry(to).or_insert_with(|| {
            let home = ranks.directory.home(to.element_id(self.collection));
            (
                home.unwrap_or_else(|cause| panic!("rank {} cannot be reached: {cause}", to.0)),
                SequenceNumber::default(),
            )
        });
        (*host, sequence_number.take())
    }

    /// Sends to an [`address`](Self::address). Every address must be used, or the receiver waits for its
    /// number.
    #[inline(always)]
    pub(super) fn send(
        &self,
        ranks: &Ranks,
        to: WorldRank,
        (host, sequence_number): (PeId, SequenceNumber),
        envelope: Envelope,
        data: TypedPayload,
    ) {
        let TypedPayload { element, payload } = data;
        let header = RankHeader {
            envelope,
            collection: self.collection,
            to,
            from: self.me,
            sequence_number,
            element,
        };
        // A word goes by itself, since that fits one cache line with the header, and a `Payload` does not.
        if ranks.scheduler.moves_to(host)
            && payload.source().is_none()
            && let Ok(word) = <[u8; 8]>::try_from(payload.bytes())
        {
            return ranks
                .scheduler
                .run_on(host, move || RankMessage::handle_borrowed(&header, &word));
        }
        ranks.messenger.send(host, RankMessage { header, payload });
    }

    #[inline]
    fn site(&self) -> Site {
        running_site().unwrap_or(self.site.get())
    }

    /// Posts `receive`, which may meet its message at once.
    #[inline(always)]
    pub(super) fn receive(&self, ranks: &Ranks, pattern: Pattern, receive: PostedReceive) {
        let met = self.state.borrow_mut().table.add_receive(pattern, (self.site().method, receive));
        if let Some(((_, receive), envelope, data)) = met {
            receive.take(&ranks.transfers, envelope, data);
        }
    }

    pub(super) fn peek(&self, pattern: Pattern) -> Option<(Envelope, usize)> {
        self.state
            .borrow()
            .table
            .probe(pattern)
            .map(|(envelope, it)| (envelope, it.payload.byte_len()))
    }

    /// Calls `probe` once a message that fits is waiting.
    pub(super) fn probe(&self, pattern: Pattern, probe: Probe) {
        match self.peek(pattern) {
            Some((envelope, bytes)) => probe(envelope, bytes),
            None => self.state.borrow_mut().probes.push((pattern, self.site(), probe)),
        }
    }

    /// Takes a message whose bytes are borrowed. If it is in order and has its receive, as is usual, no payload
    /// is made.
    #[inline(always)]
    fn arrive_borrowed(&self, ranks: &Ranks, header: &RankHeader, bytes: &[u8]) {
        let (mut state, envelope) = (self.state.borrow_mut(), header.envelope);
        let is_due = state
            .incoming
            .get_mut(&header.from)
            .is_some_and(|reorder| reorder.skip(header.sequence_number));
        let receive = if is_due { state.table.take_receive(envelope) } else { None };
        drop(state);
        let payload = || Payload::copy_of(BYTES, bytes);
        match receive {
            Some((_, receive)) => receive.copy(&ranks.transfers, envelope, header.element, bytes),
            None if is_due => self.admit(
                ranks,
                envelope,
                TypedPayload { element: header.element, payload: payload() },
            ),
            None => self.arrive(ranks, RankMessage { header: *header, payload: payload() }),
        }
    }

    #[inline(never)]
    fn arrive(&self, ranks: &Ranks, RankMessage { header, payload }: RankMessage) {
        let RankHeader { envelope, from, sequence_number, element, .. } = header;
        let (mut state, data) = (self.state.borrow_mut(), TypedPayload { element, payload });
        let reorder = state.incoming.entry(from).or_default();
        if reorder.is_past(sequence_number) {
            let cause = format!("{OUT_OF_TURN}: {}", describe_message(envelope, &data));
            return ranks.scheduler.fail_at(self.site.get(), cause);
        }
        let (due, has_more) =
            (reorder.admit(sequence_number, (envelope, data)), reorder.any_early());
        drop(state);
        let Some((envelope, data)) = due else { return };
        self.admit(ranks, envelope, data);
        let next = || self.state.borrow_mut().incoming.get_mut(&from)?.next();
        while has_more && let Some((envelope, data)) = next() {
            self.admit(ranks, envelope, data);
        }
    }

    #[inline(never)]
    fn admit(&self, ranks: &Ranks, envelope: Envelope, data: TypedPayload) {
        let (mut state, bytes) = (self.state.borrow_mut(), data.payload.byte_len());
        if let Some((_, receive)) = state.table.take_receive(envelope) {
            drop(state);
            return receive.take(&ranks.transfers, envelope, data);
        }
        state.table.keep(envelope, data);
        let probes = Vec::from_iter(state.probes.extract_if(.., |probe| probe.0.fits(envelope)));
        drop(state);
        probes.into_iter().for_each(|(_, _, probe)| probe(envelope, bytes));
    }

    fn waits(&self) -> Vec<ServiceWait> {
        let state = self.state.borrow();
        let receives = state.table.receives().map(|(pattern, (method, receive))| {
            let predicate = match receive.label() {
                Some(_) => "a collective waits for another rank",
                None => "a receive waits for a message",
            };
            (Site { method, ..self.site.get() }, predicate, describe(pattern, receive.label()))
        });
        let probes = state
            .probes
            .iter()
            .map(|it| (it.1, "a probe waits for a message", describe(it.0, None)));
        let receivers = receives.chain(probes).map(|(site, predicate, detail)| ServiceWait {
            site,
            waiter: Waiter::Receiver,
            predicate,
            detail,
        });
        let begun =
            FxHashSet::from_iter(state.table.receives().map(|(it, _)| (it.context, it.tag)));
        let messages = state.table.messages().filter_map(|(envelope, data)| {
            let predicate = match CollectiveLabel::of(envelope.context, data) {
                Some(_) if begun.contains(&(envelope.context, Some(envelope.tag))) => return None,
                Some(_) => "another rank is in a collective that this one is not",
                None => two_sided::waiting_message(data.payload.byte_len()),
            };
            let detail = describe_message(envelope, data);
            Some(ServiceWait { site: self.site.get(), waiter: Waiter::Message, predicate, detail })
        });
        let early =
            state.incoming.values().flat_map(ReorderBuffer::early).map(|(envelope, data)| {
                ServiceWait {
                    site: self.site.get(),
                    waiter: Waiter::Message,
                    predicate: OUT_OF_TURN,
                    detail: describe_message(*envelope, data),
                }
            });
        receivers.chain(messages).chain(early).collect()
    }

    /// What this rank's waiting messages mean for quiescence, if nothing more is on its way.
    fn unmatched(&self) -> Unmatched {
        let state = self.state.borrow();
        if state.incoming.values().any(ReorderBuffer::any_early) {
            Unmatched::Undeliverable
        } else if state.table.messages().next().is_some() {
            Unmatched::Waiting
        } else {
            Unmatched::None
        }
    }
}

fn describe_message(envelope: Envelope, data: &TypedPayload) -> String {
    describe(envelope.into(), CollectiveLabel::of(envelope.context, data))
}

fn describe(pattern: Pattern, collective: Option<CollectiveLabel>) -> String {
    let source = pattern.source.map_or("any rank".into(), |source| format!("rank {source}"));
    let split = if is_world(pattern.context) { "" } else { " of a split" };
    match (collective.map(CollectiveLabel::name), pattern.tag) {
        (Some(collective), _) => format!("in {collective} with {source}{split}"),
        (None, Some(tag)) => format!("from {source}{split} with tag {tag}"),
        (None, None) => format!("from {source}{split} with any tag"),
    }
}

static BEING_A_RANK: PinningResource = PinningResource {
    reason: "it is a rank",
    release: |chare| Ranks::with(|it| it.on_leave(chare)),
};

part! {
    /// The part of a PE that has its ranks. A chare becomes one when it first asks for its world, or is sent a message.
    pub(crate) struct Ranks {
        uses(
            pub(super) scheduler: Scheduler, pub(super) messenger: Messenger, transfers: Transfers,
            directory: Directory, creations: Creations, locations: Locations, executor: Executor,
        );
        all: RefCell<FxHashMap<(CollectionId, WorldRank), Rc<Rank>>>,
    }
}

impl Ranks {
    #[inline(always)]
    fn get(&self, header: &RankHeader) -> Option<Rc<Rank>> {
        self.all.borrow().get(&(header.collection, header.to)).cloned()
    }

    pub(super) fn of(&self, record: &ChareRecord) -> Rc<Rank> {
        let me = WorldRank(record.id.index.low as u32);

        let new = || Rank {
            me,
            collection: record.id.collection,
            _pin: record.pin(&BEING_A_RANK),
            site: Cell::new(record.site()),
            collectives: Rc::default(),
            splits: Cell::new(0),
            state: RefCell::default(),
        };
        let rank = self
            .all
            .borrow_mut()
            .entry((record.id.collection, me))
            .or_insert_with(|| new().into())
            .clone();
        rank.site.set(record.site());
        rank
    }

    fn on_leave(&self, record: &ChareRecord) {
        let Ok(index) = record.id.index.bits().try_into() else { return };
        let Some(rank) = self.all.borrow_mut().remove(&(record.id.collection, WorldRank(index)))
        else {
            return;
        };
        if rank.unmatched() != Unmatched::None {
            self.scheduler.fail_at(
                record.site(),
                "the rank was destroyed with a message that it has not received",
            );
        }
        rank.state.take();
    }

    pub(crate) fn unmatched(&self) -> Unmatched {
        self.all.borrow().values().map(|rank| rank.unmatched()).max().unwrap_or_default()
    }

    pub(crate) fn waits(&self) -> Vec<ServiceWait> {
        self.all.borrow().values().flat_map(|rank| rank.waits()).collect()
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.all.take().into_values().for_each(|rank| drop(rank.state.take()));
    }
}

/// The active message that carries one send between ranks.
pub(super) struct RankMessage {
    header: RankHeader,
    payload: Payload,
}

impl RankMessage {
    #[inline(never)]
    fn handle_borrowed(header: &RankHeader, bytes: &[u8]) {
        Ranks::with(|ranks| match ranks.get(header) {
            Some(rank) => ranks.executor.promptly(|| rank.arrive_borrowed(ranks, header, bytes)),
            None => Self { header: *header, payload: Payload::copy_of(BYTES, bytes) }.route(ranks),
        });
    }

    /// Deals with the first message for a rank, and with one whose rank is not here.
    #[cold]
    fn route(self, ranks: &Ranks) {
        let RankHeader { collection, to, from, .. } = self.header;
        let element_id = to.element_id(collection);
        if let Some(chare) = ranks.directory.find(element_id) {
            return ranks.of(chare.record()).arrive(ranks, self);
        }
        let undeliverable = |cause: HomeError| {
            ranks.scheduler.fail(format!(
                "a message from rank {} cannot reach rank {}: {cause}",
                from.0, to.0
            ));
        };
        if !ranks.creations.is_open_for(collection) {
            return ranks.creations.wait_until_open(collection, Task::new(self.into_work()));
        }
        match ranks.locations.route(element_id) {
            Err(cause) => undeliverable(cause),
            Ok(Route::Forward(host)) => {
                let Self { header, payload } = self;
                ranks.transfers.stage_bytes(payload, move |payload| {
                    Ranks::with(|ranks| ranks.messenger.send(host, Self { header, payload }))
                });
            }
            Ok(Route::Expected | Route::Vacant) => {
                ranks.locations.hold(element_id, Some(&RANK), Task::new(self.into_work()))
            }
        }
    }
}

/// How a stall report names a rank that does not exist.
static RANK: MethodInfo = MethodInfo {
    chare: "rank",
    name: "recv",
    declared: "charmeuse::ranks",
    index: |index| format!(" {}", index.low),
    views: &[],
    posts: &[],
};

impl ActiveMessage for RankMessage {
    type Handler = Ranks;

    fn handle(self, ranks: &Ranks) {
        match ranks.get(&self.header) {
            Some(rank) => ranks.executor.promptly(|| rank.arrive(ranks, self)),
            None => self.route(ranks),
        }
    }

    fn receive(frame: Decoder<'_>) -> DecodeResult<()> {
        let Some((header, bytes)) = frame.borrow_prompt() else {
            return decode_and_handle::<Self>(frame);
        };
        Self::handle_borrowed(&header, bytes);
        Ok(())
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.header);
        frame.buffered_payload(&self.payload);
    }

    #[inline]
    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self { header: frame.plain()?, payload: frame.payload(BYTES)? })
    }
}
