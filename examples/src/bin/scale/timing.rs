//! Timing work that has to be awaited.

use std::time::Instant;

/// How often work is repeated for a median.
pub const ROUNDS: usize = 7;

/// The result of `work`, and the nanoseconds that it takes for each of its `items`.
pub async fn once<T>(items: usize, work: impl Future<Output = T>) -> (T, f64) {
    let began = Instant::now();
    let result = work.await;
    (result, began.elapsed().as_nanos() as f64 / items as f64)
}

/// The median of several such times, so that warming up does not count.
pub async fn median(items: usize, mut work: impl AsyncFnMut()) -> f64 {
    let mut times = [0.0; ROUNDS];
    for time in &mut times {
        ((), *time) = once(items, work()).await;
    }
    times.sort_by(f64::total_cmp);
    times[ROUNDS / 2]
}
