//! The one error type of providers and launchers.

use std::fmt::Display;
use std::io;
use std::process::ExitStatus;

use crate::topology::PeId;

/// A failure of a provider or of the launch. The job cannot go on after one.
///
/// An error's text includes that of its [source](std::error::Error::source), so it can be printed alone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A system call has failed.
    #[error("cannot {action}: {source}")]
    System { action: String, source: io::Error },
    /// A library that is loaded at run time is missing or too old.
    #[error("{problem}: {source}\n{advice}")]
    Library {
        problem: Box<str>,
        source: Box<dyn std::error::Error + Send + Sync>,
        advice: &'static str,
    },
    /// A call to UCX has returned a failing status.
    #[error("UCX cannot {action}: {status}")]
    Ucx { action: String, status: String },
    /// The job's processes could not be started, or could not find each other.
    #[error("{0}")]
    Launch(String),
    /// Another process of the job has died. Only the process that started it knows its status.
    #[error("process {process} ended before the job did{}", status.map_or(String::new(), |it| format!(" ({it})")))]
    ProcessLost { process: u32, status: Option<ExitStatus> },
    /// The launcher, such as `mpirun`, has died.
    #[error("the launcher ended before the job did")]
    LauncherLost,
    /// Another process has sent something that the protocol does not allow at that point.
    #[error("{0}")]
    Protocol(String),
    /// The job has no such PE, or the endpoint is closing.
    #[error("there is no {0} to reach")]
    Unreachable(PeId),
    /// An offer was fetched into a buffer of another length.
    #[error("{offered} bytes came where {announced} were announced")]
    LengthMismatch { offered: usize, announced: usize },
    /// No provider has the name that was asked for.
    #[error("there is no provider `{name}`; there are {}", known.join(", "))]
    UnknownProvider { name: String, known: Vec<&'static str> },
    /// A provider lacks a table that was asked for. `others` are the providers that have it.
    #[error("the provider `{provider}` has no table for {table}; {}", match others.join(", ") {
        names if names.is_empty() => "nor has any other".into(),
        names => format!("these have: {names}"),
    })]
    MissingTable { provider: &'static str, table: Box<str>, others: Box<[&'static str]> },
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
