//! The crate's lock-free structures. Each takes its primitives from `sync`, so that the loom tests can
//! build the same files again on loom's.

pub(crate) mod frame_ring;
// Loom switches stacks, which Miri cannot follow.
#[cfg(all(test, not(miri)))]
mod loom_tests;
pub(crate) mod shared_queue;
pub(crate) mod sleep;
mod sync;
pub(crate) mod task_ring;
#[cfg(test)]
mod tests;
