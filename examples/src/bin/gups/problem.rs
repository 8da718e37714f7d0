//! The options, and each PE's stream of updates.

use serde::{Deserialize, Serialize};

const USAGE: &str =
    "usage: gups [--eager | --deferred] [--remote PERCENT] [--updates N] [--words N]";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Completion {
    Deferred,
    Eager,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Problem {
    pub completion: Completion,
    /// The share of the updates that go to another PE's table.
    pub remote_percent: usize,
    /// These two are for each PE.
    pub updates: usize,
    pub words: usize,
}

pub struct Update {
    pub pe: usize,
    pub word: usize,
    pub bits: u64,
}

impl Problem {
    pub fn parse(args: &[String]) -> Result<Self, &'static str> {
        let mut problem = Self {
            completion: Completion::Deferred,
            remote_percent: 10,
            updates: 4_000_000,
            words: 1 << 16,
        };
        let mut args = args.iter();
        while let Some(flag) = args.next() {
            let mut number = |range: std::ops::RangeInclusive<usize>| {
                args.next()
                    .and_then(|text| text.parse().ok())
                    .filter(|it| range.contains(it))
                    .ok_or(USAGE)
            };
            match flag.as_str() {
                "--deferred" => problem.completion = Completion::Deferred,
                "--eager" => problem.completion = Completion::Eager,
                "--remote" => problem.remote_percent = number(0..=100)?,
                "--updates" => problem.updates = number(1..=usize::MAX)?,
                "--words" => problem.words = number(1..=1 << 32)?,
                _ => return Err(USAGE),
            }
        }
        Ok(problem)
    }

    /// The updates that `pe` makes, the same each time.
    pub fn updates_of(self, pe: usize, pes: usize) -> impl Iterator<Item = Update> {
        let mut chance = fastrand::Rng::with_seed(pe as u64);
        (0..self.updates).map(move |_| {
            let is_remote = pes > 1 && chance.usize(..100) < self.remote_percent;
            let pe = if is_remote { (pe + chance.usize(1..pes)) % pes } else { pe };
            Update { pe, word: chance.usize(..self.words), bits: chance.u64(..) }
        })
    }

    /// The table of `pe` after all PEs' updates.
    pub fn solve_serially(self, pe: usize, pes: usize) -> Vec<u64> {
        let mut table = vec![0; self.words];
        let all = (0..pes).flat_map(|source| self.updates_of(source, pes));
        all.filter(|update| update.pe == pe).for_each(|update| table[update.word] ^= update.bits);
        table
    }
}
