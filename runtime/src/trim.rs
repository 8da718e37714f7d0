//! [`Trim`]: giving back the memory that a burst has left in a queue or a table.
//!
//! A PE trims its parts now and then, when it is idle, which keeps that work off the paths of messages.

use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};

use slab::Slab;

/// Room for so many values is always kept.
const SMALL: usize = 256;
/// A slab shrinks only while it has no more values than this.
const FEW: usize = 16;

/// Whether a container has so much spare room that it should shrink. Most of what it held has gone by then, which
/// keeps the cost for each value constant.
#[inline]
pub(crate) fn is_roomy(len: usize, capacity: usize) -> bool {
    capacity > SMALL.max(8 * len)
}

/// A container that can give back room.
pub(crate) trait Trim {
    /// Shrinks if it [is roomy](is_roomy).
    fn trim(&mut self);
}

macro_rules! trimmed {
    ($([$($parameters:tt)*] $container:ty,)*) => {$(
        impl<$($parameters)*> Trim for $container {
            #[inline]
            fn trim(&mut self) {
                if is_roomy(self.len(), self.capacity()) {
                    self.shrink_to_fit();
                }
            }
        }
    )*};
}

trimmed! {
    [T] Vec<T>,
    [T] VecDeque<T>,
    [T: Ord] BinaryHeap<T>,
    [K: Eq + Hash, V, S: BuildHasher] HashMap<K, V, S>,
    [K: Eq + Hash, S: BuildHasher] HashSet<K, S>,
}

/// The keys of a slab must not change, so it keeps the room below its last value. Shrinking visits that room, and
/// so waits until few values are left.
impl<T> Trim for Slab<T> {
    #[inline]
    fn trim(&mut self) {
        if self.capacity() > SMALL && self.len() <= FEW {
            self.shrink_to_fit();
        }
    }
}
