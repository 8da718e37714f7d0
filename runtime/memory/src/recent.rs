//! [`WordsCache`]: a small cache of [`SharedWords`].
//!
//! A `RefCell`'s count would cost more than the access that it guards.

use std::cell::UnsafeCell;

use super::{SharedWords, WordAccess};

const PLACES: usize = 64;

type Place<K> = UnsafeCell<Option<(K, SharedWords)>>;

/// Each key has one place, which the caller works out, and which other keys may share.
pub struct WordsCache<K>(Box<[Place<K>; PLACES]>);

impl<K> Default for WordsCache<K> {
    fn default() -> Self {
        Self(Box::new([const { UnsafeCell::new(None) }; PLACES]))
    }
}

impl<K: Copy + PartialEq> WordsCache<K> {
    /// As [`SharedWords::access`], but `None` too if the key is absent.
    #[inline(always)]
    pub fn access(&self, place: usize, key: &K, access: &mut WordAccess<'_>) -> Option<u64> {
        let entry = self.0[place % PLACES].get();
        // SAFETY: the type is not `Sync`, and nothing that could reach it runs during either borrow.
        // That includes a panic hook, as `SharedWords::access` never panics.
        unsafe {
            let known = (*entry).as_ref()?.0;
            (known == *key).then_some(())?;
            (*entry).as_ref()?.1.access(access)
        }
    }

    fn replace(&self, place: usize, entry: Option<(K, SharedWords)>) {
        // SAFETY: as above, and the old entry is dropped afterwards.
        drop(unsafe { self.0[place % PLACES].get().replace(entry) });
    }

    pub fn insert(&self, place: usize, key: K, words: SharedWords) {
        self.replace(place, Some((key, words)));
    }

    pub fn remove(&self, place: usize) {
        self.replace(place, None);
    }

    pub fn clear(&self) {
        (0..PLACES).for_each(|place| self.remove(place));
    }
}
