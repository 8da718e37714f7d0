//! One rank's messages and receives, and the letters between ranks.
//!
//! Letters overtake each other, so each carries its turn among those from its sender to its receiver.
//! The counts end with their chare, so an element that is inserted again is out of turn with the ranks
//! that knew the first. That fails the job.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::receive::Receive;
use super::round::{self, Label};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::location::Locations;
use crate::chare::object::directory::{Directory, HomeError};
use crate::chare::object::record::{ChareRecord, PinGuard, PinningResource};
use crate::chare::ordering::creations::Creations;
use crate::chare::waiting::executor::Executor;
use crate::matching::Transfers;
use crate::matching::envelope::{Envelope, Envelopes, Pattern};
use crate::message::{
    ActiveMessage, DecodeResult, Decoder, Encoder, Messenger, Payload, decode_and_handle,
};
use crate::protocol::location::Route;
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, Site, part};
use crate::services::completion::running_site;
use crate::services::freight::{self, BYTES};
use crate::services::turns::{Turn, Turns};
use crate::services::wait::{ServiceWait, Waiter};

/// A rank's index in its collection, whatever its number in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[derive(serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub(super) struct WorldRank(pub(super) u32);

impl WorldRank {
    #[inline]
    fn key(self, collection: CollectionId) -> ChareId {
        ChareId { collection, index: u64::from(self.0).into() }
    }
}

/// With a payload of a word, this fills the one cache line of a lane's slot.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    envelope: Envelope,
    collection: CollectionId,
    to: WorldRank,
    from: WorldRank,
    turn: Turn,
    /// As [`Data::element`].
    element: u32,
}

pub(super) struct Data {
    /// The [short hash](TypeHash::short) of what it holds, or
    /// a collective's [`Label`].
    pub(super) element: u32,
    pub(super) payload: Payload,
}

const OUT_OF_TURN: &str =
    "a message is out of turn, as when a rank is destroyed and inserted again";

/// Is told the envelope and the length in bytes.
type Probe = Box<dyn FnOnce(Envelope, usize)>;

pub(super) struct Rank {
    pub(super) me: WorldRank,
    collection: CollectionId,
    _pin: PinGuard,
    /// The entry that has last asked for its world.
    site: Cell<Site>,
    /// How many collectives its world has begun.
    pub(super) collectives: Rc<Cell<u32>>,
    pub(super) splits: Cell<u32>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// Where to send each rank's letters, and the turn of the next.
    outgoing: FxHashMap<WorldRank, (PeId, Turn)>,
    incoming: FxHashMap<WorldRank, Turns<(Envelope, Data)>>,
    table: Envelopes<(&'static MethodInfo, Receive), Data>,
    probes: Vec<(Pattern, Site, Probe)>,
}

impl Rank {
    /// The PE that `to`'s letters go to, and the turn of the next.
    #[inline]
    pub(super) fn address(&self, ranks: &Ranks, to: WorldRank) -> (PeId, Turn) {
        let mut state = self.state.borrow_mut();
        let (host, turn) = state.outgoing.entry(to).or_insert_with(|| {
            let home = ranks.directory.home(to.key(self.collection));
            (
                home.unwrap_or_else(|cause| panic!("rank {} cannot be reached: {cause}", to.0)),
                Turn::default(),
            )
        });
        (*host, turn.take())
    }

    /// Sends to an [`address`](Self::address), each of which must be used.
    #[inline(always)]
    pub(super) fn send(
        &self,
        ranks: &Ranks,
        to: WorldRank,
        (host, turn): (PeId, Turn),
        envelope: Envelope,
        data: Data,
    ) {
        let Data { element, payload } = data;
        let header =
            Header { envelope, collection: self.collection, to, from: self.me, turn, element };
        // A word fits one cache line with its header, which a payload does not.
        if ranks.scheduler.moves_to(host)
            && payload.source().is_none()
            && let Ok(word) = <[u8; 8]>::try_from(payload.bytes())
        {
            return ranks.scheduler.run_on(host, move || Message::open_borrowed(&header, &word));
        }
        ranks.messenger.send(host, Message { header, payload });
    }

    #[inline]
    fn site(&self) -> Site {
        running_site().unwrap_or(self.site.get())
    }

    /// Posts `receive`, which may meet its message at once.
    #[inline(always)]
    pub(super) fn receive(&self, ranks: &Ranks, pattern: Pattern, receive: Receive) {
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

    /// The usual case, in which the message is in turn and has its receive, makes no payload.
    #[inline(always)]
    fn arrive_borrowed(&self, ranks: &Ranks, header: &Header, bytes: &[u8]) {
        let (mut state, envelope) = (self.state.borrow_mut(), header.envelope);
        let is_due =
            state.incoming.get_mut(&header.from).is_some_and(|turns| turns.skip(header.turn));
        let receive = if is_due { state.table.take_receive(envelope) } else { None };
        drop(state);
        let payload = || Payload::copy_of(BYTES, bytes);
        match receive {
            Some((_, receive)) => receive.copy(&ranks.transfers, envelope, header.element, bytes),
            None if is_due => {
                self.admit(ranks, envelope, Data { element: header.element, payload: payload() })
            }
            None => self.arrive(ranks, Message { header: *header, payload: payload() }),
        }
    }

    #[inline(never)]
    fn arrive(&self, ranks: &Ranks, Message { header, payload }: Message) {
        let Header { envelope, from, turn, element, .. } = header;
        let (mut state, data) = (self.state.borrow_mut(), Data { element, payload });
        let turns = state.incoming.entry(from).or_default();
        if turns.is_past(turn) {
            let cause = format!("{OUT_OF_TURN}: {}", describe_message(envelope, &data));
            return ranks.scheduler.fail_at(self.site.get(), cause);
        }
        let (due, has_more) = (turns.admit(turn, (envelope, data)), turns.any_early());
        drop(state);
        let Some((envelope, data)) = due else { return };
        self.admit(ranks, envelope, data);
        let next = || self.state.borrow_mut().incoming.get_mut(&from)?.next();
        while has_more && let Some((envelope, data)) = next() {
            self.admit(ranks, envelope, data);
        }
    }

    #[inline(never)]
    fn admit(&self, ranks: &Ranks, envelope: Envelope, data: Data) {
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
            let predicate = match Label::of(envelope.context, data) {
                Some(_) if begun.contains(&(envelope.context, Some(envelope.tag))) => return None,
                Some(_) => "another rank is in a collective that this one is not",
                None => freight::waiting_message(data.payload.byte_len()),
            };
            let detail = describe_message(envelope, data);
            Some(ServiceWait { site: self.site.get(), waiter: Waiter::Message, predicate, detail })
        });
        let early =
            state.incoming.values().flat_map(Turns::early).map(|(envelope, data)| ServiceWait {
                site: self.site.get(),
                waiter: Waiter::Message,
                predicate: OUT_OF_TURN,
                detail: describe_message(*envelope, data),
            });
        receivers.chain(messages).chain(early).collect()
    }

    /// What its messages amount to, if nothing more is on its way.
    fn unmatched(&self) -> Unmatched {
        let state = self.state.borrow();
        if state.incoming.values().any(Turns::any_early) {
            Unmatched::Undeliverable
        } else if state.table.messages().next().is_some() {
            Unmatched::Waiting
        } else {
            Unmatched::None
        }
    }
}

fn describe_message(envelope: Envelope, data: &Data) -> String {
    describe(envelope.into(), Label::of(envelope.context, data))
}

fn describe(pattern: Pattern, collective: Option<Label>) -> String {
    let source = pattern.source.map_or("any rank".into(), |source| format!("rank {source}"));
    let group = if round::is_world(pattern.context) { "" } else { " of a split" };
    match (collective.map(Label::name), pattern.tag) {
        (Some(collective), _) => format!("in {collective} with {source}{group}"),
        (None, Some(tag)) => format!("from {source}{group} with tag {tag}"),
        (None, None) => format!("from {source}{group} with any tag"),
    }
}

static BEING_A_RANK: PinningResource = PinningResource {
    reason: "it is a rank",
    release: |chare| Ranks::with(|it| it.on_leave(chare)),
};

part! {
/// The part of a PE that has its ranks. A chare becomes one when it first asks for its world, or is sent a message.
pub(crate) struct Ranks {
uses(pub(super) scheduler: Scheduler, pub(super) messenger: Messenger, transfers: Transfers, directory: Directory, creations: Creations, locations: Locations, executor: Executor);
all: RefCell<FxHashMap<(CollectionId, WorldRank), Rc<Rank>>>,
}
}

impl Ranks {
    #[inline(always)]
    fn get(&self, header: &Header) -> Option<Rc<Rank>> {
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

pub(super) struct Message {
    header: Header,
    payload: Payload,
}

impl Message {
    #[inline(never)]
    fn open_borrowed(header: &Header, bytes: &[u8]) {
        Ranks::with(|ranks| match ranks.get(header) {
            Some(rank) => ranks.executor.promptly(|| rank.arrive_borrowed(ranks, header, bytes)),
            None => Self { header: *header, payload: Payload::copy_of(BYTES, bytes) }.seek(ranks),
        });
    }

    /// Deals with the first message for a rank, and with one whose rank is not here.
    #[cold]
    fn seek(self, ranks: &Ranks) {
        let Header { collection, to, from, .. } = self.header;
        let key = to.key(collection);
        if let Some(chare) = ranks.directory.find(key) {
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
        match ranks.locations.route(key) {
            Err(cause) => undeliverable(cause),
            Ok(Route::Forward(host)) => {
                let Self { header, payload } = self;
                freight::stage(&ranks.transfers, payload, move |payload| {
                    Ranks::with(|ranks| ranks.messenger.send(host, Self { header, payload }))
                });
            }
            Ok(Route::Expected | Route::Vacant) => {
                ranks.locations.hold(key, Some(&RANK), Task::new(self.into_work()))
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

impl ActiveMessage for Message {
    type Handler = Ranks;

    fn handle(self, ranks: &Ranks) {
        match ranks.get(&self.header) {
            Some(rank) => ranks.executor.promptly(|| rank.arrive(ranks, self)),
            None => self.seek(ranks),
        }
    }

    fn receive(frame: Decoder<'_>) -> DecodeResult<()> {
        let Some((header, bytes)) = frame.borrow_prompt() else {
            return decode_and_handle::<Self>(frame);
        };
        Self::open_borrowed(&header, bytes);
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
