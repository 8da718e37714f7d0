//! Benchmarks of the ways that ordinary programs send and wait: `patterns [--quick] [CASE...]`.
//!
//! Prints a `case,nanoseconds` row for each case, or for those named. `--quick` runs just enough for the checks.

mod bouncer;
mod column;
mod strip;
mod trader;

use std::time::Instant;

use bouncer::{Bouncer, Waiting};
use charmeuse::prelude::*;
use column::{Column, Dependencies, Graph};
use strip::Strip;
use trader::{Block, Container, Trader};

charmeuse::include_ci!("patterns");

#[derive(Clone, Copy)]
enum Case {
    /// The shortest task that keeps a graph with so many columns per PE half as efficient as long tasks do.
    Grain(Dependencies, usize),
    /// A message within one PE.
    Bounce(Waiting),
    /// A round of blocks from all to all.
    Trade(Container),
    /// A sweep of a wavefront, by SDAG or by async entries.
    Wavefront { is_async: bool },
}

const CASES: [(&str, Case); 15] = [
    ("stencil-1", Case::Grain(Dependencies::Stencil, 1)),
    ("stencil-16", Case::Grain(Dependencies::Stencil, 16)),
    ("butterfly-16", Case::Grain(Dependencies::Butterfly, 16)),
    ("bounce-plain", Case::Bounce(Waiting::Plain)),
    ("bounce-when", Case::Bounce(Waiting::When)),
    ("bounce-pair", Case::Bounce(Waiting::Pair)),
    ("bounce-overlap", Case::Bounce(Waiting::Overlap)),
    ("bounce-await", Case::Bounce(Waiting::Await)),
    ("bounce-ranks", Case::Bounce(Waiting::Ranks)),
    ("trade-array", Case::Trade(Container::Array)),
    ("trade-buffer", Case::Trade(Container::Buffer)),
    ("trade-vec", Case::Trade(Container::Vec)),
    ("trade-box", Case::Trade(Container::Box)),
    ("wavefront-when", Case::Wavefront { is_async: false }),
    ("wavefront-await", Case::Wavefront { is_async: true }),
];

/// Starts some work with a callback, and gives the callback's value and the nanoseconds until it came.
async fn timed<T: charmeuse::Param>(start: impl FnOnce(Callback<T>)) -> (T, f64) {
    let began = Instant::now();
    let value = Callback::ask(start).await;
    (value, began.elapsed().as_nanos() as f64)
}

struct Main;

impl patterns::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let (options, cases): (Vec<_>, _) = args.iter().cloned().partition(|it| it == "--quick");
        cx.proxy().drive(cases, !options.is_empty());
        Main
    }

    #[entry]
    async fn drive(cx: &AsyncCx<Self>, cases: Vec<String>, is_quick: bool) -> Result<(), String> {
        let find = |name: &String| {
            let found = CASES.into_iter().find(|(known, _)| known == name);
            found.ok_or(format!("no option or case is called `{name}`"))
        };
        let named = cases.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        for &(name, case) in if named.is_empty() { &CASES[..] } else { &named } {
            let mut nanoseconds = 0.0;
            // The second run counts.
            for _ in 0..2 {
                nanoseconds = match case {
                    Case::Grain(dependencies, per_pe) => {
                        let graph = Graph { dependencies, width: per_pe * cx.pe_count() };
                        column::shortest_task(graph, per_pe, is_quick).await
                    }
                    Case::Bounce(waiting) => {
                        bouncer::per_message(waiting, cx.pe_count(), is_quick).await
                    }
                    Case::Trade(container) => trader::per_round(container, is_quick).await,
                    Case::Wavefront { is_async } => strip::per_sweep(is_async, is_quick).await,
                };
                cx.quiescence().await;
            }
            println!("{name},{nanoseconds:.1}");
        }
        cx.exit(0);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
