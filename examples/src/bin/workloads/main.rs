//! Benchmarks on two PEs: `workloads +p2 [--vec] [--quick] [CASE...]`.
//!
//! Prints a `case,nanoseconds` row for each case, or for those named. `--vec` sends from and
//! receives into `Vec`s instead of pool buffers. `--quick` runs just enough rounds for the checks.

mod case;
mod cell;
mod fib;
mod player;
mod tile;

use std::collections::VecDeque;
use std::time::Instant;

use case::{Case, Exchange, Memory};
use cell::Cell;
use charmeuse::prelude::*;
use fib::Fib;
use player::Player;
use tile::Tile;

charmeuse::include_ci!("workloads");

struct Main {
    players: workloads::PlayerProxy,
    cells: workloads::CellProxy,
    /// The first is running.
    cases: VecDeque<Case>,
    /// Each case runs twice, and the second run counts.
    warmed_up: bool,
    memory: Memory,
    is_quick: bool,
    began: Instant,
    reductions: i64,
}

impl workloads::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, String> {
        workloads::MAIN_PROXY.set(cx.proxy());
        let mut main = Main {
            players: workloads::PlayerProxy::create(player::COUNT),
            cells: workloads::CellProxy::create(cell::COUNT),
            cases: VecDeque::new(),
            warmed_up: false,
            memory: Memory::Pool,
            is_quick: false,
            began: Instant::now(),
            reductions: 0,
        };
        for arg in args.iter() {
            match arg.as_str() {
                "--vec" => main.memory = Memory::Vec,
                "--quick" => main.is_quick = true,
                name => {
                    let case = Case::all().find(|case| case.to_string() == name);
                    main.cases
                        .push_back(case.ok_or(format!("no option or case is called `{name}`"))?);
                }
            }
        }
        if main.cases.is_empty() {
            main.cases.extend(Case::all());
        }
        if cx.pe_count() != 2 && main.cases.iter().any(|case| matches!(case, Case::Exchange(_))) {
            return Err("run on two PEs, with +p2, or name only reduce, spawn and halo".into());
        }
        cx.on_quiescence(cx.proxy().callbacks().next());
        Ok(main)
    }

    #[entry]
    fn next(&mut self, cx: &Cx<Self>) {
        let Some(&case) = self.cases.front() else { return cx.exit(0) };
        let size = self.size();
        (self.began, self.reductions) = (Instant::now(), 0);
        match case {
            Case::Exchange(exchange) => {
                self.players.prepare(exchange, size, self.memory);
                cx.on_quiescence(self.players.at(player::SERVER).callbacks().start());
            }
            Case::Reduce => self.cells.add(),
            Case::Spawn => _ = workloads::FibProxy::create(size, None),
            Case::Halo => workloads::TileProxy::create([tile::ACROSS; 2]).run(size as usize),
        }
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>, nanoseconds: f64) {
        self.end_run(cx, nanoseconds);
    }

    #[entry]
    fn summed(&mut self, cx: &Cx<Self>, total: i64) {
        assert_eq!(total, cell::SUM);
        self.reductions += 1;
        if self.reductions < self.size() {
            self.cells.add();
        } else {
            self.end_run(cx, self.nanoseconds_per(self.reductions));
        }
    }

    #[entry]
    fn fib_done(&mut self, cx: &Cx<Self>, value: i64) {
        assert_eq!(value, fib::value(self.size()));
        self.end_run(cx, self.nanoseconds_per(fib::chares(self.size())));
    }

    #[entry]
    fn halo_done(&mut self, cx: &Cx<Self>, checksum: f64) {
        assert!((checksum - tile::CHECKSUM).abs() < 1e-6, "the checksum is {checksum}");
        self.end_run(cx, self.nanoseconds_per(self.size()));
    }
}

impl Main {
    fn size(&self) -> i64 {
        self.cases[0].size(self.is_quick)
    }

    fn nanoseconds_per(&self, operations: i64) -> f64 {
        self.began.elapsed().as_nanos() as f64 / operations as f64
    }

    fn end_run(&mut self, cx: &Cx<Self>, nanoseconds: f64) {
        if let Some(case) = self.warmed_up.then(|| self.cases.pop_front()).flatten() {
            println!("{case},{nanoseconds:.1}");
        }
        self.warmed_up = !self.warmed_up;
        // What is left of this run must not be timed with the next.
        cx.on_quiescence(cx.proxy().callbacks().next());
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
