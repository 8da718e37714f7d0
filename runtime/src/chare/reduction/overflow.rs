//! Integer sums and products whose partial results do not fit their type.
//!
//! Which partial results exist depends on where the members are, so only the final result may
//! decide whether a reduction overflows. Values keep their type on the way. What does not fit is
//! noted beside them, which costs nothing until it happens.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

/// How the true value of one integer differs from the stored one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Overflow {
    /// A sum has wrapped around this many times, upwards or, if negative, downwards.
    Wrapped(i64),
    /// A product has the opposite sign. It is stored as the type's minimum, whose negation does
    /// not fit, and a later factor of -1 may bring it back.
    Negated,
    /// A product is out of range, and only a factor of 0 can bring it back.
    TooLarge,
}

/// The overflows in a partial result, by the positions of its integers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[expect(clippy::box_collection, reason = "a partial result almost never has any")]
pub struct Overflows(Option<Box<BTreeMap<usize, Overflow>>>);

impl Overflows {
    #[cold]
    pub(super) fn add(&mut self, position: usize, new: Overflow) {
        let mut old = match self.0.get_or_insert_default().entry(position) {
            Entry::Vacant(place) => {
                place.insert(new);
                return;
            }
            Entry::Occupied(old) => old,
        };
        match (*old.get(), new) {
            (Overflow::Wrapped(a), Overflow::Wrapped(b)) if a + b != 0 => {
                old.insert(Overflow::Wrapped(a + b))
            }
            (Overflow::TooLarge, _) | (_, Overflow::TooLarge) => old.insert(Overflow::TooLarge),
            _ => old.remove(),
        };
    }

    /// Takes over the overflows of a partial result that is about to be combined with this one's.
    #[inline]
    pub(super) fn merge(&mut self, other: Self) {
        if let Some(others) = other.0 {
            self.add_all(*others);
        }
    }

    #[cold]
    fn add_all(&mut self, others: BTreeMap<usize, Overflow>) {
        others.into_iter().for_each(|(position, overflow)| self.add(position, overflow));
    }

    /// Any overflow that is left.
    pub(super) fn first(self) -> Option<Overflow> {
        self.0?.into_values().next()
    }

    /// Forgets the overflow of a product that has become 0.
    #[inline]
    pub(super) fn clear(&mut self, position: usize) {
        if let Some(all) = &mut self.0 {
            all.remove(&position);
        }
    }
}

/// Numbers the integers of a value as they are added or multiplied. All contributions to a
/// reduction have one shape, so the numbers agree.
pub struct OverflowCursor<'a> {
    pub(super) overflows: &'a mut Overflows,
    pub(super) position: usize,
}
