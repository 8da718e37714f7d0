//! [`Failures`]: all that keeps a checkpoint from being written.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// One report for each subject, such as a type of chare, in the order that they were found. The reports are
/// text, since they cross processes on their way to being printed.
#[derive(Clone, Debug, Default, thiserror::Error, Serialize, Deserialize)]
pub(super) struct Failures(Vec<(String, String)>);

impl Failures {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, subject: &str) -> bool {
        self.0.iter().any(|(it, _)| it == subject)
    }

    /// Adds a report, unless its subject has one.
    pub(super) fn add(&mut self, subject: &str, report: String) {
        if !self.has(subject) {
            self.0.push((subject.into(), report));
        }
    }

    /// Returns the value of `result`, or adds its error as the report for `subject`.
    pub(super) fn note<T>(&mut self, subject: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.add(subject, error.to_string())).ok()
    }

    pub(super) fn extend(&mut self, more: Self) {
        more.0.into_iter().for_each(|(subject, report)| self.add(&subject, report));
    }
}

/// Shows a line for each report.
impl Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(_, report)| &**report)).join(";\n  "))
    }
}
