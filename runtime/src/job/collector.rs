//! The first process's end of `+trace` and `+stats`: it takes the records of all PEs.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Job;
use super::statistics::Statistics;
use crate::provider::{Error, Result};
use crate::scheduler::recorder::{Record, RecordingOptions};

/// A viewer opens an array that lacks its end, and so the trace of a job that was killed. Each later
/// event follows a comma.
const FIRST_EVENT: &str = concat!(
    r#"[{"name":"version","ph":"M","ts":0,"pid":1,"args":{"name":"Charmeuse "#,
    env!("CARGO_PKG_VERSION"),
    r#""}}"#
);

impl Job {
    /// What its PEs are to record, if anything.
    pub(super) fn wanted(&self) -> Option<RecordingOptions> {
        Some(RecordingOptions { timeline: self.trace.is_some(), statistics: self.shows_statistics })
            .filter(|&wanted| wanted != RecordingOptions::default())
    }
}

/// Dropping it ends the trace and prints the statistics.
pub(super) struct Collector {
    trace: Option<(File, PathBuf)>,
    /// Up to the end of the last whole piece.
    length: u64,
    statistics: Statistics,
}

fn failure(path: &Path, cause: &io::Error) -> String {
    format!("cannot write the trace {}: {cause}", path.display())
}

impl Collector {
    pub(super) fn new(job: &Job) -> Result<Self> {
        let create = |path: &PathBuf| {
            let file = File::create(path)
                .and_then(|mut file| file.write_all(FIRST_EVENT.as_bytes()).map(|()| file));
            file.map(|file| (file, path.clone())).map_err(|cause| Error::new(failure(path, &cause)))
        };
        let trace = job.trace.as_ref().map(create).transpose()?;
        Ok(Self { trace, length: FIRST_EVENT.len() as u64, statistics: Statistics::default() })
    }

    pub(super) fn take(&mut self, record: Record) {
        match record {
            Record::Events(text) => self.write(text.as_bytes()),
            Record::Statistics(pe, totals, methods) => self.statistics.add(pe, totals, methods),
        }
    }

    /// A full disk is no reason to end a job that has run for days.
    fn write(&mut self, text: &[u8]) {
        let Some((file, path)) = &mut self.trace else { return };
        if let Err(cause) = file.write_all(text) {
            _ = file.set_len(self.length);
            let warning = format!("charmeuse: warning: {}; it ends here\n", failure(path, &cause));
            _ = io::stderr().write_all(warning.as_bytes());
            self.trace = None;
        }
        self.length += text.len() as u64;
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.write(b"\n]\n");
        let statistics = self.statistics.to_string();
        // An entry that never returns may hold the lock on standard error.
        if !statistics.is_empty() {
            _ = io::stderr().write_all(statistics.as_bytes());
        }
    }
}
