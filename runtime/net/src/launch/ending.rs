//! Why a job is over. Processes merge their endings, so that the most telling one is reported.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::undelivered::Undelivered;

/// The longest report. Processes write their endings to each other at the same time, so all that one
/// can write must fit a socket's buffer.
const LONGEST_CAUSE: usize = 16 << 10;

/// The reason that a job ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    /// The program has asked to exit with this status.
    Exit(u8),
    /// An exit with 0 has left messages waiting for elements that were destroyed.
    Undelivered(Undelivered),
    /// The network failed, which is often just the first sign that a process has died.
    NetworkFailure(FailureReport),
    /// Any other error, a panic included.
    Failure(FailureReport),
}

impl Ending {
    /// Merges two endings. The earlier stands unless the later says more, as a failing status does than 0.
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

    /// A [`Failure`](Self::Failure) with this report.
    pub fn failure(cause: impl Display) -> Self {
        Self::Failure(FailureReport::new(cause))
    }

    /// A [`NetworkFailure`](Self::NetworkFailure) with this report.
    pub fn network_failure(cause: impl Display) -> Self {
        Self::NetworkFailure(FailureReport::new(cause))
    }

    /// The job's exit status, or the report of its failure.
    pub fn into_result(self) -> Result<u8, FailureReport> {
        match self {
            Self::Exit(code) => Ok(code),
            Self::Undelivered(all) => all.into_report().map(FailureReport).map_or(Ok(0), Err),
            Self::NetworkFailure(report) | Self::Failure(report) => Err(report),
        }
    }
}

/// The text of a failure, which has a bounded length and can be sent to another process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureReport(pub String);

impl FailureReport {
    fn new(cause: impl Display) -> Self {
        let text = cause.to_string();
        match (LONGEST_CAUSE..text.len()).find(|&end| text.is_char_boundary(end)) {
            Some(end) => Self(format!("{}... and {} more bytes", &text[..end], text.len() - end)),
            None => Self(text),
        }
    }
}
