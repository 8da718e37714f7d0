//! [`MemoryFile`]: bytes that can outlive the process that has written them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

/// A file that is in memory and in no folder. Its clones share it, and it is freed when no process has it open.
#[derive(Clone, Debug)]
pub struct MemoryFile(Arc<OwnedFd>);

impl MemoryFile {
    /// Makes an empty one.
    pub fn new() -> io::Result<Self> {
        Ok(memfd_create("charmeuse-cut", MemfdFlags::CLOEXEC)?.into())
    }

    /// A path that opens the file in this process, for as long as this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Opens the file with a position of its own.
    pub(super) fn open(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(self.path())
    }
}

impl From<OwnedFd> for MemoryFile {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
