//! How the idle PEs of a process help with a loop that a busy one runs.

use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use charmeuse_memory::WorkOffer;
use crossbeam_utils::CachePadded;

/// The parallel loops of one process.
pub(super) struct Loops {
    /// A place for each PE.
    offers: Box<[CachePadded<WorkOffer>]>,
    /// How many loops may have pieces left. An idle PE reads only this.
    open: CachePadded<AtomicUsize>,
}

impl Loops {
    pub(super) fn new(pes: u32) -> Self {
        Self {
            offers: (0..pes).map(|_| CachePadded::default()).collect(),
            open: CachePadded::default(),
        }
    }

    #[inline]
    pub(super) fn are_open(&self) -> bool {
        self.open.load(Relaxed) > 0
    }

    /// Calls `piece` until it returns false, on the PE at `place` and on those that `call_helpers` brings.
    pub(super) fn run(
        &self,
        place: usize,
        piece: &(dyn Fn() -> bool + Sync),
        call_helpers: impl FnOnce(),
    ) {
        let is_open = AtomicBool::new(false);
        let close = || {
            if is_open.swap(false, AcqRel) {
                self.open.fetch_sub(1, Relaxed);
            }
        };
        // Whoever first finds no piece left closes the loop, so that idle PEs can sleep while the last ones run.
        let piece_or_close = || {
            let was_piece = piece();
            if !was_piece {
                close();
            }
            was_piece
        };
        self.offers[place].offer_while(&piece_or_close, |is_offered| {
            scopeguard::defer!(close());
            if is_offered {
                self.open.fetch_add(1, Relaxed);
                is_open.store(true, Release);
                call_helpers();
            }
            while piece() {}
        });
    }

    /// Has the PE at `place` do a piece of another's loop, and tells whether there was one.
    #[cold]
    pub(super) fn help(&self, place: usize) -> bool {
        self.offers[place + 1..].iter().chain(&self.offers[..place]).any(|offer| offer.help())
    }
}
