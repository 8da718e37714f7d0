//! Lets the idle PEs of a process copy part of a large buffer for a busy one.

use std::ptr::{self, NonNull};

use crate::heap::HeapBorrower;
use crate::lockfree::shared_copy::{CopyJob, SHORTEST_SHARED, SharedCopy, copy_alone, copy_units};
use crate::scoped::Scoped;

/// The helper's id that all PEs of the process use, so that any of them may help.
const ANYONE: u32 = 0;

/// The long copy that a process's idle PEs can help with. Its jobs hold plain addresses.
#[derive(Default)]
pub struct ParallelCopier(SharedCopy);

thread_local!(static CURRENT: Scoped<ParallelCopier> = const { Scoped::new() });

/// Copies a slice, with the help of this thread's copier, or else of the process that has lent `from`.
#[inline]
pub(crate) fn copy_with_help<'a>(
    to: &mut [u8],
    from: &[u8],
    borrower: impl FnOnce() -> Option<&'a HeapBorrower>,
) {
    if from.len() < SHORTEST_SHARED {
        to.copy_from_slice(from)
    } else {
        copy_long(to, from, borrower())
    }
}

fn copy_long(to: &mut [u8], from: &[u8], borrower: Option<&HeapBorrower>) {
    Scoped::with(&CURRENT, |copier| match (copier, borrower) {
        (Some(copier), _) => copier.copy(to, from),
        (None, Some(borrower)) => borrower.copy(to, from),
        (None, None) => copy_alone(to, from),
    });
}

impl ParallelCopier {
    /// Runs `work` with this as the copier that the thread's long copies go through.
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    fn copy(&self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let bytes = from.len();
        let ends: [NonNull<u8>; 2] = [NonNull::from(from).cast(), NonNull::from(to).cast()];
        let [from, to] = ends.map(|it| it.as_ptr().expose_provenance());
        // SAFETY: both slices stay borrowed until `run` returns, and it gives each unit to one thread.
        let copy = |units| unsafe { copy_units(ends, bytes, units) };
        self.0.run(CopyJob { helper: ANYONE, from, to, bytes }, copy, || false);
    }

    /// Does a piece of another thread's copy, and tells whether there was one.
    #[inline]
    pub fn help(&self) -> bool {
        let at = |address| NonNull::new(ptr::with_exposed_provenance_mut(address));
        self.0.help(ANYONE, |job| {
            let ends = [at(job.from)?, at(job.to)?];
            // SAFETY: only `copy` posts jobs, and it borrows the memory until the helper is done.
            Some(move |units| unsafe { copy_units(ends, job.bytes, units) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_whole_on_return_whoever_copies_and_helps() {
        let copier = ParallelCopier::default();
        let owner = |first: u8| {
            let mut to = vec![0; 2 * SHORTEST_SHARED + 13];
            for value in first..first + if cfg!(miri) { 3 } else { 100 } {
                let from = vec![value; to.len()];
                copier.scope(|| copy_with_help(&mut to, &from, || None));
                assert!(to == from);
            }
        };
        std::thread::scope(|scope| {
            let owners = [1, 101].map(|first| scope.spawn(move || owner(first)));
            while !owners.iter().all(|it| it.is_finished()) {
                copier.help();
            }
        });
    }
}
