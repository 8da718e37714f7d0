//! Why a [cut](super::cut) is taken.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Checkpointed;
use crate::chare::waiting::callback::Callback;
use crate::protocol::recovery::MOST_PROCESSES;

/// Why a cut is taken. Any PE sends this to the main PE.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Reason {
    /// The job's folder is due to be written.
    Period,
    /// A signal has come, and the job is to stop.
    Stop,
    Program(Request),
    /// A resilient job's keepers are due to get a new cut.
    Copy,
    /// The keepers are to restart the job at another size. The program gives one, and otherwise they know it.
    Resize(Option<u32>),
}

impl Reason {
    /// Whether nobody waits for the cut.
    pub(super) fn is_periodic(&self) -> bool {
        matches!(self, Self::Period | Self::Copy)
    }

    /// Whether the job's processes end after the cut. They then do nothing more, as they would do it again after the restart.
    pub(super) fn is_last(&self) -> bool {
        matches!(self, Self::Stop | Self::Resize(_))
    }

    pub(super) fn request(&self) -> Option<&Request> {
        if let Self::Program(request) = self { Some(request) } else { None }
    }
}

/// The arguments of [`Cx::checkpoint_now`](crate::Cx::checkpoint_now). A checkpoint stores those that wait for their turn.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Request {
    folder: Vec<u8>,
    pub(super) callback: Callback<Checkpointed>,
}

impl Request {
    pub(super) fn new(folder: &Path, callback: Callback<Checkpointed>) -> Self {
        Self { folder: folder.as_os_str().as_bytes().into(), callback }
    }

    pub(super) fn folder(&self) -> PathBuf {
        OsStr::from_bytes(&self.folder).into()
    }
}

/// Why a job cannot be [resized](crate::Cx::resize).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResizeError {
    /// The job was started without [`+resilient`](crate::Job::resilient).
    #[error("only a job with `+resilient` can be resized")]
    NotResilient,
    /// No job can have this many processes.
    #[error("a resilient job has 1 to {MOST_PROCESSES} processes, not {0}")]
    OutOfRange(usize),
}

impl ResizeError {
    /// A number of processes, if a resilient job can have it.
    pub(crate) fn check(processes: usize) -> Result<u32, Self> {
        let count = u32::try_from(processes).ok().filter(|it| (1..=MOST_PROCESSES).contains(it));
        count.ok_or(Self::OutOfRange(processes))
    }
}
