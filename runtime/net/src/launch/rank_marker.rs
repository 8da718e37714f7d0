//! Shows the descendants of a launcher's process that its rank is taken.
//!
//! A program that an entry starts inherits the launcher's variables, and would join the job as the same
//! rank a second time. The runtime cannot remove those variables, because changing the environment is
//! unsound in a program with threads. Instead, a process that joins a job opens an empty file in memory
//! whose name is a hash of the variables. A descendant inherits that descriptor, or, if a program
//! between them has closed it, finds it in an ancestor.
//!
//! A launcher that an entry starts sets the variables anew, so its processes have another hash.

use std::fs;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};

use super::host::shared_hash;
use crate::error::{Error, Result};

/// The variables that together say which process of which job this is.
const IDENTITY: [&str; 7] = [
    "PMI_FD",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

fn name() -> String {
    let hash = shared_hash(IDENTITY.map(std::env::var_os));
    format!("charmeuse-rank-{hash:016x}")
}

/// Marks the rank in the environment as taken, for as long as this process lives.
pub(super) fn create() -> Result<()> {
    let marker = memfd_create(name(), MemfdFlags::empty());
    marker.map(std::mem::forget).map_err(|cause| Error::system("make a file in memory", cause))
}

/// Whether this process or an ancestor has taken the rank in the environment.
pub(super) fn exists() -> bool {
    if IDENTITY.map(std::env::var_os).iter().all(Option::is_none) {
        return false;
    }
    let marker = PathBuf::from(format!("/memfd:{} (deleted)", name()));
    let has_marker = |process: String| {
        let descriptors = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten();
        descriptors.flatten().flat_map(|entry| fs::read_link(entry.path())).any(|it| it == marker)
    };
    std::iter::successors(Some("self".to_owned()), |process| parent_of(process)).any(has_marker)
}

fn parent_of(process: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
}
