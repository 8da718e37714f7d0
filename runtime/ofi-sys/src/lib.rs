//! The part of libfabric's interface that Charmeuse uses, loaded at run time.
//!
//! The library exports only a few functions. All others are inline in C, and call through the tables of operations
//! that each object points to. Later versions only append to those tables and to the attributes, so each is declared
//! here up to its last field in use, and only the library allocates one. Names are C's, and the man pages apply.

#![allow(unsafe_code, non_camel_case_types)]

mod constants;
mod functions;
mod types;

pub use constants::*;
pub use functions::{LIBRARY_NAME, Libfabric};
pub use types::*;
