//! The time of a put to the other side's segment.

use std::error::Error;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use charmeuse::completion::{AsFuture, Eager};
use charmeuse::ranks::Communicator;
use charmeuse::reduce;
use charmeuse::rma::{Segment, rget, rput, rput_slice};

use crate::report;

const WORDS: usize = 512;

pub async fn measure(world: &Communicator, divisor: usize) -> Result<(), Box<dyn Error>> {
    let segment = Segment::<u64>::zeroed(WORDS);
    let theirs = world.allreduce(segment.ptr(), reduce::Set).await?[1];
    if world.rank() == 0 {
        let rounds = (if theirs.is_local() { 4_000_000 } else { 20_000 } / divisor) as u64;
        // The first of each warms up.
        for is_timed in [false, true] {
            let lap = async |case, start, rounds: u64| {
                if is_timed {
                    report(case, start, rounds as usize);
                }
                let arrived = rget(theirs, AsFuture)?.await == rounds - 1;
                rput(u64::MAX, theirs, AsFuture)?.await;
                arrived.then_some(()).ok_or(Box::<dyn Error>::from("a put was lost"))
            };
            let (word, start) = (AtomicU64::new(0), Instant::now());
            (0..rounds).for_each(|round| black_box(&word).store(round, Ordering::Release));
            if is_timed {
                report("store-8", start, rounds as usize);
            }

            let start = Instant::now();
            for round in 0..rounds {
                rput(round, black_box(theirs), Eager(AsFuture))?.await;
            }
            lap("put-8", start, rounds).await?;

            let start = Instant::now();
            for round in 0..rounds / 4 {
                rput(round, black_box(theirs), AsFuture)?.await;
            }
            lap("put-deferred-8", start, rounds / 4).await?;

            let (mut page, start) = ([0; WORDS], Instant::now());
            for round in 0..rounds / 4 {
                page[0] = round;
                rput_slice(&page, black_box(theirs), Eager(AsFuture))?.await;
            }
            lap("put-4096", start, rounds / 4).await?;
        }
    }
    Ok(world.barrier().await?)
}
