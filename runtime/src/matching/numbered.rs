//! [`NumberedMap`]: a hash map for keys that end in a number, such as a tag.
//!
//! Programs count their tags and reference numbers. With an ordinary hash each new one would miss
//! the cache once a table is large, so here a run of numbers has a run of buckets.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use rustc_hash::FxHasher;

/// The bits of a number that choose within a run. The table probes 16 buckets at a time.
const RUN_BITS: u32 = 4;
/// Smaller tables are not worth shrinking.
const SMALL: usize = 1024;

pub(crate) type NumberedMap<K, V> = HashMap<K, V, BuildHasherDefault<RunHasher>>;

/// Removes `key`, and gives back the memory of a table that has become mostly empty.
#[inline]
pub(crate) fn remove<K: Eq + Hash, V>(map: &mut NumberedMap<K, V>, key: &K) -> Option<V> {
    let value = map.remove(key);
    if map.capacity() > SMALL.max(32 * map.len()) {
        map.shrink_to(2 * map.len());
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
