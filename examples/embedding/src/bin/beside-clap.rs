//! A program that reads its own command line, with clap and anyhow: `beside-clap 360 --runtime "+p4 +n2"`.
//!
//! The job's other processes never reach `main`, so clap sees only the user's arguments.

use anyhow::{Context, Result};
use charmeuse::Job;
use charmeuse::prelude::*;
use clap::Parser;
use divisors::{Batch, BatchProxy};

/// Counts the divisors of some numbers.
#[derive(Parser)]
struct Options {
    #[arg(value_parser = clap::value_parser!(i64).range(1..))]
    numbers: Vec<i64>,
    /// Charmeuse's flags
    #[arg(long, default_value = "")]
    runtime: String,
}

fn main() -> Result<()> {
    let Options { numbers, runtime } = Options::parse();
    let job = Job::new().flags(runtime.split_whitespace()).context("in --runtime")?;
    let counts = job.call::<Batch, _>(async move |_| {
        let (done, counts) = Callback::future();
        BatchProxy::create(&numbers, done);
        counts.await
    });
    println!("{:?}", counts.context("while counting")?);
    Ok(())
}
