//! [`Ranks`]: the ranks on one PE, and the way of a message from one rank to the inbox of another.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_memory::{Task, ToThread};
use charmeuse_net::PeId;
use rustc_hash::FxHashMap;

use super::membership::{SharedMembers, SplitWaiters};
use super::message::{Status, WorldRank};
use super::rank::{OUT_OF_TURN, Rank, RankState, describe_message};
use super::receive::PostedReceive;
use crate::chare::address::ids::CollectionId;
use crate::chare::location::Locations;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::{Attachment, ChareRecord, Gone};
use crate::chare::waiting::executor::Executor;
use crate::matching::{Envelope, InboxMessage, Pattern, SequenceNumber, Transfers};
use crate::message::{
    ActiveMessage, BYTES, DecodeResult, Decoder, Encoder, Messenger, Payload, decode_and_handle,
    pack_payload,
};
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, part};
use crate::services::forwarder::{Absence, Forwarder};
use crate::services::unmatched::UnmatchedCounts;
use crate::services::wait::ServiceWait;
use crate::trim::Trim;

/// The state of a rank goes along with its chare.
pub(crate) static RANK: Attachment = Attachment {
    name: "rank",
    pin_reason: |chare| Ranks::with(|it| it.get(chare)?.pin_reason(chare)),
    stage: |chare, on_staged| {
        Ranks::with(|it| it.get(chare).map_or(0, |rank| rank.stage(&it.transfers, on_staged)))
    },
    pack: |chare, packer| Ranks::with(|it| it.get(chare).ok_or("its rank is gone")?.pack(packer)),
    unpack: |chare, unpacker| {
        Ranks::with(|ranks| {
            let rank = ranks.of(chare);
            rank.unpack(unpacker).map(|()| ranks.recount(&rank))
        })
    },
    release: |chare, gone| Ranks::with(|it| it.on_leave(chare, gone)),
};

part! {
    /// The part of a PE that has its ranks. A chare becomes one when it first asks for its world, or is sent a message.
    pub(crate) struct Ranks {
        uses(
            scheduler: Scheduler, pub(super) messenger: Messenger, transfers: Transfers,
            directory: Directory, locations: Locations, executor: Executor, forwarder: Forwarder,
        );
        all: RefCell<FxHashMap<(CollectionId, WorldRank), Rc<Rank>>>,
        unmatched: UnmatchedCounts,
        pub(super) splitting: RefCell<SplitWaiters>,
        pub(super) shared_members: RefCell<SharedMembers>,
    }
}

impl Ranks {
    pub(super) fn of(&self, record: &ChareRecord) -> Rc<Rank> {
        let (me, collection) = (WorldRank(record.id.index.low as u32), record.id.collection);
        let new = || Rank {
            me,
            collection,
            has_moved: Cell::new(false),
            packed_handles: Cell::new(0),
            site: Cell::new(record.site()),
            collectives: Rc::default(),
            splits: Cell::new(0),
            awaiting_messages: Cell::new(0),
            awaiting_leaders: Cell::new(0),
            counted_as: Cell::default(),
            state: RefCell::default(),
        };
        let mut all = self.all.borrow_mut();
        let rank = all.entry((collection, me)).or_insert_with(|| {
            record.attach(&RANK);
            new().into()
        });
        rank.site.set(record.site());
        rank.clone()
    }

    fn get(&self, record: &ChareRecord) -> Option<Rc<Rank>> {
        self.all
            .borrow()
            .get(&(record.id.collection, WorldRank(record.id.index.low as u32)))
            .cloned()
    }

    /// The PE that a rank's next message to rank `to` goes to, and its header. Every header must be
    /// [sent](Self::send), or the receiver waits for its number.
    #[inline]
    pub(super) fn address(
        &self,
        rank: &Rank,
        to: WorldRank,
        envelope: Envelope,
        type_code: u32,
    ) -> (PeId, RankHeader) {
        let (RankState { outgoing, earlier_numbers, .. }, collection) =
            (&mut *rank.state.borrow_mut(), rank.collection);
        let (home, next) = outgoing.entry(to).or_insert_with(|| {
            rank.check_present();
            let home = self.directory.home(to.element_id(collection));
            let refuse = |cause| panic!("rank {} cannot be reached: {cause}", to.0);
            (home.unwrap_or_else(refuse), earlier_numbers.remove(&to).unwrap_or_default())
        });
        let (from, number) = (rank.me, next.take());
        let host = self.locations.cached(to.element_id(collection)).unwrap_or(*home);
        (host, RankHeader { envelope, collection, to, from, number, type_code })
    }

    #[inline(always)]
    pub(super) fn send(&self, address: (PeId, RankHeader), payload: Payload) {
        self.send_as(address, payload, ShortPayloads::Copied);
    }

    #[inline(always)]
    pub(super) fn send_as(
        &self,
        (host, header): (PeId, RankHeader),
        payload: Payload,
        short: ShortPayloads,
    ) {
        // A word goes by itself, since that fits one cache line with the header, and a `Payload` does not.
        if self.scheduler.moves_to(host)
            && payload.source().is_none()
            && let Ok(word) = <[u8; 8]>::try_from(payload.bytes())
        {
            return self.scheduler.run_on(host, move || header.handle_borrowed(&word));
        }
        self.messenger.send(host, RankMessage { header, payload, short });
    }

    /// Posts a rank's receive, which may meet its message at once.
    #[inline(always)]
    pub(super) fn receive(&self, rank: &Rank, pattern: Pattern, receive: PostedReceive) {
        rank.check_present();
        let met = rank.state.borrow_mut().inbox.post(pattern, (rank.caller().method, receive));
        if let Some(((_, receive), message)) = met {
            self.recount(rank);
            receive.take(&self.transfers, message);
        }
    }

    fn recount(&self, rank: &Rank) {
        self.unmatched.recount(&rank.counted_as, rank.unmatched());
    }

    /// The fast path: takes a message's receive, if its rank is here, it is its sender's next, and one is posted.
    #[inline(always)]
    fn take_receive_in_order(&self, header: &RankHeader) -> Option<PostedReceive> {
        let RankHeader { envelope, collection, to, from, number, .. } = *header;
        let all = self.all.borrow();
        let due = all
            .get(&(collection, to))?
            .state
            .borrow_mut()
            .inbox
            .take_receive_in_order((from.0, number), envelope);
        due.map(|(_, receive)| receive)
    }

    /// Delivers a message that cannot take the fast path.
    #[inline(never)]
    fn deliver(&self, message: RankMessage) {
        let RankHeader { collection, to, .. } = message.header;
        let rank = self.all.borrow().get(&(collection, to)).cloned();
        match rank.filter(|_| !self.locations.is_departing(to.element_id(collection))) {
            Some(rank) => self.executor.promptly(|| self.arrive(&rank, message)),
            None => self.route(message),
        }
    }

    /// Gives a rank its message, and completes the receives and the probes that this satisfies.
    fn arrive(&self, rank: &Rank, RankMessage { header, payload, .. }: RankMessage) {
        let RankHeader { envelope, from, number, type_code, .. } = header;
        let (mut state, mut found) = (rank.state.borrow_mut(), Vec::new());
        let RankState { inbox, probes, .. } = &mut *state;
        let pairs =
            inbox.arrive((from.0, number), InboxMessage { envelope, type_code, payload }, |kept| {
                for pattern in Pattern::from(kept.envelope).generalised() {
                    let fitting = std::iter::from_fn(|| probes.take(pattern));
                    found.extend(fitting.map(|(.., probe)| (probe, Status::of(kept))));
                }
            });
        drop(state);
        self.recount(rank);
        match pairs {
            Ok(pairs) => pairs.into_iter().for_each(|((_, to), it)| to.take(&self.transfers, it)),
            Err(message) => {
                let cause = format!("{OUT_OF_TURN}: {}", describe_message(&message));
                self.scheduler.fail_at(rank.site.get(), cause);
            }
        }
        found.into_iter().for_each(|(probe, status)| probe(status));
    }

    /// Deals with the first message for a rank, and with one whose rank is not here.
    #[cold]
    fn route(&self, message: RankMessage) {
        let RankHeader { collection, to, from, .. } = message.header;
        let id = to.element_id(collection);
        if let Some(chare) = self.directory.find(id) {
            return self.arrive(&self.of(chare.record()), message);
        }
        match self.forwarder.pass_on(id, message) {
            Ok(()) => {}
            Err((message, Absence::Vacant)) => {
                self.locations.hold(id, Some(&ABSENT_RANK), Task::new(message.into_work()))
            }
            Err((_, Absence::NoHome(cause))) => {
                let (WorldRank(from), WorldRank(to)) = (from, to);
                let cause = format!("a message from rank {from} cannot reach rank {to}: {cause}");
                self.scheduler.fail(cause);
            }
        }
    }

    fn on_leave(&self, record: &ChareRecord, gone: Gone) {
        let key = (record.id.collection, WorldRank(record.id.index.low as u32));
        let Some(rank) = self.all.borrow_mut().remove(&key) else { return };
        self.all.borrow_mut().trim();
        rank.has_moved.set(gone == Gone::Moved);
        if gone == Gone::Destroyed && rank.unmatched() != Unmatched::None {
            let cause = "the rank was destroyed with a message that it has not received";
            self.scheduler.fail_at(record.site(), cause);
        }
        rank.state.take();
        self.recount(&rank);
    }

    pub(crate) fn unmatched(&self) -> Unmatched {
        self.unmatched.worst()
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

/// How a stall report names a rank that does not exist.
static ABSENT_RANK: MethodInfo = MethodInfo {
    chare: "rank",
    name: "recv",
    declared: "charmeuse::ranks",
    index: |index| format!(" {}", index.low),
    views: &[],
    posts: &[],
    is_traced: true,
};

/// The header of a [`RankMessage`]. With one word of data, it fills the one cache line of a queue's slot.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct RankHeader {
    envelope: Envelope,
    collection: CollectionId,
    to: WorldRank,
    from: WorldRank,
    number: SequenceNumber,
    /// As [`InboxMessage::type_code`].
    type_code: u32,
}

impl RankHeader {
    /// Handles a message whose bytes are borrowed. If it is in order and has its receive, as is usual, no payload
    /// is made.
    #[inline(never)]
    fn handle_borrowed(&self, bytes: &[u8]) {
        let Self { envelope, type_code, .. } = *self;
        Ranks::with(|ranks| {
            let Some(receive) = ranks.take_receive_in_order(self) else {
                let payload = Payload::copy_of(BYTES, bytes);
                return ranks.deliver(RankMessage {
                    header: *self,
                    payload,
                    short: ShortPayloads::Copied,
                });
            };
            ranks.executor.promptly(|| receive.copy(&ranks.transfers, envelope, type_code, bytes));
        });
    }
}

/// The active message that carries one send between ranks.
pub(super) struct RankMessage {
    header: RankHeader,
    payload: Payload,
    short: ShortPayloads,
}

/// How a payload whose send completes at once reaches another process of the host.
#[derive(Clone, Copy)]
pub(super) enum ShortPayloads {
    /// The send gives the program its only handle back, so that must be free to write.
    Copied,
    /// The program has kept a handle, and writes through `make_mut`. That makes a copy if the receiver has yet to read the memory.
    MayBeLent,
}

impl AsMut<Payload> for RankMessage {
    fn as_mut(&mut self) -> &mut Payload {
        &mut self.payload
    }
}

impl ActiveMessage for RankMessage {
    type Handler = Ranks;

    fn handle(self, ranks: &Ranks) {
        let Some(receive) = ranks.take_receive_in_order(&self.header) else {
            return ranks.deliver(self);
        };
        let Self { header: RankHeader { envelope, type_code, .. }, payload, .. } = self;
        let message = InboxMessage { envelope, type_code, payload };
        ranks.executor.promptly(|| receive.take(&ranks.transfers, message));
    }

    #[inline(always)]
    fn pack(self, to: ToThread) -> impl FnOnce() -> Self + Send + 'static {
        pack_payload(self, to)
    }

    fn receive(frame: &mut Decoder<'_>) -> DecodeResult<()> {
        let Some((header, bytes)) = frame.borrow_prompt::<RankHeader>() else {
            return decode_and_handle::<Self>(frame);
        };
        header.handle_borrowed(bytes);
        Ok(())
    }

    #[inline]
    fn encode<'a>(&'a self, frame: &mut Encoder<'a>) {
        frame.plain(&self.header);
        match self.short {
            ShortPayloads::Copied => frame.buffered_payload(&self.payload),
            ShortPayloads::MayBeLent => frame.payload(&self.payload),
        }
    }

    #[inline]
    fn decode(frame: &mut Decoder<'_>) -> DecodeResult<Self> {
        Ok(Self {
            header: frame.plain()?,
            payload: frame.payload(BYTES)?,
            short: ShortPayloads::Copied,
        })
    }
}
