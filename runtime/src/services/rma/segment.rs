//! [`Segment`], and its retirement: a wave that every PE answers before the memory is released.

use std::fmt;
use std::sync::Arc;

use charmeuse_memory::{Plain, SharedWords};
use charmeuse_net::threads::Mailbox;
use serde::{Deserialize, Serialize};

use super::GlobalPtr;
use super::atlas::Name;
use super::reach::Reach;
use super::remote::Accesses;
use crate::chare::ordering::tree_query::{Query, QueryId, TreeQueries};
use crate::chare::waiting::callback::Callback;
use crate::scheduler::PeLocal;

/// Memory on this PE that all PEs can read and write through [`GlobalPtr`]s.
///
/// Dropping it frees it. Making one takes a mapping and freeing one takes a message to every PE, so
/// make a few large ones and hand out parts, with [`GlobalPtr::at`] and [`GlobalPtr::take`].
pub struct Segment<T: Plain> {
    whole: GlobalPtr<T>,
    words: SharedWords,
    owner: Arc<Mailbox>,
    when_freed: Callback<()>,
}

impl<T: Plain> Segment<T> {
    /// `len` zeros.
    ///
    /// # Panics
    ///
    /// On a thread that is not a PE's, or if there is no memory for them.
    #[track_caller]
    pub fn zeroed(len: usize) -> Self {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes < isize::MAX as usize);
        let bytes = bytes.expect("the segment is larger than the address space");
        // Failing later, the heap would abort, and UCX would first fill `/dev/shm`.
        let mut trial = Vec::<u8>::new();
        assert!(trial.try_reserve_exact(bytes).is_ok(), "no memory for a segment of {bytes} bytes");
        drop(std::hint::black_box(trial));
        Reach::with(|segments| {
            let ((name, words), owner) =
                (segments.allocate(bytes), segments.scheduler.mailbox().clone());
            Self {
                whole: GlobalPtr::new(name, 0, bytes),
                words,
                owner,
                when_freed: Callback::ignore(),
            }
        })
    }

    /// A copy of `values`. It panics as [`zeroed`](Self::zeroed) does.
    #[track_caller]
    pub fn from_slice(values: &[T]) -> Self {
        let segment = Self::zeroed(values.len());
        segment.words.write(0, bytemuck::cast_slice(values));
        segment
    }

    /// A pointer to all of it.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.whole
    }

    /// A copy of what it holds now.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = bytemuck::zeroed_vec(self.whole.len());
        self.words.read(0, bytemuck::cast_slice_mut(&mut values));
        values
    }

    /// Frees it, and sends `callback` when every PE knows so. From then on, every access through one
    /// of its pointers is an error. Until then another PE's may succeed, and does no harm.
    pub fn free(mut self, callback: Callback<()>) {
        self.when_freed = callback;
    }
}

impl<T: Plain> Drop for Segment<T> {
    fn drop(&mut self) {
        let retire = Retire { name: self.whole.segment, callback: self.when_freed };
        let start = move |accesses: &Accesses| {
            // Other PEs may still be finishing their last entries, which use it.
            if accesses.scheduler.has_ended() {
                return;
            }
            accesses.segments.forget(retire.name);
            accesses.scheduler.enqueue(TreeQueries::task(move |it| it.ask_all(retire)));
        };
        // Not by the job's number, which a simulation repeats with its seed.
        let (owner, mailbox) = (retire.name.owner, &self.owner);
        let is_its = |accesses: &&Accesses| {
            accesses.scheduler.world.is_local(owner)
                && Arc::ptr_eq(accesses.scheduler.process().mailbox(owner), mailbox)
        };
        Accesses::try_with(|accesses| match accesses.filter(is_its) {
            Some(accesses) => start(accesses),
            // Once the job is over, the memory goes with it.
            None => _ = self.owner.submit(Accesses::task(start)),
        });
    }
}

impl<T: Plain> fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Segment").field(&self.whole).finish()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Retire {
    name: Name,
    callback: Callback<()>,
}

impl Query for Retire {
    type Handler = Accesses;
    type Answer = ();

    fn ask(self, accesses: &Accesses, id: QueryId) {
        accesses.segments.forget(self.name);
        accesses.detach_when_done(self.name, id);
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, accesses: &Accesses, (): ()) {
        accesses.segments.release(self.name);
        self.callback.send(());
    }
}
