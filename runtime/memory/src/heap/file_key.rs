//! [`FileKey`]: how a process opens a file that has no name, and that another process of its host has open.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use serde::{Deserialize, Serialize};

/// Names an open file to the host's other processes, by its owner's process id and descriptor.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[derive(bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct FileKey {
    pub(super) process: u32,
    pub(super) descriptor: i32,
    /// The file's device and inode. In another namespace, or later on, the two numbers above name some other file.
    identity: [u64; 2],
}

fn identity(metadata: &Metadata) -> [u64; 2] {
    [metadata.dev(), metadata.ino()]
}

impl FileKey {
    /// The key to `file`, which works for as long as that stays open.
    pub fn of(file: &File) -> io::Result<Self> {
        let (process, descriptor) = (std::process::id(), file.as_raw_fd());
        Ok(Self { process, descriptor, identity: identity(&file.metadata()?) })
    }

    /// The id of the process that has the file open.
    pub fn process(self) -> u32 {
        self.process
    }

    /// Opens the file without blocking, for reading and perhaps for writing.
    pub fn open(self, is_writable: bool) -> io::Result<File> {
        // `O_PATH` pins whatever the descriptor names now, and has no effect on a device or a pipe.
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        let pinned = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        if identity(&pinned.metadata()?) != self.identity {
            return Err(io::Error::new(io::ErrorKind::NotFound, "its owner has closed it"));
        }
        let path = format!("/proc/self/fd/{}", pinned.as_raw_fd());
        File::options().read(true).write(is_writable).custom_flags(libc::O_NONBLOCK).open(path)
    }
}
