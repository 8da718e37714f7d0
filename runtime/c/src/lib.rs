//! The functions of `include/charmeuse.h`, by which C and Fortran call a library that is written with
//! [Charmeuse](https://docs.rs/charmeuse).
//!
//! A library depends on `charmeuse` with its feature `c`, and not on this crate. `charmeuse` forbids `unsafe`, so the
//! code that needs it is here: it turns C's pointers into safe values, and keeps panics from crossing the boundary.

#![allow(unsafe_code)]

mod arguments;
mod arrays;
mod descriptor;
mod exports;
mod library;
mod sessions;

pub use arguments::{Argument, Arguments};
pub use arrays::{ArrayError, LentArray, Loans};
pub use descriptor::Descriptor;
pub use library::{AnyError, Library, Session};
