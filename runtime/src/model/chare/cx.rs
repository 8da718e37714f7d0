//! [`Cx`]: what a chare can ask of the runtime.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use super::local::{Local, LocalError, Near};
use super::lodging::Lodging;
use super::seat::{Life, Seat};
use super::{Chare, Destructible, Kind, Member};
use crate::buffer::{Buffer, BufferExt, ElementType, Memory, OnHost, Plain};
use crate::matching::{PostId, Tag};
use crate::model::call::proxy::Proxy;
use crate::model::external::External;
use crate::model::pe::Pe;
use crate::model::place::address::{JobId, One};
use crate::model::place::index::ArrayIndex;

/// A chare's place in the job, passed to its constructor and entries.
///
/// ```
/// # use charmeuse::prelude::*;
/// # charmeuse_test_library::sample::in_four_workers(async |cx| {
/// // In an entry of a 1-D array of four.
/// let right = cx.collection().at((cx.index() + 1) % 4);
/// assert_ne!(right, cx.proxy());
/// assert!(cx.pe() < cx.pe_count());
/// # Ok(()) });
/// ```
pub struct Cx<C> {
    pub(crate) seat: Seat,
    pub(crate) lodging: Lodging<C>,
}

/// A post, for [`Cx::cancel_post`]. Dropping it leaves the post in place. A chare can keep this in its
/// state, and use it after a move or a restart.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[serde(bound = "")]
pub struct Posted<T, M = OnHost> {
    tag: Tag,
    id: (JobId, PostId),
    #[serde(skip)]
    element: PhantomData<(T, M)>,
}

impl<T: Plain, M: Memory> Posted<T, M> {
    #[inline]
    pub(crate) fn new(seat: &Seat, buffer: Buffer<T, M>, tag: Tag) -> Self {
        Self { tag, id: seat.post(tag, buffer.into()), element: PhantomData }
    }
}

impl<C: Chare> Cx<C> {
    /// A proxy for this chare alone. In a collection that is Charm++'s `thisProxy[thisIndex]`, and
    /// `thisProxy` is [`collection`](Self::collection).
    #[doc(alias = "thisProxy")]
    pub fn proxy(&self) -> C::Proxy {
        let address = Pe::with(|pe| {
            let at = if C::KIND == Kind::NodeGroup {
                pe.scheduler.process().first_pe()
            } else {
                pe.scheduler.id()
            };
            One { job: pe.program.job, pe: at, key: self.seat.key }
        });
        address.into()
    }

    /// Borrows another chare of this PE, or the local branch of a group or nodegroup. Any number
    /// can be borrowed at once.
    ///
    /// # Errors
    ///
    /// If the chare is not here, or is this one, or is running or borrowed already.
    #[doc(alias = "ckLocal", alias = "ckLocalBranch")]
    #[track_caller]
    pub fn local<D: Chare>(
        &self,
        proxy: impl Proxy<D, To: Near<D>>,
    ) -> Result<Local<'_, D>, LocalError> {
        Local::new(proxy.address().near())
    }

    /// The reference number that the running entry's message was
    /// [sent with](Proxy::with_refnum). Within a `when`, that of the innermost one's message.
    #[doc(alias = "CkGetRefNum")]
    pub fn refnum(&self) -> Option<i64> {
        Pe::with(|pe| pe.options.get().refnum).map(|refnum| refnum.0)
    }

    /// Offers `buffer` to the next message that is matched with `tag`, whether it has arrived or
    /// not. Posts on one tag are used in order.
    ///
    /// The message may be shorter than the buffer's capacity. One that is longer, unless the buffer
    /// is [truncating](Buffer::truncating), or that has another element type, ends the job. So does
    /// memory on a device, unless the parameter is `nocopydevice`.
    #[doc(alias = "CkPostBuffer")]
    #[track_caller]
    pub fn post_buffer<T: Plain, M: Memory>(
        &self,
        buffer: Buffer<T, M>,
        tag: impl Into<Tag>,
    ) -> Posted<T, M> {
        Posted::new(&self.seat, buffer, tag.into())
    }

    /// Takes a posted buffer back. `None` if it has met a message or was cancelled before, or if
    /// its tag is not in this chare's scope.
    pub fn cancel_post<T: Plain, M: Memory>(&self, post: Posted<T, M>) -> Option<Buffer<T, M>> {
        let Posted { tag, id: (job, id), .. } = post;
        let posting = Pe::with(|pe| {
            (job == pe.program.job).then(|| pe.matcher.cancel(&self.seat.tags, tag, id))?
        })?;
        let (posted, wanted) = (posting.sink.element(), ElementType::of::<T>());
        assert!(posted == wanted, "this post is of {}, not of {}", posted.name(), wanted.name());
        Some(Buffer::from_sink(posting.sink))
    }

    /// Ends the job with exit status `code` when this entry returns. Other PEs finish their running
    /// entries; messages not yet delivered are dropped. If several chares exit, a status other than 0
    /// wins over 0.
    ///
    /// In the callback of a quiescence at which a message was unmatched, the job fails instead if
    /// one still is.
    #[doc(alias = "CkExit")]
    pub fn exit(&self, code: u8) {
        Pe::with(|pe| pe.ask_to_exit(code));
    }

    /// Ends the job as a failure, reporting this chare, this entry and `cause`.
    #[doc(alias = "CkAbort")]
    pub fn abort(&self, cause: impl Display) -> ! {
        Pe::with(|pe| self.seat.fail(pe, cause));
        // Unlike a panic, this prints nothing of its own.
        std::panic::resume_unwind(Box::new(()))
    }

    /// The number of the PE that is running this entry.
    #[doc(alias = "CkMyPe")]
    pub fn pe(&self) -> usize {
        Pe::with(|pe| pe.scheduler.id().0 as usize)
    }

    /// How many PEs the job has.
    #[doc(alias = "CkNumPes")]
    pub fn pe_count(&self) -> usize {
        Pe::with(Pe::topology).pes() as usize
    }

    /// The number of this process. Each has an equal run of the PEs.
    #[doc(alias = "CkMyNode")]
    pub fn process(&self) -> usize {
        Pe::with(|pe| pe.scheduler.process().id.0 as usize)
    }

    /// How many processes the job has.
    #[doc(alias = "CkNumNodes")]
    pub fn process_count(&self) -> usize {
        Pe::with(Pe::topology).processes as usize
    }

    /// A handle through which other threads can send.
    pub fn external(&self) -> External {
        Pe::with(|pe| pe.external.clone())
    }

    /// This chare's index: for a group its PE's number, for a nodegroup its process's.
    #[doc(alias = "thisIndex")]
    pub fn index(&self) -> C::Index
    where
        C: Member,
    {
        C::Index::unpack(self.seat.key.index)
    }

    /// A proxy for the collection that this chare is in.
    #[doc(alias = "thisProxy")]
    pub fn collection(&self) -> C::Collection
    where
        C: Member,
    {
        self.seat.member_of().charter().all.into()
    }

    /// Drops this chare when this entry returns, with its SDAG and async entries and the buffers
    /// posted on its private tags. A message for it after that is an error.
    #[doc(alias = "ckDestroy")]
    pub fn destroy(&self)
    where
        C: Destructible,
    {
        if self.seat.is_staying() {
            self.seat.life.set(Life::Leaving);
        }
    }
}

impl<C> fmt::Debug for Cx<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cx({})", self.seat.site())
    }
}
