//! A five-point stencil on a grid that is split on both axes: `jacobi [SIZE [TILES [STEPS]]]`.
//!
//! Each tile sends its edges from its grid and receives its neighbours' into that grid's ghost
//! cells, posted one step ahead. The result must equal a serial run's, bit for bit.

mod problem;
mod tile;

use std::time::Instant;

use charmeuse::prelude::*;
use problem::Problem;
use tile::{Side, Tile};

charmeuse::include_ci!("jacobi");

struct Main {
    problem: Problem,
    tiles: jacobi::TileProxy,
    began: Instant,
    expected: Vec<Vec<f64>>,
    unverified: usize,
}

impl jacobi::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, String> {
        let problem = Problem::parse(&args)?;
        let Problem { size, tiles, steps } = problem;
        let pes = cx.pe_count();
        println!("{size} x {size} cells in {tiles} x {tiles} tiles, {steps} steps, {pes} PEs");
        jacobi::MAIN_PROXY.set(cx.proxy());
        Ok(Main {
            problem,
            tiles: jacobi::TileProxy::create(tiles * tiles, problem),
            began: Instant::now(),
            expected: Vec::new(),
            unverified: tiles * tiles,
        })
    }

    #[entry]
    fn finished(&mut self, _cx: &Cx<Self>, change: f64) {
        let step = self.began.elapsed().div_f64(self.problem.steps.into());
        println!("{step:.1?} per step, largest last change {change:.6}");
        self.expected = self.problem.solve_serially();
        self.tiles.report();
    }

    #[entry]
    fn verify(&mut self, cx: &Cx<Self>, tile: usize, cells: &[f64]) -> Result<(), String> {
        let [rows, columns] = self.problem.extent(tile);
        if !self.expected[rows].iter().flat_map(|row| &row[columns.clone()]).eq(cells) {
            return Err(format!("tile {tile} differs from the serial run"));
        }
        self.unverified -= 1;
        if self.unverified == 0 {
            println!("matches the serial run");
            cx.exit(0);
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
