//! How the two ends of a channel find each other.
//!
//! ```text
//! each end's PE --Request--> home of the lower chare    which pairs the two requests
//! each end's PE <--Paired--- home of the lower chare    with the other end's address
//! ```
//!
//! No message goes to a chare, so a chare may be destroyed before its channel is connected.

use std::cell::RefCell;

use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::address::{EndAddress, EndKey};
use super::end::EndRoute;
use super::traffic::Channels;
use crate::chare::address::ids::ChareId;
use crate::chare::object::directory::Directory;
use crate::encoding::type_hash::TypeHash;
use crate::matching::{Misfit, Queues};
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
    pub(super) can_move: bool,
    pub(super) element: TypeHash,
    /// Whether the provider can take this end's buffers.
    pub(super) is_direct: bool,
    /// The end's [sharing host](charmeuse_net::Transport::shared_memory_host).
    pub(super) host: Option<PeId>,
}

impl EndDescription {
    /// Whether the provider's tags can serve two ends, and are their fastest route. Both ends get the same
    /// answer.
    fn prefers_tags(self, other: Self) -> bool {
        self.is_direct && other.is_direct && (self.host.is_none() || self.host != other.host)
    }
}

part! {
    /// The part of a PE that connects the ends of channels.
    pub(crate) struct Connections {
        uses(scheduler: Scheduler, messenger: Messenger, directory: Directory, channels: Channels);
        /// The unconnected ends of this PE. Only the first of a key has been requested, so that none overtakes
        /// another.
        mine: RefCell<Queues<ChannelKey, EndDescription>>,
        /// The requests that wait at this PE for their other end.
        unpaired: RefCell<Queues<ChannelKey, EndDescription>>,
    }
}

impl Connections {
    pub(super) fn open(&self, end: EndDescription) {
        if end.key.me != end.key.peer {
            let mut mine = self.mine.borrow_mut();
            let is_first = mine.first(end.key).is_none();
            mine.push(end.key, end);
            if !is_first {
                return;
            }
        }
        // Finding the other chare's home calls its array's map. The chare that opens the channel may be that very map,
        // which is borrowed while its entry runs, so the request waits until the entry has returned.
        self.scheduler.enqueue(Self::task(move |this| this.request(end)));
    }

    fn request(&self, end: EndDescription) {
        if end.key.me == end.key.peer {
            return self.pair(end);
        }
        let lower = end.key.lower();
        if !lower.collection.is_singletons()
            && let collection = self.directory.collection(lower.collection)
            && collection.is_awaited()
        {
            return collection.when_created(&self.scheduler, Self::task(move |it| it.request(end)));
        }
        match self.directory.home(lower) {
            Ok(home) => self.messenger.send(home, ConnectMessage::Request(end)),
            Err(cause) => self.scheduler.fail(format!("a channel cannot be opened: {cause}")),
        }
    }

    fn pair(&self, end: EndDescription) {
        let other = self.unpaired.borrow_mut().take(end.key.mirrored());
        let Some(other) = other else { return self.unpaired.borrow_mut().push(end.key, end) };
        for (mine, other) in [(end, other), (other, end)] {
            self.messenger.send(mine.address.pe, ConnectMessage::Paired { mine, other });
        }
    }

    fn on_paired(&self, mine: EndDescription, other: EndDescription) {
        self.mine.borrow_mut().take(mine.key);
        let next = self.mine.borrow().first(mine.key).copied();
        next.into_iter().for_each(|next| self.request(next));
        let Some(end) = self.channels.get(mine.address.end) else {
            return self.scheduler.fail("a channel was connected that nobody has opened");
        };
        if mine.element != other.element {
            let (expected, sender) = (end.element_name, format!("the other end of {}", end.name));
            let misfit = Misfit::WrongType { expected, sender, sent: None };
            return self.scheduler.fail_at(end.name.site, misfit);
        }
        let (EndAddress { pe, .. }, world) = (other.address, &self.scheduler.world);
        let route = if mine.can_move || other.can_move {
            // A provider cannot pass a tagged message on.
            EndRoute::Forwarded(
                EndKey { chare: other.key.me, job: world.job(), origin: other.address },
                pe,
            )
        } else if mine.prefers_tags(other)
            && !world.is_local(pe)
            && self.channels.tagged.is_available()
        {
            EndRoute::Tags(other.address)
        } else {
            EndRoute::Messages(other.address)
        };
        self.channels.connect(&end, route);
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
        match self {
            Self::Request(end) => connections.pair(end),
            Self::Paired { mine, other } => connections.on_paired(mine, other),
        }
    }

    encoded_by_serde!();
}
