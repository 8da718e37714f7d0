//! The programming model: chares and collections, proxies, callbacks, readonlies and collectives.
//!
//! Everything that one PE tells another is a [`Letter`](wire::Letter), which is moved within a
//! process and encoded between processes. Either way the same code opens it.

pub(crate) mod address;
mod broadcast;
pub(crate) mod callback;
pub(crate) mod chare;
pub mod ck;
pub(crate) mod create;
pub(crate) mod cx;
mod directory;
pub(crate) mod external;
pub(crate) mod invoke;
pub(crate) mod marshal;
pub(crate) mod method;
pub(crate) mod pe;
pub(crate) mod readonly;
pub mod reduce;
mod reduction;
pub(crate) mod registry;
mod seat;
pub(crate) mod start;
mod tree;
mod wire;
