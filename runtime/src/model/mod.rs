//! The programming model: chares and collections, proxies, callbacks, collectives, SDAG and tasks.
//!
//! Everything that one PE tells another is a [`Letter`](letter::Letter), which is moved within a
//! process and encoded between processes. Either way the same code opens it.

pub(crate) mod call;
pub(crate) mod chare;
pub mod ck;
pub(crate) mod collective;
pub(crate) mod create;
pub(crate) mod external;
pub(crate) mod init;
pub(crate) mod letter;
pub(crate) mod life;
pub(crate) mod meter;
pub(crate) mod moving;
pub(crate) mod pause;
pub(crate) mod pe;
pub(crate) mod place;
pub(crate) mod readonly;
pub(crate) mod schema;
pub(crate) mod sdag;
pub(crate) mod service;
pub(crate) mod stall;
pub(crate) mod start;
pub(crate) mod waiting;
