//! [`Rank`]: the state of one chare as a rank, and what it adds to a stall report.
//!
//! A rank numbers its messages to each other rank, so that its [`Inbox`] can put them in order. The counts end with
//! their chare, so an element that is inserted again is out of step with the ranks that knew the first. That fails
//! the job.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use charmeuse_net::PeId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::message::{CollectiveLabel, Status, WorldRank, is_world};
use super::receive::PostedReceive;
use crate::chare::address::ids::CollectionId;
use crate::chare::object::record::PinGuard;
use crate::matching::{Inbox, InboxMessage, Pattern, Queues, SequenceNumber};
use crate::protocol::quiescence::Unmatched;
use crate::scheduler::{MethodInfo, Site};
use crate::services::completion::running_site;
use crate::services::two_sided;
use crate::services::wait::ServiceWait;

pub(super) const OUT_OF_TURN: &str =
    "a message is out of turn, as when a rank is destroyed and inserted again";

/// The state of one chare as a rank, which all its communicators share.
pub(super) struct Rank {
    pub(super) me: WorldRank,
    pub(super) collection: CollectionId,
    pub(super) _pin: PinGuard,
    /// The entry that last asked for this rank's world, for reports.
    pub(super) site: Cell<Site>,
    /// How many collectives this rank has begun on its world.
    pub(super) collectives: Rc<Cell<u32>>,
    pub(super) splits: Cell<u32>,
    pub(super) state: RefCell<RankState>,
}

/// The sequence numbers of a rank, and the messages, receives and probes that wait in it.
#[derive(Default)]
pub(super) struct RankState {
    /// For each rank that this one has sent to, its home and the sequence number of the next message.
    pub(super) outgoing: FxHashMap<WorldRank, (PeId, SequenceNumber)>,
    /// Each receive is there with the entry that has made it.
    pub(super) inbox: Inbox<(&'static MethodInfo, PostedReceive)>,
    pub(super) probes: Queues<Pattern, (Site, OnProbed)>,
}

/// Completes a probe.
pub(super) type OnProbed = Box<dyn FnOnce(Status)>;

impl Rank {
    /// The entry that is making a call.
    #[inline]
    pub(super) fn caller(&self) -> Site {
        running_site().unwrap_or(self.site.get())
    }

    /// The status of the message that a receive would take, if there is one.
    pub(super) fn peek(&self, pattern: Pattern) -> Option<Status> {
        self.state.borrow_mut().inbox.probe(pattern).map(Status::of)
    }

    /// Calls `probe` once a message that fits is waiting.
    pub(super) fn probe(&self, pattern: Pattern, probe: OnProbed) {
        match self.peek(pattern) {
            Some(status) => probe(status),
            None => self.state.borrow_mut().probes.push(pattern, (self.caller(), probe)),
        }
    }

    pub(super) fn waits(&self) -> Vec<ServiceWait> {
        let (RankState { inbox, probes, .. }, site) = (&*self.state.borrow(), self.site.get());
        let receives = inbox.receives().map(|(pattern, (method, receive))| {
            let predicate = match receive.label() {
                Some(_) => "a collective waits for another rank",
                None => two_sided::WAITING_RECEIVE,
            };
            let detail = describe(pattern, receive.label());
            ServiceWait::receiver(Site { method, ..site }, predicate, detail)
        });
        let probes = probes.iter().map(|(&pattern, &(site, _))| {
            ServiceWait::receiver(site, "a probe waits for a message", describe(pattern, None))
        });
        let wait = |predicate, it| ServiceWait::message(site, predicate, describe_message(it));
        let begun = FxHashSet::from_iter(inbox.receives().map(|(it, _)| (it.context, it.tag)));
        let messages = inbox.messages().filter_map(|it| match CollectiveLabel::of(it) {
            Some(_) if begun.contains(&(it.envelope.context, Some(it.envelope.tag))) => None,
            Some(_) => Some(wait("another rank is in a collective that this one is not", it)),
            None => Some(wait(two_sided::waiting_message(it.payload.byte_len()), it)),
        });
        let early = inbox.early().map(|it| wait(OUT_OF_TURN, it));
        receives.chain(probes).chain(messages).chain(early).collect()
    }

    /// What this rank's waiting messages mean for quiescence, if nothing more is on its way.
    pub(super) fn unmatched(&self) -> Unmatched {
        let inbox = &self.state.borrow().inbox;
        match (inbox.early().next(), inbox.messages().next()) {
            (Some(_), _) => Unmatched::Undeliverable,
            (None, Some(_)) => Unmatched::Waiting,
            (None, None) => Unmatched::None,
        }
    }
}

pub(super) fn describe_message(message: &InboxMessage) -> String {
    describe(message.envelope.into(), CollectiveLabel::of(message))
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
