//! A cache of freed memory blocks, for the pools of registered and of pinned memory.

use std::collections::VecDeque;

use parking_lot::{Mutex, MutexGuard};

/// Rounds a size up to one of eight per doubling, and to whole pages, so that blocks can be reused.
#[inline]
pub(crate) fn size_class(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of((4 << 10).max((1 << bytes.max(1).ilog2()) / 8))
}

/// Blocks that wait to be reused, oldest first and each with its size, and the sum of those sizes.
pub(crate) struct IdleBlocks<T>(Mutex<(VecDeque<(usize, T)>, usize)>);

impl<T> Default for IdleBlocks<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> IdleBlocks<T> {
    /// Removes the newest block that has exactly this size and that `suits`.
    pub(crate) fn take(&self, bytes: usize, suits: impl Fn(&T) -> bool) -> Option<T> {
        let (blocks, total) = &mut *self.0.lock();
        let newest = blocks.iter().rposition(|(size, block)| *size == bytes && suits(block))?;
        *total -= bytes;
        blocks.remove(newest).map(|(_, block)| block)
    }

    /// Adds a block, and frees the oldest ones until both limits hold. `free` runs outside the lock,
    /// since it may use the cache.
    pub(crate) fn add(&self, bytes: usize, block: T, limits: [usize; 2], free: impl Fn(T)) {
        let [most_bytes, most_blocks] = limits;
        if bytes > most_bytes {
            return free(block);
        }
        let mut idle = self.0.lock();
        idle.0.push_back((bytes, block));
        idle.1 += bytes;
        while idle.1 > most_bytes || idle.0.len() > most_blocks {
            let (bytes, oldest) = idle.0.pop_front().expect("over a limit, so not empty");
            idle.1 -= bytes;
            MutexGuard::unlocked(&mut idle, || free(oldest));
        }
    }

    pub(crate) fn clear(&self, free: impl Fn(T)) {
        let (blocks, _) = std::mem::take(&mut *self.0.lock());
        blocks.into_iter().for_each(|(_, block)| free(block));
    }

    #[cfg(test)]
    pub(crate) fn sizes(&self) -> Vec<usize> {
        self.0.lock().0.iter().map(|(bytes, _)| *bytes).collect()
    }
}
