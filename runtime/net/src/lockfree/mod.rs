//! The crate's lock-free structures. Each takes its primitives from `sync`, so that the loom tests can
//! build the same files again on loom's.

pub(crate) mod frame_ring;
#[cfg(test)]
mod loom_tests;
pub(crate) mod sleep;
mod sync;
pub(crate) mod task_ring;
