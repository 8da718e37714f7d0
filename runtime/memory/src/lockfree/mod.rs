//! The crate's lock-free structures. Each takes its primitives from `sync`, so that the loom tests can
//! build the same files again on loom's.

// Loom switches stacks, which Miri cannot follow.
#[cfg(all(test, not(miri)))]
mod loom_tests;
pub(crate) mod shared_copy;
#[cfg(test)]
mod tests;
pub(crate) mod words;

mod sync {
    pub(super) use std::sync::atomic::{AtomicU64, AtomicUsize, fence};

    pub(super) use crossbeam_utils::Backoff;
}
