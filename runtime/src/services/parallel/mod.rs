//! Loops within an entry, which the idle PEs of its process help with.
//!
//! A loop runs over a range, a slice, the chunks of a slice, or a pair of those: see [`Split`]. Its
//! body can borrow whatever the entry has.
//!
//! ```
//! use charmeuse::parallel;
//! # charmeuse::Job::new().pes(2).call::<(), _>(async |_| {
//! let (mut places, speeds) = (vec![0.0; 1000], vec![2.0; 1000]);
//! parallel::for_each((&mut places[..], &speeds[..]), |(place, speed)| *place += 0.5 * speed);
//! let farthest = parallel::map_reduce(&places[..], |&place| place, f64::max);
//! assert_eq!(farthest, Some(1.0));
//! # }).unwrap();
//! ```
//!
//! The body can read readonlies, and what it sends goes from whichever PE runs it. A panic in the
//! body comes out of the caller. The balancer counts only the entry's own time as its chare's load,
//! and not the helpers' time.
//!
//! # How the work is shared
//!
//! A loop is cut into at most 64 pieces, by its length alone. A PE takes several pieces at first, a
//! quarter of them if there are two PEs, and fewer as the loop nears its end. Starting a loop costs
//! a few microseconds.
//!
//! The caller works too, and waits only for pieces that a helper has begun. So a loop never waits
//! for a PE that is busy. In a simulation, and on a thread that is no PE, nobody helps.
//!
//! # Compared with rayon
//!
//! rayon works in an entry too, but its threads come on top of the PEs. They take cores from PEs
//! that have work, and cannot use readonlies or proxies. Use this module within a job, and rayon
//! between the [calls](crate::Runtime::call) of a job.
#![doc(alias = "CkLoop")]

mod split;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use parking_lot::Mutex;
pub use split::{ChunksMut, Split, chunks_mut};

use crate::scheduler::{PeLocal, Scheduler};

/// A loop has this many pieces, or one for each item. No count of PEs changes that, and so none changes a result.
const PIECES: usize = 64;

/// How far a loop has come.
struct Progress<S, T> {
    /// The items that nobody has taken, unless the loop has failed.
    rest: Option<S>,
    /// The number of the first piece among those.
    next: usize,
    /// The results of each batch of pieces that is done, after the number of its first piece.
    results: Vec<(usize, Vec<T>)>,
    panic: Option<Box<dyn std::any::Any + Send>>,
}

/// Calls `body` with each item.
#[doc(alias = "CkLoop_Parallelize")]
pub fn for_each<S: Split>(items: S, body: impl Fn(S::Item) + Sync) {
    map_reduce(items, body, |(), ()| ());
}

/// Calls `map` with each item, and combines the values in the order of the items. `None` if there are none.
///
/// How the values are grouped depends only on their count. So a sum of floats has the same bits on any number of PEs.
pub fn map_reduce<S: Split, T: Send>(
    items: S,
    map: impl Fn(S::Item) -> T + Sync,
    combine: impl Fn(T, T) -> T + Sync,
) -> Option<T> {
    let count = items.item_count();
    let pieces = count.min(PIECES);
    let start_of = |piece: usize| piece * (count / pieces) + piece.min(count % pieces);
    let workers = Scheduler::try_with(|it| it.map_or(1, Scheduler::loop_workers));
    let results = Vec::with_capacity(if workers == 1 { 1 } else { pieces });
    let progress = Mutex::new(Progress { rest: Some(items), next: 0, results, panic: None });
    // Batches get smaller towards the end, as in OpenMP's guided schedule. So the lock is taken seldom, and the PEs
    // still finish together.
    let take = || {
        let Progress { rest, next, .. } = &mut *progress.lock();
        let (first, untaken) = (*next, rest.take_if(|_| *next < pieces)?);
        *next += (pieces - first).div_ceil(if workers == 1 { 1 } else { 2 * workers });
        let (batch, untaken) = untaken.cut(start_of(*next) - start_of(first));
        *rest = Some(untaken);
        Some((first..*next, batch))
    };
    let work = || {
        let Some((numbers, mut batch)) = take() else { return false };
        let (first, mut results) = (numbers.start, Vec::with_capacity(numbers.len()));
        for number in numbers {
            let piece;
            (piece, batch) = batch.cut(start_of(number + 1) - start_of(number));
            results.extend(piece.items().map(&map).reduce(&combine));
        }
        progress.lock().results.push((first, results));
        true
    };
    let guarded = || {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let mut progress = progress.lock();
            (progress.rest, progress.panic) = (None, Some(panic));
            false
        })
    };
    Scheduler::try_with(|scheduler| match scheduler.filter(|_| pieces > 1 && workers > 1) {
        Some(scheduler) => scheduler.share_loop(&guarded),
        None => while guarded() {},
    });
    let Progress { mut results, panic, .. } = progress.into_inner();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
    results.sort_unstable_by_key(|(first, _)| *first);
    results.into_iter().flat_map(|(_, batch)| batch).reduce(combine)
}
