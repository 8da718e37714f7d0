//! Compiles Charm++ interface (`.ci`) files into Rust for Charmeuse.
//!
//! Call [`compile`] from `build.rs`, then declare each module in the crate with
//! `charmeuse::include_ci!("name")`:
//!
//! ```no_run
//! charmeuse_ci::compile("src/hello.ci");
//! ```
//!
//! [`Builder`] takes several files, include directories, macro definitions and type mappings.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only `port` uses some parts")
)]

// The phases, in order: `source` decodes files, `preprocess` carries out their directives, `syntax`
// parses them, `check` turns the trees into a `model`, `lower` makes state machines of its SDAG,
// and `emit` prints all that. A phase runs only if those before it found no error. `compilation`
// drives them for `builder` and `cli`.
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
