//! Solves Poisson's equation by conjugate gradients, written as for MPI: `ranks [N [RANKS]]`.
//!
//! There are 16 ranks however many PEs there are, and they print the same on any number.

mod strip;

use std::error::Error;

use charmeuse::prelude::*;
use charmeuse_examples::numbers;
use strip::Strip;

charmeuse::include_ci!("ranks");

/// The residual's norm at which to stop, relative to the first.
const TOLERANCE: f64 = 1e-12;
const LARGEST_ERROR: f64 = 1e-7;

struct Main;

impl ranks::MainEntries for Main {
    #[entry]
    fn new(_cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        match numbers(&args, [256, 16]) {
            Some([n @ 1..=4096, count @ 1..=4096]) if count <= n => {
                ranks::SolverProxy::create(count).solve(n)
            }
            _ => return Err("usage: ranks [N [RANKS]], with 1 <= RANKS <= N <= 4096"),
        }
        Ok(Main)
    }
}

/// The solution that the problem is made from.
fn exact(row: usize, column: usize, n: usize) -> f64 {
    let [x, y] = [row, column].map(|at| (at + 1) as f64 / (n + 1) as f64);
    x * (1.0 - x) * y * (1.0 - y) * (3.0 * x + y).exp()
}

/// The solution of `laplacian(x) = b`, and how many iterations it took.
async fn conjugate_gradients(
    strip: &Strip,
    b: Vec<f64>,
) -> Result<(Vec<f64>, usize), Box<dyn Error>> {
    let (mut x, mut direction, mut residual) = (vec![0.0; b.len()], b.clone(), b);
    let first = strip.dot(&residual, &residual).await?;
    let mut square = first;
    for iteration in 0..10 * strip.n + 10 {
        if square <= TOLERANCE * TOLERANCE * first {
            return Ok((x, iteration));
        }
        let image = strip.laplacian(&direction).await?;
        let step = square / strip.dot(&direction, &image).await?;
        x.iter_mut().zip(&direction).for_each(|(x, d)| *x += step * d);
        residual.iter_mut().zip(&image).for_each(|(r, i)| *r -= step * i);
        let before = std::mem::replace(&mut square, strip.dot(&residual, &residual).await?);
        direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + square / before * *d);
    }
    Err("the solve does not converge".into())
}

struct Solver;

impl ranks::SolverEntries for Solver {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Solver
    }

    #[entry]
    async fn solve(cx: &AsyncCx<Self>, n: usize) -> Result<(), Box<dyn Error>> {
        let strip = Strip::new(cx.world(), n);
        let row_of = |row| (0..n).map(move |column| exact(row, column, n));
        let expected = Vec::from_iter(strip.rows.clone().flat_map(row_of));
        let (x, iterations) =
            conjugate_gradients(&strip, strip.laplacian(&expected).await?).await?;

        let errors = x.iter().zip(&expected).map(|(x, exact)| (x - exact).abs());
        let own = errors.max_by(f64::total_cmp).unwrap_or(0.0);
        match strip.world.reduce(own, reduce::Max, 0).await? {
            Some(error @ ..LARGEST_ERROR) => {
                println!(
                    "{} ranks, {iterations} iterations, largest error {error:e}",
                    strip.world.size()
                );
                println!("matches the exact solution");
                cx.exit(0);
            }
            Some(error) => return Err(format!("the solution is off by {error:e}").into()),
            None => {}
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
