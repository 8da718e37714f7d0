//! [`Rank`]: the state of one chare as a rank, and what it adds to a stall report.
//!
//! A rank numbers its messages to each other rank, so that its [`Inbox`] can put them in order. The counts end with
//! their chare, so an element that is inserted again is out of step with the ranks that knew the first. That fails
//! the job.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use charmeuse_memory::{Source, Task};
use charmeuse_net::PeId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::message::{CollectiveLabel, Status, WorldRank, is_world};
use super::receive::PostedReceive;
use crate::chare::address::ids::CollectionId;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::Kind;
use crate::chare::waiting::oneshot::AnySlot;
use crate::encoding::PackError;
use crate::encoding::packer::{Packer, Unpacker};
use crate::matching::{Context, Inbox, InboxMessage, Pattern, Queues, SequenceNumber, Transfers};
use crate::message::BYTES;
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{MethodInfo, Site};
use crate::services::completion::running_site;
use crate::services::two_sided;
use crate::services::wait::ServiceWait;

pub(super) const OUT_OF_TURN: &str =
    "a message is out of turn, as when a rank is destroyed and inserted again";

const IN_COLLECTIVE: &str = "a collective waits for another rank";

/// The state of one chare as a rank, which all its communicators share.
pub(super) struct Rank {
    pub(super) me: WorldRank,
    pub(super) collection: CollectionId,
    /// The chare has moved. A communicator that has stayed behind can no longer be used.
    pub(super) has_moved: Cell<bool>,
    /// How many of its communicators have been serialised since it was staged.
    pub(super) packed_handles: Cell<usize>,
    /// The entry that last asked for this rank's world, for reports.
    pub(super) site: Cell<Site>,
    /// How many collectives this rank has begun on its world.
    pub(super) collectives: Rc<Cell<u32>>,
    pub(super) splits: Cell<u32>,
    /// How many of its collectives wait for a message, and how many of its splits for their leaders.
    pub(super) awaiting_messages: Cell<u32>,
    pub(super) awaiting_leaders: Cell<u32>,
    /// What its PE's [counts](crate::services::unmatched::UnmatchedCounts) have it as.
    pub(super) counted_as: Cell<Unmatched>,
    pub(super) state: RefCell<RankState>,
}

/// The sequence numbers of a rank, and the messages, receives and probes that wait in it.
#[derive(Default)]
pub(super) struct RankState {
    /// For each rank that this one has sent to, its home and the sequence number of the next message.
    pub(super) outgoing: FxHashMap<WorldRank, (PeId, SequenceNumber)>,
    /// The sequence number of the next message to each rank that this one has not sent to since it moved or restarted.
    pub(super) earlier_numbers: FxHashMap<WorldRank, SequenceNumber>,
    /// The completions of its long sends, some of which may have come.
    pub(super) sends: Vec<Weak<dyn AnySlot>>,
    /// While its chare is unpacked, each split's count of collectives, which all clones of its communicator share.
    pub(super) unpacked_splits: FxHashMap<Context, Rc<Cell<u32>>>,
    /// Each receive is there with the entry that has made it.
    pub(super) inbox: Inbox<(&'static MethodInfo, PostedReceive)>,
    pub(super) probes: Queues<Pattern, (ProbeId, Site, OnProbed), ProbeId>,
    probes_made: u64,
}

/// Names a probe among those of its rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ProbeId(u64);

/// Completes a probe.
pub(super) type OnProbed = Box<dyn FnOnce(Status)>;

impl Rank {
    /// The entry that is making a call.
    #[inline]
    pub(super) fn caller(&self) -> Site {
        running_site().unwrap_or(self.site.get())
    }

    /// Panics if a communicator has stayed behind.
    #[inline]
    pub(super) fn check_present(&self) {
        assert!(!self.has_moved.get(), "this communicator's rank has moved to another PE");
    }

    /// Keeps the completion of a long send.
    pub(super) fn note_send(&self, completion: Weak<dyn AnySlot>) {
        let sends = &mut self.state.borrow_mut().sends;
        if sends.len() == sends.capacity() {
            sends.retain(|it| it.strong_count() > 0);
            sends.reserve(sends.len());
        }
        sends.push(completion);
    }

    /// The status of the message that a receive would take, if there is one.
    pub(super) fn peek(&self, pattern: Pattern) -> Option<Status> {
        self.check_present();
        self.state.borrow_mut().inbox.probe(pattern).map(Status::of)
    }

    /// Calls `probe` once a message that fits begins to wait, unless the result has been dropped.
    pub(super) fn add_probe(&self, pattern: Pattern, probe: OnProbed) -> ProbeGuard<'_> {
        let mut state = self.state.borrow_mut();
        state.probes_made += 1;
        let id = ProbeId(state.probes_made);
        state.probes.push(pattern, (id, self.caller(), probe));
        ProbeGuard(self, pattern, id)
    }

    pub(super) fn waits(&self) -> Vec<ServiceWait> {
        let (RankState { inbox, probes, .. }, site) = (&*self.state.borrow(), self.site.get());
        let receives = inbox.receives().map(|(pattern, (method, receive))| {
            let predicate = match receive.label() {
                Some(_) => IN_COLLECTIVE,
                None => two_sided::WAITING_RECEIVE,
            };
            let detail = describe(pattern, receive.label());
            ServiceWait::receiver(Site { method, ..site }, predicate, detail)
        });
        let probes = probes.iter().map(|(&pattern, &(_, site, _))| {
            ServiceWait::receiver(site, "a probe waits for a message", describe(pattern, None))
        });
        let wait = |predicate, it| ServiceWait::message(site, predicate, describe_message(it));
        let begun = FxHashSet::from_iter(inbox.receives().map(|(it, _)| (it.context, it.tag())));
        let messages = inbox.messages().filter_map(|it| match CollectiveLabel::of(it) {
            Some(_) if begun.contains(&(it.envelope.context, Some(it.envelope.tag))) => None,
            Some(_) => Some(wait("another rank is in a collective that this one is not", it)),
            None => Some(wait(two_sided::waiting_message(it.payload.byte_len()), it)),
        });
        let early = inbox.early().map(|it| wait(OUT_OF_TURN, it));
        let is_neglected = self.awaiting_messages.get() > 0
            && inbox.receives().all(|(_, it)| it.1.label().is_none());
        let neglected = is_neglected.then(|| {
            let predicate = "a collective has had its message, but its future is not being awaited";
            ServiceWait::receiver(site, predicate, format!("as rank {}", self.me.0))
        });
        let follower = (self.awaiting_leaders.get() > 0).then(|| {
            ServiceWait::receiver(site, IN_COLLECTIVE, "in split with a rank of its own PE".into())
        });
        receives
            .chain(probes)
            .chain(messages)
            .chain(early)
            .chain(neglected)
            .chain(follower)
            .collect()
    }

    /// What this rank's waiting messages mean for quiescence, if nothing more is on its way.
    pub(super) fn unmatched(&self) -> Unmatched {
        let inbox = &self.state.borrow().inbox;
        match (inbox.has_early(), inbox.has_messages()) {
            (true, _) => Unmatched::Undeliverable,
            (false, true) => Unmatched::Waiting,
            (false, false) => Unmatched::None,
        }
    }
}

/// Packing a rank with its chare. A checkpoint stores these bytes, so a change here needs a new version of its format.
impl Rank {
    pub(super) fn pin_reason(&self, chare: &ChareRecord) -> Option<&'static str> {
        let RankState { inbox, sends, .. } = &*self.state.borrow();
        if chare.member_of().descriptor().kind != Kind::Array {
            Some("it is a rank of a group, whose size a restart could change")
        } else if inbox.receives().next().is_some() {
            Some("it is a rank, and has a receive that waits for a message")
        } else if sends.iter().filter_map(Weak::upgrade).any(AnySlot::is_awaited) {
            Some("it is a rank, and has a send whose completion is awaited")
        } else {
            None
        }
    }

    pub(super) fn stage(
        self: Rc<Self>,
        transfers: &Transfers,
        on_staged: &dyn Fn() -> Task,
    ) -> usize {
        self.packed_handles.set(0);
        Inbox::stage(move |work| work(&mut self.state.borrow_mut().inbox), transfers, on_staged)
    }

    pub(super) fn pack(self: Rc<Self>, packer: &mut Packer<'_>) -> Result<(), PackError> {
        // Apart from the communicators, the PE's table has a handle, and so has this call.
        if self.packed_handles.get() < Rc::strong_count(&self) - 2 {
            return Err("it has a communicator that is not serialised with it".into());
        }
        let RankState { outgoing, earlier_numbers, inbox, .. } = &*self.state.borrow();
        let numbers = outgoing.iter().map(|(to, (_, next))| (to, next)).chain(earlier_numbers);
        packer.put_fixed(&(self.collectives.get(), self.splits.get(), Vec::from_iter(numbers)))?;
        inbox.pack(packer, |packer, payload| match packer.is_described() {
            // The release hook of a long message is left out. If its sender waited for that, it would be pinned.
            true => packer.put(&Source::copy_of(BYTES, payload.bytes())),
            false => packer.put(&payload.clone().into_source()),
        })
    }

    pub(super) fn unpack(&self, unpacker: &mut Unpacker<'_>) -> Result<(), PackError> {
        let (collectives, splits, numbers): (_, _, Vec<_>) = unpacker.take_fixed()?;
        self.collectives.set(collectives);
        self.splits.set(splits);
        let mut state = self.state.borrow_mut();
        (state.earlier_numbers, state.inbox) =
            (numbers.into_iter().collect(), Inbox::unpack(unpacker)?);
        state.unpacked_splits = FxHashMap::default();
        Ok(())
    }
}

/// A probe that waits in its rank, until a message fits it or this is dropped.
pub(super) struct ProbeGuard<'a>(&'a Rank, Pattern, ProbeId);

impl Drop for ProbeGuard<'_> {
    fn drop(&mut self) {
        let Self(rank, pattern, id) = *self;
        let _dropped_outside_the_borrow =
            rank.state.borrow_mut().probes.remove(pattern, id, |it| it.0);
    }
}

pub(super) fn describe_message(message: &InboxMessage) -> String {
    describe(message.envelope.into(), CollectiveLabel::of(message))
}

fn describe(pattern: Pattern, collective: Option<CollectiveLabel>) -> String {
    let source = pattern.source().map_or("any rank".into(), |source| format!("rank {source}"));
    let split = if is_world(pattern.context) { "" } else { " of a split" };
    match (collective.map(CollectiveLabel::name), pattern.tag()) {
        (Some(collective), _) => format!("in {collective} with {source}{split}"),
        (None, Some(tag)) => format!("from {source}{split} with tag {tag}"),
        (None, None) => format!("from {source}{split} with any tag"),
    }
}
