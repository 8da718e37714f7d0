//! [`Segment`], and its retirement: a wave that every PE answers before the memory is released.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::GlobalPtr;
use super::atlas::Name;
use crate::buffer::{Plain, SharedWords};
use crate::model::call::callback::Callback;
use crate::model::collective::wave::{self, Question, WaveId};
use crate::model::letter::{Letter, encoded_by_serde};
use crate::model::pe::Pe;
use crate::provider::threads::Mailbox;
use crate::services::Services;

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
        Services::with_pe(|services, pe| {
            let ((name, words), owner) =
                (services.segments.allocate(pe, bytes), pe.scheduler.mailbox().clone());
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
        let start = move |pe: &Pe| {
            // Other PEs may still be finishing their last entries, which use it.
            if pe.scheduler.process().has_ended() {
                return;
            }
            Services::with(|services| services.segments.forget(retire.name));
            Retirement::Start(retire).send(pe, crate::provider::ROOT_PE);
        };
        // Not by the job's number, which a simulation repeats with its seed.
        let (owner, mailbox) = (retire.name.owner, &self.owner);
        let is_its = |pe: &&Pe| {
            pe.scheduler.is_near(owner)
                && Arc::ptr_eq(pe.scheduler.process().mailbox(owner), mailbox)
        };
        Pe::if_any(|pe| match pe.filter(is_its) {
            Some(pe) => start(pe),
            // Once the job is over, the memory goes with it.
            None => _ = self.owner.submit(Pe::task(start)),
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

#[derive(Serialize, Deserialize)]
pub(super) enum Retirement {
    /// Asks PE 0 for the wave.
    Start(Retire),
    /// Tells the owner that all have answered.
    Finish(Retire),
}

impl Letter for Retirement {
    fn open(self, pe: &Pe) {
        match self {
            Self::Start(retire) => wave::start(pe, retire),
            Self::Finish(Retire { name, callback }) => {
                Services::with(|services| services.segments.release(pe, name));
                callback.send(());
            }
        }
    }

    encoded_by_serde!();
}

impl Question for Retire {
    type Answer = ();
    const IS_WORK: bool = true;

    fn ask(self, pe: &Pe, wave: WaveId) {
        Services::with(|services| {
            services.segments.forget(self.name);
            services.accesses.detach_when_done(pe, self.name, wave);
        });
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, pe: &Pe, (): ()) {
        Retirement::Finish(self).send(pe, self.name.owner);
    }
}
