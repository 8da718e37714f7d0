//! Molecular dynamics with cells and pairs of cells: `md [SIDE [PHASES]] [--save FOLDER]`.
//!
//! In each step a cell multicasts its atoms to the section of its 26 pairs, and a reduction over that
//! brings the forces back. After each phase the balancer takes a step, if `+balancer` names one, the
//! energy is checked, and `--save` takes a checkpoint. `md SIDE PHASES +restart FOLDER` goes on from it.

mod cell;
mod pair;
mod space;

use cell::Cell;
use charmeuse::Restart;
use charmeuse::prelude::*;
use charmeuse_examples::{numbers, save_folder};
use pair::Pair;
use serde::{Deserialize, Serialize};
use space::{Atom, Vector};

charmeuse::include_ci!("md");

/// In a phase.
const STEPS: usize = 20;
/// Of the energy.
const TOLERANCE: f64 = 1e-4;
const USAGE: &str = "usage: md [SIDE [PHASES]] [--save FOLDER], with 3 <= SIDE <= 100";

#[derive(Serialize, Deserialize)]
struct Main {
    cells: md::CellProxy,
    phase: usize,
    phases: usize,
    folder: Option<String>,
    /// The count of atoms and the energy after the first phase.
    first: Option<(f64, f64)>,
}

fn parse(args: &[String]) -> Result<(usize, usize, Option<String>), &'static str> {
    let (args, folder) = save_folder(args);
    let Some([side @ 3..=100, phases]) = numbers(args, [6, 10]) else { return Err(USAGE) };
    Ok((side, phases, folder))
}

impl Migratable for Main {
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {
        match parse(&restart.args) {
            Ok((side, phases, folder)) if side == md::SIDE.get() => {
                (self.phases, self.folder) = (phases, folder)
            }
            Ok(_) => cx.abort(format!("the checkpoint's SIDE is {}", md::SIDE.get())),
            Err(usage) => cx.abort(usage),
        }
    }
}

impl md::MainEntries for Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Result<Self, &'static str> {
        let (side, phases, folder) = parse(&args)?;
        md::MAIN_PROXY.set(cx.proxy());
        md::SIDE.set(side);
        let cells =
            md::CellProxy::create([side; 3], md::PairProxy::create(side.pow(3) * pair::PER_CELL));
        cx.proxy().run();
        Ok(Main { cells, phase: 0, phases, folder, first: None })
    }
}

impl Main {
    fn check(&mut self, tally: &[f64]) -> Result<(), String> {
        let (atoms, kinetic, energy) = (tally[0], tally[1], tally[1] + tally[2]);
        self.phase += 1;
        println!(
            "step {}: {atoms} atoms, energy {energy:.4}, of which {kinetic:.4} kinetic",
            self.phase * STEPS
        );
        let (first_atoms, first) = *self.first.get_or_insert((atoms, energy));
        let is_conserved = atoms == first_atoms && (energy / first - 1.0).abs() < TOLERANCE;
        is_conserved
            .then_some(())
            .ok_or_else(|| format!("there were {first_atoms} atoms, with energy {first}"))
    }

    fn save(&self, cx: &Cx<Self>) {
        self.folder.iter().for_each(|folder| cx.checkpoint(folder, cx.proxy().callbacks().saved()));
    }
}

fn main() -> std::process::ExitCode {
    charmeuse::run::<Main>()
}
