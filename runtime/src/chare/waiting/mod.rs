//! Waiting outside SDAG: callbacks, async entries, replies, timers, idleness and quiescence.

mod backlog;
pub(crate) mod callback;
pub(crate) mod caller;
pub(crate) mod executor;
pub(crate) mod idle;
pub(crate) mod oneshot;
pub(crate) mod quiescence;
pub(crate) mod reply;
pub(crate) mod timers;
