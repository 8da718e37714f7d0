//! A [resilient](super::Job::resilient) job on real processes. [`recovery`](crate::protocol::recovery) has the protocol.
//!
//! Each process that the user or a launcher starts becomes a *keeper*, and runs no entry. It starts a *compute process* from `main`,
//! which runs the PEs as the process of any other job does. A recovery kills all of those and starts new ones. So no endpoint, thread or
//! entry of the old ones has to be brought to an orderly end, and nothing that they have sent can reach the new ones.
//!
//! | file | does |
//! |---|---|
//! | `founding` | makes a process a keeper: at the job's start, or by joining it |
//! | `driver` | is a keeper's loop, which carries out what the protocol decides |
//! | `input`, `signals` | are what that loop hears of |
//! | `child`, `compute` | are a compute process, as its keeper sees it and from inside |
//! | `contact` | lets the job's owner resize it |
//! | `wire` | has what all of these send each other |

mod child;
mod compute;
mod contact;
mod driver;
mod founding;
mod input;
mod signals;
mod wire;

use charmeuse_net::launch::keepers::is_compute_process;

use super::config::OwnerRequest;
use super::signal::Signals;
use super::{Job, JobError};
use crate::chare::program::registry::AnyProgram;

/// Takes this process's part in a resilient job. It returns only in the process that is to report the job's end.
pub(super) fn run(job: Job, program: AnyProgram, signals: Option<Signals>) -> Result<u8, JobError> {
    if is_compute_process() {
        compute::run(job, program, signals);
    }
    match (job.owner_request, &job.contact) {
        (Some(OwnerRequest::Resize(processes)), Some(file)) => contact::resize(file, processes),
        (Some(OwnerRequest::Join), Some(file)) => founding::join(file, program),
        _ => founding::begin_job(&job, program, signals.map(|it| it.caught)),
    }
}
