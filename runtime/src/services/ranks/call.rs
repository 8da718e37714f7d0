//! One collective on one rank: the check that all ranks make the same call, and its messages.
//!
//! Every collective begins with a pass up and down the [tree](tree::subtrees) whose root is rank 0:
//!
//! ```text
//! up:    child  --> parent   the subtree's combined value, or a `CollectiveFailure`
//! down:  parent --> child    the result, or the first `CollectiveFailure`
//! ```
//!
//! The tree depends only on the communicator's size, and the tag only on how many collectives have
//! come before. So ranks meet even if their calls differ, and all of them learn the same outcome. A
//! barrier and a reduction carry their data in this pass. The others send theirs after it.
//!
//! The other ranks depend on each step that a rank takes, so a future that is dropped half-way ends the job.

use std::any::type_name;
use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::Communicator;
use super::message::{COLLECTIVE, CollectiveKind, CollectiveLabel};
use super::receive::{PostedReceive, wrong_type};
use super::traffic::Ranks;
use crate::encoding::{Param, codec};
use crate::matching::{Context, Envelope, InboxMessage, Pattern};
use crate::message::{BYTES, Payload};
use crate::scheduler::{PeLocal, Scheduler};
use crate::services::completion::Eventual;
use crate::services::error::{TransferError, TransferErrorKind};
use crate::world::tree;

/// Why a collective fails on all ranks.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(super) enum CollectiveFailure {
    /// Two ranks, given with their labels, have called it with different types.
    #[error("ranks {} and {} give different types", .0[0].0, .0[1].0)]
    Types([(u32, CollectiveLabel); 2]),
    #[error("rank {me} has called {}, and rank {other} {}", mine.name(), theirs.name())]
    Calls { me: u32, mine: CollectiveLabel, other: u32, theirs: CollectiveLabel },
    #[error("rank {me} gives the root {mine}, and rank {other} the root {theirs}")]
    Roots { me: u32, mine: i128, other: u32, theirs: i128 },
    #[error("rank {me} has {mine} elements, and rank {other} has {theirs}")]
    Lengths { me: u32, mine: usize, other: u32, theirs: usize },
    #[error("{len} elements cannot be shared equally by {size} ranks")]
    Uneven { len: usize, size: usize },
    #[error("{sent} bytes came where {expected} were agreed")]
    Bytes { sent: usize, expected: usize },
    /// The cause is text, since the failure is sent to the other ranks.
    #[error("a value cannot be read as {type_name}: {cause}")]
    Unreadable { type_name: String, cause: String },
    /// A reducer has failed with this message, which may be the program's own.
    #[error("{0}")]
    Reducer(String),
}

/// The state of one collective on one rank.
pub(super) struct CollectiveCall<'a> {
    communicator: &'a Communicator,
    tag: u32,
    label: CollectiveLabel,
    type_name: &'static str,
}

pub(super) fn encode(value: &impl Serialize) -> Payload {
    Payload::adopt(BYTES, codec::encode(value))
}

impl<'a> CollectiveCall<'a> {
    /// Begins the communicator's next collective. `T` stands for the types that the ranks must share.
    pub(super) fn new<T: 'static>(communicator: &'a Communicator, kind: CollectiveKind) -> Self {
        let tag = communicator.collectives.replace(communicator.collectives.get().wrapping_add(1));
        let label = CollectiveLabel::new::<T>(kind);
        Self { communicator, tag, label, type_name: type_name::<T>() }
    }

    fn context(&self) -> Context {
        Context(self.communicator.context.0 | COLLECTIVE)
    }

    /// The error that this rank returns for `failure`.
    pub(super) fn error(&self, failure: CollectiveFailure) -> TransferError {
        match failure {
            CollectiveFailure::Types([first, second]) => {
                let (sender, _) = if first.1 == self.label { second } else { first };
                wrong_type(sender as usize, self.type_name)
            }
            failure => {
                let cause = failure.to_string();
                TransferErrorKind::Mismatch { operation: self.label.name(), cause }.into()
            }
        }
    }

    /// Reads a value that another rank has [encoded](encode).
    pub(super) fn decode<V: Param>(&self, payload: &Payload) -> Result<V, TransferError> {
        decode(payload).map_err(|failure| self.error(failure))
    }

    pub(super) fn send(&self, to: u32, payload: Payload) {
        self.send_labelled(to, self.label, payload);
    }

    fn send_outcome(&self, to: u32, outcome: Result<Payload, &CollectiveFailure>) {
        match outcome {
            Ok(payload) => self.send(to, payload),
            Err(failure) => self.send_labelled(to, self.label.failed(), encode(failure)),
        }
    }

    fn send_labelled(
        &self,
        to: u32,
        CollectiveLabel(type_code): CollectiveLabel,
        payload: Payload,
    ) {
        let Communicator { me, rank, .. } = self.communicator;
        let to = self.communicator.in_world(to);
        let envelope = Envelope { context: self.context(), source: *rank, tag: self.tag };
        Ranks::with(|ranks| ranks.send(ranks.address(me, to, envelope, type_code), payload));
    }

    /// Posts a receive for this collective's next message from a rank.
    pub(super) fn post(&self, from: u32) -> Eventual<InboxMessage> {
        let pattern = Pattern::new(self.context(), Some(from), Some(self.tag));
        let (eventual, signal) = Eventual::pending();
        let receive = PostedReceive::ForCollective(self.label, Box::new(signal));
        Ranks::with(|ranks| ranks.receive(&self.communicator.me, pattern, receive));
        eventual
    }

    /// Waits for a receive that has been [posted](Self::post).
    pub(super) async fn wait(&self, receive: Eventual<InboxMessage>) -> InboxMessage {
        self.wait_among(&self.communicator.me.awaiting_messages, receive).await
    }

    /// Waits for `value`, and counts itself among its rank's `waiters` meanwhile. Every wait of a collective goes
    /// through here, which is thus the one place where its future can be dropped.
    pub(super) async fn wait_among<V: 'static>(
        &self,
        waiters: &Cell<u32>,
        value: Eventual<V>,
    ) -> V {
        waiters.update(|count| count + 1);
        let guard = DropGuard(self);
        let value = value.await;
        std::mem::forget(guard);
        waiters.update(|count| count - 1);
        value
    }

    /// Receives this collective's next message from a rank.
    pub(super) async fn receive(&self, from: u32) -> InboxMessage {
        self.wait(self.post(from)).await
    }

    /// Receives a payload from a rank, unless that rank knows of a failure or has made another call.
    async fn receive_outcome(&self, from: u32) -> Result<Payload, CollectiveFailure> {
        let InboxMessage { type_code, payload, .. } = self.receive(from).await;
        let (me, mine, theirs) = (self.communicator.rank, self.label, CollectiveLabel(type_code));
        if theirs == mine {
            Ok(payload)
        } else if theirs.is_failure() {
            Err(decode(&payload)?)
        } else if theirs.name() == mine.name() {
            Err(CollectiveFailure::Types([(me, mine), (from, theirs)]))
        } else {
            Err(CollectiveFailure::Calls { me, mine, other: from, theirs })
        }
    }

    /// The parent and the children of this rank, in the tree whose root is rank `root`. Each child's subtree is a run
    /// of ranks, and the children come in the order of those runs.
    fn neighbours(&self, root: u32) -> (Option<u32>, impl Iterator<Item = u32> + use<>) {
        let Communicator { rank, size, .. } = *self.communicator;
        let rotate =
            move |node: u32, by: u32| ((u64::from(node) + u64::from(by)) % u64::from(size)) as u32;
        let (parent, subtree) =
            tree::locate(rotate(rank, size - root), size).expect("a rank is below the size");
        (
            parent.map(|node| rotate(node, root)),
            tree::subtrees(subtree).map(move |child| rotate(child.start, root)),
        )
    }

    /// Makes the pass up the tree, in which `merge` adds each child's value in the order of the ranks.
    /// Only rank 0 gets an outcome, which it must [`broadcast_from`](Self::broadcast_from).
    pub(super) async fn fold_up<V: Param>(
        &self,
        mut total: Result<V, CollectiveFailure>,
        merge: impl Fn(&mut V, V, u32) -> Result<(), CollectiveFailure>,
    ) -> Option<Result<V, CollectiveFailure>> {
        let (parent, children) = self.neighbours(0);
        for child in children {
            // Each child's message is taken even after a failure, so that none is left behind.
            let more = self.receive_outcome(child).await;
            total = total
                .and_then(|mut total| merge(&mut total, decode(&more?)?, child).map(|()| total));
        }
        let Some(parent) = parent else { return Some(total) };
        self.send_outcome(parent, total.as_ref().map(encode));
        None
    }

    /// Passes the outcome of `root` down the tree that begins there, and returns it on every rank.
    pub(super) async fn broadcast_from(
        &self,
        root: u32,
        outcome: Option<Result<Payload, CollectiveFailure>>,
    ) -> Result<Payload, TransferError> {
        let (parent, children) = self.neighbours(root);
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => self.receive_outcome(parent.expect("the root has the outcome")).await,
        };
        for child in children {
            self.send_outcome(child, outcome.as_ref().cloned());
        }
        outcome.map_err(|failure| self.error(failure))
    }
}

/// Ends the job if a collective's future is dropped while it waits.
struct DropGuard<'a>(&'a CollectiveCall<'a>);

impl Drop for DropGuard<'_> {
    fn drop(&mut self) {
        let (site, name) = (self.0.communicator.me.caller(), self.0.label.name());
        // The failure is queued, so that the entry's own exit, error or panic comes first.
        let fail = Scheduler::task(move |scheduler| {
            let advice = "every rank must await a collective that it has begun";
            scheduler
                .fail_at(site, format!("`{name}` was dropped before it had finished: {advice}"));
        });
        Scheduler::try_with(|it| it.filter(|it| !it.has_ended()).map(|it| it.enqueue(fail)));
    }
}

fn decode<V: serde::de::DeserializeOwned>(payload: &Payload) -> Result<V, CollectiveFailure> {
    let type_name = type_name::<V>();
    codec::from_bytes(payload.bytes()).map_err(|error| CollectiveFailure::Unreadable {
        type_name: type_name.into(),
        cause: error.to_string(),
    })
}
