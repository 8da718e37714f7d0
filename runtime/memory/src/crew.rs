//! [`ParallelCopier`]: the PEs of a process, which help each other with long copies when they are idle.

use std::ptr::{self, NonNull};

use super::Scoped;
use super::board::{Board, Notice, SHORTEST_SHARED, copy_alone};
use super::heap::HeapBorrower;

/// Any of them may help.
const ANYONE: u32 = 0;

/// Its notices are addresses.
#[derive(Default)]
pub struct ParallelCopier(Board);

thread_local!(static CURRENT: Scoped<ParallelCopier> = const { Scoped::new() });

/// As `copy_from_slice`, with the help of this thread's crew, or else of whoever has lent `from`.
#[inline]
pub(super) fn copy<'a>(
    to: &mut [u8],
    from: &[u8],
    lender: impl FnOnce() -> Option<&'a HeapBorrower>,
) {
    if from.len() < SHORTEST_SHARED {
        to.copy_from_slice(from)
    } else {
        copy_long(to, from, lender())
    }
}

fn copy_long(to: &mut [u8], from: &[u8], lender: Option<&HeapBorrower>) {
    Scoped::with(&CURRENT, |crew| match (crew, lender) {
        (Some(crew), _) => crew.copy(to, from),
        (None, Some(lender)) => lender.copy(to, from),
        (None, None) => copy_alone(to, from),
    });
}

impl ParallelCopier {
    /// Runs `work` with this as the thread's crew.
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    fn copy(&self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        let bytes = from.len();
        let ends: [NonNull<u8>; 2] = [NonNull::from(from).cast(), NonNull::from(to).cast()];
        let [from, to] = ends.map(|it| it.as_ptr().expose_provenance());
        // SAFETY: both stay borrowed, and `help` turns the addresses back.
        unsafe {
            self.0.copy(ends[0], ends[1], Notice { helper: ANYONE, from, to, bytes }, || false)
        }
    }

    /// Does a piece of another thread's copy, and tells whether there was one.
    #[inline]
    pub fn help(&self) -> bool {
        let at = |address| NonNull::new(ptr::with_exposed_provenance_mut(address));
        // SAFETY: only `copy` puts notices up.
        unsafe { self.0.help(ANYONE, |notice| Some([at(notice.from)?, at(notice.to)?])) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_whole_on_return_whoever_copies_and_helps() {
        let crew = ParallelCopier::default();
        let owner = |first: u8| {
            let mut to = vec![0; 2 * SHORTEST_SHARED + 13];
            for value in first..first + 100 {
                let from = vec![value; to.len()];
                crew.scope(|| copy(&mut to, &from, || None));
                assert!(to == from);
            }
        };
        std::thread::scope(|scope| {
            let owners = [1, 101].map(|first| scope.spawn(move || owner(first)));
            while !owners.iter().all(|it| it.is_finished()) {
                crew.help();
            }
        });
    }
}
