//! Shows that a job's cost grows no faster than the job: `growth [SIZE [CASE...]]`.
//!
//! Each case runs at a size and at ten times it, and checks its own result. A row has its time, and the memory
//! that this process has at the most and keeps afterwards. `growth --once SIZE CASE` runs just one size.

mod buffers;
mod collections;
mod counter;
mod elements;
mod messages;
mod peers;
mod whens;

use std::pin::Pin;
use std::time::Instant;

use charmeuse::prelude::*;
use collections::{Branch, Stepper};
use counter::Counter;
use peak_alloc::PeakAlloc;
use peers::{Exchange, Peer};

charmeuse::include_ci!("growth");

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Does some work of the given size.
type Case = for<'a> fn(&'a AsyncCx<Main>, usize) -> Pin<Box<dyn Future<Output = ()> + 'a>>;

const CASES: &[(&str, Case)] = &[
    ("queued-calls", |cx, size| Box::pin(messages::queued_calls(cx, size))),
    ("prioritised-calls", |cx, size| Box::pin(messages::prioritised_calls(cx, size))),
    ("replies", |cx, size| Box::pin(messages::replies(cx, size))),
    ("timers", |cx, size| Box::pin(messages::timers(cx, size))),
    ("abandoned-replies", |cx, size| Box::pin(messages::abandoned_replies(cx, size))),
    ("late-whens", |cx, size| Box::pin(whens::late_whens(cx, size))),
    ("early-whens", |cx, size| Box::pin(whens::early_whens(cx, size))),
    ("awaited-whens", |cx, size| Box::pin(whens::awaited_whens(cx, size))),
    ("late-posts", |cx, size| Box::pin(messages::late_posts(cx, size))),
    ("late-posts-after-burst", |cx, size| Box::pin(messages::late_posts_after_burst(cx, size))),
    ("insertions", |cx, size| Box::pin(elements::insertions(cx, size))),
    ("moves", |cx, size| Box::pin(elements::moves(cx, size))),
    ("moves-of-survivors", |cx, size| Box::pin(elements::moves_of_survivors(cx, size))),
    ("moves-with-waiting-messages", |cx, size| Box::pin(elements::moves_with_messages(cx, size))),
    ("calls-to-a-mover", |cx, size| Box::pin(elements::calls_to_a_mover(cx, size))),
    ("broadcasts-to-movers", |cx, size| Box::pin(elements::broadcasts_to_movers(cx, size))),
    ("moves-ahead-of-reductions", |cx, size| {
        Box::pin(elements::moves_ahead_of_reductions(cx, size))
    }),
    ("broadcasts-to-a-survivor", |cx, size| Box::pin(elements::broadcasts_to_a_survivor(cx, size))),
    ("early-messages", |cx, size| Box::pin(elements::early_messages(cx, size))),
    ("emptied-arrays", |_, size| Box::pin(collections::emptied(size, ArrayOptions::new(2)))),
    ("emptied-bound-arrays", |_, size| Box::pin(collections::emptied_bound(size))),
    ("destroyed-arrays", |_, size| Box::pin(collections::destroyed_in_turn(size))),
    ("destroyed-arrays-with-sections", |_, size| {
        Box::pin(collections::destroyed_with_sections(size))
    }),
    ("destroyed-collections", |_, size| Box::pin(collections::destroyed(size))),
    ("steps-after-emptied-arrays", |_, size| Box::pin(collections::steps_after_emptied(size))),
    ("step-of-many-arrays", |cx, size| Box::pin(collections::step_of_many(cx, size))),
    ("lent-parts", |_, size| Box::pin(async move { buffers::lent_parts(size).unwrap() })),
    ("cancelled-posts", |cx, size| Box::pin(buffers::cancelled_posts(cx, size))),
    ("segments", |_, size| Box::pin(async move { buffers::segments(size) })),
    ("ranks-any-source", |_, size| Box::pin(peers::run(Exchange::AnySource, size))),
    ("ranks-any-tag", |_, size| Box::pin(peers::run(Exchange::AnyTag, size))),
    ("ranks-split", |_, size| Box::pin(peers::run(Exchange::Split, size))),
    ("ranks-completion-order", |_, size| Box::pin(peers::run(Exchange::CompletionOrder, size))),
    ("ranks-abandoned-probes", |_, size| Box::pin(peers::run(Exchange::AbandonedProbes, size))),
    ("channel-messages", |_, size| Box::pin(peers::run(Exchange::Channel, size))),
    ("quiescences", |_, size| Box::pin(peers::run(Exchange::Quiescences, size))),
];

struct Main {
    /// How many messages its `when`s have taken in the running case.
    heard: usize,
}

impl growth::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let (factors, args): (&[usize], _) = match args.split_first() {
            Some((flag, rest)) if flag == "--once" => (&[1], rest),
            _ => (&[1, 10], &args[..]),
        };
        let size = args.first().map_or(Ok(30_000), |text| text.parse::<usize>());
        let size = size.map_err(|_| "usage: growth [--once] [SIZE [CASE...]]")?;
        let mut cases = Vec::from_iter(args.iter().skip(1).cloned());
        if cases.is_empty() {
            cases.extend(CASES.iter().map(|(name, _)| name.to_string()));
        }
        cx.proxy().run(cases, Vec::from_iter(factors.iter().map(|factor| factor * size)));
        cx.proxy().listen();
        Ok(Main { heard: 0 })
    }

    #[entry]
    async fn run(cx: &AsyncCx<Self>, cases: Vec<String>, sizes: Vec<usize>) {
        println!("| case | size | ms | peak KiB | kept KiB |\n|---|--:|--:|--:|--:|");
        for name in cases {
            let Some((_, case)) = CASES.iter().find(|(known, _)| *known == name) else {
                cx.abort(format!("there is no case `{name}`"))
            };
            for &size in &sizes {
                cx.quiescence().await;
                HEAP.reset_peak_usage();
                let (before, began) = (HEAP.current_usage(), Instant::now());
                case(cx, size).await;
                cx.quiescence().await;
                let time = began.elapsed().as_secs_f64() * 1e3;
                let [peak, kept] = [HEAP.peak_usage(), HEAP.current_usage()]
                    .map(|it| it.saturating_sub(before) / 1024);
                println!("| {name} | {size} | {time:.1} | {peak} | {kept} |");
            }
        }
        cx.exit(0);
    }

    #[entry]
    async fn await_number(cx: &AsyncCx<Self>, number: usize) {
        assert_eq!(cx.when().numbered().with_refnum(number).await, number);
        cx.with(|main| main.heard += 1);
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
