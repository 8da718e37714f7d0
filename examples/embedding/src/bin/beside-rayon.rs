//! Rayon and a runtime in one program. Both sleep when they have no work, so each can have all cores in its turn.
//!
//! A parallel iterator inside an entry works too, but holds up that PE, and competes with the others for the cores.

use anyhow::Result;
use charmeuse::Job;
use divisors::{Batch, divisors};
use rayon::prelude::*;

fn main() -> Result<()> {
    let mut runtime = Job::new().flags(std::env::args_os())?.start::<Batch>()?;
    let numbers: Vec<i64> = (1..=2000_i64).into_par_iter().map(|it| it * it).collect();
    let expected: i64 = numbers.par_iter().map(|&it| divisors(it)).sum();

    // The vector moves into the job and back, and is not copied.
    let counts: Vec<i64> =
        runtime.call(async move |_| divisors::count(numbers.into()).await.into())?;
    assert_eq!(counts.par_iter().sum::<i64>(), expected);
    assert!(
        counts.par_iter().all(|count| count % 2 == 1),
        "a square has an odd number of divisors"
    );
    println!("{expected} divisors");
    Ok(runtime.shut_down()?)
}
