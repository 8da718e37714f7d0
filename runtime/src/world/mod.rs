//! Who is in the job: its PEs, its processes, and the spanning trees over them.
//!
//! The layers above keep no count of PEs or processes. They ask a [`World`] each time, so a job that
//! changes its size has only that to change.

mod hardware;
mod membership;
mod pattern;
pub(crate) mod tree;

pub(crate) use hardware::Hardware;
pub(crate) use membership::{MAIN_PE, World};
pub(crate) use tree::{Reach, SpanningTree};
