//! [`Communicator`], and messages between two of its ranks.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use charmeuse_memory::{Buffer, BufferExt, Plain, SendBuffer, SendBufferExt};

use super::message::{Status, WORLD, WorldRank};
use super::rank::Rank;
use super::receive::{PostedReceive, ReceiveOutcome};
use super::traffic::{Ranks, ShortPayloads};
use crate::chare::object::cx::Cx;
use crate::chare::object::traits::{Member, Unshared};
use crate::encoding::type_hash::type_code;
use crate::integer::Integer;
use crate::matching::{Context, Envelope, Pattern};
use crate::scheduler::PeLocal;
use crate::services::completion::{AsFuture, Eager, Eventual, Notify};
use crate::services::error::{TransferError, TransferErrorKind};
use crate::services::two_sided;

/// A group of ranks, as one of them sees it. Clones are the same communicator.
///
/// A chare can keep its own communicators in its state, and they [move and are
/// saved](super#ranks-that-move) with it.
///
/// A rank is any integer below its [`size`](Self::size), and a tag is from 0 to 2<sup>32</sup> - 1.
///
/// ```
/// use charmeuse::{Job, TransferError, prelude::*};
///
/// struct Rank;
///
/// #[chare(array)]
/// impl Rank {
///     #[entry]
///     fn new(_cx: &Cx<Self>) -> Self {
///         Rank
///     }
///
///     #[entry]
///     async fn run(cx: &AsyncCx<Self>, done: Callback<Vec<usize>>) -> Result<(), TransferError> {
///         let world = cx.world();
///         // The even ranks form one communicator, and the odd ranks another.
///         let half = world.split(world.rank() % 2, 0).await?;
///         let sum = half.allreduce(world.rank(), reduce::Sum).await?;
///         if let Some(sums) = world.gather(&[sum], 0).await? {
///             done.send(sums);
///         }
///         Ok(())
///     }
/// }
///
/// # fn main() {
/// let sums = Job::new().pes(2).call::<Rank, _>(async |_| {
///     Callback::ask(|done| RankProxy::create(4).run(done)).await
/// });
/// assert_eq!(sums, Ok(vec![2, 4, 2, 4]));
/// # }
/// ```
#[derive(Clone)]
#[doc(alias = "MPI_Comm")]
pub struct Communicator {
    pub(super) me: Rc<Rank>,
    pub(super) context: Context,
    pub(super) rank: u32,
    pub(super) size: u32,
    /// The world's rank for each of this communicator's. The world itself has no such list.
    pub(super) members: Option<Rc<[WorldRank]>>,
    /// How many collectives this rank has begun on the communicator.
    pub(super) collectives: Rc<Cell<u32>>,
}

impl<C: Member<Index = usize> + Unshared> Cx<C> {
    /// The communicator of this chare's whole collection, in which its index is its rank.
    ///
    /// # Panics
    ///
    /// If the index is beyond the size that the array was created with, or that is 2<sup>32</sup> or more.
    #[track_caller]
    #[doc(alias = "MPI_COMM_WORLD")]
    pub fn world(&self) -> Communicator {
        let index = self.index() as u64;
        let len = self.record.member_of().descriptor().layout.indices.grid.len;
        assert!(
            index < len,
            "element {index} is no rank, as its array was created with a size of {len}"
        );
        let size = len.try_into().expect("a world has under 2^32 ranks");
        let me = Ranks::with(|ranks| ranks.of(&self.record));
        let collectives = me.collectives.clone();
        Communicator { rank: me.me.0, me, context: WORLD, size, members: None, collectives }
    }
}

/// Takes a message from any rank, or with any tag.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "MPI_ANY_SOURCE", alias = "MPI_ANY_TAG")]
pub struct Any;

/// A receive's source or tag: an integer, or [`Any`].
#[diagnostic::on_unimplemented(message = "a source or tag is an integer or `Any`, not `{Self}`")]
pub trait Selector: sealed::Select {}

mod sealed {
    /// Gives a selector's number, or `None` for any, and keeps other crates from implementing one.
    pub trait Select {
        fn select(self) -> Option<i128>;
    }
}

impl Selector for Any {}
#[diagnostic::do_not_recommend]
impl<I: Integer> Selector for I {}

impl sealed::Select for Any {
    #[inline]
    fn select(self) -> Option<i128> {
        None
    }
}

impl<I: Integer> sealed::Select for I {
    #[inline]
    fn select(self) -> Option<i128> {
        Some(self.widen())
    }
}

impl Communicator {
    /// This rank's number in the communicator.
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// How many ranks the communicator has.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    pub(super) fn checked(&self, rank: impl Integer) -> Result<u32, TransferErrorKind> {
        let rank = rank.widen();
        let checked = u32::try_from(rank).ok().filter(|&rank| rank < self.size);
        checked.ok_or_else(|| TransferErrorKind::BadRank { rank, size: self.size() })
    }

    #[inline]
    pub(super) fn in_world(&self, rank: u32) -> WorldRank {
        self.members.as_ref().map_or(WorldRank(rank), |members| members[rank as usize])
    }

    #[inline]
    fn pattern(
        &self,
        from: impl Selector,
        tag: impl Selector,
    ) -> Result<Pattern, TransferErrorKind> {
        let source = from.select().map(|rank| self.checked(rank)).transpose()?;
        let tag = tag.select().map(two_sided::tag).transpose()?;
        Ok(Pattern::new(self.context, source, tag))
    }

    /// Starts a send, whose future gives the buffer back. For up to 8 KiB that is ready at once.
    /// With more, it is when they have been received.
    ///
    /// # Errors
    ///
    /// If the rank or the tag is out of range.
    #[inline]
    #[doc(alias = "MPI_Isend")]
    pub fn isend<T: Plain>(
        &self,
        buffer: impl Into<SendBuffer<T>>,
        to: impl Integer,
        tag: impl Integer,
    ) -> Result<Eventual<SendBuffer<T>>, TransferError<SendBuffer<T>>> {
        let buffer = buffer.into();
        let (to, tag) = match self.checked(to).and_then(|to| Ok((to, two_sided::tag(tag)?))) {
            Ok((to, tag)) => (self.in_world(to), tag),
            Err(kind) => return Err(TransferError::new(kind, buffer)),
        };
        let envelope = Envelope { context: self.context, source: self.rank, tag };
        let short = if buffer.source().is_shared_without_hook() {
            ShortPayloads::MayBeLent
        } else {
            ShortPayloads::Copied
        };
        let sent = Ranks::with(|ranks| {
            let address = ranks.address(&self.me, to, envelope, type_code::<T>());
            let copied = two_sided::longest_copied(&ranks.messenger, address.0);
            two_sided::send(
                buffer,
                Eager(AsFuture),
                copied,
                #[inline(always)]
                |it| ranks.send_as(address, it, short),
            )
        });
        sent.weak_slot().into_iter().for_each(|it| self.me.note_send(it));
        Ok(sent)
    }

    /// As [`isend`](Self::isend), and waits for it.
    ///
    /// # Errors
    ///
    /// As `isend`.
    #[inline]
    #[doc(alias = "MPI_Send")]
    pub async fn send<T: Plain>(
        &self,
        buffer: impl Into<SendBuffer<T>>,
        to: impl Integer,
        tag: impl Integer,
    ) -> Result<SendBuffer<T>, TransferError<SendBuffer<T>>> {
        Ok(self.isend(buffer, to, tag)?.await)
    }

    /// Posts `buffer`. The future gives it back at the message's length, or fails as
    /// [`recv`](Self::recv) does. If the future is dropped, the receive still takes a message.
    #[inline]
    #[doc(alias = "MPI_Irecv")]
    pub fn irecv<T: Plain>(
        &self,
        buffer: impl Into<Buffer<T>>,
        from: impl Selector,
        tag: impl Selector,
    ) -> Eventual<ReceiveOutcome<T>> {
        match self.pattern(from, tag) {
            Ok(pattern) => self.post(buffer.into(), pattern),
            Err(kind) => Eventual::ready(Err(TransferError::new(kind, buffer.into()))),
        }
    }

    #[inline]
    fn post<T: Plain>(&self, buffer: Buffer<T>, pattern: Pattern) -> Eventual<ReceiveOutcome<T>> {
        let (eventual, slot) = Eventual::<ReceiveOutcome<T>>::with_slot();
        let receive = PostedReceive::IntoBuffer(buffer.into_sink(), type_code::<T>(), slot);
        Ranks::with(|ranks| ranks.receive(&self.me, pattern, receive));
        eventual
    }

    /// Receives into `buffer`, and gives it back at the message's length.
    ///
    /// # Errors
    ///
    /// If the rank or the tag is out of range, or the message holds another type, or is longer than
    /// the buffer's capacity, even if that is [truncating](Buffer::truncating).
    #[inline]
    #[doc(alias = "MPI_Recv")]
    pub async fn recv<T: Plain>(
        &self,
        buffer: impl Into<Buffer<T>>,
        from: impl Selector,
        tag: impl Selector,
    ) -> ReceiveOutcome<T> {
        self.irecv(buffer, from, tag).await
    }

    /// Sends and receives at once, so that a ring of these cannot deadlock. Each triple is the
    /// arguments of [`send`](Self::send) or [`recv`](Self::recv), and the result is the receive's.
    /// [`exchange`](Self::exchange) returns the send's buffer too.
    ///
    /// # Errors
    ///
    /// As `exchange`.
    #[doc(alias = "MPI_Sendrecv")]
    pub async fn sendrecv<S: Plain, T: Plain>(
        &self,
        send: (impl Into<SendBuffer<S>>, impl Integer, impl Integer),
        recv: (impl Into<Buffer<T>>, impl Selector, impl Selector),
    ) -> ReceiveOutcome<T> {
        self.exchange(send, recv).await.map(|(_, buffer, status)| (buffer, status))
    }

    /// As [`sendrecv`](Self::sendrecv), and returns the buffer that was sent before the receive's results.
    ///
    /// # Errors
    ///
    /// As [`send`](Self::send) and [`recv`](Self::recv). If either's rank or tag is out of range, neither
    /// is started. The error holds both buffers: see [`TransferError::take_send_buffer`].
    #[doc(alias = "MPI_Sendrecv")]
    pub async fn exchange<S: Plain, T: Plain>(
        &self,
        send: (impl Into<SendBuffer<S>>, impl Integer, impl Integer),
        recv: (impl Into<Buffer<T>>, impl Selector, impl Selector),
    ) -> Result<(SendBuffer<S>, Buffer<T>, Status), TransferError<Buffer<T>>> {
        let ((source, to, send_tag), (buffer, from, tag)) = (send, recv);
        let started = match self.pattern(from, tag) {
            Ok(pattern) => self.isend(source, to, send_tag).map(|sent| (pattern, sent)),
            Err(kind) => Err(TransferError::new(kind, source.into())),
        };
        let (pattern, sent) = match started {
            Ok(started) => started,
            Err(error) => {
                let refusal = TransferError::new(error.kind().clone(), buffer.into());
                return Err(refusal.holding(error.into_buffer()));
            }
        };
        let received = self.post(buffer.into(), pattern);
        let source = sent.await;
        match received.await {
            Ok((buffer, status)) => Ok((source, buffer, status)),
            Err(error) => Err(error.holding(source)),
        }
    }

    /// Waits for a message that a receive would take, and leaves it for one.
    ///
    /// # Errors
    ///
    /// If the rank or the tag is out of range.
    #[doc(alias = "MPI_Probe")]
    pub async fn probe(
        &self,
        from: impl Selector,
        tag: impl Selector,
    ) -> Result<Status, TransferError> {
        let pattern = self.pattern(from, tag)?;
        if let Some(status) = self.me.peek(pattern) {
            return Ok(status);
        }
        let (status, signal) = Eventual::pending();
        let _probe = self.me.add_probe(pattern, Box::new(signal));
        Ok(status.await)
    }

    /// As [`probe`](Self::probe), but if there is no such message it lets the PE run once, and looks
    /// once more.
    ///
    /// # Errors
    ///
    /// As `probe`.
    #[doc(alias = "MPI_Iprobe")]
    pub async fn iprobe(
        &self,
        from: impl Selector,
        tag: impl Selector,
    ) -> Result<Option<Status>, TransferError> {
        let pattern = self.pattern(from, tag)?;
        if self.me.peek(pattern).is_none() {
            AsFuture.done(()).await;
        }
        Ok(self.me.peek(pattern))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(rank {} of {})", self.rank, self.size)
    }
}
