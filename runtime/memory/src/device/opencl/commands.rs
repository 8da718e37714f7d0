//! The commands on one OpenCL queue that have not been seen to end.
//!
//! OpenCL records a failure only in the command's own event: `clFinish` and later commands may well
//! succeed. So the event of each command is kept until it has ended, and a failure is remembered for as
//! long as the queue lives.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use opencl3::event;
use opencl3::types::cl_int;

use crate::device::driver::{BackendError, BackendResult, RawEvent};

/// How long a command is polled for when the driver can no longer wait for it.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Whether a command can use the host's memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Command {
    Copy,
    /// A kernel of the program's, a marker or a barrier.
    Other,
}

/// The execution status of an event: negative after a failure, 0 after success, and else positive.
fn status_of(event: RawEvent) -> BackendResult<cl_int> {
    Ok(event::get_event_info(event.0, event::CL_EVENT_COMMAND_EXECUTION_STATUS)?.to_int())
}

fn failure(status: cl_int) -> BackendError {
    BackendError::Other(format!("a command ended with status {status}"))
}

/// Whether the command of a live event has succeeded.
pub(super) fn is_complete(event: RawEvent) -> BackendResult<bool> {
    match status_of(event)? {
        status @ ..0 => Err(failure(status)),
        status => Ok(status == event::CL_COMPLETE),
    }
}

/// The unfinished commands of one queue, and its first failure.
#[derive(Default)]
pub(super) struct Commands {
    /// The commands' events, oldest first. The list owns a reference to each.
    pending: VecDeque<(RawEvent, Command)>,
    /// The status of the first command that failed.
    failure: Option<cl_int>,
}

impl Commands {
    /// Adds a command.
    ///
    /// # Safety
    ///
    /// The event must be alive, and the caller gives up one reference to it.
    pub(super) unsafe fn push(&mut self, event: RawEvent, command: Command) {
        self.pending.push_back((event, command));
    }

    /// Forgets the oldest commands as far as they have ended, and notes their failures.
    pub(super) fn poll(&mut self) -> BackendResult<()> {
        while let Some(&(oldest, _)) = self.pending.front() {
            match status_of(oldest)? {
                1.. => break,
                // SAFETY: the list owns this reference, and drops the event right after.
                0 => _ = unsafe { event::release_event(oldest.0) },
                // A failed event is leaked, since PoCL 3.1 can crash if one is released.
                status => _ = self.failure.get_or_insert(status),
            }
            self.pending.pop_front();
        }
        Ok(())
    }

    /// Polls, and fails if any command of the queue has ever failed.
    pub(super) fn check(&mut self) -> BackendResult<()> {
        self.poll()?;
        self.failure.map_or(Ok(()), |status| Err(failure(status)))
    }

    /// Blocks until each command has ended, for a queue on which `clFinish` has failed. The caller is
    /// about to free or reuse the host memory of its copies, some of which it has only borrowed. So if
    /// the driver cannot say that a copy has ended, the process has to.
    pub(super) fn wait_for_each(&self) {
        for &(event, command) in &self.pending {
            _ = event::wait_for_events(&[event.0]);
            let start = Instant::now();
            while command == Command::Copy && !matches!(status_of(event), Ok(..=0)) {
                if start.elapsed() > TIMEOUT {
                    eprintln!(
                        "charmeuse: error: OpenCL can neither finish nor fail a copy that is using host memory"
                    );
                    std::process::abort();
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        _ = self.poll();
        for (event, _) in self.pending.drain(..) {
            // SAFETY: the list owns this reference, and drops the event right after.
            _ = unsafe { event::release_event(event.0) };
        }
    }
}
