//! `+sim`: all of a job's processes on one thread, and on the `sim` provider.
//!
//! The PEs are the real ones, with their real schedulers. Each takes a turn when a simulated clock
//! reaches its time, and how long a turn lasts and how much is done in it come from the seed.

mod keepers;
mod processes;
mod resilient;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use charmeuse_net::launch::{self, Ending};
use charmeuse_net::sim::{SimRng, Tap};
use charmeuse_net::{Error, Frame, PeId, Topology};
use parking_lot::Mutex;

use self::processes::{Setup, Simulation};
use super::collector::Collector;
use super::error::UsageError;
use super::link::ProgramLink;
use super::signal::Signals;
use super::size::JobSize;
use super::supervisor::thread_for_entries;
use super::{Job, JobError, info};
use crate::chare::program::registry::{AnyProgram, MainChare};
use crate::scheduler::recorder::{Backlog, Order, Recording};

/// The default is not the number of cores, so that a seed means the same on every machine.
const DEFAULT_PES: usize = 4;
const MOST_PES: usize = 1 << 16;

/// Simulates `job` with `seed`, and lets `tap` see and change each frame between two processes. The tap is also
/// given the frame's receiver and the name of its message's type.
///
/// # Errors
///
/// As [`Job::run`].
pub fn run_tapped<M: MainChare>(
    job: Job,
    seed: u64,
    mut tap: impl FnMut(&mut Frame, PeId, &str) + Send + 'static,
) -> Result<u8, JobError> {
    let registry = super::pe::registry(AnyProgram::of::<M>());
    let tap = move |frame: &mut Frame, to| {
        let message = registry.handlers.name_in(&frame.head).unwrap_or_default();
        tap(frame, to, message);
    };
    run(job, seed, AnyProgram::of::<M>(), Driver::Command(None), Some(Box::new(tap)))
}

/// What has started a simulation.
pub(super) enum Driver {
    /// A call of `run`, with the signals that it has caught.
    Command(Option<Signals>),
    /// A program that will make calls.
    Calls(ProgramLink),
}

pub(super) fn run(
    job: Job,
    seed: u64,
    program: AnyProgram,
    driver: Driver,
    tap: Option<Tap>,
) -> Result<u8, JobError> {
    let (signals, link) = match driver {
        Driver::Command(signals) => (signals, None),
        Driver::Calls(link) => (None, Some(link)),
    };
    if let Some(setting) = launch::copies().filter(|_| link.is_none()) {
        return Err(UsageError::LaunchedSimulation { setting }.into());
    }
    let topology = topology_of(job.size)?;
    if job.is_resilient {
        JobSize::check_resilient(topology.processes)?;
    }
    if job.shows_info {
        let (pes, processes) = (topology.pes(), topology.processes);
        let routes = format!("{pes} PEs in {processes} simulated processes, with seed {seed}\n");
        info::print(&job.providers, &routes);
    }
    // A program may have several runtimes with one seed, and each must refuse the others' proxies.
    static RUNTIMES: AtomicU32 = AtomicU32::new(0);
    let serial = if link.is_some() { RUNTIMES.fetch_add(1, Relaxed) } else { 0 };
    let simulate = move || {
        let collector = Arc::new(Mutex::new(Some(Collector::new(&job)?)));
        let recording = job.recording().map(|wanted| {
            let collector = collector.clone();
            let write = move |backlog: &Backlog| {
                while let Some(record) =
                    backlog.pop_record().or_else(|| Some(backlog.pop_events(Order::OldestFirst)?.0))
                {
                    if let Some(collector) = &mut *collector.lock() {
                        collector.take(record);
                    }
                }
            };
            let epoch = (Instant::now(), Duration::ZERO);
            Recording {
                wanted,
                epoch,
                backlog: Arc::default(),
                on_added: Arc::new(write),
                ticker: None,
            }
        });
        let setup = Setup { job, program, topology, seed, serial, recording };
        let ending = if setup.job.is_resilient {
            Ok(resilient::run(setup, signals.is_some()))
        } else {
            let mut simulation = Simulation::new(&setup, SimRng::new(seed), tap, &[])?;
            simulation.serve(link);
            let _listener = signals.map(|signals| simulation.listen_to(signals));
            let ending = std::iter::repeat_with(|| simulation.take_turn()).flatten().next();
            simulation.end(ending.expect("the turns never run out"))
        };
        // The collector is dropped by hand, since a leaked PE may keep its `Arc` for ever.
        drop(collector.lock().take());
        ending
    };
    let thread = thread_for_entries("simulation".into()).spawn(simulate);
    let ending = thread.map_err(|cause| Error::system("start a thread", cause))?.join();
    Ok(ending
        .unwrap_or_else(|_| Ok(Ending::failure("a PE panicked as it stopped")))?
        .into_result()?)
}

fn topology_of(mut size: JobSize) -> Result<Topology, UsageError> {
    if size.processes.is_none() && size.per_process.is_none() {
        size.processes = size.pes.or(Some(DEFAULT_PES));
    }
    size.resolve(DEFAULT_PES as u32, MOST_PES)
}
