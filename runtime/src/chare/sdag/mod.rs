//! Structured dagger: entries whose bodies, in the `.ci` file, wait for messages.
//!
//! The compiler turns a chare's SDAG into a function that takes its [`steps`], with the user's code in place, and a [`script`] that
//! describes them. A [`machine`] keeps the branches and the messages, and the [`driver`] joins the machine to its chare and PE.
//!
//! A saved machine has the numbers of its script's steps and triggers. So a checkpoint also has the script's [`outline`], from
//! which a changed program makes a [`translation`] to its own.

pub(crate) mod branch;
mod buffered;
pub(crate) mod codec;
pub(crate) mod counter;
pub(crate) mod driver;
mod driver_part;
mod lists;
pub(crate) mod local;
mod machine;
mod mailboxes;
pub(crate) mod outline;
mod pairing;
pub(crate) mod script;
pub(crate) mod steps;
pub(crate) mod translation;
mod trigger;
pub(crate) mod wait;
pub(crate) mod when;
