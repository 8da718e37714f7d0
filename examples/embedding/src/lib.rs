//! A library that counts divisors, for `mpi/unbalanced.c` and its Fortran twin.
//!
//! The numbers of some ranks are far larger than those of others. Each rank makes a chare for every few of its
//! numbers, and PEs with nothing to do steal those.

use charmeuse::Job;
use charmeuse::c::Library;
use charmeuse::prelude::*;

const NUMBERS_PER_BATCH: usize = 16;

/// Counts the divisors of a few numbers, on whichever PE has time.
pub struct Batch;

#[chare(pub)]
impl Batch {
    #[entry]
    fn new(cx: &Cx<Self>, numbers: &[i64], done: Callback<Vec<i64>>) -> Self {
        done.send(numbers.iter().map(|&number| divisors(number)).collect());
        cx.destroy();
        Batch
    }
}

/// How many divisors a positive number has.
pub fn divisors(number: i64) -> i64 {
    let small = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    small.map(|divisor| if divisor * divisor == number { 1 } else { 2 }).sum()
}

/// Replaces each number with the count of its divisors. This runs within a call.
pub async fn count(mut numbers: Buffer<i64>) -> Buffer<i64> {
    let start = |batch| {
        let (done, counts) = Callback::future();
        BatchProxy::create(batch, done);
        counts
    };
    let replies = Vec::from_iter(numbers.chunks(NUMBERS_PER_BATCH).map(start));
    for (batch, counts) in numbers.chunks_mut(NUMBERS_PER_BATCH).zip(replies) {
        batch.copy_from_slice(&counts.await);
    }
    numbers
}

/// `numbers` is the C program's own array.
async fn count_from_c(_: &AsyncCx<Caller>, (numbers,): (Buffer<i64>,)) {
    count(numbers).await;
}

charmeuse::c_library!(
    divisors_library = Library::new::<Batch>(Job::new()).function("count", count_from_c)
);
