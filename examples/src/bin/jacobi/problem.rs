//! The problem, its division into tiles, and its serial solution.

use std::ops::Range;

use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

/// Heat spreading over `size` x `size` cells, inside a frame of cells whose values are fixed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Problem {
    pub size: usize,
    /// Along each axis.
    pub tiles: usize,
    pub steps: i32,
}

impl Problem {
    pub fn parse(args: &[String]) -> Result<Self, &'static str> {
        const MAX: usize = i32::MAX as usize;
        match numbers(args, [512, 4, 200]) {
            Some([size @ ..=MAX, tiles @ 1..=MAX, steps @ 1..=MAX]) if size >= tiles => {
                Ok(Self { size, tiles, steps: steps as i32 })
            }
            _ => Err("usage: jacobi [SIZE [TILES [STEPS]]], with SIZE >= TILES >= 1, STEPS >= 1"),
        }
    }

    /// The rows and columns of a tile, in the grid with its frame.
    pub fn extent(&self, tile: usize) -> [Range<usize>; 2] {
        let start = |position: usize| 1 + position * self.size / self.tiles;
        [tile / self.tiles, tile % self.tiles].map(|position| start(position)..start(position + 1))
    }

    /// The final grid, with its frame, as a row of rows.
    pub fn solve_serially(&self) -> Vec<Vec<f64>> {
        let row = |row| (0..self.size + 2).map(|column| initial(row, column)).collect();
        let mut grid: Vec<Vec<f64>> = (0..self.size + 2).map(row).collect();
        let mut next = grid.clone();
        for step in 1..=self.steps {
            for (rows, out) in grid.windows(3).zip(&mut next[1..]) {
                let inner = 1..=self.size;
                relax(&rows[0][inner.clone()], &rows[1], &rows[2][inner.clone()], &mut out[inner]);
            }
            std::mem::swap(&mut grid, &mut next);
            charmeuse_examples::show_progress("serial step", step as usize, self.steps as usize);
        }
        grid
    }
}

/// Uneven everywhere, so that any misplaced halo changes the result.
pub fn initial(row: usize, column: usize) -> f64 {
    ((row * 31 + column * 17) % 101) as f64
}

/// The five-point stencil on one row. `middle` has one more cell at each end than the others.
pub fn relax(above: &[f64], middle: &[f64], below: &[f64], out: &mut [f64]) {
    for (((out, above), below), middle) in
        out.iter_mut().zip(above).zip(below).zip(middle.windows(3))
    {
        *out = 0.2 * (above + below + middle[0] + middle[1] + middle[2]);
    }
}
