//! A cache of freed memory blocks, for the pools of registered and of pinned memory.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

/// Rounds a size up to one of eight per doubling, and to a multiple of 4 KiB, so that blocks can be reused.
#[inline]
pub(crate) fn size_class(bytes: usize) -> Option<usize> {
    bytes.checked_next_multiple_of((4 << 10).max((1 << bytes.max(1).ilog2()) / 8))
}

/// A cache of large allocations that were given back and wait to be reused.
/// A block is freed outside the lock, since that may use the cache.
pub(crate) struct IdleBlocks<T> {
    /// The blocks, oldest first and each with its size, and the sum of those sizes.
    idle: Mutex<(VecDeque<(usize, T)>, usize)>,
    most_bytes: usize,
    most_blocks: usize,
}

impl<T> IdleBlocks<T> {
    pub(crate) fn new(most_bytes: usize, most_blocks: usize) -> Arc<Self> {
        Arc::new(Self { idle: Mutex::default(), most_bytes, most_blocks })
    }

    /// Removes the newest block that has exactly this size and that `suits`.
    pub(crate) fn take(&self, bytes: usize, suits: impl Fn(&T) -> bool) -> Option<T> {
        let (blocks, total) = &mut *self.idle.lock();
        let newest = blocks.iter().rposition(|(size, block)| *size == bytes && suits(block))?;
        *total -= bytes;
        blocks.remove(newest).map(|(_, block)| block)
    }

    /// Adds a block, and frees the oldest ones until both limits hold.
    fn add(&self, bytes: usize, block: T) {
        let mut idle = self.idle.lock();
        idle.0.push_back((bytes, block));
        idle.1 += bytes;
        while idle.1 > self.most_bytes || idle.0.len() > self.most_blocks {
            let (bytes, oldest) = idle.0.pop_front().expect("over a limit, so not empty");
            idle.1 -= bytes;
            MutexGuard::unlocked(&mut idle, || drop(oldest));
        }
    }

    pub(crate) fn clear(&self) {
        let _blocks = std::mem::take(&mut *self.idle.lock());
    }
}

/// A block that goes back to its cache when it is dropped, or is freed if it has none.
pub(crate) struct Reusable<T> {
    block: Option<T>,
    bytes: usize,
    home: Weak<IdleBlocks<T>>,
}

impl<T> Reusable<T> {
    pub(crate) fn new(block: T, bytes: usize, home: Option<&Arc<IdleBlocks<T>>>) -> Self {
        let home = home.filter(|home| bytes <= home.most_bytes).map_or(Weak::new(), Arc::downgrade);
        Self { block: Some(block), bytes, home }
    }

    pub(crate) fn block(&self) -> &T {
        self.block.as_ref().expect("taken only by `drop`")
    }
}

impl<T> Drop for Reusable<T> {
    fn drop(&mut self) {
        if let (Some(home), Some(block)) = (self.home.upgrade(), self.block.take()) {
            home.add(self.bytes, block);
        }
    }
}

#[cfg(test)]
impl<T> IdleBlocks<T> {
    pub(crate) fn sizes(&self) -> Vec<usize> {
        self.idle.lock().0.iter().map(|(bytes, _)| *bytes).collect()
    }
}
