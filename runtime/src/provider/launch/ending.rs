//! Why a job is over.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Processes write their endings to each other at the same time, so all that one can write must
/// fit a socket's buffer.
const LONGEST_CAUSE: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ending {
    Exit(u8),
    /// An exit with 0 has left a message waiting for an element that was destroyed.
    Undelivered(Cause),
    /// An exit with 0 has cut an insertion short, which such a message may have been waiting for.
    ExitWhileInserting,
    /// The network failed, which is often just the first sign that a process has died.
    Broken(Cause),
    Failure(Cause),
}

impl Ending {
    /// The first ending stands, unless a later one says more. A failing status says more than 0.
    pub(crate) fn replaces(&self, earlier: &Self) -> bool {
        let weight = |ending: &Self| match ending {
            Self::Exit(0) => 0,
            Self::Undelivered(_) => 1,
            Self::ExitWhileInserting => 2,
            Self::Exit(1..) => 3,
            Self::Broken(_) => 4,
            Self::Failure(_) => 5,
        };
        weight(self) > weight(earlier)
    }

    /// Whether the program has asked for this ending, so that every process can stop in good order.
    pub(crate) fn is_exit(&self) -> bool {
        !matches!(self, Self::Broken(_) | Self::Failure(_))
    }

    pub(crate) fn undelivered(cause: impl Display) -> Self {
        Self::Undelivered(Cause::new(cause))
    }

    pub(crate) fn failure(cause: impl Display) -> Self {
        Self::Failure(Cause::new(cause))
    }

    pub(crate) fn broken(cause: impl Display) -> Self {
        Self::Broken(Cause::new(cause))
    }

    pub(crate) fn into_result(self) -> Result<u8, String> {
        match self {
            Self::Exit(code) => Ok(code),
            Self::ExitWhileInserting => Ok(0),
            Self::Undelivered(cause) | Self::Broken(cause) | Self::Failure(cause) => Err(cause.0),
        }
    }
}

/// A report of bounded length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cause(String);

impl Cause {
    fn new(cause: impl Display) -> Self {
        let text = cause.to_string();
        match (LONGEST_CAUSE..text.len()).find(|&end| text.is_char_boundary(end)) {
            Some(end) => Self(format!("{}... and {} more bytes", &text[..end], text.len() - end)),
            None => Self(text),
        }
    }
}
