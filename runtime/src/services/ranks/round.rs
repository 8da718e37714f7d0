//! One collective on one rank: the check that all ranks make the same call, and its messages.
//!
//! Every collective begins with a pass up and down a binomial tree whose root is rank 0:
//!
//! ```text
//! up:    child  --> parent   the subtree's combined value, or a `Fault`
//! down:  parent --> child    the result, or the first `Fault`
//! ```
//!
//! The tree depends only on the communicator's size, and the tag only on how many collectives have
//! come before. So ranks meet even if their calls differ, and all of them learn the same verdict. A
//! barrier and a reduction carry their data in this pass. The others send theirs after it.

use std::any::type_name;

use serde::{Deserialize, Serialize};

use super::Communicator;
use super::rank::{Data, Ranks};
use super::receive::{Receive, wrong_type};
use crate::encoding::type_hash::TypeHash;
use crate::encoding::{Param, codec};
use crate::matching::envelope::{Context, Envelope, Pattern};
use crate::message::Payload;
use crate::scheduler::PeLocal;
use crate::services::completion::Eventual;
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::freight::BYTES;

/// A context is its first rank's index, that rank's count of splits, and this bit for collectives.
const COLLECTIVE: u64 = 1;
pub(super) const WORLD: Context = Context(0);

pub(super) fn is_world(context: Context) -> bool {
    context.0 & !COLLECTIVE == WORLD.0
}

/// Which collective a rank has called.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Alltoall,
    Split,
}

/// The names of the collectives, by [`Kind`].
const NAMES: [&str; 8] =
    ["barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "alltoall", "split"];

/// What a collective's message has in place of [`Data::element`]: three bits for the [`Kind`], one that
/// says whether the payload is a [`Fault`], and the rest of the short hash of the caller's type.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Label(u32);

impl Label {
    const KIND: u32 = 0b111;
    const FAULT: u32 = 0b1000;

    fn new<T: 'static>(kind: Kind) -> Self {
        Self(TypeHash::of::<T>().short() & !(Self::KIND | Self::FAULT) | kind as u32)
    }

    /// The label of a message that has arrived in `context`, if that is a collective's.
    pub(super) fn of(context: Context, data: &Data) -> Option<Self> {
        (context.0 & COLLECTIVE != 0).then_some(Self(data.element))
    }

    /// The name of the collective.
    pub(super) fn name(self) -> &'static str {
        NAMES[(self.0 & Self::KIND) as usize]
    }

    fn is_fault(self) -> bool {
        self.0 & Self::FAULT != 0
    }
}

/// Why a collective fails on all ranks.
#[derive(Serialize, Deserialize)]
pub(super) enum Fault {
    /// These two ranks have different types.
    Types([(u32, Label); 2]),
    Other(String),
}

/// The state of one collective on one rank.
pub(super) struct Round<'a> {
    group: &'a Communicator,
    tag: u32,
    label: Label,
    type_name: &'static str,
}

pub(super) fn encode(value: &impl Serialize) -> Payload {
    Payload::adopt(BYTES, codec::encode(value))
}

impl<'a> Round<'a> {
    /// Begins the communicator's next collective. `T` stands for the types that the ranks must share.
    pub(super) fn new<T: 'static>(group: &'a Communicator, kind: Kind) -> Self {
        let tag = group.collectives.replace(group.collectives.get().wrapping_add(1));
        Self { group, tag, label: Label::new::<T>(kind), type_name: type_name::<T>() }
    }

    fn context(&self) -> Context {
        Context(self.group.context.0 | COLLECTIVE)
    }

    /// The error that this rank returns for `fault`.
    pub(super) fn error(&self, fault: Fault) -> TransferError {
        match fault {
            Fault::Types([first, second]) => {
                let (sender, _) = if first.1 == self.label { second } else { first };
                wrong_type(sender as usize, self.type_name)
            }
            Fault::Other(cause) => {
                TransferErrorKind::Mismatch { operation: self.label.name(), cause }.into()
            }
        }
    }

    pub(super) fn send(&self, to: u32, payload: Payload) {
        self.send_labelled(to, self.label, payload);
    }

    fn send_outcome(&self, to: u32, outcome: Result<Payload, &Fault>) {
        match outcome {
            Ok(payload) => self.send(to, payload),
            Err(fault) => self.send_labelled(to, Label(self.label.0 | Label::FAULT), encode(fault)),
        }
    }

    fn send_labelled(&self, to: u32, Label(element): Label, payload: Payload) {
        let (Communicator { me, rank, .. }, to) = (self.group, self.group.in_world(to));
        let envelope = Envelope { context: self.context(), source: *rank, tag: self.tag };
        Ranks::with(|ranks| {
            me.send(ranks, to, me.address(ranks, to), envelope, Data { element, payload })
        });
    }

    /// Posts a receive for this collective's next message from a rank.
    pub(super) fn post(&self, from: u32) -> Eventual<Data> {
        let pattern = Pattern { context: self.context(), source: Some(from), tag: Some(self.tag) };
        let (eventual, signal) = Eventual::pending();
        let receive = Receive::Whole(self.label, Box::new(signal));
        Ranks::with(|ranks| self.group.me.receive(ranks, pattern, receive));
        eventual
    }

    /// Receives a payload from a rank, unless that rank knows of a fault or has made another call.
    async fn receive_outcome(&self, from: u32) -> Result<Payload, Fault> {
        let Data { element, payload } = self.post(from).await;
        let (me, mine, theirs) = (self.group.rank, self.label, Label(element));
        if theirs == mine {
            Ok(payload)
        } else if theirs.is_fault() {
            Err(decode(&payload)?)
        } else if theirs.name() == mine.name() {
            Err(Fault::Types([(me, mine), (from, theirs)]))
        } else {
            let (mine, theirs) = (mine.name(), theirs.name());
            Err(Fault::Other(format!("rank {me} has called {mine}, and rank {from} {theirs}")))
        }
    }

    /// In a binomial tree, the parent of `place` is that without its lowest bit, and its children are
    /// that with each lower one, nearest first.
    fn children(&self, place: u32) -> impl DoubleEndedIterator<Item = u32> + use<> {
        let size = self.group.size;
        (0..place.trailing_zeros())
            .map(move |bit| place | 1 << bit)
            .filter(move |&child| child < size)
    }

    /// Makes the pass up the tree, in which `merge` adds each child's value in the order of the ranks.
    /// Only rank 0 gets an outcome, which it must [`spread`](Self::spread).
    pub(super) async fn fold<V: Param>(
        &self,
        mut total: Result<V, Fault>,
        merge: impl Fn(&mut V, V, u32) -> Result<(), Fault>,
    ) -> Option<Result<V, Fault>> {
        let rank = self.group.rank;
        for child in self.children(rank) {
            // Each child's message is taken even after a fault, so that none is left behind.
            let more = self.receive_outcome(child).await;
            total = total
                .and_then(|mut total| merge(&mut total, decode(&more?)?, child).map(|()| total));
        }
        if rank == 0 {
            return Some(total);
        }
        self.send_outcome(rank & (rank - 1), total.as_ref().map(encode));
        None
    }

    /// Passes the outcome of `root` down the tree that begins there, and returns it on every rank.
    pub(super) async fn spread(
        &self,
        root: u32,
        outcome: Option<Result<Payload, Fault>>,
    ) -> Result<Payload, TransferError> {
        let (size, rank) = (u64::from(self.group.size), u64::from(self.group.rank));
        let place = ((rank + size - u64::from(root)) % size) as u32;
        let at = |place: u32| ((u64::from(place) + u64::from(root)) % size) as u32;
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => self.receive_outcome(at(place & (place - 1))).await,
        };
        for child in self.children(place).rev() {
            self.send_outcome(at(child), outcome.as_ref().cloned());
        }
        outcome.map_err(|fault| self.error(fault))
    }
}

pub(super) fn decode<V: serde::de::DeserializeOwned>(payload: &Payload) -> Result<V, Fault> {
    codec::from_bytes(payload.bytes()).map_err(|error| {
        Fault::Other(format!("a value cannot be read as {}: {error}", type_name::<V>()))
    })
}
