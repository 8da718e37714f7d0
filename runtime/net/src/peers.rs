//! [`PeerMap`]: a value for each PE that has been talked to.

use rustc_hash::FxHashMap;

use super::PeId;

/// So many are found without a hash, if their numbers differ in their low bits.
const RECENT: usize = 8;

/// A job has the square of its PEs in pairs, so this takes no room for the others. Values keep their
/// places.
pub struct PeerMap<T> {
    values: Vec<T>,
    places: FxHashMap<PeId, u32>,
    recent: [Option<(PeId, u32)>; RECENT],
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { values: Vec::new(), places: FxHashMap::default(), recent: [None; RECENT] }
    }
}

impl<T> PeerMap<T> {
    #[inline(always)]
    pub fn index_of(&mut self, pe: PeId) -> Option<usize> {
        match self.recent[pe.0 as usize % RECENT] {
            Some((recent, place)) if recent == pe => Some(place as usize),
            _ => self.look_up(pe),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, pe: PeId) -> Option<usize> {
        let place = *self.places.get(&pe)?;
        self.recent[pe.0 as usize % RECENT] = Some((pe, place));
        Some(place as usize)
    }

    /// Adds one that is not there, and returns its place.
    #[cold]
    pub fn add(&mut self, pe: PeId, value: T) -> usize {
        self.places.insert(pe, self.values.len() as u32);
        self.values.push(value);
        self.values.len() - 1
    }

    #[inline(always)]
    pub fn or_default(&mut self, pe: PeId) -> &mut T
    where
        T: Default,
    {
        let place = self.index_of(pe).unwrap_or_else(|| self.add(pe, T::default()));
        &mut self.values[place]
    }

    pub fn iter(&self) -> impl Iterator<Item = (PeId, &T)> {
        self.places.iter().map(|(&pe, &place)| (pe, &self.values[place as usize]))
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

impl<T> std::ops::Index<usize> for PeerMap<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, place: usize) -> &T {
        &self.values[place]
    }
}

impl<T> std::ops::IndexMut<usize> for PeerMap<T> {
    #[inline(always)]
    fn index_mut(&mut self, place: usize) -> &mut T {
        &mut self.values[place]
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
