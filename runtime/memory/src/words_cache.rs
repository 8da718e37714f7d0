//! A small cache from keys to [`SharedWords`], for the fast path of one-sided access.
//!
//! It has no `RefCell`, whose count would cost more than the access that it guards.

use std::cell::UnsafeCell;

use crate::lockfree::words::{SharedWords, WordAccess};

const SLOTS: usize = 64;

/// One place in the cache, with the key that has it.
type CacheEntry<K> = UnsafeCell<Option<(K, SharedWords)>>;

/// A direct-mapped cache. The caller works out each key's slot, which other keys may share.
pub struct WordsCache<K>(Box<[CacheEntry<K>; SLOTS]>);

impl<K> Default for WordsCache<K> {
    fn default() -> Self {
        Self(Box::new([const { UnsafeCell::new(None) }; SLOTS]))
    }
}

impl<K: Copy + PartialEq> WordsCache<K> {
    /// Makes an access as [`SharedWords::access`] does, but also returns `None` if the key is absent.
    #[inline(always)]
    pub fn access(&self, slot: usize, key: &K, access: &mut WordAccess<'_>) -> Option<u64> {
        let entry = self.0[slot % SLOTS].get();
        // SAFETY: the type is not `Sync`, and nothing that could reach it runs during either borrow.
        // That includes a panic hook, as `SharedWords::access` never panics.
        unsafe {
            let known = (*entry).as_ref()?.0;
            (known == *key).then_some(())?;
            (*entry).as_ref()?.1.access(access)
        }
    }

    fn replace(&self, slot: usize, entry: Option<(K, SharedWords)>) {
        // SAFETY: the type is not `Sync`, no borrow of the slot is live, and the old entry drops afterwards.
        drop(unsafe { self.0[slot % SLOTS].get().replace(entry) });
    }

    /// Puts an entry in a slot, in place of any other.
    pub fn insert(&self, slot: usize, key: K, words: SharedWords) {
        self.replace(slot, Some((key, words)));
    }

    /// Empties a slot.
    pub fn remove(&self, slot: usize) {
        self.replace(slot, None);
    }
}
