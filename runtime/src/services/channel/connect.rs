//! How the two ends of a channel find each other.
//!
//! ```text
//! each end's PE --Request--> home of the lower chare    which pairs the two requests
//! each end's PE <--Paired--- home of the lower chare    with the other end's address
//! ```
//!
//! No message goes to a chare, so a chare may be destroyed before its channel is connected.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::address::EndAddress;
use super::end::Channels;
use crate::chare::address::ids::ChareId;
use crate::chare::object::directory::Directory;
use crate::encoding::type_hash::TypeHash;
use crate::message::{ActiveMessage, Messenger, encoded_by_serde};
use crate::scheduler::{PeLocal, Scheduler, part};

/// A channel, as one of its chares names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ChannelKey {
    pub(super) me: ChareId,
    pub(super) peer: ChareId,
    pub(super) number: u64,
}

impl ChannelKey {
    fn mirrored(self) -> Self {
        Self { me: self.peer, peer: self.me, ..self }
    }

    fn lower(self) -> ChareId {
        std::cmp::min_by_key(self.me, self.peer, |chare| (chare.collection, chare.index))
    }
}

/// What one end tells the other of itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EndDescription {
    pub(super) key: ChannelKey,
    pub(super) address: EndAddress,
    pub(super) element: TypeHash,
    /// Whether the provider can take this end's buffers.
    pub(super) is_direct: bool,
    /// For an end in the host's memory, its [sharing host](charmeuse_net::Transport::shared_memory_host).
    pub(super) host: Option<PeId>,
}

impl EndDescription {
    /// Whether the provider's tags can serve two ends, and are their fastest route. Both ends get the same
    /// answer.
    fn prefers_tags(self, other: Self) -> bool {
        self.is_direct && other.is_direct && (self.host.is_none() || self.host != other.host)
    }
}

/// Ends that wait, in the order that they were opened, for each channel that has any.
type EndQueues = RefCell<FxHashMap<ChannelKey, VecDeque<EndDescription>>>;

/// Removes the first end that waits under `key`. Returns that, and the one that is first after it.
fn pop(queues: &EndQueues, key: ChannelKey) -> (Option<EndDescription>, Option<EndDescription>) {
    let mut queues = queues.borrow_mut();
    let Entry::Occupied(mut queue) = queues.entry(key) else { return (None, None) };
    let popped = (queue.get_mut().pop_front(), queue.get().front().copied());
    if queue.get().is_empty() {
        queue.remove();
    }
    popped
}

part! {
    /// The part of a PE that connects the ends of channels.
    pub(crate) struct Connections {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, channels: Channels);
        /// The unconnected ends of this PE. Only the first of a key has been requested, so that none overtakes
        /// another.
        mine: EndQueues,
        /// The requests that wait at this PE for their other end.
        unpaired: EndQueues,
    }
}

impl Connections {
    pub(super) fn open(&self, end: EndDescription) {
        if end.key.me != end.key.peer {
            let mut mine = self.mine.borrow_mut();
            let queue = mine.entry(end.key).or_default();
            queue.push_back(end);
            if queue.len() > 1 {
                return;
            }
        }
        // The request is queued, since the opener may be a map, which cannot be asked for a home within its own
        // entry.
        self.scheduler.enqueue(Self::task(move |this| this.request(end)));
    }

    fn pair(&self, end: EndDescription) {
        match pop(&self.unpaired, end.key.mirrored()) {
            (Some(other), _) => {
                self.messenger.send(end.address.pe, ConnectMessage::Paired { mine: end, other });
                self.messenger
                    .send(other.address.pe, ConnectMessage::Paired { mine: other, other: end });
            }
            _ => self.unpaired.borrow_mut().entry(end.key).or_default().push_back(end),
        }
    }

    fn request(&self, end: EndDescription) {
        let lower = end.key.lower();
        if end.key.me == end.key.peer {
            return ConnectMessage::Request(end).handle(self);
        }
        if !lower.collection.is_singletons()
            && !self.directory.collection(lower.collection).is_created()
        {
            let retry = Self::task(move |this| this.request(end));
            return self
                .directory
                .collection(lower.collection)
                .when_created(&self.scheduler, retry);
        }
        match self.directory.home(lower) {
            Ok(home) => self.messenger.send(home, ConnectMessage::Request(end)),
            Err(cause) => self.scheduler.fail(format!("a channel cannot be opened: {cause}")),
        }
    }
}

/// The messages that connect a channel, as in the module's diagram.
#[derive(Serialize, Deserialize)]
pub(super) enum ConnectMessage {
    Request(EndDescription),
    Paired { mine: EndDescription, other: EndDescription },
}

impl ActiveMessage for ConnectMessage {
    type Handler = Connections;

    fn handle(self, connections: &Connections) {
        let channels = &*connections.channels;
        match self {
            Self::Request(end) => connections.pair(end),
            Self::Paired { mine, other } => {
                pop(&connections.mine, mine.key).1.inspect(|&next| connections.request(next));
                match channels.get(mine.address.end) {
                    Some(end) if mine.element == other.element => {
                        end.connect(channels, other.address, mine.prefers_tags(other));
                    }
                    Some(end) => end.refuse_type(channels),
                    None => {
                        channels.scheduler.fail("a channel was connected that nobody has opened")
                    }
                }
            }
        }
    }

    encoded_by_serde!();
}
