//! The registration of a pool's blocks with a network, and the process's budget for that.
//!
//! A block is registered when a network first uses it, so one that never leaves the host costs no
//! registration. It then stays registered until it is freed, also while it is idle in its pool.

use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use crossbeam_utils::atomic::AtomicCell;

/// The most that all the pools of a process have registered, idle or in use. Registering pins memory, of which
/// a host allows only so much. This is half of the bound on UCX's cache, which needs the rest for other memory.
const PROCESS_LIMIT: Amount = Amount { blocks: 8192, kibibytes: 8 << 20 };

/// A network that moves registered memory faster than other memory.
pub trait Registrar: Send + Sync {
    /// Registers the memory, if it can, until the result is dropped. Unregistered memory works too.
    /// Any thread may call this, and any thread may drop the result.
    ///
    /// # Safety
    ///
    /// The memory must stay allocated until then.
    unsafe fn register(&self, start: NonNull<u8>, bytes: usize) -> Option<Box<dyn Send + Sync>>;
}

/// An amount of registered memory. It has the layout of a `u64`, so that an `AtomicCell` of it needs no lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
struct Amount {
    blocks: u32,
    kibibytes: u32,
}

/// What may still be registered. A refusal only reads it, so PEs do not contend once it is spent.
pub(crate) struct Budget(AtomicCell<Amount>);

impl Budget {
    fn new(limit: Amount) -> Arc<Self> {
        Arc::new(Self(AtomicCell::new(limit)))
    }

    /// The budget that the pools of this process share.
    pub(crate) fn of_process() -> Arc<Self> {
        static BUDGET: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(PROCESS_LIMIT));
        BUDGET.clone()
    }

    /// Takes the share of one block, if there is room.
    fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Quota> {
        let kibibytes = u32::try_from(bytes.div_ceil(1 << 10)).ok()?;
        let take = |left: Amount| {
            let blocks = left.blocks.checked_sub(1)?;
            Some(Amount { blocks, kibibytes: left.kibibytes.checked_sub(kibibytes)? })
        };
        self.0.fetch_update(take).ok().map(|_| Quota { kibibytes, budget: self.clone() })
    }
}

/// One block's share of a [`Budget`]. Dropping it frees the share.
struct Quota {
    kibibytes: u32,
    budget: Arc<Budget>,
}

impl Drop for Quota {
    fn drop(&mut self) {
        _ = self.budget.0.fetch_update(|left| {
            Some(Amount { blocks: left.blocks + 1, kibibytes: left.kibibytes + self.kibibytes })
        });
    }
}

/// A pool's registrar, with the budget that limits it.
pub(crate) struct LimitedRegistrar {
    pub(crate) registrar: Box<dyn Registrar>,
    pub(crate) budget: Arc<Budget>,
}

/// One block's registration with the network, and its share of the budget. Dropping it ends both.
struct Registration {
    /// What the registrar has returned, whose destructor deregisters the memory. That destructor may use the
    /// pool, so it must not run under one of the pool's locks.
    _handle: Box<dyn Send + Sync>,
    // Fields drop in this order, even on a panic, so the share is free only once the memory is deregistered.
    _quota: Quota,
}

/// The registration of one block, which is made on demand.
pub(crate) struct LazyRegistration {
    /// The reference is weak, so that a block which outlives its pool does not keep the network open.
    registrar: Weak<LimitedRegistrar>,
    bytes: usize,
    /// The registrar's answer, once it has been asked. It is not asked again after a refusal.
    answer: OnceLock<Option<Registration>>,
}

impl LazyRegistration {
    pub(crate) fn new(registrar: &Arc<LimitedRegistrar>, bytes: usize) -> Self {
        Self { registrar: Arc::downgrade(registrar), bytes, answer: OnceLock::new() }
    }

    /// Registers the block, unless the registrar has been asked before or is gone. If the budget has no room,
    /// a later call tries again. A call waits for one that is registering on another thread.
    ///
    /// # Safety
    ///
    /// `start` must be the block's, and the block must stay allocated until `self` is dropped.
    #[inline]
    pub(crate) unsafe fn ensure(&self, start: NonNull<u8>) {
        if self.answer.get().is_none() {
            // SAFETY: the two functions have the same contract.
            unsafe { self.ask(start) }
        }
    }

    /// The slow path of [`ensure`](Self::ensure), whose contract it has.
    #[cold]
    unsafe fn ask(&self, start: NonNull<u8>) {
        let Some(limited) = self.registrar.upgrade() else { return };
        let Some(_quota) = limited.budget.reserve(self.bytes) else { return };
        self.answer.get_or_init(|| {
            // SAFETY: `self` owns the handle, and the caller keeps the memory until `self` is dropped.
            let _handle = unsafe { limited.registrar.register(start, self.bytes) }?;
            Some(Registration { _handle, _quota })
        });
    }
}

#[cfg(test)]
impl Budget {
    /// A budget for one test, which no other test draws on.
    pub(crate) fn of(blocks: u32, bytes: usize) -> Arc<Self> {
        Self::new(Amount { blocks, kibibytes: (bytes >> 10).try_into().unwrap() })
    }

    pub(crate) fn blocks_left(&self) -> u32 {
        self.0.load().blocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_a_process_is_8192_blocks_and_8_gibibytes() {
        let room_for = |bytes| {
            let budget = Budget::new(PROCESS_LIMIT);
            let quotas = Vec::from_iter(std::iter::from_fn(|| budget.reserve(bytes)));
            let count = quotas.len();
            drop(quotas);
            assert_eq!(budget.0.load(), PROCESS_LIMIT);
            count
        };
        assert_eq!([4 << 10, 1 << 30, (8 << 30) + 1, usize::MAX].map(room_for), [8192, 8, 0, 0]);
    }

    #[test]
    fn a_block_counts_as_registered_until_it_is_deregistered() {
        struct Witness(Arc<Budget>);
        impl Drop for Witness {
            fn drop(&mut self) {
                assert_eq!(self.0.blocks_left(), 0);
            }
        }
        let budget = Budget::of(1, 4096);
        let _quota = budget.reserve(4096).unwrap();
        drop(Registration { _handle: Box::new(Witness(budget.clone())), _quota });
        assert_eq!(budget.blocks_left(), 1);
    }
}
