//! Waiting outside SDAG: async entries, replies, timers and idleness.

pub(crate) mod alarms;
mod backlog;
pub(crate) mod reply;
pub(crate) mod task;
pub(crate) mod time;
