//! Sleeping until a descriptor is readable.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use smallvec::SmallVec;

use super::{Error, Result};

/// The position of the first readable or closed descriptor, or `None` after the time-out or a signal.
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
