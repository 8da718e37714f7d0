//! Splitting a communicator, at a cost of one list of members for each PE and colour, and not one for each rank.
//!
//! Of the ranks of one PE that give one colour, the first to call is their *leader*.
//!
//! ```text
//! every rank --up the tree----> rank 0       its colour and key, and whether it is a leader
//! rank 0     --down the tree--> every rank   whether the call has failed
//! rank 0     -----------------> each leader  the context and the members of its colour
//! ```
//!
//! A leader then gives each rank that [waits](super::membership::SplitWaiters) with it its place. All of those have
//! called by then, since rank 0 has heard from every rank.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Communicator;
use super::call::{CollectiveCall, encode};
use super::collectives::{SharedArguments, nothing};
use super::membership::{Membership, SplitGroup};
use super::message::{CollectiveKind, WorldRank};
use super::traffic::Ranks;
use crate::chare::reduction::reduce::Set;
use crate::integer::Integer;
use crate::matching::Context;
use crate::scheduler::PeLocal;
use crate::services::completion::Eventual;
use crate::services::error::TransferError;

/// What a rank tells rank 0 in a split.
#[derive(Clone, Serialize, Deserialize)]
struct SplitRequest {
    colour: i128,
    key: i128,
    /// The sender's rank in the communicator that is being split.
    rank: u32,
    member: WorldRank,
    /// How many splits it has made, with this one. That makes the context new if it comes first in its colour.
    splits: u32,
    is_leader: bool,
}

impl Communicator {
    /// A new communicator of the ranks that give this colour, numbered in the order of their keys and
    /// then of their ranks here.
    ///
    /// # Errors
    ///
    /// On every rank, if one has called another collective.
    ///
    /// # Panics
    ///
    /// At a rank's 2<sup>31</sup>-th split.
    #[doc(alias = "MPI_Comm_split", alias = "MPI_Comm_dup")]
    pub async fn split(
        &self,
        colour: impl Integer,
        key: impl Integer,
    ) -> Result<Self, TransferError> {
        let (colour, key, member) = (colour.widen(), key.widen(), self.me.me);
        let (splits, turn) = (self.me.splits.get() + 1, self.collectives.get());
        assert!(splits < 1 << 31, "a rank can split under 2^31 times");
        self.me.splits.set(splits);
        let group =
            SplitGroup { collection: self.me.collection, parent: self.context, turn, colour };
        let (membership, signal) = Eventual::pending();
        let is_leader = Ranks::with(|ranks| {
            let mut splitting = ranks.splitting.borrow_mut();
            let waiters = splitting.entry(group).or_default();
            waiters.insert(member, Box::new(signal));
            waiters.len() == 1
        });

        let call = CollectiveCall::new::<SplitRequest>(self, CollectiveKind::Split);
        let own = SplitRequest { colour, key, rank: self.rank, member, splits, is_leader };
        let mut requests = Vec::new();
        let total = self.fold(&call, Ok(SharedArguments::new(0, 0)), (own, Set)).await;
        let outcome = total.map(|total| total.map(|all| requests = all).map(|()| nothing()));
        let agreed = call.broadcast_from(0, outcome).await;
        let take_waiters = || Ranks::with(|ranks| ranks.splitting.borrow_mut().remove(&group));
        let waiters = is_leader.then(take_waiters).flatten();
        agreed?;
        answer_leaders(&call, requests);

        if let Some(mut waiters) = waiters {
            let (context, members): (u64, Vec<WorldRank>) =
                call.decode(&call.receive(0).await.payload)?;
            let (context, members) = (Context(context), Rc::<[_]>::from(members));
            for (rank, member) in (0..).zip(&*members) {
                if let Some(signal) = waiters.remove(member) {
                    signal(Membership { context, rank, members: members.clone() });
                }
            }
        }
        let Membership { context, rank, members } =
            call.wait_among(&self.me.awaiting_leaders, membership).await;
        let (me, size) = (self.me.clone(), members.len() as u32);
        Ok(Self { me, context, rank, size, members: Some(members), collectives: Rc::default() })
    }
}

/// Sends each leader the context and the members of its colour. Only rank 0 has any requests.
fn answer_leaders(call: &CollectiveCall<'_>, mut requests: Vec<SplitRequest>) {
    requests.sort_unstable_by_key(|it| (it.colour, it.key, it.rank));
    for group in requests.chunk_by(|a, b| a.colour == b.colour) {
        let context = u64::from(group[0].member.0) << 32 | u64::from(group[0].splits) << 1;
        let answer = encode(&(context, Vec::from_iter(group.iter().map(|it| it.member))));
        for leader in group.iter().filter(|it| it.is_leader) {
            call.send(leader.rank, answer.clone());
        }
    }
}
