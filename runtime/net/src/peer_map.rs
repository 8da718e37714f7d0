//! A map from the PEs that have been talked to, which takes no memory for the others.

use rustc_hash::FxHashMap;

use crate::topology::PeId;

/// The size of the cache that finds a PE's index without a hash, by the low bits of its number.
const RECENT: usize = 8;

/// A value for each of some PEs. A value never moves, so its index is a fast handle to it.
pub struct PeerMap<T> {
    values: Vec<T>,
    indices: FxHashMap<PeId, u32>,
    recent: [Option<(PeId, u32)>; RECENT],
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indices: FxHashMap::default(), recent: [None; RECENT] }
    }
}

impl<T> PeerMap<T> {
    /// The index of a PE's value, if it has one.
    #[inline(always)]
    pub(crate) fn index_of(&mut self, pe: PeId) -> Option<usize> {
        match self.recent[pe.0 as usize % RECENT] {
            Some((recent, index)) if recent == pe => Some(index as usize),
            _ => self.look_up(pe),
        }
    }

    /// Whether `pe` is one of the few that were looked up last, which is quick to tell.
    #[inline(always)]
    pub(crate) fn is_recent(&self, pe: PeId) -> bool {
        self.recent[pe.0 as usize % RECENT].is_some_and(|(recent, _)| recent == pe)
    }

    #[inline(never)]
    fn look_up(&mut self, pe: PeId) -> Option<usize> {
        let index = *self.indices.get(&pe)?;
        self.recent[pe.0 as usize % RECENT] = Some((pe, index));
        Some(index as usize)
    }

    /// Adds the value of a PE that has none, and returns its index.
    #[cold]
    pub(crate) fn add(&mut self, pe: PeId, value: T) -> usize {
        self.indices.insert(pe, self.values.len() as u32);
        self.values.push(value);
        self.values.len() - 1
    }

    /// A PE's value, which is added if it has none.
    #[inline(always)]
    pub fn or_default(&mut self, pe: PeId) -> &mut T
    where
        T: Default,
    {
        let index = self.index_of(pe).unwrap_or_else(|| self.add(pe, T::default()));
        &mut self.values[index]
    }

    /// The PEs and their values, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (PeId, &T)> {
        self.indices.iter().map(|(&pe, &index)| (pe, &self.values[index as usize]))
    }

    /// The values, by their indices.
    pub(crate) fn into_values(self) -> Vec<T> {
        self.values
    }
}

impl<T> std::ops::Index<usize> for PeerMap<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        &self.values[index]
    }
}

impl<T> std::ops::IndexMut<usize> for PeerMap<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.values[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_that_share_their_low_bits_keep_their_own_values() {
        let (mut peers, mut model) = (PeerMap::<u32>::default(), [0; 5 * RECENT]);
        let mut rng = fastrand::Rng::with_seed(1);
        for pe in (0..1000).map(|_| rng.usize(..5 * RECENT)) {
            *peers.or_default(PeId(pe as u32)) += 1;
            model[pe] += 1;
        }
        assert_eq!(peers.iter().filter(|(pe, count)| model[pe.0 as usize] == **count).count(), 40);
    }
}
