//! A seven-point stencil on a cube that is split on all axes:
//! `jacobi3d [SIZE [BLOCKS [STEPS]]] [--save FOLDER]`.
//!
//! The time loop is SDAG, in `jacobi3d.ci`. Each block sends its faces from its grid, and receives
//! its neighbours' into that grid's ghost cells. The result must equal a serial run's, bit for bit,
//! and the output is the same on any number of PEs. `--save` takes a checkpoint half way, for
//! `jacobi3d +restart FOLDER`.

mod block;
mod face;
mod problem;

use block::Block;
use charmeuse::prelude::*;
use face::Face;
use problem::{Problem, points};
use serde::{Deserialize, Serialize};

charmeuse::include_ci!("jacobi3d");

#[derive(Serialize, Deserialize)]
struct Main {
    problem: Problem,
    /// The serial run's, once the blocks have finished.
    solution: Vec<f64>,
}

impl Migratable for Main {}

impl jacobi3d::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let (args, folder) = charmeuse_examples::save_folder(&args);
        let problem = Problem::parse(args)?;
        let Problem { size, blocks, steps } = problem;
        println!("{size}^3 cells in {blocks}^3 blocks, {steps} steps");
        jacobi3d::MAIN_PROXY.set(cx.proxy());
        let proxy = jacobi3d::BlockProxy::create([blocks; 3], problem);
        proxy.run(steps, folder.is_some().then_some(steps / 2));
        if let Some(folder) = folder {
            cx.proxy().save(proxy, folder);
        }
        cx.proxy().check(blocks.pow(3));
        Ok(Main { problem, solution: Vec::new() })
    }
}

impl Main {
    fn expected(&self, point: [usize; 3]) -> f64 {
        self.solution[self.problem.offset(point)]
    }

    fn verify(&self, block: [usize; 3], cells: &[f64]) -> Result<(), String> {
        let expected = points(self.problem.extent(block)).map(|point| self.expected(point));
        if expected.map(f64::to_bits).ne(cells.iter().map(|cell| cell.to_bits())) {
            return Err(format!("block {block:?} differs from the serial run"));
        }
        Ok(())
    }

    fn conclude(&self, cx: &Cx<Self>, checksum: f64) -> Result<(), String> {
        // The reduction's order is fixed, but it is not this one.
        let sum: f64 = points(self.problem.interior()).map(|point| self.expected(point)).sum();
        if !(sum * (1.0 - 1e-9)..=sum * (1.0 + 1e-9)).contains(&checksum) {
            return Err(format!("the checksum is {checksum}, but the serial run's is {sum}"));
        }
        println!("checksum {checksum}\nmatches the serial run");
        cx.exit(0);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
