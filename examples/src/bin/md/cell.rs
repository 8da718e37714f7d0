//! One cell's atoms, which it moves by the velocity Verlet method.

use std::array::from_fn;

use charmeuse::Section;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::space::{Atom, MARGIN, Vector, forces, neighbour, offsets, way};
use crate::{md, pair};

const TIME_STEP: f64 = 0.004;

#[derive(Serialize, Deserialize)]
pub struct Cell {
    pub atoms: Vec<Atom>,
    pairs: md::PairProxy<Section>,
    /// From the last step, as [`forces`] gives them. Empty before the first.
    forces: Vec<f64>,
}

impl Migratable for Cell {}

impl md::CellEntries for Cell {
    #[entry]
    fn new(cx: &Cx<Self>, pairs: md::PairProxy) -> Self {
        let index = cx.index();
        let mut rng =
            fastrand::Rng::with_seed(index.into_iter().fold(0, |seed, it| seed << 16 | it as u64));
        let atom = |_| Atom {
            place: index.map(|corner| corner as f64 + rng.f64()),
            velocity: from_fn(|_| rng.f64() - 0.5),
        };
        // One layer is crowded, so that there is something to balance.
        let atoms = (0..if index[0] == 0 { 12 } else { 3 }).map(atom).collect();
        Cell { atoms, pairs: pairs.section(pair::around(index)), forces: Vec::new() }
    }
}

impl Cell {
    fn places(&self) -> Vec<Vector> {
        self.atoms.iter().map(|atom| atom.place).collect()
    }

    fn accelerate(&mut self) {
        let velocities = self.atoms.iter_mut().flat_map(|atom| &mut atom.velocity);
        velocities
            .zip(&self.forces)
            .for_each(|(velocity, force)| *velocity += force * TIME_STEP / 2.0);
    }

    pub fn drift(&mut self) {
        self.accelerate();
        for Atom { place, velocity } in &mut self.atoms {
            *place = from_fn(|axis| place[axis] + velocity[axis] * TIME_STEP);
        }
    }

    pub fn hand_over(&mut self, cx: &Cx<Self>) -> Result<(), &'static str> {
        let (centre, side) = (cx.index().map(|corner| corner as f64 + 0.5), md::SIDE.get() as f64);
        let from_centre = |atom: &Atom| way(centre, atom.place, side);
        if self.atoms.iter().flat_map(from_centre).any(|distance| distance.abs() > 0.5 + MARGIN) {
            return Err("an atom is too fast for the time step");
        }
        for offset in offsets() {
            let leaving = self
                .atoms
                .extract_if(.., |atom| from_centre(atom).map(|it| it.round() as isize) == offset);
            cx.collection().at(neighbour(cx.index(), offset)).enter(Vec::from_iter(leaving));
        }
        Ok(())
    }

    pub fn show(&self, cx: &Cx<Self>) {
        self.pairs.atoms(self.places(), cx.proxy().callbacks().pushed());
    }

    pub fn kick(&mut self, from_pairs: &[f64]) {
        let places = self.places();
        self.forces = forces(&places, &places);
        self.forces.iter_mut().zip(from_pairs).for_each(|(force, more)| *force += more);
        self.accelerate();
    }

    pub fn report(&self, cx: &Cx<Self>) {
        let kinetic: f64 =
            self.atoms.iter().flat_map(|atom| atom.velocity).map(|it| it * it / 2.0).sum();
        let tally = vec![self.atoms.len() as f64, kinetic, self.forces[3 * self.atoms.len()]];
        cx.contribute(tally, reduce::Sum, md::MAIN_PROXY.get().callbacks().total());
    }
}
