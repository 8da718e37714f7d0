//! What the runtime needs of a launcher, whichever protocol that speaks.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};

use crate::error::Result;
use crate::topology::ProcessId;

/// The longest wait for the launcher to read standard error.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The cause of a call to the launcher that has timed out.
pub(super) fn no_answer() -> io::Error {
    let advice = "no answer came in time (see `+timeout`); every process must reach `run`";
    io::Error::new(io::ErrorKind::TimedOut, advice)
}

/// A few strings that a job's processes publish to each other before they are connected.
pub(super) trait Exchange {
    /// Publishes a value of at most 800 letters, digits and punctuation other than `=` and `;`.
    fn put(&mut self, key: &str, value: &str) -> Result<()>;
    /// Waits for all processes, after which each can get what the others have put since the last fence.
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, from: ProcessId, key: &str) -> Result<String>;

    /// A descriptor that becomes readable if whatever keeps the strings is gone.
    fn death_signal(&self) -> Option<BorrowedFd<'_>>;
}

/// Waits until the launcher has read standard error, since it drops the rest when it ends a job.
pub(super) fn await_stderr_drained() {
    let (errors, start) = (std::io::stderr(), Instant::now());
    let is_pipe = fstat(&errors).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
    let is_unread = || rustix::io::ioctl_fionread(&errors).is_ok_and(|bytes| bytes > 0);
    while is_pipe && is_unread() && start.elapsed() < DRAIN_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A program such as `mpirun` or `srun` that has started this process, and keeps the strings for the job.
pub(super) trait Launcher: Exchange {
    /// Says that this process is about to end as it should.
    fn finalize(&mut self);
    /// Asks for all processes to be ended.
    fn abort(&mut self);

    /// Has all processes ended when this one exits, by which time it has made its report.
    ///
    /// A launcher ends the job when its connection closes unfinalised, so the connection stays open until then.
    fn abort_at_exit(self: Box<Self>) {
        std::mem::forget(self);
    }
}
