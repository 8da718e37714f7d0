//! [`NumberedMap`]: a hash map for keys that end in a number, such as a tag.
//!
//! Programs count their tags and reference numbers. With an ordinary hash each new one would miss
//! the cache once a table is large, so here a run of numbers has a run of buckets.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use rustc_hash::FxHasher;

/// The bits of a number that choose within a run. The table probes 16 buckets at a time.
const RUN_BITS: u32 = 4;
/// A table is shrunk only when its length falls to a multiple of this, so a small one never is.
const SHRINK_STEP: usize = 32;

pub(crate) type NumberedMap<K, V> = HashMap<K, V, BuildHasherDefault<RunHasher>>;

/// Removes `key`, and gives back the memory of a table that has become mostly empty.
#[inline]
pub(crate) fn remove<K: Eq + Hash, V>(map: &mut NumberedMap<K, V>, key: &K) -> Option<V> {
    let value = map.remove(key);
    // Most removals from a run leave marks that `capacity` does not count, so that cannot tell how empty a table is.
    if map.len().is_multiple_of(SHRINK_STEP) && !map.is_empty() {
        map.shrink_to(8 * map.len());
    }
    value
}

/// Hashes keys that end in consecutive numbers to neighbouring slots of a table.
#[derive(Default)]
pub(crate) struct RunHasher {
    earlier: FxHasher,
    last: u64,
}

impl Hasher for RunHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.earlier.write(bytes);
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.earlier.write_u64(std::mem::replace(&mut self.last, number));
    }

    #[inline]
    fn finish(&self) -> u64 {
        let (mut run, place) = (self.earlier.clone(), self.last % (1 << RUN_BITS));
        run.write_u64(self.last >> RUN_BITS);
        // The table tells neighbours apart by their highest bits.
        run.finish().wrapping_add(place) ^ place.rotate_right(RUN_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_was_nearly_full_shrinks_as_it_empties() {
        for len in [3_500, 14_000, 20_000_u64] {
            let mut map = NumberedMap::from_iter((0..len).map(|number| (number, ())));
            assert!((0..len).all(|number| remove(&mut map, &number).is_some()));
            // Draining wipes the marks of the removals, after which the capacity is the whole table's.
            map.drain();
            assert!(map.capacity() < 512, "room for {} of {len} stays", map.capacity());
        }
    }
}
