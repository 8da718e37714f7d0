#![doc = include_str!("mod.md")]

mod access;
mod array;
mod blocking;
mod construct;
mod error;
mod expert;
mod host;
mod loans;
mod memory;
mod options;
mod pending;
mod queued;
mod serial;
mod statistics;
mod status;
mod tracked;

pub use access::{Access, ReadOnly, ReadWrite, WriteOnly};
pub use array::{Field, Wrapper};
pub use error::FieldError;
pub use host::{HostData, Owned};
pub use ndarray;
pub use options::{CopyOptions, FieldOptions};
pub(crate) use serial::HomeQueues;
pub use statistics::{Statistics, Traffic};
pub use status::Status;
