//! Shows how the runtime's costs change with the size of a program: `scale [--quick]`.
//!
//! It checks its counts, and only prints times and sizes. `--quick` runs just enough for the checks.
//! Each time includes detecting quiescence, which is negligible only with `+p1`.

mod arrays;
mod gauge;
mod messages;
mod sink;
mod timing;

use std::fmt::Display;

use arrays::{Element, Filling};
use charmeuse::prelude::*;
use gauge::Gauge;
use messages::Traffic;
use sink::Sink;

charmeuse::include_ci!("scale");

struct Main;

impl scale::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        match &args[..] {
            [] => cx.proxy().run(1_000_000, 1000),
            [flag] if flag == "--quick" => cx.proxy().run(200, 10),
            _ => return Err("usage: scale [--quick]"),
        }
        Ok(Main)
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, many: usize, few: usize) {
        // The arrays come first, while there is no freed memory for them to reuse.
        show_arrays(cx, many / 10, many).await;
        show_messages(cx, few, many).await;
        cx.exit(0);
    }
}

async fn show_arrays(cx: &Cx<Main>, some: usize, many: usize) {
    let gauges = scale::GaugeProxy::create();
    let small = arrays::measure(cx, gauges, Filling::Bulk, some).await;
    let large = arrays::measure(cx, gauges, Filling::Bulk, many).await;
    let sparse = arrays::measure(cx, gauges, Filling::Sparse, many).await;

    row("runtime bytes per element, of", [many]);
    row("  created in bulk", [large.bytes]);
    row("  inserted into a sparse array", [sparse.bytes]);
    println!();
    row("ns per element, of", [some, many]);
    row("  creation", [small.creation, large.creation]);
    row("  broadcast", [small.broadcast, large.broadcast]);
    row("  reduction, with its broadcast", [small.reduction, large.reduction]);
}

async fn show_messages(cx: &Cx<Main>, few: usize, many: usize) {
    let sinks = scale::SinkProxy::create();
    let cost =
        async |traffic, count, others| messages::measure(cx, sinks, traffic, count, others).await;
    let waiting = [
        ("  messages, for posts", Traffic::BeforePosts),
        ("  posts", Traffic::AfterPosts),
        ("  whens", Traffic::AfterWhens),
        ("  messages, for whens", Traffic::BeforeWhens),
    ];

    println!();
    row("ns per message, beside waiting", [few, many]);
    for (label, traffic) in waiting {
        row(label, [cost(traffic, few, few).await, cost(traffic, few, many).await]);
    }

    println!();
    row("ns per message, to pile up and use", [few, many]);
    for (label, traffic) in [("  queued messages", Traffic::Queued)].into_iter().chain(waiting) {
        row(label, [cost(traffic, few, 0).await, cost(traffic, many, 0).await]);
    }

    let calls = many / 10;
    println!();
    row("ns per call, of", [calls]);
    for (label, traffic) in [
        ("  SDAG loop, by signal", Traffic::Signals),
        ("  SDAG loop, by message to self", Traffic::ToSelf),
        ("  to the last PE, [aggregate]", Traffic::Aggregated),
        ("  to the last PE, plain", Traffic::Plain),
    ] {
        row(label, [cost(traffic, calls, 0).await]);
    }
}

fn row<const N: usize>(label: &str, cells: [impl Display; N]) {
    println!("{label:<36}{}", cells.map(|cell| format!("{cell:>10.1}")).concat());
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
