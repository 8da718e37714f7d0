//! The processes of a job that the program has [started](Job::start): this one, and workers that never reach `main`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use charmeuse_net::launch::{ProcessTree, SpawnArgs, WorkerMain};
use serde::{Deserialize, Serialize};

use super::config::Job;
use super::cores;
use super::error::{JobError, UsageError};
use super::processes::{finish, result_of, work};
use super::routing::Requested;
use super::size::{JobSize, MOST_PES_ON_HOST};

use crate::chare::program::registry::{AnyProgram, Program};
use crate::services::balance::{BalancerSettings, Needs};

/// The settings of a [`Job`] that a process other than the first acts on.
#[derive(Clone, Serialize, Deserialize)]
struct WorkerSettings {
    size: JobSize,
    message_timeout: Option<Duration>,
    provider: Option<String>,
    endpoints: Option<NonZeroU32>,
    balancer_needs: Needs,
    backend: Option<String>,
    is_pinned: bool,
    shows_info: bool,
    is_traced: bool,
    shows_statistics: bool,
}

impl WorkerSettings {
    fn of(job: &Job) -> Self {
        let Job {
            size, message_timeout, endpoints, is_pinned, shows_info, shows_statistics, ..
        } = *job;
        Self {
            size,
            message_timeout,
            provider: job.provider.clone(),
            endpoints,
            balancer_needs: job.balancing.needs,
            backend: job.backend.map(|it| it.to_string()),
            is_pinned,
            shows_info,
            is_traced: job.trace.is_some(),
            shows_statistics,
        }
    }

    fn into_job(self) -> Job {
        let Self {
            size,
            message_timeout,
            provider,
            endpoints,
            is_pinned,
            shows_info,
            shows_statistics,
            ..
        } = self;
        Job {
            size,
            message_timeout,
            provider,
            endpoints,
            balancing: BalancerSettings { needs: self.balancer_needs, ..Default::default() },
            backend: self.backend.and_then(|name| name.parse().ok()),
            is_pinned,
            shows_info,
            // Only the first process opens the file.
            trace: self.is_traced.then(PathBuf::new),
            shows_statistics,
            ..Job::new()
        }
    }
}

/// Starts the job's other processes, if it has any.
pub(super) fn spawn(job: &Job, main: WorkerMain) -> Result<ProcessTree, JobError> {
    let (requested, mut peers) = (Requested::of(job)?, ProcessTree::default());
    let processes = job.size.resolve(cores::available(), MOST_PES_ON_HOST)?.processes;
    if processes == 1 {
        return Ok(peers);
    }
    if requested.is_some_and(Requested::has_own_provider) {
        return Err(UsageError::OwnProviderInWorkers.into());
    }
    requested.map_or(Ok(()), |it| it.check(&job.providers))?;
    match peers.spawn_workers(processes, main, WorkerSettings::of(job)) {
        Ok(()) => Ok(peers),
        Err(error) => Err(finish(peers, Err(error.into())).expect_err("it was given an error")),
    }
}

/// The [`WorkerMain`] of a program.
pub(super) fn main<P: Program>(args: SpawnArgs) {
    serve(args, AnyProgram::of::<P>());
}

/// A worker prints no failure. The first process returns that to the program, or has ended with the program.
fn serve(args: SpawnArgs, program: AnyProgram) {
    let mut peers = ProcessTree::default();
    let job = peers.join_as_worker(args).map(WorkerSettings::into_job);
    let ending = job.and_then(|job| work(&job, program, &mut peers, None, |_, _| ()));
    _ = result_of(ending, &mut peers);
    _ = peers.finish(None);
}
