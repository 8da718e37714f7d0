//! [`Doorbell`]: the descriptor that a PE sleeps on, and that the host's other processes can signal.
//!
//! It is a pipe, since another process can open that through `/proc` and cannot an `eventfd`. Everyone opens it for
//! reading too, so a write never raises `SIGPIPE`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use charmeuse_memory::FileKey;

/// One process's descriptor of a doorbell.
pub(super) struct Doorbell(File);

impl Doorbell {
    /// A new doorbell, and the key by which others open it.
    pub(super) fn new() -> io::Result<(Self, FileKey)> {
        let reader = File::from(OwnedFd::from(io::pipe()?.0));
        let doorbell = Self::open(FileKey::of(&reader)?)?;
        FileKey::of(&doorbell.0).map(|key| (doorbell, key))
    }

    pub(super) fn open(key: FileKey) -> io::Result<Self> {
        key.open(true).map(Self)
    }

    /// Makes it readable.
    pub(super) fn ring(&self) {
        // This fails only if the pipe is full, and then it is readable.
        _ = (&self.0).write(&[0]);
    }

    /// Makes it unreadable again. A PE is rung about once for each sleep, and a ring that is left costs one poll.
    pub(super) fn clear(&self) {
        // This fails only if it has not been rung.
        _ = (&self.0).read(&mut [0; 256]);
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
