//! The names of chares and collections, and where an index has its home.

pub(crate) mod ids;
pub(crate) mod index;
pub(crate) mod layout;
pub(crate) mod order;
pub(crate) mod rebase;
pub(crate) mod target;
