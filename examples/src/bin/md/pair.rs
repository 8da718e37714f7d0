//! The forces between two cells. Pairs have most of the work, and are what the balancer waits for.

use charmeuse::SectionHandle;
use charmeuse::prelude::*;
use serde::{Deserialize, Serialize};

use crate::md;
use crate::space::{Vector, forces, neighbour, offsets};

/// Each cell has a pair for half of its neighbours.
pub const PER_CELL: usize = 13;

/// The indices of the pairs that a cell is in.
pub fn around(cell: [usize; 3]) -> impl Iterator<Item = usize> {
    offsets().enumerate().map(move |(number, offset)| {
        let ([x, y, z], side) =
            (if number < PER_CELL { cell } else { neighbour(cell, offset) }, md::SIDE.get());
        ((x * side + y) * side + z) * PER_CELL + number % PER_CELL
    })
}

#[derive(Serialize, Deserialize)]
pub struct Pair;

impl Migratable for Pair {
    const USES_AT_SYNC: bool = true;

    fn resume_from_sync(&mut self, cx: &Cx<Self>) {
        cx.signal().balanced();
    }
}

impl md::PairEntries for Pair {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        cx.proxy().run();
        Pair
    }
}

pub fn interact(cx: &Cx<Pair>, mut cells: [(SectionHandle, Vec<Vector>, Callback<Vec<f64>>); 2]) {
    for _ in 0..2 {
        let [(section, atoms, to), (_, others, _)] = &mut cells;
        cx.contribute_to(section, forces(atoms, others), reduce::Sum, *to);
        cells.reverse();
    }
}
