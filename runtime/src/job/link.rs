//! [`ProgramLink`]: how a job that stays up answers the program that calls it.

use std::any::Any;
use std::sync::{Arc, mpsc};

use super::error::JobError;
use crate::scheduler::Process;

/// What a job tells the thread that has its [`Runtime`](super::Runtime).
pub(super) enum JobEvent {
    /// The first PE of this process takes calls from now on.
    Started(Arc<Process>),
    /// A call has returned this value.
    Returned(Box<dyn Any + Send>),
    /// The job is over, and its threads have stopped or been given up.
    Ended(Result<u8, JobError>),
}

/// How the first PE of a process talks to the thread that has the [`Runtime`](super::Runtime).
pub(super) struct ProgramLink {
    pub(super) events: mpsc::Sender<JobEvent>,
    /// After each event a simulation stands still until a message comes here. So the run does not depend on when the
    /// program makes its next call.
    pub(super) resumed: mpsc::Receiver<()>,
    /// Whether the program of every process makes each call.
    pub(super) is_collective: bool,
}
