//! [`Board`]: where a thread puts up a long copy for one other to help with. One core cannot use all of
//! the memory's bandwidth.
//!
//! A board is plain atomics, so it can lie in memory that the helper's process shares.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_utils::{Backoff, CachePadded};

/// A shorter copy fits its core's cache, where the receiver will want to read it.
pub(super) const SHORTEST_SHARED: usize = 512 << 10;
/// Pieces are counted in these. glibc has a slower way for longer copies.
const UNIT: usize = 64 << 10;
/// The most units that a thread takes at a time. The helper's own messages wait for one piece.
const LONGEST_PIECE: u32 = 8;

/// A helper that takes longer over a piece has been stopped, or has lost its core.
const PATIENCE: Duration = Duration::from_millis(20);

/// Of the state word. The last two have the helper in their upper half, so that no other can get in.
const FREE: u64 = 0;
const PREPARING: u64 = 1;
const OPEN: u64 = 2;
const HELPED: u64 = 3;

fn states_for(helper: u32) -> [u64; 2] {
    [OPEN, HELPED].map(|state| u64::from(helper) << 32 | state)
}

/// A copy, in terms that its helper understands.
#[derive(Clone, Copy)]
pub(super) struct Notice {
    /// Who may help.
    pub(super) helper: u32,
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) bytes: usize,
}

/// All zeros are a free board.
#[derive(Default)]
pub(super) struct Board {
    /// Idle PEs keep reading it.
    state: CachePadded<AtomicU64>,
    from: AtomicUsize,
    to: AtomicUsize,
    bytes: AtomicUsize,
    /// The units that nobody has taken. The owner takes from the front, and the helper from the back.
    left: AtomicU64,
}

#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

fn packed(Range { start, end }: Range<u32>) -> u64 {
    u64::from(start) << 32 | u64::from(end)
}

fn unpacked(word: u64) -> Range<u32> {
    (word >> 32) as u32..word as u32
}

/// A piece from one end of `left`, and what that leaves.
fn split(left: Range<u32>, from: End) -> Option<(Range<u32>, Range<u32>)> {
    let Range { start, end } = left;
    let len = (end.checked_sub(start).filter(|&all| all > 0)? / 4).clamp(1, LONGEST_PIECE);
    Some(match from {
        End::Front => (start..start + len, start + len..end),
        End::Back => (end - len..end, start..end - len),
    })
}

/// # Safety
///
/// The two must be apart and `bytes` long, and no other thread may use these units of `to`.
unsafe fn copy_units(from: NonNull<u8>, to: NonNull<u8>, bytes: usize, units: Range<u32>) {
    for at in units.map(|unit| unit as usize * UNIT).take_while(|&at| at < bytes) {
        // SAFETY: the caller's promise.
        unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), UNIT.min(bytes - at)) }
    }
}

/// As `copy_from_slice`.
pub(super) fn copy_alone(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    to.chunks_mut(UNIT).zip(from.chunks(UNIT)).for_each(|(to, from)| to.copy_from_slice(from));
}

impl Board {
    fn take(&self, end: End) -> Option<Range<u32>> {
        let rest = |left| Some(packed(split(unpacked(left), end)?.1));
        Some(split(unpacked(self.left.fetch_update(Relaxed, Relaxed, rest).ok()?), end)?.0)
    }

    /// Copies, with help if any comes. It is alone if another copy is up. `has_died` tells whether the
    /// helper will never write again, and must not unwind.
    ///
    /// # Safety
    ///
    /// The two must be apart and as long as `notice` says, and be what its helper makes of it. During
    /// the call nothing else may write either, or read `to`.
    pub(super) unsafe fn copy(
        &self,
        from: NonNull<u8>,
        to: NonNull<u8>,
        notice: Notice,
        has_died: impl Fn() -> bool,
    ) {
        let all = 0..notice.bytes.div_ceil(UNIT).try_into().expect("a copy is under 256 TiB");
        // SAFETY: the caller's promise, and the helper has other units or has died.
        let copy = |units| unsafe { copy_units(from, to, notice.bytes, units) };
        if self.state.compare_exchange(FREE, PREPARING, Acquire, Relaxed).is_err() {
            return copy(all);
        }
        let [open, _] = states_for(notice.helper);
        self.from.store(notice.from, Relaxed);
        self.to.store(notice.to, Relaxed);
        self.bytes.store(notice.bytes, Relaxed);
        self.left.store(packed(all.clone()), Relaxed);
        // Nothing from here on can unwind, and so leave the notice up.
        self.state.store(open, Release);
        std::iter::from_fn(|| self.take(End::Front)).for_each(copy);
        let (backoff, mut since) = (Backoff::new(), None);
        while self.state.compare_exchange(open, FREE, AcqRel, Relaxed).is_err() {
            if !backoff.is_completed()
                || since.get_or_insert_with(Instant::now).elapsed() < PATIENCE
            {
                backoff.snooze();
            } else if has_died() {
                copy(all);
                return self.state.store(FREE, Release);
            } else {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    /// Does a piece of a copy that is up for `me`, and tells whether there was one.
    ///
    /// # Safety
    ///
    /// `find` must give the source and the target that a notice for `me` stands for, or else nothing.
    #[inline]
    pub(super) unsafe fn help(
        &self,
        me: u32,
        find: impl FnOnce(Notice) -> Option<[NonNull<u8>; 2]>,
    ) -> bool {
        let [open, helped] = states_for(me);
        if self.state.load(Relaxed) != open
            || unpacked(self.left.load(Relaxed)).is_empty()
            || self.state.compare_exchange(open, helped, Acquire, Relaxed).is_err()
        {
            return false;
        }
        let [from, to, bytes] = [&self.from, &self.to, &self.bytes].map(|it| it.load(Relaxed));
        let done = find(Notice { helper: me, from, to, bytes }).and_then(|[from, to]| {
            // SAFETY: the owner keeps both until the store below, and the piece is this thread's.
            self.take(End::Back).map(|units| unsafe { copy_units(from, to, bytes, units) })
        });
        self.state.store(open, Release);
        done.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_from_both_ends_cover_a_copy_once() {
        for mut rng in (0..200).map(fastrand::Rng::with_seed) {
            let (len, board) = (rng.u32(..80), Board::default());
            board.left.store(packed(0..len), Relaxed);
            let next = || board.take(if rng.bool() { End::Front } else { End::Back });
            let mut units = Vec::from_iter(std::iter::from_fn(next).flatten());
            units.sort_unstable();
            assert_eq!(units, Vec::from_iter(0..len));
        }
    }

    #[test]
    fn the_owner_finishes_the_piece_of_a_helper_that_has_died() {
        let (board, from) = (Board::default(), vec![7_u8; 64 * UNIT + 1]);
        let notice = Notice { helper: 1, from: 0, to: 0, bytes: from.len() };
        let die_with_a_piece = || {
            let [open, helped] = states_for(1);
            let is_in = board.state.compare_exchange(open, helped, Acquire, Relaxed).is_ok();
            let has_piece = is_in && board.take(End::Back).is_some();
            if is_in && !has_piece {
                board.state.store(open, Release);
            }
            has_piece
        };
        std::thread::scope(|scope| {
            let helper = scope.spawn(|| while !die_with_a_piece() {});
            while !helper.is_finished() {
                let mut to = vec![0; from.len()];
                let ends = (NonNull::from(&from[..]).cast(), NonNull::from(&mut to[..]).cast());
                // SAFETY: both are this long, and the helper writes nothing.
                unsafe { board.copy(ends.0, ends.1, notice, || helper.is_finished()) };
                assert!(to == from);
            }
        });
        assert_eq!(board.state.load(Relaxed), FREE);
    }
}
