//! Structured dagger: entries whose bodies, in the `.ci` file, wait for messages.
//!
//! The compiler turns a chare's SDAG into a [`script`], and its Rust into numbered fragments. A
//! [`machine`] follows the script, and the [`driver`] joins the machine to its chare and PE.

pub(crate) mod branch;
mod buffered;
pub(crate) mod codec;
pub(crate) mod counter;
pub(crate) mod driver;
mod lists;
pub(crate) mod local;
mod machine;
mod mailboxes;
pub(crate) mod script;
mod trigger;
pub(crate) mod when;
