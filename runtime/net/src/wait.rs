//! Sleeping until a descriptor is readable, and a descriptor for waking such a sleeper.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use crate::error::{Error, Result};

/// A Linux `eventfd`, which is readable from when it is signalled until it is cleared.
pub struct EventFd(OwnedFd);

impl EventFd {
    /// Opens one that is not signalled.
    pub fn new() -> Result<Self> {
        let made = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        made.map(Self).map_err(|cause| Error::system("open an eventfd (see `ulimit -n`)", cause))
    }

    /// Makes it readable.
    #[cold]
    pub fn signal(&self) {
        // This fails only if the counter is full, and then it is readable.
        _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    /// Makes it unreadable again.
    pub fn clear(&self) {
        // This fails only if it has not been signalled.
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits, and returns the position of the first readable or closed descriptor, or `None` after the
/// time-out or a signal.
pub fn wait_for<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Result<Option<usize>> {
    let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
    let mut polled: SmallVec<[_; 2]> = descriptors.into_iter().map(readable).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut polled, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(polled.iter().position(|fd| !fd.revents().is_empty())),
        Err(cause) => Err(Error::system("wait for events", cause)),
    }
}
