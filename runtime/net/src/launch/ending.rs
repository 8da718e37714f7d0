//! Why a job is over.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::Undelivered;

/// Processes write their endings to each other at the same time, so all that one can write must
/// fit a socket's buffer.
const LONGEST_CAUSE: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Exit(u8),
    /// An exit with 0 has left messages waiting for elements that were destroyed.
    Undelivered(Undelivered),
    /// The network failed, which is often just the first sign that a process has died.
    NetworkFailure(Cause),
    Failure(Cause),
}

impl Ending {
    /// The first ending stands, unless a later one says more. A failing status says more than 0.
    #[must_use]
    pub fn followed_by(self, later: Self) -> Self {
        let weight = |ending: &Self| match ending {
            Self::Exit(0) => 0,
            Self::Undelivered(_) => 1,
            Self::Exit(1..) => 2,
            Self::NetworkFailure(_) => 3,
            Self::Failure(_) => 4,
        };
        match (self, later) {
            (Self::Undelivered(mut all), Self::Undelivered(more)) => {
                all.merge(more);
                Self::Undelivered(all)
            }
            (earlier, later) if weight(&later) > weight(&earlier) => later,
            (earlier, _) => earlier,
        }
    }

    /// Whether the program has asked for this ending, so that every process can stop in good order.
    pub fn is_exit(&self) -> bool {
        !matches!(self, Self::NetworkFailure(_) | Self::Failure(_))
    }

    pub fn failure(cause: impl Display) -> Self {
        Self::Failure(Cause::new(cause))
    }

    pub fn network_failure(cause: impl Display) -> Self {
        Self::NetworkFailure(Cause::new(cause))
    }

    pub fn into_result(self) -> Result<u8, String> {
        match self {
            Self::Exit(code) => Ok(code),
            Self::Undelivered(all) => all.into_report().map_or(Ok(0), Err),
            Self::NetworkFailure(Cause(text)) | Self::Failure(Cause(text)) => Err(text),
        }
    }
}

/// A report of bounded length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause(String);

impl Cause {
    fn new(cause: impl Display) -> Self {
        let text = cause.to_string();
        match (LONGEST_CAUSE..text.len()).find(|&end| text.is_char_boundary(end)) {
            Some(end) => Self(format!("{}... and {} more bytes", &text[..end], text.len() - end)),
            None => Self(text),
        }
    }
}
