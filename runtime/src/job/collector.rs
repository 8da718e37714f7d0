//! [`Collector`]: writes the trace of `+trace` and adds up `+stats`, in the job's first process.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use charmeuse_net::{Error, Result};

use super::Job;
use super::statistics::StatisticsTables;
use crate::scheduler::recorder::Record;

/// The start of a trace, which is a JSON array. Every later event begins with a comma. Viewers accept an array
/// without its closing bracket, so the trace of a killed job opens too.
const FIRST_EVENT: &str = concat!(
    r#"[{"name":"version","ph":"M","ts":0,"pid":1,"args":{"name":"Charmeuse "#,
    env!("CARGO_PKG_VERSION"),
    r#""}}"#
);

/// Takes the records of all PEs. Dropping it ends the trace and prints the statistics.
pub(super) struct Collector {
    trace: Option<(File, PathBuf)>,
    /// The trace's length after the last complete write, to which a failed write cuts it back.
    length: u64,
    statistics: StatisticsTables,
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::system(format!("write the trace {}", path.display()), cause)
}

impl Collector {
    pub(super) fn new(job: &Job) -> Result<Self> {
        let create = |path: &PathBuf| {
            let file = File::create(path)
                .and_then(|mut file| file.write_all(FIRST_EVENT.as_bytes()).map(|()| file));
            file.map(|file| (file, path.clone())).map_err(|cause| failure(path, cause))
        };
        let trace = job.trace.as_ref().map(create).transpose()?;
        Ok(Self {
            trace,
            length: FIRST_EVENT.len() as u64,
            statistics: StatisticsTables::default(),
        })
    }

    pub(super) fn take(&mut self, record: Record) {
        match record {
            Record::Events(text) => self.write(&text),
            Record::Statistics(pe, totals, methods) => self.statistics.add(pe, totals, methods),
        }
    }

    /// Appends to the trace. A failure ends only the trace, since a full disk is no reason to end a long job.
    fn write(&mut self, text: &[u8]) {
        let Some((file, path)) = &mut self.trace else { return };
        if let Err(cause) = file.write_all(text) {
            _ = file.set_len(self.length);
            let warning = format!("charmeuse: warning: {}; it ends here\n", failure(path, cause));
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
        // Standard error is left alone if there is nothing to print, as an entry that never returns may hold
        // its lock.
        if !statistics.is_empty() {
            _ = io::stderr().write_all(statistics.as_bytes());
        }
    }
}
