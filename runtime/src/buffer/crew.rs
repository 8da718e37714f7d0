//! [`Crew`]: long copies, which an idle PE of the process helps with. One core cannot use all of the
//! memory's bandwidth.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::{Backoff, CachePadded};
use parking_lot::Mutex;

use super::Scoped;

/// A shorter copy fits its core's cache, where the receiver will want to read it.
const SHORTEST_SHARED: usize = 512 << 10;
/// What a thread takes at a time. The helper's own messages wait for one of these.
const SHORTEST_PIECE: usize = 64 << 10;
const LONGEST_PIECE: usize = 512 << 10;

struct Job {
    from: NonNull<u8>,
    to: NonNull<u8>,
    /// The owner takes from the front, and the helper from the back.
    left: Range<usize>,
}

// SAFETY: the owner keeps both borrowed until every piece that was taken is done.
unsafe impl Send for Job {}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

impl Job {
    fn new(to: &mut [u8], from: &[u8]) -> Self {
        assert_eq!(to.len(), from.len());
        Self { left: 0..to.len(), from: NonNull::from(from).cast(), to: NonNull::from(to).cast() }
    }

    fn take(&mut self, end: End) -> Option<Self> {
        let Range { start, end: stop } = self.left;
        let len = ((stop - start) / 4).clamp(SHORTEST_PIECE, LONGEST_PIECE);
        let len = (len - len % SHORTEST_PIECE).min(stop - start);
        let (piece, left) = match end {
            End::Front => (start..start + len, start + len..stop),
            End::Back => (stop - len..stop, start..stop - len),
        };
        self.left = left;
        (len > 0).then_some(Self { left: piece, ..*self })
    }

    /// # Safety
    ///
    /// It must be a piece of a copy whose owner still waits.
    unsafe fn run(self) {
        let Self { from, to, left } = self;
        // glibc has a slower way for longer copies.
        for at in left.clone().step_by(SHORTEST_PIECE) {
            let len = SHORTEST_PIECE.min(left.end - at);
            // SAFETY: the piece is within both, and no other thread has it.
            unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), len) }
        }
    }
}

/// Shares one copy at a time, with one helper at a time.
#[derive(Default)]
pub(crate) struct Crew {
    /// Only a hint to take the lock. Idle PEs keep reading it.
    is_wanted: CachePadded<AtomicBool>,
    copy: Mutex<Option<Job>>,
    /// Set under the lock, and cleared when the helper's piece is done.
    is_helping: AtomicBool,
}

thread_local!(static CURRENT: Scoped<Crew> = const { Scoped::new() });

/// As `copy_from_slice`, with the help of this thread's crew if it has one.
#[inline]
pub(super) fn copy(to: &mut [u8], from: &[u8]) {
    if from.len() < SHORTEST_SHARED {
        return to.copy_from_slice(from);
    }
    Scoped::with(&CURRENT, |crew| match crew {
        Some(crew) => crew.share(to, from),
        None => alone(to, from),
    });
}

fn alone(to: &mut [u8], from: &[u8]) {
    // SAFETY: this is the owner.
    unsafe { Job::new(to, from).run() }
}

impl Crew {
    /// Runs `work` with this as the thread's crew.
    pub(crate) fn serve<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    fn share(&self, to: &mut [u8], from: &[u8]) {
        let mut place = self.copy.lock();
        if place.is_some() {
            drop(place);
            return alone(to, from);
        }
        *place = Some(Job::new(to, from));
        drop(place);
        self.is_wanted.store(true, Ordering::Relaxed);
        // Nothing from here on can unwind, and so leave the pointers behind.
        let next = || self.copy.lock().as_mut()?.take(End::Front);
        // SAFETY: this is the owner.
        std::iter::from_fn(next).for_each(|piece| unsafe { piece.run() });
        self.is_wanted.store(false, Ordering::Relaxed);
        let backoff = Backoff::new();
        while self.is_helping.load(Ordering::Acquire) {
            backoff.snooze();
        }
        *self.copy.lock() = None;
    }

    /// Does a piece of another thread's copy, and tells whether there was one.
    #[inline]
    pub(crate) fn help(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed) && self.take_piece()
    }

    #[cold]
    fn take_piece(&self) -> bool {
        let is_taken = || self.is_helping.load(Ordering::Acquire);
        let Some(mut copy) = (!is_taken()).then(|| self.copy.try_lock()).flatten() else {
            return false;
        };
        let Some(piece) = copy.as_mut().filter(|_| !is_taken()).and_then(|it| it.take(End::Back))
        else {
            return false;
        };
        self.is_helping.store(true, Ordering::Relaxed);
        drop(copy);
        // SAFETY: the owner has yet to find that nothing is left, and then waits for the store below.
        unsafe { piece.run() };
        self.is_helping.store(false, Ordering::Release);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_from_both_ends_cover_a_copy_once() {
        for mut rng in (0..200).map(fastrand::Rng::with_seed) {
            let (len, nowhere) = (rng.usize(..5 << 20), NonNull::dangling());
            let mut copy = Job { from: nowhere, to: nowhere, left: 0..len };
            let next = || copy.take(if rng.bool() { End::Front } else { End::Back });
            let mut pieces = Vec::from_iter(std::iter::from_fn(next).map(|it| it.left));
            pieces.sort_by_key(|piece| piece.start);
            let end = pieces.iter().try_fold(0, |at, it| (it.start == at).then_some(it.end));
            assert_eq!(end, Some(len));
        }
    }

    #[test]
    fn a_copy_is_whole_on_return_whoever_copies_and_helps() {
        let crew = Crew::default();
        let owner = |first: u8| {
            let mut to = vec![0; 2 * SHORTEST_SHARED + 13];
            for value in first..first + 100 {
                let from = vec![value; to.len()];
                crew.serve(|| copy(&mut to, &from));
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
