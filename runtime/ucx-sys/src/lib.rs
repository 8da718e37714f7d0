//! The part of UCX's UCP interface that Charmeuse uses, loaded at run time.
//!
//! The declarations are those of UCX 1.13. Later versions only append to these structures, and a
//! field counts only when its bit is set in the structure's mask, so one binary runs on 1.13 to 1.22
//! and building needs no UCX. Names are C's, and UCX's own documentation applies.

#![allow(unsafe_code, non_camel_case_types)]

mod constants;
mod functions;
mod types;

pub use constants::*;
pub use functions::{LIBRARY_NAME, LoadError, Ucp};
pub use types::*;
