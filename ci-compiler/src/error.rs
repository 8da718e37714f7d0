//! The public error type.

use std::path::PathBuf;
use std::{fmt, io};

/// Why compilation failed.
///
/// `Display` and `Debug` both print the report for the user, so that it stays readable when a
/// build script calls `unwrap` or returns it from `main`.
#[derive(thiserror::Error)]
pub struct Error(Cause);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Diagnostics(report) => f.write_str(report),
            cause => write!(f, "error: {cause}"),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl Error {
    pub(crate) fn new(cause: Cause) -> Self {
        Self(cause)
    }
}

/// The failures that [`Error`] wraps. The enum is private, so that variants can be added.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("{0}")]
    Diagnostics(String),
    #[error("cannot read `{}`: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    #[error("cannot write `{}`: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[cfg(feature = "cli")]
    #[error("cannot write to standard output: {0}")]
    Stdout(io::Error),
    #[cfg(feature = "cli")]
    #[error("`{}` already exists, so nothing was written", .0.display())]
    Exists(PathBuf),
    #[cfg(feature = "cli")]
    #[error("`{}` is not the root of a checkout of Charmeuse: {}", .0.display(), .1)]
    Checkout(PathBuf, io::Error),
    #[error("`{ci_name}` is mapped to `{rust_type}`, which is not a Rust type")]
    Mapping { ci_name: String, rust_type: String },
    #[error("`{0}` is not what a `where` clause holds, such as `T: Copy`")]
    Bounds(String),
    #[error("bounds are given for `{0}`, which is not a template chare or message")]
    NoTemplate(String),
    #[error("cannot start the compiler's thread: {0}")]
    Thread(io::Error),
    #[error("no `.ci` file to compile; call `Builder::file`")]
    NoFiles,
    #[error("OUT_DIR is not set; outside a build script, call `Builder::out_dir`")]
    NoOutDir,
}
