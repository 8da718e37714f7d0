//! The problem, its division into strips, and its serial solution.

use std::ops::Range;

use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

/// Heat spreading over a torus of `size` x `size` cells.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Problem {
    pub size: usize,
    pub strips: usize,
    pub steps: usize,
}

impl Problem {
    pub fn parse(args: &[String]) -> Result<Self, &'static str> {
        match numbers(args, [1024, 8, 100]) {
            Some([size @ ..=1_000_000, strips @ 1..=1_000_000, steps @ 1..=1_000_000_000])
                if size >= strips =>
            {
                Ok(Self { size, strips, steps })
            }
            _ => Err(
                "usage: jacobi-device [SIZE [STRIPS [STEPS]]], with SIZE >= STRIPS >= 1, STEPS >= 1",
            ),
        }
    }

    pub fn rows(&self, strip: usize) -> Range<usize> {
        strip * self.size / self.strips..(strip + 1) * self.size / self.strips
    }

    /// The final cells, row after row.
    pub fn solve_serially(&self) -> Vec<f64> {
        let size = self.size;
        let mut cells = Vec::from_iter((0..size * size).map(|at| initial(at / size, at % size)));
        for _ in 0..self.steps {
            let with_ghosts = [&cells[size * (size - 1)..], &cells, &cells[..size]].concat();
            relax(&with_ghosts, &mut cells, size);
        }
        cells
    }
}

/// Uneven everywhere, so that any misplaced halo changes the result.
pub fn initial(row: usize, column: usize) -> f64 {
    ((row * 29 + column * 13) % 97) as f64
}

/// The five-point stencil. `old` has one more row at each end than `new`.
pub fn relax(old: &[f64], new: &mut [f64], width: usize) {
    for (at, cell) in new.iter_mut().enumerate() {
        let (row, column) = (width + at - at % width, at % width);
        let [left, right] = [width - 1, 1].map(|shift| old[row + (column + shift) % width]);
        *cell = 0.2 * (old[at] + old[at + 2 * width] + left + right + old[at + width]);
    }
}

/// The same for a device, where `next` has the two ghost rows too.
pub const RELAX: &str = "
KERNEL void run(GLOBAL const double *old, long skip, GLOBAL double *next, long next_skip,
                long count, long width) {
  long at = INDEX, column = at % width, row = width + at - column;
  if (at >= count) return;
  old += skip;
  double left = old[row + (column + width - 1) % width], right = old[row + (column + 1) % width];
  next[next_skip + width + at] = 0.2 * (old[at] + old[at + 2 * width] + left + right + old[at + width]);
}";
