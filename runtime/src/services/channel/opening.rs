//! How the two ends of a channel find each other.
//!
//! Both greet the home of the lower of their chares, which pairs them and tells each the other's
//! address. No letter goes to a chare, so one may be gone before its channel is connected.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use charmeuse_net::PeId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::end::Address;
use super::ends::Channels;
use crate::chare::address::ids::ChareId;
use crate::encoding::type_hash::TypeHash;
use crate::message::{ActiveMessage, encoded_by_serde};
use crate::scheduler::PeLocal;

/// A channel, as one of its chares names it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Pairing {
    pub(super) me: ChareId,
    pub(super) peer: ChareId,
    pub(super) number: u64,
}

impl Pairing {
    fn mirrored(self) -> Self {
        Self { me: self.peer, peer: self.me, ..self }
    }

    fn lower(self) -> ChareId {
        std::cmp::min_by_key(self.me, self.peer, |key| (key.collection, key.index))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Greeting {
    pub(super) pairing: Pairing,
    pub(super) address: Address,
    pub(super) element: TypeHash,
    /// Whether the provider can take this end's buffers.
    pub(super) is_direct: bool,
    /// For an end in the host's memory, its [sharing host](charmeuse_net::Transport::shared_memory_host).
    pub(super) host: Option<PeId>,
}

impl Greeting {
    /// Whether the provider's tags can serve the two, and are their best way. Both ends come to the same.
    fn prefers_tags(self, other: Self) -> bool {
        self.is_direct && other.is_direct && (self.host.is_none() || self.host != other.host)
    }
}

type Greetings = RefCell<FxHashMap<Pairing, VecDeque<Greeting>>>;

/// Returns the first greeting of a pairing, and the one that is first now.
fn pop(greetings: &Greetings, pairing: Pairing) -> (Option<Greeting>, Option<Greeting>) {
    let mut greetings = greetings.borrow_mut();
    let Entry::Occupied(mut queue) = greetings.entry(pairing) else { return (None, None) };
    let popped = (queue.get_mut().pop_front(), queue.get().front().copied());
    if queue.get().is_empty() {
        queue.remove();
    }
    popped
}

#[derive(Default)]
pub(super) struct Openings {
    /// Those made here. Only the first of a pairing has been sent, so that none overtakes another.
    mine: Greetings,
    /// Those that wait here for their other end.
    unpaired: Greetings,
}

impl Openings {
    pub(super) fn open(&self, channels: &Channels, greeting: Greeting) {
        if greeting.pairing.me != greeting.pairing.peer {
            let mut mine = self.mine.borrow_mut();
            let queue = mine.entry(greeting.pairing).or_default();
            queue.push_back(greeting);
            if queue.len() > 1 {
                return;
            }
        }
        // By way of the queue, as a map cannot be asked for a home from within its own entry.
        channels.scheduler.enqueue(Channels::task(move |channels| greet(channels, greeting)));
    }

    fn pair(&self, channels: &Channels, greeting: Greeting) {
        match pop(&self.unpaired, greeting.pairing.mirrored()) {
            (Some(other), _) => {
                channels
                    .messenger
                    .send(greeting.address.pe, Opening::Paired { mine: greeting, other });
                channels
                    .messenger
                    .send(other.address.pe, Opening::Paired { mine: other, other: greeting });
            }
            _ => {
                self.unpaired.borrow_mut().entry(greeting.pairing).or_default().push_back(greeting)
            }
        }
    }
}

fn greet(channels: &Channels, greeting: Greeting) {
    let lower = greeting.pairing.lower();
    if greeting.pairing.me == greeting.pairing.peer {
        return Opening::Greet(greeting).handle(channels);
    }
    if !lower.collection.is_singletons()
        && !channels.directory.collection(lower.collection).is_created()
    {
        let retry = Channels::task(move |channels| greet(channels, greeting));
        return channels
            .directory
            .collection(lower.collection)
            .when_created(&channels.scheduler, retry);
    }
    match channels.directory.home(lower) {
        Ok(home) => channels.messenger.send(home, Opening::Greet(greeting)),
        Err(cause) => channels.scheduler.fail(format!("a channel cannot be opened: {cause}")),
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Opening {
    Greet(Greeting),
    Paired { mine: Greeting, other: Greeting },
}

impl ActiveMessage for Opening {
    type Handler = Channels;

    fn handle(self, channels: &Channels) {
        match self {
            Self::Greet(greeting) => channels.openings.pair(channels, greeting),
            Self::Paired { mine, other } => {
                pop(&channels.openings.mine, mine.pairing).1.inspect(|&next| greet(channels, next));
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
