//! [`SerialSet`]: a set of serial numbers that are added in order, and mostly removed soon.

use std::collections::VecDeque;

/// A set of serial numbers, with a bit for each from the oldest member on.
#[derive(Clone, Default)]
pub(super) struct SerialSet {
    /// How many words, of 64 numbers each, come before the first.
    skipped: u64,
    words: VecDeque<u64>,
}

impl SerialSet {
    #[inline]
    fn place(&self, serial: u64) -> Option<(usize, u64)> {
        Some(((serial / 64).checked_sub(self.skipped)?.try_into().ok()?, 1 << (serial % 64)))
    }

    /// Adds a number that is above all earlier ones.
    #[inline]
    pub(super) fn insert(&mut self, serial: u64) {
        if self.words.is_empty() {
            self.skipped = serial / 64;
        }
        let (word, bit) = self.place(serial).expect("numbers come in order");
        while word >= self.words.len() {
            self.words.push_back(0);
        }
        self.words[word] |= bit;
    }

    pub(super) fn contains(&self, serial: u64) -> bool {
        self.place(serial).is_some_and(|(word, bit)| self.words.get(word).unwrap_or(&0) & bit != 0)
    }

    /// Removes a number, and tells whether it was there.
    #[inline]
    pub(super) fn remove(&mut self, serial: u64) -> bool {
        let Some((word, bit)) = self.place(serial) else { return false };
        let Some(word) = self.words.get_mut(word).filter(|word| **word & bit != 0) else {
            return false;
        };
        *word &= !bit;
        while self.words.front() == Some(&0) {
            self.words.pop_front();
            self.skipped += 1;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_is_a_set_that_takes_room_only_from_its_oldest_on() {
        for mut rng in (0..50).map(fastrand::Rng::with_seed) {
            let (mut set, mut model, first) =
                (SerialSet::default(), BTreeSet::new(), rng.u64(..1 << 40));
            for serial in first..first + 1000 {
                set.insert(serial);
                model.insert(serial);
                for _ in 0..rng.u8(..12) {
                    let other = rng.u64(first.saturating_sub(70)..serial + 70);
                    assert_eq!(set.contains(other), model.contains(&other));
                    assert_eq!(set.remove(other), model.remove(&other));
                }
                let span = model.first().map_or(0, |oldest| serial / 64 - oldest / 64 + 1);
                assert!(set.words.len() as u64 <= span);
            }
        }
    }
}
