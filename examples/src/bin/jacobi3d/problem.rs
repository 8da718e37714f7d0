//! The problem, its division into blocks, and its serial solution.

use std::ops::Range;

use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

/// A box of cells.
pub type Extent = [Range<usize>; 3];

/// Heat spreading through a cube, inside a shell of cells whose values are fixed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Problem {
    /// The cells along each axis, without the shell.
    pub size: usize,
    /// Along each axis. They differ in size unless they divide `size`.
    pub blocks: usize,
    pub steps: usize,
}

impl Problem {
    pub fn parse(args: &[String]) -> Result<Self, &'static str> {
        match numbers(args, [100, 3, 50]) {
            Some([size @ ..=4096, blocks @ 1..=4096, steps]) if blocks <= size => {
                Ok(Self { size, blocks, steps })
            }
            _ => Err(
                "usage: jacobi3d [SIZE [BLOCKS [STEPS]]] [--save FOLDER], with 1 <= BLOCKS <= SIZE <= 4096",
            ),
        }
    }

    /// All cells but the shell.
    pub fn interior(&self) -> Extent {
        [self.size; 3].map(|size| 1..size + 1)
    }

    /// The cells of one block.
    pub fn extent(&self, block: [usize; 3]) -> Extent {
        let start = |position| 1 + position * self.size / self.blocks;
        block.map(|position| start(position)..start(position + 1))
    }

    /// Where a cell is in the serial solution.
    pub fn offset(&self, [x, y, z]: [usize; 3]) -> usize {
        (x * (self.size + 2) + y) * (self.size + 2) + z
    }

    /// The final cube, with its shell.
    pub fn solve_serially(&self) -> Vec<f64> {
        let mut old: Vec<_> = points(self.interior().map(widen)).map(initial).collect();
        let mut new = old.clone();
        for step in 1..=self.steps {
            let at = |x, y, z| old[self.offset([x, y, z])];
            for [x, y, z] in points(self.interior()) {
                let along_x = at(x - 1, y, z) + at(x + 1, y, z);
                let along_y = at(x, y - 1, z) + at(x, y + 1, z);
                let along_z = at(x, y, z - 1) + at(x, y, z + 1);
                new[self.offset([x, y, z])] = (along_x + along_y + along_z + at(x, y, z)) / 7.0;
            }
            std::mem::swap(&mut old, &mut new);
            charmeuse_examples::show_progress("serial step", step, self.steps);
        }
        old
    }
}

/// Uneven everywhere, so that any misplaced halo changes the result.
pub fn initial([x, y, z]: [usize; 3]) -> f64 {
    ((x * 43 + y * 31 + z * 17) % 101) as f64
}

/// With one more cell at each end.
pub fn widen(cells: Range<usize>) -> Range<usize> {
    cells.start - 1..cells.end + 1
}

/// The cells of a box, in row-major order.
pub fn points([xs, ys, zs]: Extent) -> impl Iterator<Item = [usize; 3]> {
    let rows = xs.flat_map(move |x| ys.clone().map(move |y| (x, y)));
    rows.flat_map(move |(x, y)| zs.clone().map(move |z| [x, y, z]))
}
