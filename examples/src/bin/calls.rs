//! What a call on a runtime that stays up costs: `calls +p2`. Prints a `case,nanoseconds` row for each case.

use std::error::Error;
use std::time::Instant;

use charmeuse::prelude::*;
use charmeuse::{Job, JobError, rpc};

const ROUNDS: u64 = 20_000;

struct Counter(u64);

#[chare(group)]
impl Counter {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Counter(0)
    }

    #[entry]
    fn count(&mut self, cx: &Cx<Self>, done: Callback<u64>) {
        self.0 += 1;
        cx.contribute(self.0, reduce::Min, done);
    }
}

/// Times a case, which returns the number of its round.
fn time(
    case: &str,
    rounds: u64,
    mut call: impl FnMut(u64) -> Result<u64, JobError>,
) -> Result<(), JobError> {
    let began = Instant::now();
    for round in 1..=rounds {
        assert_eq!(call(round)?, round);
    }
    println!("{case},{}", began.elapsed().as_nanos() / u128::from(rounds));
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let job = Job::new().flags(std::env::args_os())?;
    let mut runtime = job.clone().start::<Counter>()?;
    let counters = runtime.call(async |_| CounterProxy::create())?;
    time("empty", ROUNDS, |round| runtime.call(async move |_| round))?;
    time("rpc", ROUNDS, |round| {
        runtime.call(async move |cx| rpc(cx.pe_count() - 1, round, |_, it| it).await)
    })?;
    time("reduce", ROUNDS, |_| {
        runtime.call(async move |_| {
            let (done, count) = Callback::future();
            counters.count(done);
            count.await
        })
    })?;
    runtime.shut_down()?;
    Ok(time("whole-job", 100, |round| job.clone().call::<(), _>(async move |_| round))?)
}
