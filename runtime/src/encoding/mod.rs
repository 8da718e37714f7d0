//! Values as bytes: in postcard's format for other processes, and with a schema beside them for checkpoints.
//!
//! Nothing here knows of PEs or chares.

pub(crate) mod checked;
pub(crate) mod codec;
pub(crate) mod document;
mod pack_error;
pub(crate) mod packer;
mod param;
pub(crate) mod schema;
pub(crate) mod type_hash;

pub use pack_error::PackError;
pub use param::Param;
