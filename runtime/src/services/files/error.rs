//! [`FileError`]: why a file could not be written or read.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Why a file could not be written or read. It can be sent in a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("cannot {action} {path}: {cause}")]
pub struct FileError {
    action: String,
    path: String,
    cause: String,
    code: Option<i32>,
}

impl FileError {
    pub(super) fn new(action: &str, path: impl AsRef<Path>, cause: &io::Error) -> Self {
        let (path, code) = (path.as_ref().display().to_string(), cause.raw_os_error());
        Self { action: action.into(), path, cause: cause.to_string(), code }
    }

    /// What the system has said, such as [`StorageFull`](io::ErrorKind::StorageFull). It is
    /// [`InvalidData`](io::ErrorKind::InvalidData) for a file that does not hold what was asked for, and for any
    /// error of HDF5's library.
    pub fn kind(&self) -> io::ErrorKind {
        self.code
            .map_or(io::ErrorKind::InvalidData, |code| io::Error::from_raw_os_error(code).kind())
    }
}
