//! The collectives of a communicator, on messages that no receive of the program's can take.
//!
//! Their trees depend only on the ranks, so a reduction has the same bits on any number of PEs.

#![allow(clippy::missing_errors_doc, reason = "the `impl` says it once")]

use std::any::type_name;
use std::rc::Rc;

use super::Communicator;
use super::rank::{Data, WorldRank};
use super::receive::{Receive, wrong_type};
use crate::buffer::Plain;
use crate::matching::envelope::{Context, Envelope, Pattern};
use crate::matching::{Integer, Payload};
use crate::model::call::method::Param;
use crate::model::collective::reduce::{Barrier, Conflict, Reducer, Set};
use crate::model::letter::codec;
use crate::model::letter::type_hash::TypeHash;
use crate::model::letter::wire;
use crate::model::pe::Pe;
use crate::services::completion::Eventual;
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::freight::BYTES;

type Result<T> = std::result::Result<T, TransferError>;

/// A context is its first rank's index, that rank's count of splits, and this bit for collectives.
const COLLECTIVE: u64 = 1;
pub(super) const WORLD: Context = Context(0);

pub(super) fn is_world(context: Context) -> bool {
    context.0 & !COLLECTIVE == WORLD.0
}

#[derive(Clone, Copy)]
enum Kind {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    Gather,
    Scatter,
    Alltoall,
    Split,
}

/// By [`Kind`]. A collective's tag is its number on the communicator, and then its kind.
const NAMES: [&str; 8] =
    ["barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "alltoall", "split"];
const KINDS: u32 = NAMES.len() as u32;

/// The collective that a message or receive belongs to, if any.
pub(super) fn name_of(pattern: Pattern) -> Option<&'static str> {
    pattern
        .tag
        .filter(|_| pattern.context.0 & COLLECTIVE != 0)
        .map(|tag| NAMES[(tag % KINDS) as usize])
}

/// One collective, on one rank.
struct Round<'a> {
    group: &'a Communicator,
    tag: u32,
}

fn pack<T: Plain>(values: &[T]) -> Payload {
    Payload::copy_of(BYTES, bytemuck::cast_slice(values))
}

fn encode(value: &impl Param) -> Payload {
    Payload::adopt(BYTES, wire::encode(value))
}

impl Round<'_> {
    fn context(&self) -> Context {
        Context(self.group.context.0 | COLLECTIVE)
    }

    fn mismatch(&self, cause: impl ToString) -> TransferError {
        let operation = NAMES[(self.tag % KINDS) as usize];
        TransferErrorKind::Mismatch { operation, cause: cause.to_string() }.into()
    }

    /// `T` stands for what the payload holds.
    fn send<T: 'static>(&self, to: u32, payload: Payload) {
        let (Communicator { me, rank, .. }, to) = (self.group, self.group.in_world(to));
        let envelope = Envelope { context: self.context(), source: *rank, tag: self.tag };
        let data = Data { element: TypeHash::of::<T>().short(), payload };
        Pe::with(|pe| me.send(pe, to, me.address(pe, to), envelope, data));
    }

    fn receive<T: 'static>(&self, from: u32) -> Eventual<Result<Payload>> {
        let pattern = Pattern { context: self.context(), source: Some(from), tag: Some(self.tag) };
        let (eventual, signal) = Eventual::pending();
        let then = move |Data { element, payload }| {
            let is_right = element == TypeHash::of::<T>().short();
            signal(if is_right { Ok(payload) } else { Err(wrong_type::<T>(from as usize)) });
        };
        Pe::with(|pe| self.group.me.receive(pe, pattern, Receive::Whole(Box::new(then))));
        eventual
    }

    fn decode<V: Param>(&self, payload: &Payload) -> Result<V> {
        codec::from_bytes(payload.bytes()).map_err(|error| {
            self.mismatch(format_args!("a value cannot be read as {}: {error}", type_name::<V>()))
        })
    }

    /// Copies the payload from rank `from`, which must have just that length.
    fn unpack<T: Plain>(&self, from: u32, payload: &Payload, values: &mut [T]) -> Result<()> {
        let (theirs, mine) = (payload.byte_len() / size_of::<T>(), values.len());
        if payload.byte_len() != size_of_val(values) {
            return Err(self
                .mismatch(format_args!("rank {from} has {theirs} elements, and this one {mine}")));
        }
        bytemuck::cast_slice_mut(values).copy_from_slice(payload.bytes());
        Ok(())
    }

    /// The length of each rank's equal part.
    fn share(&self, len: usize) -> Result<usize> {
        let size = self.group.size();
        let uneven = || {
            self.mismatch(format_args!("{len} elements cannot be shared equally by {size} ranks"))
        };
        len.is_multiple_of(size).then_some(len / size).ok_or_else(uneven)
    }

    /// In a binomial tree, the parent of `place` is that without its lowest bit, and its children are
    /// that with each lower one, nearest first.
    fn children(&self, place: u32) -> impl DoubleEndedIterator<Item = u32> + use<> {
        let size = self.group.size;
        (0..place.trailing_zeros())
            .map(move |bit| place | 1 << bit)
            .filter(move |&child| child < size)
    }

    /// Passes the root's payload down the tree, and returns it on every rank.
    async fn spread<T: 'static>(&self, root: u32, payload: Option<Payload>) -> Result<Payload> {
        let (size, rank) = (u64::from(self.group.size), u64::from(self.group.rank));
        let place = ((rank + size - u64::from(root)) % size) as u32;
        let at = |place: u32| ((u64::from(place) + u64::from(root)) % size) as u32;
        let payload = match payload {
            Some(payload) => payload,
            None => self.receive::<T>(at(place & (place - 1))).await?,
        };
        self.children(place).rev().for_each(|child| self.send::<T>(at(child), payload.clone()));
        Ok(payload)
    }

    /// Combines the values up the tree, in the order of the ranks. Rank 0 gets the result.
    async fn fold<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
    ) -> Result<Option<R::Output>> {
        let (rank, conflict) = (self.group.rank, |Conflict(cause)| self.mismatch(cause));
        let mut total = reducer.start(value, u64::from(rank).into());
        for child in self.children(rank) {
            let more = self.decode(&self.receive::<(T, R)>(child).await?)?;
            reducer.merge(&mut total, more).map_err(conflict)?;
        }
        if rank > 0 {
            self.send::<(T, R)>(rank & (rank - 1), encode(&total));
            return Ok(None);
        }
        reducer.finish(total).map(Some).map_err(conflict)
    }

    async fn fold_for_all<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
    ) -> Result<R::Output> {
        let result = self.fold(value, reducer).await?;
        let payload = self.spread::<R::Output>(0, result.as_ref().map(encode)).await?;
        result.map_or_else(|| self.decode(&payload), Ok)
    }

    /// Each rank's part, in order. This one's is `own`.
    async fn collect<T: Plain>(&self, own: &[T]) -> Result<Vec<T>> {
        let Communicator { rank, size, .. } = *self.group;
        let parts =
            Vec::from_iter((0..size).map(|from| (from != rank).then(|| self.receive::<T>(from))));
        let mut all = bytemuck::zeroed_vec(own.len() * parts.len());
        for (from, part) in (0..).zip(parts) {
            let room = &mut all[from as usize * own.len()..][..own.len()];
            match part {
                Some(part) => self.unpack(from, &part.await?, room)?,
                None => room.copy_from_slice(own),
            }
        }
        Ok(all)
    }

    /// Sends each other rank its part of `values`, and returns this one's.
    fn deal<'a, T: Plain>(&self, values: &'a [T]) -> Result<&'a [T]> {
        let (Communicator { rank, size, .. }, len) = (self.group, self.share(values.len())?);
        let part = |to: u32| &values[to as usize * len..][..len];
        // Each begins with its neighbour, so that no rank is everyone's first.
        (rank + 1..*size).chain(0..*rank).for_each(|to| self.send::<T>(to, pack(part(to))));
        Ok(part(*rank))
    }
}

/// Every rank must call the same collectives in the same order.
///
/// One fails if its root is no rank, if the ranks' types or lengths differ, or if a reducer does. Only
/// the rank that notices gets the error, and others may be left waiting for it.
impl Communicator {
    fn round(&self, kind: Kind) -> Round<'_> {
        let number = self.collectives.replace(self.collectives.get().wrapping_add(1));
        Round { group: self, tag: number.wrapping_mul(KINDS) + kind as u32 }
    }

    /// Waits until every rank has called this.
    #[doc(alias = "MPI_Barrier")]
    pub async fn barrier(&self) -> Result<()> {
        self.round(Kind::Barrier).fold_for_all((), Barrier).await
    }

    /// Overwrites every rank's `values` with the root's.
    #[doc(alias = "MPI_Bcast")]
    pub async fn bcast<T: Plain>(&self, values: &mut [T], root: impl Integer) -> Result<()> {
        let (root, round) = (self.checked(root)?, self.round(Kind::Bcast));
        let payload = round.spread::<T>(root, (root == self.rank).then(|| pack(values))).await?;
        if root == self.rank { Ok(()) } else { round.unpack(root, &payload, values) }
    }

    /// Combines the ranks' values with a [reducer](crate::reduce), in the order of the ranks. Only the
    /// root gets the result.
    #[doc(alias = "MPI_Reduce")]
    pub async fn reduce<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
        root: impl Integer,
    ) -> Result<Option<R::Output>> {
        let (root, round) = (self.checked(root)?, self.round(Kind::Reduce));
        match round.fold(value, reducer).await? {
            result if root == 0 => return Ok(result),
            Some(result) => round.send::<R::Output>(root, encode(&result)),
            None if root == self.rank => {
                return round.decode(&round.receive::<R::Output>(0).await?).map(Some);
            }
            None => {}
        }
        Ok(None)
    }

    /// As [`reduce`](Self::reduce), for every rank. With [`Concat`](crate::reduce::Concat) or [`Set`] it
    /// gathers for all, and the parts may differ in length.
    #[doc(alias = "MPI_Allreduce", alias = "MPI_Allgather")]
    pub async fn allreduce<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
    ) -> Result<R::Output> {
        self.round(Kind::Allreduce).fold_for_all(value, reducer).await
    }

    /// Gives the root all the ranks' parts, which are equally long, one after another.
    #[doc(alias = "MPI_Gather")]
    pub async fn gather<T: Plain>(&self, part: &[T], root: impl Integer) -> Result<Option<Vec<T>>> {
        let (root, round) = (self.checked(root)?, self.round(Kind::Gather));
        if root == self.rank {
            return round.collect(part).await.map(Some);
        }
        round.send::<T>(root, pack(part));
        Ok(None)
    }

    /// Gives each rank its equal part of the root's `values`. The others' are not read.
    #[doc(alias = "MPI_Scatter")]
    pub async fn scatter<T: Plain>(&self, values: &[T], root: impl Integer) -> Result<Vec<T>> {
        let (root, round) = (self.checked(root)?, self.round(Kind::Scatter));
        if root == self.rank {
            return round.deal(values).map(Vec::from);
        }
        let payload = round.receive::<T>(root).await?;
        let mut part = bytemuck::zeroed_vec(payload.byte_len() / size_of::<T>());
        round.unpack(root, &payload, &mut part).map(|()| part)
    }

    /// Scatters from every rank, and gives the parts for this one in the order of their senders.
    #[doc(alias = "MPI_Alltoall")]
    pub async fn alltoall<T: Plain>(&self, values: &[T]) -> Result<Vec<T>> {
        let round = self.round(Kind::Alltoall);
        round.collect(round.deal(values)?).await
    }

    /// A new communicator of the ranks that give this colour, numbered in the order of their keys and
    /// then of their ranks here.
    ///
    /// # Panics
    ///
    /// At a rank's 2<sup>31</sup>-th split.
    #[doc(alias = "MPI_Comm_split", alias = "MPI_Comm_dup")]
    pub async fn split(&self, colour: impl Integer, key: impl Integer) -> Result<Self> {
        let (colour, splits) = (colour.widen(), self.me.splits.get() + 1);
        assert!(splits < 1 << 31, "a rank can split under 2^31 times");
        self.me.splits.set(splits);
        let all = self
            .round(Kind::Split)
            .fold_for_all((colour, key.widen(), self.me.me, splits), Set)
            .await?;
        let mut chosen = Vec::from_iter(all.into_iter().filter(|member| member.0 == colour));
        chosen.sort_by_key(|member| member.1);
        let members: Rc<[WorldRank]> = chosen.iter().map(|member| member.2).collect();
        let (_, _, WorldRank(first), splits) = chosen[0];
        Ok(Self {
            me: self.me.clone(),
            context: Context(u64::from(first) << 32 | u64::from(splits) << 1),
            rank: members.iter().position(|&member| member == self.me.me).expect("it chose") as u32,
            size: members.len() as u32,
            members: Some(members),
            collectives: Rc::default(),
        })
    }
}
