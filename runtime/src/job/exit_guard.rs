//! Fails a job of several processes when code in process 0 calls `std::process::exit`.
//!
//! Such a call in any other process fails the job, because process 0 notices it. The status of
//! process 0 is the job's own, so there the call has to be intercepted:
//!
//! ```text
//! the thread in `exit`                the thread in `run`
//!   ends the job with a failure  -->    stops the other processes
//!   prints the report            <--    hands over the job's result, and never returns
//!   lets the process exit
//! ```

use std::sync::{Arc, mpsc};
use std::time::Duration;

use charmeuse_net::launch::{Ending, exit_hook};

use super::error::{JobError, report};
use crate::scheduler::Process;

/// The longest wait for the thread in `run`, which may be the very thread that has called `exit`.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Intercepts `exit` until it is released, and hands the job's failure to a thread that has called it.
pub(super) struct ExitGuard(mpsc::Sender<Option<JobError>>);

impl ExitGuard {
    pub(super) fn new(process: Arc<Process>) -> Self {
        let (result, awaited) = mpsc::channel();
        exit_hook::install(move || {
            let cause = format!(
                "{} ended before the job did, by a call of `exit`; end a job with `cx.exit`",
                process.id
            );
            process.end(Ending::failure(&cause));
            let failure = awaited.recv_timeout(TIMEOUT).unwrap_or(Some(JobError::Failed(cause)));
            // This thread prints the report, because it may be holding the lock on standard error.
            failure.map_or(0, |failure| report(&failure))
        });
        Self(result)
    }

    /// Ends the interception. If a thread is in `exit` already, this never returns.
    pub(super) fn release(self, result: &Result<u8, JobError>) {
        if !exit_hook::remove() {
            _ = self.0.send(result.clone().err());
            loop {
                std::thread::park();
            }
        }
    }
}
