//! A board with a queen in each of its first rows.

use serde::{Deserialize, Serialize};

/// Each mask has a bit for each square of the next row that is attacked from one direction.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Board {
    size: usize,
    above: u32,
    left: u32,
    right: u32,
}

impl Board {
    pub fn empty(size: usize) -> Self {
        Self { size, above: 0, left: 0, right: 0 }
    }

    pub fn queens(self) -> usize {
        self.above.count_ones() as usize
    }

    pub fn empty_rows(self) -> usize {
        self.size - self.queens()
    }

    /// The boards with a queen on a safe square of the next row.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let Self { size, above, left, right } = self;
        let squares = (0..size).map(|column| 1 << column);
        squares.filter(move |square| square & (above | left | right) == 0).map(move |queen| Self {
            size,
            above: above | queen,
            left: (left | queen) << 1,
            right: (right | queen) >> 1,
        })
    }

    /// The ways to fill the empty rows.
    pub fn solutions(self) -> u64 {
        if self.empty_rows() == 0 { 1 } else { self.children().map(Self::solutions).sum() }
    }
}
