//! Random programs that use all features at once, each compared with a sequential model.
//!
//! - `random --seeds FIRST END` simulates the programs of those seeds, each on layouts and with a
//!   balancer that follow from its seed, and lists the ones that fail.
//! - `random SEED FOLDER +p...` runs one program as a real job. It exits with 7 when it has written
//!   a checkpoint in the folder and wants to be restarted from that.
//!
//! With `CHARMEUSE_TEST_SCRIPTS` set, each round's scripts are printed.

mod actors;
mod generate;
mod judge;
mod model;
mod script;

use std::process::ExitCode;
use std::time::Duration;

use actors::{Arrays, Branch, Errand, Errands, Plain, Syncing};
use charmeuse::balance::{Greedy, Rotate};
use charmeuse::{Checkpointed, Job};
use judge::{Main, RESTART};
use script::{ArrayId, Element, Mark};

charmeuse::include_ci!("random_ci");

/// The numbers of PEs and of processes.
const LAYOUTS: [(usize, usize); 8] =
    [(1, 1), (2, 2), (2, 2), (3, 3), (4, 2), (4, 4), (6, 2), (7, 7)];

/// Simulates one program to its end, through all its restarts.
fn simulate(seed: u64) -> Result<(), String> {
    let (mut rng, folder) = (fastrand::Rng::with_seed(!seed), tempfile::tempdir().unwrap());
    let mut origin = Job::new();
    loop {
        let (pes, processes) = LAYOUTS[rng.usize(..LAYOUTS.len())];
        let job = origin.pes(pes).processes(processes).simulate(rng.u64(..));
        let job = job.args([seed.to_string(), folder.path().display().to_string()]);
        let period = Duration::from_micros(rng.u64(50..2000));
        let job = match rng.u8(..5) {
            0 => job.balancer(&Rotate).balance_every(period),
            1 => job.balancer(&Greedy).balance_every(period),
            2 => job.balancer(&Rotate),
            _ => job,
        };
        match job.run::<Main>().map_err(|error| error.to_string())? {
            0 => return Ok(()),
            status => assert_eq!(status, RESTART),
        }
        origin = Job::new().restart(folder.path());
    }
}

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args().skip(1));
    if args.first().is_none_or(|first| first != "--seeds") {
        return charmeuse::run::<Main>();
    }
    let seeds = args[1].parse::<u64>().unwrap()..args[2].parse().unwrap();
    let passes =
        |&seed: &u64| simulate(seed).map_err(|cause| println!("seed {seed}: {cause}")).is_ok();
    let (all, passed) = (seeds.clone().count(), seeds.filter(passes).count());
    println!("{passed} of {all} passed");
    ExitCode::from(u8::from(passed < all))
}
