//! The programming model: chares and collections, calls, reductions, SDAG, async entries and migration.
//!
//! Each module imports only those above it in this table.
//!
//! | module | holds |
//! |---|---|
//! | [`address`] | the names of chares and collections, their indices, and the maps from indices to PEs |
//! | [`object`] | a chare on its PE: its context, the running of its methods, and the directory |
//! | [`ordering`] | broadcasts and queries over trees, the order of creations, and the outbox |
//! | [`location`] | finding a chare that is on another PE |
//! | [`entry`] | an entry's message, and its delivery to a chare that is here |
//! | [`waiting`] | callbacks, async entries, replies and timers |
//! | [`reduction`] | reductions over collections and sections |
//! | [`call`] | proxies, and the calls, broadcasts and multicasts that they send |
//! | [`sdag`] | entries that wait for messages |
//! | [`migration`] | packing an element, and moving it |
//! | [`lifecycle`] | creating, inserting and destroying |
//! | [`readonly`], [`program`] | what a program declares, and its start |

pub(crate) mod address;
pub(crate) mod call;
pub mod ck;
pub(crate) mod entry;
pub(crate) mod lifecycle;
pub(crate) mod location;
pub(crate) mod migration;
pub(crate) mod object;
pub(crate) mod ordering;
pub(crate) mod program;
pub(crate) mod readonly;
pub(crate) mod reduction;
pub(crate) mod sdag;
pub(crate) mod waiting;
