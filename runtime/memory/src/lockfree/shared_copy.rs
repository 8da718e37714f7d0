//! A long copy that two threads share, since one core cannot use all of the memory's bandwidth.
//!
//! The owner posts a job and takes pieces from its front, while at most one helper takes pieces from
//! its back. The owner returns only from `OPEN`, so no helper is still writing then.
//!
//! ```text
//! FREE ──owner──► PREPARING ──owner──► OPEN ◄──helper──► HELPED
//!   ▲──────────────owner────────────────┘
//! ```

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::sync::{AtomicU64, AtomicUsize, Backoff};

/// The shortest copy that is shared. A shorter one fits the cache of the core that will read it.
pub(crate) const SHORTEST_SHARED: usize = 512 << 10;
/// The bytes in a unit of work. glibc has a slower way for longer copies.
pub(crate) const UNIT: usize = 64 << 10;
/// The most units that a thread takes at a time. The helper's own messages wait for one piece.
const LONGEST_PIECE: u32 = 8;

/// After this long over one piece, a helper has been stopped or has died, and the owner checks which.
const HELPER_TIMEOUT: Duration = Duration::from_millis(20);

/// The values of `state`. `OPEN` and `HELPED` have the helper's id in their upper half.
const FREE: u64 = 0;
const PREPARING: u64 = 1;
const OPEN: u64 = 2;
const HELPED: u64 = 3;

fn states_for(helper: u32) -> [u64; 2] {
    [OPEN, HELPED].map(|state| u64::from(helper) << 32 | state)
}

/// A copy, with addresses or offsets that its helper can turn into pointers.
#[derive(Clone, Copy)]
pub(crate) struct CopyJob {
    /// The id of the one helper that may join.
    pub(crate) helper: u32,
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) bytes: usize,
}

/// The state of one shared copy. It is plain atomics, valid when zeroed, so processes can share it.
#[derive(Default)]
pub(crate) struct SharedCopy {
    /// Idle PEs keep polling this word, so it has a cache line to itself.
    state: CachePadded<AtomicU64>,
    from: AtomicUsize,
    to: AtomicUsize,
    bytes: AtomicUsize,
    /// The units that nobody has taken. The owner takes from the front, and the helper from the back.
    untaken: AtomicU64,
}

/// The end of the untaken units that a thread takes from.
#[derive(Clone, Copy)]
enum End {
    Front,
    Back,
}

fn pack_range(Range { start, end }: Range<u32>) -> u64 {
    u64::from(start) << 32 | u64::from(end)
}

fn unpack_range(word: u64) -> Range<u32> {
    (word >> 32) as u32..word as u32
}

/// Splits the untaken units into a piece from one end, and the rest.
fn split(untaken: Range<u32>, from: End) -> Option<(Range<u32>, Range<u32>)> {
    let Range { start, end } = untaken;
    let len = (end.checked_sub(start).filter(|&all| all > 0)? / 4).clamp(1, LONGEST_PIECE);
    Some(match from {
        End::Front => (start..start + len, start + len..end),
        End::Back => (end - len..end, start..end - len),
    })
}

/// Copies some units of a copy of `bytes` bytes.
///
/// # Safety
///
/// Both ends must be apart and `bytes` long, and no other thread may use these units of `to`.
pub(crate) unsafe fn copy_units([from, to]: [NonNull<u8>; 2], bytes: usize, units: Range<u32>) {
    for at in units.map(|unit| unit as usize * UNIT).take_while(|&at| at < bytes) {
        // SAFETY: the unit is cut to `bytes`, within which the caller vouches for both ends.
        unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), UNIT.min(bytes - at)) }
    }
}

/// Copies a slice without help, a unit at a time.
pub(crate) fn copy_alone(to: &mut [u8], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    to.chunks_mut(UNIT).zip(from.chunks(UNIT)).for_each(|(to, from)| to.copy_from_slice(from));
}

impl SharedCopy {
    fn take(&self, end: End) -> Option<Range<u32>> {
        let rest = |untaken| Some(pack_range(split(unpack_range(untaken), end)?.1));
        Some(split(unpack_range(self.untaken.fetch_update(Relaxed, Relaxed, rest).ok()?), end)?.0)
    }

    /// Has `copy` and any helper that comes do all units of `job`, and returns when they are done. If
    /// another job is posted, this thread does all of it. `has_died` tells whether the helper will never
    /// write again. Neither closure may unwind, since the helper would go on using the memory.
    pub(crate) fn run(&self, job: CopyJob, copy: impl Fn(Range<u32>), has_died: impl Fn() -> bool) {
        let all = 0..job.bytes.div_ceil(UNIT).try_into().expect("a copy is under 256 TiB");
        if self.state.compare_exchange(FREE, PREPARING, Acquire, Relaxed).is_err() {
            return copy(all);
        }
        let [open, _] = states_for(job.helper);
        self.from.store(job.from, Relaxed);
        self.to.store(job.to, Relaxed);
        self.bytes.store(job.bytes, Relaxed);
        self.untaken.store(pack_range(all.clone()), Relaxed);
        self.state.store(open, Release);
        std::iter::from_fn(|| self.take(End::Front)).for_each(&copy);
        let (backoff, mut since) = (Backoff::new(), None);
        while self.state.compare_exchange(open, FREE, AcqRel, Relaxed).is_err() {
            if !backoff.is_completed()
                || since.get_or_insert_with(Instant::now).elapsed() < HELPER_TIMEOUT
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

    /// Does a piece of a job that is posted for `me`, and tells whether there was one. `locate` finds the
    /// job's memory, and returns what copies some units of it.
    #[inline]
    pub(crate) fn help<C: FnOnce(Range<u32>)>(
        &self,
        me: u32,
        locate: impl FnOnce(CopyJob) -> Option<C>,
    ) -> bool {
        let [open, helped] = states_for(me);
        if self.state.load(Relaxed) != open
            || unpack_range(self.untaken.load(Relaxed)).is_empty()
            || self.state.compare_exchange(open, helped, Acquire, Relaxed).is_err()
        {
            return false;
        }
        let [from, to, bytes] = [&self.from, &self.to, &self.bytes].map(|it| it.load(Relaxed));
        let done = locate(CopyJob { helper: me, from, to, bytes })
            .and_then(|copy| self.take(End::Back).map(copy));
        self.state.store(open, Release);
        done.is_some()
    }
}
