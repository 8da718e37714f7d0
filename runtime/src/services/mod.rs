//! What is built on chares: one-sided access, remote closures, channels, ranks, devices, fields, balancing, checkpoints,
//! files, caches, parallel loops, the topology and users' spans. Each is one or more parts of a PE, which `job/services.rs` assembles.

pub mod balance;
pub(crate) mod cache;
pub(crate) mod channel;
pub(crate) mod checkpoint;
pub mod completion;
pub mod device;
pub(crate) mod error;
#[cfg(feature = "fields")]
pub mod field;
pub mod files;
pub(crate) mod forwarder;
pub mod parallel;
pub mod ranks;
pub mod rma;
pub(crate) mod rpc;
pub mod topology;
pub(crate) mod trace;
mod two_sided;
mod unmatched;
pub(crate) mod wait;
pub(crate) mod wall_time;
