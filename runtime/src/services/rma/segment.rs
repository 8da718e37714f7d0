//! [`Segment`], and the protocol that frees one.
//!
//! ```text
//! owner <--FreeSegment--> every PE    each refuses new accesses, and answers once its earlier ones have completed
//! ```
//!
//! Only then does the owner release the memory, so no access can reach memory that has been used again.

use std::fmt;
use std::sync::Arc;

use charmeuse_memory::{Plain, SharedWords};
use charmeuse_net::threads::Mailbox;
use serde::{Deserialize, Serialize};

use super::GlobalPtr;
use super::key_cache::SegmentName;
use super::remote::RemoteAccesses;
use super::table::SegmentTable;
use crate::chare::ordering::tree_query::{Query, QueryId, TreeQueries};
use crate::chare::waiting::callback::Callback;
use crate::scheduler::PeLocal;

/// Memory on this PE that all PEs can read and write through [`GlobalPtr`]s.
///
/// A segment never derefs to a slice, because another PE may be writing to it. Even its owner uses
/// copies or pointers:
///
/// ```
/// use charmeuse::completion::AsFuture;
/// use charmeuse::rma::{Segment, rput};
///
/// # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
/// let table = Segment::from_slice(&[1_u64, 2, 3]);
/// rput(20, table.ptr().at(1), AsFuture)?.await;
/// assert_eq!(table.to_vec(), [1, 20, 3]);
/// # Ok::<(), charmeuse::TransferError>(()) }).unwrap().unwrap();
/// ```
///
/// # Freeing
///
/// Dropping a segment frees it. Every PE is told, and answers once its own accesses to the segment
/// have completed. Only then is the memory used again. An access by a PE that has been told fails
/// as [dangling](crate::TransferErrorKind::Dangling), and an earlier one does no harm.
/// [`free`](Self::free) tells you when all PEs have answered.
///
/// A segment thus costs a memory mapping to make, and a message to every PE to free. Make a few
/// large ones, and hand out parts with [`GlobalPtr::at`] and [`GlobalPtr::take`].
pub struct Segment<T: Plain> {
    whole: GlobalPtr<T>,
    words: SharedWords,
    owner: Arc<Mailbox>,
    when_freed: Callback<()>,
}

impl<T: Plain> Segment<T> {
    /// A segment of `len` zeros.
    ///
    /// # Panics
    ///
    /// On a thread that is not a PE's, or if there is no memory for them.
    #[track_caller]
    pub fn zeroed(len: usize) -> Self {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes < isize::MAX as usize);
        let bytes = bytes.expect("the segment is larger than the address space");
        // A trial allocation makes this a panic. Later the heap would abort, and UCX would first fill
        // `/dev/shm`.
        let mut trial = Vec::<u8>::new();
        assert!(trial.try_reserve_exact(bytes).is_ok(), "no memory for a segment of {bytes} bytes");
        drop(std::hint::black_box(trial));
        SegmentTable::with(|segments| {
            let (name, words) = segments.allocate(bytes);
            let (whole, owner) =
                (GlobalPtr::new(name, 0, bytes), segments.scheduler.mailbox().clone());
            Self { whole, words, owner, when_freed: Callback::ignore() }
        })
    }

    /// A segment with a copy of `values`. It panics as [`zeroed`](Self::zeroed) does.
    #[track_caller]
    pub fn from_slice(values: &[T]) -> Self {
        let segment = Self::zeroed(values.len());
        segment.words.write(0, bytemuck::cast_slice(values));
        segment
    }

    /// A pointer to the whole segment.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.whole
    }

    /// A copy of what the segment holds.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = bytemuck::zeroed_vec(self.whole.len());
        self.words.read(0, bytemuck::cast_slice_mut(&mut values));
        values
    }

    /// Frees the segment, and sends `callback` when every PE knows so. From then on, every access through one
    /// of its pointers is an error. Until then another PE's access may succeed, and does no harm.
    pub fn free(mut self, callback: Callback<()>) {
        self.when_freed = callback;
    }
}

impl<T: Plain> Drop for Segment<T> {
    fn drop(&mut self) {
        let free = FreeSegment { name: self.whole.segment, callback: self.when_freed };
        let start = move |accesses: &RemoteAccesses| {
            // After the job's end the segment stays, since other PEs may still be using it in their last
            // entries.
            if accesses.scheduler.has_ended() {
                return;
            }
            accesses.segments.forget(free.name);
            accesses.scheduler.enqueue(TreeQueries::task(move |it| it.ask_all(free)));
        };
        // The owner is known by its mailbox, and not by the job's number, which a simulation repeats with its
        // seed.
        let (owner, mailbox) = (free.name.owner, &self.owner);
        let is_its = |accesses: &&RemoteAccesses| {
            accesses.scheduler.world.is_local(owner)
                && Arc::ptr_eq(accesses.scheduler.process().mailbox(owner), mailbox)
        };
        RemoteAccesses::try_with(|accesses| match accesses.filter(is_its) {
            Some(accesses) => start(accesses),
            // Once the job is over, the memory goes with it.
            None => _ = self.owner.submit(RemoteAccesses::task(start)),
        });
    }
}

impl<T: Plain> fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Segment").field(&self.whole).finish()
    }
}

/// Has every PE stop using a segment, after which its owner releases it and sends the callback.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FreeSegment {
    name: SegmentName,
    callback: Callback<()>,
}

impl Query for FreeSegment {
    type Handler = RemoteAccesses;
    type Answer = ();

    fn ask(self, accesses: &RemoteAccesses, id: QueryId) {
        accesses.segments.forget(self.name);
        accesses
            .detach_when_done(self.name, TreeQueries::task(move |it| it.answer::<Self>(id, ())));
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, accesses: &RemoteAccesses, (): ()) {
        accesses.segments.release(self.name);
        self.callback.send(());
    }
}
