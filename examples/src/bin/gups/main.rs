//! Random updates of a table that is spread over the PEs:
//! `gups [--eager | --deferred] [--remote PERCENT] [--updates N] [--words N]`.
//!
//! The loop is the same for near and far targets. With eager completion a near one costs only its
//! atomic instruction, while a deferred one also allocates and queues its signal.

mod problem;

use std::error::Error;
use std::time::Instant;

use charmeuse::completion::{Eager, Promise};
use charmeuse::prelude::*;
use charmeuse::rma::{Segment, atomic};
use problem::{Completion, Problem, Update};

charmeuse::include_ci!("gups");

/// The most updates that a PE has under way.
const WINDOW: usize = 1024;

struct Main;

impl gups::MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        gups::UpdaterProxy::create(Problem::parse(&args)?).run();
        Ok(Main)
    }
}

struct Updater {
    problem: Problem,
}

impl gups::UpdaterEntries for Updater {
    #[entry]
    fn new(_cx: &Cx<Self>, problem: Problem) -> Self {
        Self { problem }
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>) -> Result<(), Box<dyn Error>> {
        let (problem, world) = (cx.with(|this| this.problem), cx.world());
        let table = Segment::<u64>::zeroed(problem.words);
        let tables = world.allreduce(table.ptr(), reduce::Set).await?;

        let (start, mut updates) = (Instant::now(), problem.updates_of(cx.pe(), cx.pe_count()));
        for _ in 0..problem.updates.div_ceil(WINDOW) {
            let promise = Promise::new();
            for Update { pe, word, bits } in updates.by_ref().take(WINDOW) {
                match problem.completion {
                    Completion::Deferred => atomic::xor(tables[pe].at(word), bits, &promise)?,
                    Completion::Eager => atomic::xor(tables[pe].at(word), bits, Eager(&promise))?,
                }
            }
            promise.finish().await;
        }
        world.barrier().await?;
        let nanos = start.elapsed().as_nanos() as f64 / problem.updates as f64;

        if table.to_vec() != problem.solve_serially(cx.pe(), cx.pe_count()) {
            return Err("the table differs from the serial run's".into());
        }
        world.barrier().await?;
        if cx.pe() == 0 {
            let Problem { completion, remote_percent, .. } = problem;
            let gups = cx.pe_count() as f64 / nanos;
            println!(
                "{completion:?}, {remote_percent}% remote: {nanos:.1} ns per update on each PE, {gups:.3} GUPS"
            );
            println!("matches the serial run");
            cx.exit(0);
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
