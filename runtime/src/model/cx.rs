//! [`Cx`]: what a chare can ask of the runtime.

use std::fmt::{self, Display};
use std::marker::PhantomData;

use super::callback::Callback;
use super::chare::{Chare, Member, Singleton};
use super::external::External;
use super::method::Param;
use super::pe::Pe;
use super::reduce::{Barrier, Reducer};
use super::reduction;
use super::seat::Seat;
use crate::buffer::{Buffer, Plain};
use crate::matching::{PostId, Tag};

/// A chare's place in the job, passed to its constructor and entries.
pub struct Cx<C> {
    pub(super) seat: Seat,
    chare: PhantomData<fn() -> C>,
}

/// A post, for [`Cx::cancel_post`]. Dropping it leaves the post in place.
#[derive(Clone, Copy, Debug)]
pub struct Posted<T> {
    tag: Tag,
    id: PostId,
    element: PhantomData<T>,
}

impl<T: Plain> Posted<T> {
    #[inline]
    pub(super) fn new(seat: &Seat, buffer: Buffer<T>, tag: Tag) -> Self {
        Self { tag, id: seat.post(tag, buffer.into()), element: PhantomData }
    }
}

impl<C: Chare> Cx<C> {
    pub(super) fn new(seat: Seat) -> Self {
        Self { seat, chare: PhantomData }
    }

    /// Destroys the chare if the method that has just returned asked for that.
    #[inline]
    pub(super) fn leave_if_asked(&self, pe: &Pe) {
        if self.seat.leaving.get() {
            pe.matcher.retire(&self.seat.tags);
            pe.directory.remove(self.seat.address.key);
        }
    }

    /// A proxy for this chare alone.
    #[doc(alias = "thisProxy")]
    pub fn proxy(&self) -> C::Proxy {
        self.seat.address.into()
    }

    /// Offers `buffer` to the next message that is matched with `tag`, whether it has arrived or
    /// not. Posts on one tag are used in order.
    ///
    /// The message may be shorter than the buffer's capacity. One that is longer, unless the buffer
    /// is [truncating](Buffer::truncating), or that has another element type, ends the job.
    #[doc(alias = "CkPostBuffer")]
    #[track_caller]
    pub fn post_buffer<T: Plain>(&self, buffer: Buffer<T>, tag: impl Into<Tag>) -> Posted<T> {
        Posted::new(&self.seat, buffer, tag.into())
    }

    /// Takes a posted buffer back. `None` if it has met a message or was cancelled before, or if
    /// its tag is not in this chare's scope.
    pub fn cancel_post<T: Plain>(&self, post: Posted<T>) -> Option<Buffer<T>> {
        let posting = Pe::with(|pe| pe.matcher.cancel(&self.seat.tags, post.tag, post.id))?;
        Some(Buffer::from_sink(posting.sink))
    }

    /// Ends the job with exit status `code` when this entry returns. Other PEs finish their running
    /// entries; messages not yet delivered are dropped.
    #[doc(alias = "CkExit")]
    pub fn exit(&self, code: u8) {
        Pe::with(|pe| pe.exit.update(|earlier| earlier.or(Some(code))));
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
        External::new(Pe::with(|pe| pe.scheduler.mailbox()))
    }

    /// This chare's index: for a group its PE's number, for a nodegroup its process's.
    #[doc(alias = "thisIndex")]
    pub fn index(&self) -> usize
    where
        C: Member,
    {
        self.seat.address.key.index as usize
    }

    /// A proxy for the collection that this chare is in.
    pub fn collection(&self) -> C::Collection
    where
        C: Member,
    {
        self.seat.collection.expect("a member has a collection").into()
    }

    /// Adds `value` to a reduction over the collection, whose result goes to `callback`.
    ///
    /// Each member's n-th contribution belongs to the n-th reduction, and all of those must have
    /// the same type, reducer and callback.
    pub fn contribute<T: Param, R: Reducer<T>>(&self, value: T, reducer: R, callback: Callback<T>)
    where
        C: Member,
    {
        Pe::with(|pe| reduction::contribute(pe, &self.seat, value, reducer, callback));
    }

    /// Contributes to a reduction without a value: `callback` is sent once all members have.
    pub fn barrier(&self, callback: Callback<()>)
    where
        C: Member,
    {
        self.contribute((), Barrier, callback);
    }

    /// Drops this chare, and the buffers posted on its private tags, when this entry returns. A
    /// message for it after that ends the job.
    pub fn destroy(&self)
    where
        C: Singleton,
    {
        self.seat.leaving.set(true);
    }
}

impl<C> fmt::Debug for Cx<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cx({})", self.seat.site())
    }
}
