//! The functions of `include/charmeuse.h`, by which C and Fortran call a library that is written with
//! [Charmeuse](https://docs.rs/charmeuse).
//!
//! A library depends on `charmeuse` with its feature `c`, and not on this crate. This has what `charmeuse` cannot, as
//! that has no `unsafe`: it turns C's pointers into safe values, and keeps panics from crossing the boundary.

#![allow(unsafe_code)]

mod arguments;
mod arrays;
mod exports;
mod library;

pub use arguments::{Argument, Arguments};
pub use arrays::{ArrayError, LentArray, Loans};
pub use library::{AnyError, Descriptor, Library, Session};
