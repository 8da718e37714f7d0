//! Counts the ways to place N queens so that none attacks another: `nqueens [N [DEPTH]]`.
//!
//! The first `DEPTH` rows are searched by a tree of singleton chares. None of them answers its
//! parent: they count solutions in their PE's branch of a group, quiescence tells that the search
//! is over, and a reduction adds up the branches.

mod board;
mod serial;

use board::Board;
use charmeuse::prelude::*;
use charmeuse::{ChareOptions, LocalError};
use charmeuse_examples::numbers;

charmeuse::include_ci!("nqueens");

struct Main {
    size: usize,
}

impl nqueens::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let Some([size @ 1..=20, depth]) = numbers(&args, [11, 4]) else {
            return Err("usage: nqueens [N [DEPTH]], with 1 <= N <= 20");
        };
        let counters = nqueens::CounterProxy::create(cx.proxy().callbacks().counted());
        nqueens::COUNTERS.set(counters);
        nqueens::DEPTH.set(depth.min(size));
        nqueens::SearchProxy::create(Board::empty(size));
        cx.on_quiescence(counters.callbacks().report());
        Ok(Main { size })
    }

    #[entry]
    fn counted(&mut self, cx: &Cx<Self>, solutions: u64) -> Result<(), String> {
        let expected = serial::solutions(self.size, &mut Vec::new());
        if solutions != expected {
            return Err(format!("found {solutions} solutions, but the serial run {expected}"));
        }
        println!("{} queens: {solutions} solutions", self.size);
        cx.exit(0);
        Ok(())
    }
}

struct Search;

impl nqueens::SearchEntries for Search {
    #[entry]
    fn new(cx: &Cx<Self>, board: Board) -> Result<Self, LocalError> {
        if board.queens() == nqueens::DEPTH.get() {
            cx.local(nqueens::COUNTERS.get())?.solutions += board.solutions();
        } else {
            for child in board.children() {
                // The smallest priority runs first. Going deep first keeps few chares waiting.
                let options = ChareOptions::new().with_priority(child.empty_rows());
                nqueens::SearchProxy::create_with(options, child);
            }
        }
        cx.destroy();
        Ok(Search)
    }
}

struct Counter {
    solutions: u64,
    total: Callback<u64>,
}

impl nqueens::CounterEntries for Counter {
    #[entry]
    fn new(_cx: &Cx<Self>, total: Callback<u64>) -> Self {
        Counter { solutions: 0, total }
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>) {
        cx.contribute(self.solutions, reduce::Sum, self.total);
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
