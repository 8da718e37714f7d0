//! The draws, and their histogram by a serial run.

use std::hash::{DefaultHasher, Hasher};

use charmeuse_examples::numbers;
use serde::{Deserialize, Serialize};

pub const BINS: usize = 12;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Problem {
    pub draws: usize,
    pub keys: usize,
}

impl Problem {
    pub fn parse(args: &[String]) -> Result<Self, &'static str> {
        match numbers(args, [4_000_000, 1_000_000]) {
            Some([draws, keys @ 1..=1_000_000_000]) => Ok(Self { draws, keys }),
            _ => Err("usage: histogram [DRAWS [KEYS]], with 1 <= KEYS <= 1000000000"),
        }
    }

    /// A hash of the draw's number, so that it does not matter which PE draws.
    pub fn key(&self, draw: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        hasher.write_usize(draw);
        hasher.finish() as usize % self.keys
    }

    pub fn solve_serially(&self) -> Vec<usize> {
        let mut counts = vec![0; self.keys];
        for draw in 0..self.draws {
            counts[self.key(draw)] += 1;
        }
        bins_of(counts)
    }
}

/// How many of `counts` are 0, 1, and so on. The last bin takes all that are larger.
pub fn bins_of(counts: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut bins = vec![0; BINS];
    for count in counts {
        bins[count.min(BINS - 1)] += 1;
    }
    bins
}
