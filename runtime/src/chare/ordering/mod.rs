//! What involves many PEs at once, and the order in which a PE lets such things happen.

pub(crate) mod creations;
pub(crate) mod outbox;
pub(crate) mod tree_broadcast;
pub(crate) mod tree_query;
