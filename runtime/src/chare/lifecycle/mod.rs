//! Creating, inserting and destroying chares. The creator makes up the address, so it can send at once.

pub(crate) mod array_options;
pub(crate) mod bound;
pub(crate) mod collections;
pub(crate) mod destroy;
pub(crate) mod destruction;
pub(crate) mod dormancy;
pub(crate) mod insertion;
pub(crate) mod seeds;
pub(crate) mod singletons;

pub(crate) mod teardown;
