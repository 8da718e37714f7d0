//! A hot spot that moves along a row of cells: `imbalance [CELLS [PHASES [EFFORT]]] +balancer refine`.
//!
//! The spot stays for a phase of ten steps. After the first of those the cells call `at_sync`, so that
//! the other nine run balanced.

use std::time::{Duration, Instant};

use charmeuse::prelude::*;
use charmeuse_examples::{numbers, show_progress};
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("imbalance");

const PHASE: usize = 10;

/// How a cell's state changes in a step. A quarter of the cells have ten times the work.
fn advance(state: u64, index: usize, step: usize, cells: usize, effort: usize) -> u64 {
    let spot = step / PHASE * cells.div_ceil(4) % cells;
    let is_hot = (index + cells - spot) % cells < cells.div_ceil(4);
    let mix =
        |state: u64, _| (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1);
    (0..effort * if is_hot { 10 } else { 1 }).fold(state, mix)
}

struct Main {
    proxy: imbalance::CellProxy,
    cells: usize,
    steps: usize,
    effort: usize,
    /// When each step began.
    times: Vec<Instant>,
}

/// The median of the steps that followed the balancer's.
fn typical(times: &[Instant]) -> Duration {
    let steps = times.windows(2).enumerate().filter(|(step, _)| step % PHASE > 0);
    let mut steps = Vec::from_iter(steps.map(|(_, pair)| pair[1] - pair[0]));
    steps.sort();
    steps[steps.len() / 2]
}

impl imbalance::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let Some([cells @ 1..=1_000_000, phases @ 1..=1000, effort @ ..=1_000_000_000]) =
            numbers(&args, [64, 8, 30_000])
        else {
            return Err(
                "usage: imbalance [CELLS [PHASES [EFFORT]]], with 1 to 10^6 cells, 1 to 1000 phases, EFFORT <= 10^9",
            );
        };
        imbalance::MAIN_PROXY.set(cx.proxy());
        let proxy = imbalance::CellProxy::create(cells, cells, effort);
        Ok(Main { proxy, cells, steps: phases * PHASE, effort, times: Vec::new() })
    }

    #[entry]
    fn ready(&mut self, _cx: &Cx<Self>) {
        let step = self.times.len();
        self.times.push(Instant::now());
        show_progress("step", step, self.steps);
        if step < self.steps { self.proxy.step(step) } else { self.proxy.report() }
    }

    #[entry]
    fn finished(&mut self, cx: &Cx<Self>, checksum: u64) -> Result<(), String> {
        let (mut states, mut times) = (Vec::from_iter(0..self.cells as u64), vec![Instant::now()]);
        for step in 0..self.steps {
            for (index, state) in states.iter_mut().enumerate() {
                *state = advance(*state, index, step, self.cells, self.effort);
            }
            times.push(Instant::now());
            show_progress("serial step", step + 1, self.steps);
        }
        let expected = states.into_iter().fold(0, |all, state| all ^ state);
        if checksum != expected {
            return Err(format!("got {checksum:x}, but the serial run gives {expected:x}"));
        }
        let (taken, ideal) = (typical(&self.times), typical(&times) / cx.pe_count() as u32);
        println!(
            "a step takes {taken:.2?}, {:.3} times the ideal {ideal:.2?}",
            taken.div_duration_f64(ideal)
        );
        println!("matches the serial run");
        cx.exit(0);
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Cell {
    state: u64,
    cells: usize,
    effort: usize,
}

fn ready(cx: &Cx<Cell>) {
    cx.barrier(imbalance::MAIN_PROXY.get().callbacks().ready());
}

impl Migratable for Cell {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        ready(cx);
    }
}

impl imbalance::CellEntries for Cell {
    #[entry]
    fn new(cx: &Cx<Self>, cells: usize, effort: usize) -> Self {
        ready(cx);
        Cell { state: cx.index() as u64, cells, effort }
    }

    #[entry]
    fn step(&mut self, cx: &Cx<Self>, step: usize) {
        let began = Instant::now();
        self.state = advance(self.state, cx.index(), step, self.cells, self.effort);
        if step.is_multiple_of(PHASE) {
            // The runtime's own measure would include the last phase, when the spot was elsewhere.
            cx.set_load(began.elapsed().as_secs_f64());
            cx.at_sync();
        } else {
            ready(cx);
        }
    }

    #[entry]
    fn report(&mut self, cx: &Cx<Self>) {
        cx.contribute(self.state, reduce::Xor, imbalance::MAIN_PROXY.get().callbacks().finished());
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
