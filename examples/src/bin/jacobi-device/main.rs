//! A five-point stencil on GPUs: `jacobi-device [SIZE [STRIPS [STEPS]]]`, with `+device NAME` to
//! choose the back end.
//!
//! Each strip's rows go from its field on one device into its neighbour's on another. The fields come
//! to the host only at the end, when they must equal a serial run's, bit for bit.

mod problem;
mod strip;

use std::time::Instant;

use charmeuse::device::DeviceSendBuffer;
use charmeuse::prelude::*;
use problem::Problem;
use strip::{Side, Strip, Toolbox};

charmeuse::include_ci!("jacobi_device");

struct Main {
    problem: Problem,
    began: Instant,
    /// Checked once all have come, so that the serial run delays no strip.
    strips: Vec<(usize, Vec<f64>)>,
}

impl jacobi_device::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, Box<dyn std::error::Error>> {
        let problem @ Problem { size, strips, steps } = Problem::parse(&args)?;
        println!("{size} x {size} cells in {strips} strips, {steps} steps, from {}", cx.device()?);
        jacobi_device::MAIN_PROXY.set(cx.proxy());
        jacobi_device::StripProxy::create(strips, problem, jacobi_device::ToolboxProxy::create());
        Ok(Main { problem, began: Instant::now(), strips: Vec::new() })
    }

    #[entry]
    fn verify(&mut self, cx: &Cx<Self>, strip: usize, cells: &[f64]) -> Result<(), &'static str> {
        self.strips.push((strip, cells.into()));
        if self.strips.len() < self.problem.strips {
            return Ok(());
        }
        println!("{:.1?} in all", self.began.elapsed());
        self.strips.sort_by_key(|(strip, _)| *strip);
        if !self.strips.iter().flat_map(|(_, cells)| cells).eq(&self.problem.solve_serially()) {
            return Err("the cells differ from the serial run");
        }
        println!("matches the serial run");
        cx.exit(0);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
