//! Draws random keys, and shows how many came up once, twice, and so on: `histogram [DRAWS [KEYS]]`.
//!
//! Every PE draws, and calls the process that owns the key. The calls are tiny, so `[aggregate]`
//! sends them in batches. Nobody knows how many to expect: at quiescence each process makes a
//! histogram of its own keys, and a reduction adds those up bin by bin.

mod problem;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use charmeuse::prelude::*;
use problem::{BINS, Problem, bins_of};

charmeuse::include_ci!("histogram");

struct Main {
    problem: Problem,
}

impl histogram::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let problem = Problem::parse(&args)?;
        let tallies = histogram::TallyProxy::create(problem.keys, cx.proxy().callbacks().done());
        histogram::SamplerProxy::create(problem, tallies);
        cx.on_quiescence(tallies.callbacks().report());
        Ok(Main { problem })
    }

    #[entry]
    fn done(&mut self, cx: &Cx<Self>, bins: &[usize]) -> Result<(), String> {
        let expected = self.problem.solve_serially();
        if bins != expected {
            return Err(format!("got {bins:?}, but the serial run gives {expected:?}"));
        }
        println!("drawn  keys");
        for (times, keys) in bins.iter().enumerate() {
            let or_more = if times == BINS - 1 { '+' } else { ' ' };
            println!("{times:>4}{or_more}  {keys}");
        }
        println!("matches the serial run");
        cx.exit(0);
        Ok(())
    }
}

struct Sampler;

impl histogram::SamplerEntries for Sampler {
    #[entry]
    fn new(cx: &Cx<Self>, problem: Problem, tallies: histogram::TallyProxy) -> Self {
        let processes = cx.process_count();
        for draw in (cx.pe()..problem.draws).step_by(cx.pe_count()) {
            let key = problem.key(draw);
            tallies.at(key % processes).count(key);
        }
        Sampler
    }
}

/// The keys are dealt out to the processes in turn.
struct Tally {
    /// Atomic, because several PEs can run a nodegroup's entries at once.
    counts: Vec<AtomicUsize>,
    done: Callback<Vec<usize>>,
}

impl histogram::TallyEntries for Tally {
    #[entry]
    fn new(cx: &Cx<Self>, keys: usize, done: Callback<Vec<usize>>) -> Self {
        let own_keys = (cx.process()..keys).step_by(cx.process_count());
        Tally { counts: own_keys.map(|_| AtomicUsize::new(0)).collect(), done }
    }

    #[entry]
    fn count(&self, cx: &Cx<Self>, key: usize) {
        self.counts[key / cx.process_count()].fetch_add(1, Relaxed);
    }

    #[entry]
    fn report(&self, cx: &Cx<Self>) {
        let bins = bins_of(self.counts.iter().map(|count| count.load(Relaxed)));
        cx.contribute(bins, reduce::Sum, self.done);
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
