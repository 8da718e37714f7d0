//! The collectives of a communicator, on messages that no receive of the program's can take.
//!
//! Their trees depend only on the ranks, so a reduction has the same bits on any number of PEs.

#![allow(clippy::missing_errors_doc, reason = "the `impl` says it once")]

use charmeuse_memory::Plain;
use serde::{Deserialize, Serialize};

use super::Communicator;
use super::call::{CollectiveCall, CollectiveFailure, encode};
use super::message::CollectiveKind;
use crate::chare::reduction::reduce::Barrier;
use crate::chare::reduction::reducer::{Conflict, Reducer};
use crate::integer::Integer;
use crate::message::{BYTES, Payload};
use crate::services::error::TransferError;

/// The outcome of a collective.
type Result<T, E = TransferError> = std::result::Result<T, E>;

/// The arguments of a collective that must be the same on all ranks. An argument that it does not have is 0.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SharedArguments {
    /// The root as it was given, so that the others learn of a rank whose root is out of range.
    root: i128,
    len: usize,
}

impl SharedArguments {
    pub(super) fn new(root: impl Integer, len: usize) -> Self {
        Self { root: root.widen(), len }
    }

    /// Fails if these arguments, of rank `me`, differ from `theirs`, of rank `other`.
    fn check(self, me: u32, theirs: Self, other: u32) -> Result<(), CollectiveFailure> {
        if self.root != theirs.root {
            Err(CollectiveFailure::Roots { me, mine: self.root, other, theirs: theirs.root })
        } else if self.len != theirs.len {
            Err(CollectiveFailure::Lengths { me, mine: self.len, other, theirs: theirs.len })
        } else {
            Ok(())
        }
    }
}

impl From<Conflict> for CollectiveFailure {
    fn from(Conflict(cause): Conflict) -> Self {
        Self::Reducer(cause)
    }
}

fn pack<T: Plain>(values: &[T]) -> Payload {
    Payload::copy_of(BYTES, bytemuck::cast_slice(values))
}

pub(super) fn nothing() -> Payload {
    pack::<u8>(&[])
}

/// Copies a payload whose length the ranks have agreed on.
fn unpack<T: Plain>(call: &CollectiveCall<'_>, payload: &Payload, values: &mut [T]) -> Result<()> {
    let (sent, expected) = (payload.byte_len(), size_of_val(values));
    if sent != expected {
        return Err(call.error(CollectiveFailure::Bytes { sent, expected }));
    }
    bytemuck::cast_slice_mut(values).copy_from_slice(payload.bytes());
    Ok(())
}

/// The steps that the collectives share.
impl Communicator {
    /// Makes the pass up the tree, which checks that all ranks have the same arguments, and combines their values in
    /// their order. Only rank 0 gets an outcome.
    pub(super) async fn fold<T, R: Reducer<T>>(
        &self,
        call: &CollectiveCall<'_>,
        arguments: Result<SharedArguments, CollectiveFailure>,
        (value, reducer): (T, R),
    ) -> Option<Result<R::Output, CollectiveFailure>> {
        let own =
            arguments.map(|it| (it, reducer.start::<usize>(value, u64::from(self.rank).into())));
        let total = call.fold_up(own, |(own, total), (theirs, more), child| {
            own.check(self.rank, theirs, child)?;
            Ok(reducer.merge(total, more)?)
        });
        total.await.map(|total| Ok(reducer.finish(total?.1)?))
    }

    /// Checks that all ranks have the same arguments, unless this one already knows of a `fault` in its own. Gives
    /// each the root, and what `first` returns on rank 0.
    async fn agree(
        &self,
        call: &CollectiveCall<'_>,
        own: SharedArguments,
        fault: Option<CollectiveFailure>,
        first: impl FnOnce() -> Payload,
    ) -> Result<(u32, Payload)> {
        let agreement = self.fold(call, fault.map_or(Ok(own), Err), ((), Barrier)).await;
        let agreed = call.broadcast_from(0, agreement.map(|it| it.map(|()| first()))).await;
        Ok((self.checked(own.root)?, agreed?))
    }

    /// Combines the ranks' values in their order, and gives each rank the result.
    async fn fold_for_all<T: 'static, R: Reducer<T>>(
        &self,
        kind: CollectiveKind,
        value: T,
        reducer: R,
    ) -> Result<R::Output> {
        let (call, mut result) = (CollectiveCall::new::<(T, R)>(self, kind), None);
        let total = self.fold(&call, Ok(SharedArguments::new(0, 0)), (value, reducer)).await;
        let outcome = total.map(|total| Ok(encode(result.insert(total?))));
        let payload = call.broadcast_from(0, outcome).await?;
        result.map_or_else(|| call.decode(&payload), Ok)
    }

    /// The failure for `len` elements that the ranks cannot share equally.
    fn uneven(&self, len: usize) -> Option<CollectiveFailure> {
        let size = self.size();
        (!len.is_multiple_of(size)).then_some(CollectiveFailure::Uneven { len, size })
    }

    /// Sends each other rank its equal part of `values`, and returns this rank's own.
    fn send_parts<'a, T: Plain>(&self, call: &CollectiveCall<'_>, values: &'a [T]) -> &'a [T] {
        let (Self { rank, size, .. }, len) = (self, values.len() / self.size());
        let part = |to: u32| &values[to as usize * len..][..len];
        // Each rank begins with its neighbour, so that no rank is the first receiver of all.
        (rank + 1..*size).chain(0..*rank).for_each(|to| call.send(to, pack(part(to))));
        part(*rank)
    }

    /// Receives each other rank's part, and returns all in order, with `own` as this rank's.
    async fn collect<T: Plain>(&self, call: &CollectiveCall<'_>, own: &[T]) -> Result<Vec<T>> {
        let parts =
            Vec::from_iter((0..self.size).map(|from| (from != self.rank).then(|| call.post(from))));
        let mut all = bytemuck::zeroed_vec(own.len() * parts.len());
        for (from, part) in parts.into_iter().enumerate() {
            let room = &mut all[from * own.len()..][..own.len()];
            match part {
                Some(part) => unpack(call, &call.wait(part).await.payload, room)?,
                None => room.copy_from_slice(own),
            }
        }
        Ok(all)
    }
}

/// The collectives. Every rank must call the same ones in the same order; the
/// [module](super#collectives) has the rules.
impl Communicator {
    /// Waits until every rank has called this.
    #[doc(alias = "MPI_Barrier")]
    pub async fn barrier(&self) -> Result<()> {
        self.fold_for_all(CollectiveKind::Barrier, (), Barrier).await
    }

    /// Overwrites every rank's `values` with the root's.
    #[doc(alias = "MPI_Bcast")]
    pub async fn bcast<T: Plain>(&self, values: &mut [T], root: impl Integer) -> Result<()> {
        let call = CollectiveCall::new::<T>(self, CollectiveKind::Bcast);
        let own = SharedArguments::new(root, values.len());
        // The data of rank 0 can go down the tree with the outcome of the check.
        let first = || if own.root == 0 { pack(values) } else { nothing() };
        let (root, mut payload) = self.agree(&call, own, None, first).await?;
        if root != 0 {
            payload =
                call.broadcast_from(root, (root == self.rank).then(|| Ok(pack(values)))).await?;
        }
        if root == self.rank { Ok(()) } else { unpack(&call, &payload, values) }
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
        let call = CollectiveCall::new::<(T, R)>(self, CollectiveKind::Reduce);
        let total = self.fold(&call, Ok(SharedArguments::new(root, 0)), (value, reducer)).await;
        let mut result = None;
        let outcome = total.map(|total| total.map(|it| result = Some(it)).map(|()| nothing()));
        let agreed = call.broadcast_from(0, outcome).await;
        match (self.checked(root)?, agreed.map(|_| result)?) {
            (0, result) => Ok(result),
            (root, None) if root == self.rank => {
                call.decode(&call.receive(0).await.payload).map(Some)
            }
            (root, result) => {
                result.inspect(|it| call.send(root, encode(it)));
                Ok(None)
            }
        }
    }

    /// As [`reduce`](Self::reduce), for every rank. With [`Concat`](crate::reduce::Concat) or
    /// [`Set`](crate::reduce::Set) it
    /// gathers for all, and the parts may differ in length.
    #[doc(alias = "MPI_Allreduce", alias = "MPI_Allgather")]
    pub async fn allreduce<T: 'static, R: Reducer<T>>(
        &self,
        value: T,
        reducer: R,
    ) -> Result<R::Output> {
        self.fold_for_all(CollectiveKind::Allreduce, value, reducer).await
    }

    /// Gives the root all the ranks' parts, which are equally long, one after another.
    #[doc(alias = "MPI_Gather")]
    pub async fn gather<T: Plain>(&self, part: &[T], root: impl Integer) -> Result<Option<Vec<T>>> {
        let call = CollectiveCall::new::<T>(self, CollectiveKind::Gather);
        let (root, _) =
            self.agree(&call, SharedArguments::new(root, part.len()), None, nothing).await?;
        if root == self.rank {
            return self.collect(&call, part).await.map(Some);
        }
        call.send(root, pack(part));
        Ok(None)
    }

    /// Gives each rank its equal part of the root's `values`. The others' are not read.
    #[doc(alias = "MPI_Scatter")]
    pub async fn scatter<T: Plain>(&self, values: &[T], root: impl Integer) -> Result<Vec<T>> {
        let call = CollectiveCall::new::<T>(self, CollectiveKind::Scatter);
        let fault = self.uneven(values.len()).filter(|_| root.widen() == self.rank.into());
        let (root, _) = self.agree(&call, SharedArguments::new(root, 0), fault, nothing).await?;
        if root == self.rank {
            return Ok(self.send_parts(&call, values).into());
        }
        let payload = call.receive(root).await.payload;
        let mut part = bytemuck::zeroed_vec(payload.byte_len() / size_of::<T>());
        unpack(&call, &payload, &mut part).map(|()| part)
    }

    /// Scatters from every rank, and gives the parts for this one in the order of their senders.
    #[doc(alias = "MPI_Alltoall")]
    pub async fn alltoall<T: Plain>(&self, values: &[T]) -> Result<Vec<T>> {
        let (call, len) = (CollectiveCall::new::<T>(self, CollectiveKind::Alltoall), values.len());
        self.agree(&call, SharedArguments::new(0, len), self.uneven(len), nothing).await?;
        self.collect(&call, self.send_parts(&call, values)).await
    }
}
