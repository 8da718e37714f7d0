//! The matrices, their division into blocks, and their product by its definition.
//!
//! The elements are small integers, so that their sums are exact in any order.

use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Problem {
    /// Along each axis.
    pub tiles: usize,
    /// The rows and the columns of a block.
    pub edge: usize,
}

impl Problem {
    pub fn parse(args: &[String]) -> Result<Self, &'static str> {
        match numbers(args, [4, 96]) {
            Some([tiles @ 1..=4096, edge @ 1..=4096]) => Ok(Self { tiles, edge }),
            _ => Err("usage: matmul [TILES [EDGE]], each from 1 to 4096"),
        }
    }

    /// A tile's block of `matrix`, in row-major order.
    pub fn block(&self, tile: [usize; 2], matrix: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let edge = self.edge;
        let [top, left] = tile.map(|position| position * edge);
        (0..edge * edge).map(|at| matrix(top + at / edge, left + at % edge)).collect()
    }

    /// Checks the blocks of C in one row of tiles.
    pub fn verify(&self, row: usize, blocks: &[f64]) -> Result<(), String> {
        let c = |i, j| (0..self.tiles * self.edge).map(|k| a(i, k) * b(k, j)).sum();
        let expected = (0..self.tiles).flat_map(|column| self.block([row, column], c));
        if expected.ne(blocks.iter().copied()) {
            return Err(format!("row {row} of the tiles differs from the serial run"));
        }
        Ok(())
    }
}

pub fn a(row: usize, column: usize) -> f64 {
    ((row * 31 + column * 17) % 101) as f64
}

pub fn b(row: usize, column: usize) -> f64 {
    ((row * 13 + column * 29) % 103) as f64
}
