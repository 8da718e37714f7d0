//! What a program declares, and its start.

pub(crate) mod assumptions;
pub(crate) mod init;
pub(crate) mod registry;
pub(crate) mod start;
