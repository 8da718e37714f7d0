#![doc = include_str!("lib.md")]
#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only `port` uses some parts")
)]

// The phases run in this order, each only if those before it found no error:
//
//   source      reads and decodes files
//   preprocess  runs the C preprocessor
//   syntax      parses the text into an AST
//   check       resolves names and types, and turns the AST into a `model`
//   lower       turns the model's SDAG bodies into state machines
//   emit        prints Rust
//
// `compilation` drives the phases up to `check`, for `builder` and for `cli`. For `#[chare]`,
// `rust_syntax` takes the place of the first three.
mod builder;
mod check;
#[cfg(feature = "cli")]
mod cli;
mod compilation;
mod diagnostic;
mod emit;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod lexer;
mod lower;
mod model;
mod names;
mod preprocess;
#[doc(hidden)]
pub mod rust_syntax;
mod source;
mod syntax;

use std::path::Path;
use std::process;

pub use builder::Builder;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::run as run_command;
pub use error::Error;

/// Compiles one `.ci` file from a build script.
///
/// If the file has mistakes, this prints them and exits with a non-zero status, which fails the
/// build. [`Builder::compile`] returns them instead.
pub fn compile(path: impl AsRef<Path>) {
    if let Err(error) = Builder::new().file(path).compile() {
        eprintln!("{error}");
        process::exit(1);
    }
}
