//! [`Memo`]: a PE's own cache of the latest look-ups by type.
//!
//! A look-up in one of the program's tables is a chain of six loads and a probe. Here the place is a constant.

use std::any::TypeId;
use std::cell::Cell;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

const PLACES: usize = 16;

type Place<T> = Cell<Option<(TypeId, T)>>;

/// A small direct-mapped cache from a type to a `T`.
pub(crate) struct Memo<T>([Place<T>; PLACES]);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self([const { Cell::new(None) }; PLACES])
    }
}

impl<T: Copy> Memo<T> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn get(&self, key: TypeId, find: impl FnOnce() -> Option<T>) -> Option<T> {
        let place = &self.0[FxBuildHasher.hash_one(key) as usize % PLACES];
        match place.get() {
            Some((known, answer)) if known == key => Some(answer),
            _ => Self::note(place, key, find),
        }
    }

    #[cold]
    #[inline(never)]
    fn note(place: &Place<T>, key: TypeId, find: impl FnOnce() -> Option<T>) -> Option<T> {
        find().inspect(|&answer| place.set(Some((key, answer))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_that_share_a_place_keep_their_own_answers() {
        macro_rules! ids {
            ($($len:literal)*) => { [$(TypeId::of::<[u8; $len]>()),*] };
        }
        let (ids, memo) = (ids!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16), Memo::default());
        for (number, id) in [ids; 2].into_iter().flat_map(|ids| ids.into_iter().enumerate()) {
            assert_eq!(memo.get(id, || Some(number)), Some(number));
            assert_eq!(memo.get(id, || None), Some(number));
        }
        assert_eq!(memo.get(TypeId::of::<()>(), || None), None);
    }
}
