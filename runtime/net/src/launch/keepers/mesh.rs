//! [`Mesh`]: messages between any two keepers, over connections that are made when they are first needed.
//!
//! A keeper writes only to connections that it has made, one for each receiver. So its messages arrive in order, and a
//! connection that breaks is never replaced: the receiver then hears no more. Messages for which no connection can be made are
//! dropped. No keeper closes a connection while it lives, so a closed one shows a death.

use std::collections::hash_map::Entry;
use std::io;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::detach;
use super::gate::{DialError, Gate, shows_closing};
use super::socket::MessageSocket;
use crate::error::Result;

/// How often a keeper that may still be there is dialled, at most: in the time after which it counts as silent, and in all.
const DIALS_PER_TIMEOUT: u32 = 20;
const MOST_DIALS: u32 = 5 * DIALS_PER_TIMEOUT;

/// A keeper's number, which it has for life. One that joins later has a higher one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize)]
pub struct MemberId(pub u64);

/// What a [`Mesh`] has to tell.
pub enum MeshEvent<M> {
    /// A keeper has sent this.
    Message(MemberId, M),
    /// A keeper has ended, and all its messages have been told.
    Closed(MemberId),
}

/// What one keeper has of another.
struct Peer<M> {
    address: Address,
    /// The messages for the thread that writes to it, once there is one.
    outbox: Option<mpsc::Sender<M>>,
    /// How many of the connections with it have not ended.
    connections: usize,
    has_closed: bool,
}

/// One keeper's connections for messages of the type `M`.
pub struct Mesh<M> {
    gate: Gate,
    me: (MemberId, Address),
    /// What each connection begins with, by which the listener knows to [receive](Self::receive_from) from it.
    greeting: Vec<u8>,
    peers: Mutex<FxHashMap<MemberId, Peer<M>>>,
    tell: Box<dyn Fn(MeshEvent<M>) + Send + Sync>,
}

impl<M: Serialize + DeserializeOwned + Send + 'static> Mesh<M> {
    /// A mesh with no connections. `greeting` is the first value on each that it makes, and any thread may call `tell`.
    pub fn new(
        gate: Gate,
        me: (MemberId, Address),
        greeting: &impl Serialize,
        tell: impl Fn(MeshEvent<M>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let body = postcard::to_stdvec(greeting).expect("the runtime's own values serialise");
        Arc::new(Self { gate, me, greeting: body, peers: Mutex::default(), tell: Box::new(tell) })
    }

    /// Notes where a keeper listens.
    pub fn learn(&self, id: MemberId, address: &Address) {
        if let Entry::Vacant(peer) = self.peers.lock().entry(id) {
            let address = address.clone();
            peer.insert(Peer { address, outbox: None, connections: 0, has_closed: false });
        }
    }

    /// Where a keeper listens, if that has been [learnt](Self::learn) or it has called.
    pub fn address(&self, id: MemberId) -> Option<Address> {
        self.peers.lock().get(&id).map(|peer| peer.address.clone())
    }

    /// Queues a message. It is dropped if the receiver has ended, or its address is unknown.
    pub fn send(self: &Arc<Self>, to: MemberId, message: M) -> Result<()> {
        let mut peers = self.peers.lock();
        let Some(peer) = peers.get_mut(&to).filter(|peer| !peer.has_closed) else { return Ok(()) };
        if peer.outbox.is_none() {
            let ((outbox, queued), address) = (mpsc::channel(), peer.address.clone());
            let this = self.clone();
            detach("writer", move || this.write_to(to, &address, queued))?;
            peer.outbox = Some(outbox);
        }
        _ = peer.outbox.as_ref().map(|outbox| outbox.send(message));
        Ok(())
    }

    /// Tells the messages of a connection that has begun with the greeting, until it ends.
    pub fn receive_from(&self, socket: MessageSocket) {
        let Ok((from, address)) = socket.receive::<(MemberId, Address)>() else { return };
        self.learn(from, &address);
        self.with_peer(from, |peer| peer.connections += 1);
        // The sender writes no message before it has this answer. So a connection that has messages is always counted, and the sender's
        // death is not told ahead of them when the connection in the other direction ends first.
        let mut outcome = socket.send(&()).and_then(|()| socket.set_timeout(None));
        while outcome.is_ok() {
            outcome = socket.receive().map(|it| (self.tell)(MeshEvent::Message(from, it)));
        }
        self.on_end(from, outcome);
    }

    fn write_to(self: Arc<Self>, to: MemberId, address: &Address, queued: mpsc::Receiver<M>) {
        let mut attempts = 0..MOST_DIALS;
        let socket = loop {
            match attempts.next().map(|_| self.gate.dial(address).map(|it| self.greet(it))) {
                Some(Ok(Ok(socket))) => break Arc::new(socket),
                Some(Err(DialError::Gone)) => return self.note_closing(to),
                // A keeper that has died during the greeting refuses the next attempt.
                Some(Ok(Err(cause))) if shows_closing(&cause) => {}
                Some(_) => std::thread::sleep(self.gate.timeout / DIALS_PER_TIMEOUT),
                // Nothing has been delivered, so a later message may as well try again.
                None => return self.with_peer(to, |peer| peer.outbox = None),
            }
        };
        self.with_peer(to, |peer| peer.connections += 1);
        let (this, watched) = (self.clone(), socket.clone());
        if detach("watcher", move || this.on_end(to, watched.receive())).is_err() {
            self.on_end(to, Ok(()));
        }
        _ = queued.iter().try_for_each(|message| socket.send(&message));
    }

    fn greet(&self, socket: MessageSocket) -> io::Result<MessageSocket> {
        socket.send_encoded(&self.greeting, None)?;
        socket.send(&self.me)?;
        socket.receive::<()>()?;
        socket.set_timeout(None).map(|()| socket)
    }

    fn on_end(&self, id: MemberId, outcome: io::Result<()>) {
        self.with_peer(id, |peer| peer.connections -= 1);
        if outcome.is_err_and(|cause| shows_closing(&cause)) {
            self.note_closing(id);
        }
    }

    /// Tells of a keeper's death, unless a connection may still have messages of its. Then the end of that one does.
    fn note_closing(&self, id: MemberId) {
        let is_news = |peer: &mut Peer<M>| {
            // Its writer ends with its outbox.
            peer.outbox.take_if(|_| peer.connections == 0);
            peer.connections == 0 && !std::mem::replace(&mut peer.has_closed, true)
        };
        if self.with_peer(id, is_news) {
            (self.tell)(MeshEvent::Closed(id));
        }
    }

    fn with_peer<R>(&self, id: MemberId, work: impl FnOnce(&mut Peer<M>) -> R) -> R {
        work(self.peers.lock().get_mut(&id).expect("no peer is forgotten"))
    }
}
