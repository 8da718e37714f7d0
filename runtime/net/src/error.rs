//! The one error type of providers and launchers.

use std::fmt::Display;
use std::io;

/// A failure of a provider or of the launch. The job cannot go on after one.
///
/// Its text includes that of its [source](std::error::Error::source), so it can be printed alone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A system call has failed.
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    /// A provider has failed a check of the conformance suite.
    #[error("`{provider}` fails {check}: {source}")]
    Conformance { provider: &'static str, check: String, source: Box<Self> },
    /// Any other failure, as [`Error::new`] makes it.
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// An error that shows as `cause`.
    pub fn new(cause: impl Display) -> Self {
        Self::Other(cause.to_string())
    }

    /// The failure of a system call, which shows as "cannot `action`: `source`".
    pub fn system(action: &str, source: impl Into<io::Error>) -> Self {
        Self::System { action: action.into(), source: source.into() }
    }
}

/// The outcome of a provider's operation.
pub type Result<T> = std::result::Result<T, Error>;
