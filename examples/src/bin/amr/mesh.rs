//! The quadtree of blocks over the unit square, whose opposite sides meet.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub const COARSEST: u8 = 2;
pub const FINEST: u8 = 5;
pub const QUADRANTS: [[usize; 2]; 4] = [[0, 0], [0, 1], [1, 0], [1, 1]];

/// Names a block by its level, and its place among the blocks that the level would have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub level: u8,
    pub place: [usize; 2],
}

impl charmeuse::UserIndex for Key {}

/// The blocks that exist. Two that share a side differ by a level at most.
pub type Leaves = BTreeSet<Key>;

/// What a block's cells call for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Wish {
    Coarsen,
    Stay,
    Refine,
}

impl Key {
    pub fn width(self) -> f64 {
        0.5_f64.powi(self.level.into())
    }

    pub fn parent(self) -> Self {
        Self { level: self.level - 1, place: self.place.map(|it| it / 2) }
    }

    pub fn quadrant(self) -> [usize; 2] {
        self.place.map(|it| it % 2)
    }

    pub fn child(self, quadrant: [usize; 2]) -> Self {
        Self {
            level: self.level + 1,
            place: [0, 1].map(|axis| 2 * self.place[axis] + quadrant[axis]),
        }
    }

    /// The block of the same level that is `by` places further along `axis`.
    pub fn shifted(mut self, axis: usize, by: isize) -> Self {
        self.place[axis] = self.place[axis].wrapping_add_signed(by) % (1 << self.level);
        self
    }

    fn neighbours(self) -> [Self; 4] {
        [(0, -1), (0, 1), (1, -1), (1, 1)].map(|(axis, by)| self.shifted(axis, by))
    }
}

/// The leaves that come nearest to the blocks' `wishes`. None changes by more than a level.
pub fn adapt(wishes: &BTreeMap<Key, Wish>) -> Leaves {
    let mut refined = Leaves::new();
    let mut due = Vec::from_iter(
        wishes.keys().copied().filter(|key| wishes[key] == Wish::Refine && key.level < FINEST),
    );
    while let Some(key) = due.pop() {
        if refined.insert(key) {
            due.extend(
                key.neighbours().map(Key::parent).into_iter().filter(|it| wishes.contains_key(it)),
            );
        }
    }
    let is_split = |key: Key| {
        refined.contains(&key) || QUADRANTS.iter().any(|&it| wishes.contains_key(&key.child(it)))
    };
    let may_go = |key: Key| {
        wishes.get(&key) == Some(&Wish::Coarsen)
            && !is_split(key)
            && !key.neighbours().into_iter().any(is_split)
    };
    let outcome = |&key: &Key| match key {
        _ if refined.contains(&key) => QUADRANTS.map(|it| key.child(it)).into(),
        _ if key.level > COARSEST && QUADRANTS.iter().all(|&it| may_go(key.parent().child(it))) => {
            vec![key.parent()]
        }
        _ => vec![key],
    };
    wishes.keys().flat_map(outcome).collect()
}
