//! The elements of the `halo` case: a five-point stencil on a torus.

use charmeuse::prelude::*;

use crate::workloads;

/// The tiles along each axis.
pub const ACROSS: usize = 16;
/// The cells along each axis of a tile.
const EDGE: usize = 16;
/// One tile starts with 1 in each cell, and the stencil keeps the sum.
pub const CHECKSUM: f64 = (EDGE * EDGE) as f64;

/// From a tile to its neighbour on each side: up, down, left and right.
const SHIFTS: [[usize; 2]; 4] = [[ACROSS - 1, 0], [1, 0], [0, ACROSS - 1], [0, 1]];

type Grid = [[f64; EDGE + 2]; EDGE + 2];

pub struct Tile {
    /// Step `s` reads `grids[s % 2]` and writes the other.
    grids: [Grid; 2],
}

impl workloads::TileEntries for Tile {
    #[entry]
    fn new(cx: &Cx<Self>) -> Self {
        let mut grids = [[[0.0; EDGE + 2]; EDGE + 2]; 2];
        if cx.index() == [0, 0] {
            grids[0][1..=EDGE].iter_mut().for_each(|row| row[1..=EDGE].fill(1.0));
        }
        Tile { grids }
    }
}

/// Visits the cells of a line along `side`: the ghosts at depth 0, the tile's own edge at depth 1.
fn along(grid: &mut Grid, side: usize, depth: usize, mut visit: impl FnMut(usize, &mut f64)) {
    let line = if side % 2 == 1 { EDGE + 1 - depth } else { depth };
    if side < 2 {
        (0..EDGE).for_each(|i| visit(i, &mut grid[line][i + 1]));
    } else {
        (0..EDGE).for_each(|i| visit(i, &mut grid[i + 1][line]));
    }
}

fn relax(old: &Grid, new: &mut Grid) {
    for r in 1..EDGE + 1 {
        for c in 1..EDGE + 1 {
            let sum = old[r][c] + old[r - 1][c] + old[r + 1][c] + old[r][c - 1] + old[r][c + 1];
            new[r][c] = 0.2 * sum;
        }
    }
}

impl Tile {
    pub fn send_edges(&mut self, cx: &Cx<Self>, step: usize) {
        let [x, y] = cx.index();
        for (side, [dx, dy]) in SHIFTS.into_iter().enumerate() {
            let mut line = [0.0; EDGE];
            along(&mut self.grids[step % 2], side, 1, |i, cell| line[i] = *cell);
            let neighbour = cx.collection().at(((x + dx) % ACROSS, (y + dy) % ACROSS));
            neighbour.edge(step, side ^ 1, EDGE, &line);
        }
    }

    pub fn take_edge(&mut self, step: usize, side: usize, values: &[f64]) {
        along(&mut self.grids[step % 2], side, 0, |i, cell| *cell = values[i]);
    }

    pub fn relax(&mut self, step: usize) {
        let [even, odd] = &mut self.grids;
        if step.is_multiple_of(2) { relax(even, odd) } else { relax(odd, even) }
    }

    pub fn finish(&self, cx: &Cx<Self>, steps: usize) {
        let rows = &self.grids[steps % 2][1..=EDGE];
        let sum: f64 = rows.iter().flat_map(|row| &row[1..=EDGE]).sum();
        cx.contribute(sum, reduce::Sum, workloads::MAIN_PROXY.get().callbacks().halo_done());
    }
}
