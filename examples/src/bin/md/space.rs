//! A periodic cube of cells of length 1, and the force between atoms of mass 1 in it.

use serde::{Deserialize, Serialize};

use crate::md::SIDE;

pub type Vector = [f64; 3];

/// An atom changes cells only this often, and may stray by [`MARGIN`] meanwhile.
pub const STEPS_IN_CELL: usize = 5;
pub const MARGIN: f64 = 0.1;
const CUTOFF: f64 = 1.0 - 2.0 * MARGIN;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Atom {
    pub place: Vector,
    pub velocity: Vector,
}

/// The 26 ways to a neighbour. The last 13 are the opposites of the first.
pub fn offsets() -> impl Iterator<Item = [isize; 3]> {
    let half = || (0..13).map(|number| [number / 9 - 1, number / 3 % 3 - 1, number % 3 - 1]);
    half().chain(half().map(|offset| offset.map(|step| -step)))
}

pub fn neighbour(cell: [usize; 3], offset: [isize; 3]) -> [usize; 3] {
    let side = SIDE.get() as isize;
    std::array::from_fn(|axis| (cell[axis] as isize + offset[axis]).rem_euclid(side) as usize)
}

/// The shortest way to `to` from `from`, in a cube of length `side`.
pub fn way(from: Vector, to: Vector, side: f64) -> Vector {
    std::array::from_fn(|axis| to[axis] - from[axis]).map(|it| it - side * (it / side).round())
}

/// The forces of `others` on each of `atoms`, one component after another, and then the half of their
/// energy that counts for `atoms`. The potential (1 - r²/c²)³ reaches 0 smoothly at the cutoff.
pub fn forces(atoms: &[Vector], others: &[Vector]) -> Vec<f64> {
    let (mut forces, mut energy, side) = (vec![0.0; 3 * atoms.len()], 0.0, SIDE.get() as f64);
    for (atom, force) in atoms.iter().zip(forces.chunks_mut(3)) {
        for other in others.iter().filter(|&other| !std::ptr::eq(other, atom)) {
            let away = way(*other, *atom, side);
            let closeness =
                (1.0 - away.iter().map(|it| it * it).sum::<f64>() / CUTOFF.powi(2)).max(0.0);
            energy += closeness.powi(3) / 2.0;
            let strength = 6.0 * closeness.powi(2) / CUTOFF.powi(2);
            force.iter_mut().zip(away).for_each(|(force, away)| *force += strength * away);
        }
    }
    forces.push(energy);
    forces
}
