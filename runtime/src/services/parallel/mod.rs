//! Loops within an entry, which the idle PEs of its process help with.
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
//! The caller works too, and waits only for pieces that a helper has begun. So a loop never waits for a PE that is
//! busy. A panic in the body comes out of the caller. In a simulation, and on a thread that is no PE, nobody helps.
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
    /// A place for the result of each piece that has been taken.
    results: Vec<Option<T>>,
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
    let progress = Mutex::new(Progress {
        rest: Some(items),
        results: Vec::with_capacity(pieces),
        panic: None,
    });
    let take = || {
        let Progress { rest, results, .. } = &mut *progress.lock();
        let (number, untaken) = (results.len(), rest.take_if(|_| results.len() < pieces)?);
        let (piece, untaken) = untaken.cut(count / pieces + usize::from(number < count % pieces));
        *rest = Some(untaken);
        results.push(None);
        Some((number, piece))
    };
    let work = || {
        let Some((number, piece)) = take() else { return false };
        let result = piece.items().map(&map).reduce(&combine);
        progress.lock().results[number] = result;
        true
    };
    let guarded = || {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            let mut progress = progress.lock();
            (progress.rest, progress.panic) = (None, Some(panic));
            false
        })
    };
    Scheduler::try_with(|scheduler| match scheduler.filter(|_| pieces > 1) {
        Some(scheduler) => scheduler.share_loop(&guarded),
        None => while guarded() {},
    });
    let Progress { results, panic, .. } = progress.into_inner();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
    results.into_iter().flatten().reduce(combine)
}
