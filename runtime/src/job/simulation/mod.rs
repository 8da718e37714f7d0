//! `+sim`: all of a job's processes on one thread, and on the `sim` provider.
//!
//! The PEs are the real ones, with their real schedulers. Each takes a turn when a simulated clock
//! reaches its time, and how long a turn lasts and how much is done in it come from the seed.

mod schedule;

use std::fmt::Write;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::job::signal::Signals;
use charmeuse_net::launch::{self, Ending};
use charmeuse_net::sim::{self, SimNetwork, SimRng, SimTime, Tap};
use charmeuse_net::threads::EventFd;
use charmeuse_net::{
    CodeSigner, Error, Frame, HostShare, KeySigner, NetworkTables, PeId, ProcessId, Providers,
    Topology, Transport, close_here, random,
};
use parking_lot::Mutex;
use schedule::{Reason, TurnSchedule};

use super::collector::Collector;
use super::error::UsageError;
use super::link::ProgramLink;
use super::monitor::{OpenCollectives, StallReport};
use super::parts::ProcessShared;
use super::pe::Pe;
use super::services::SharedServices;
use super::size::JobSize;
use super::supervisor::thread_for_entries;
use super::{Job, JobError, info, signal};
use crate::chare::program::registry::{AnyProgram, MainChare};
use crate::scheduler::recorder::Recording;
use crate::scheduler::{Process, SimulatedClock, SimulatedTurn, Threading};
use crate::world::Hardware;

/// The default is not the number of cores, so that a seed means the same on every machine.
const DEFAULT_PES: usize = 4;
const MOST_PES: usize = 1 << 16;
/// A turn runs from 1 to 2 to the power of this many tasks of each kind.
const LONGEST_TURN: u32 = 4;
const LOSSES_SHOWN: usize = 20;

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
            let hand_over = move |record| _ = collector.lock().as_mut().map(|it| it.take(record));
            Recording {
                wanted,
                epoch: (Instant::now(), Duration::ZERO),
                hand_over: Arc::new(hand_over),
                pending: Default::default(),
            }
        });
        let simulation = Simulation::new(&job, topology, (seed, serial), program, tap, recording)?;
        let (first, shared) = (simulation.processes[0].clone(), simulation.pes[0].0.shared());
        *shared.link.lock() = link;
        let _listener =
            signals.map(|signals| signal::SignalListener::start(signals, first, shared));
        let ending = simulation.run_to_end(&job);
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

/// All processes and PEs of a simulated job, with their clock and network.
struct Simulation {
    processes: Vec<Arc<Process>>,
    /// The PEs, each with the usual length of its turns.
    pes: Vec<(Pe, SimTime)>,
    schedule: TurnSchedule,
    clock: Arc<SimulatedClock>,
    network: Arc<Mutex<SimNetwork>>,
    /// The PEs that their mailboxes have woken.
    woken: mpsc::Receiver<PeId>,
    rng: SimRng,
    /// Whether to wait for a timer as long as a real job would, which lets other threads and signals come
    /// first.
    waits_in_real_time: bool,
}

impl Simulation {
    fn new(
        job: &Job,
        topology: Topology,
        (seed, serial): (u64, u32),
        program: AnyProgram,
        tap: Option<Tap>,
        recording: Option<Recording>,
    ) -> charmeuse_net::Result<Self> {
        let (mut rng, waits_in_real_time) = (SimRng::new(seed), tap.is_none());
        let mut network = SimNetwork::new(topology.pes(), rng.fork());
        (network.loss, network.tap, network.with_new_events) = (job.loss, tap, Some(Vec::new()));
        let network = Arc::new(Mutex::new(network));
        let providers = Providers::built_in();
        let tables = NetworkTables::of(providers.get(sim::NAME)?, &providers)?;

        let (clock, (wake_queue, woken)) = (SimulatedClock::new(), mpsc::channel());
        let threading = Threading::Simulated(clock.clone(), wake_queue);
        let (number, registry) =
            (rng.below(u32::MAX) ^ serial, Arc::new(super::pe::registry(program)));
        // A tap knows the seed, and must not be able to name a function.
        let code_signer = CodeSigner(random()?);
        let hardware = Arc::new(Hardware::simulated(topology.processes));
        let (mut processes, mut pes, no_supervisor) =
            (Vec::new(), Vec::new(), Arc::new(EventFd::new()?));
        for id in (0..topology.processes).map(ProcessId) {
            let gpus = HostShare { position: id.0, count: topology.processes };
            let process =
                Process::new(id, topology, gpus, &threading, &no_supervisor, recording.clone())?;
            let shared =
                ProcessShared::new(job, number, registry.clone(), sim::DESCRIPTION, topology);
            let services = Arc::new(SharedServices::new(
                job,
                hardware.clone(),
                KeySigner(seed.into()),
                code_signer,
            ));
            for pe in process.pes().map(PeId) {
                let transport = Some(Transport::on_network(sim::endpoint(&network, pe), tables));
                let pe = Pe::new(pe, process.clone(), shared.clone(), services.clone(), transport);
                pes.push((pe, rng.typical_delay()));
            }
            processes.push(process);
        }
        let schedule = TurnSchedule::new(topology.pes());
        Ok(Self { processes, pes, schedule, clock, network, woken, rng, waits_in_real_time })
    }

    fn run_to_end(mut self, job: &Job) -> charmeuse_net::Result<Ending> {
        let early = self.pes.iter().find_map(|(pe, _)| {
            pe.begin(&job.args);
            pe.process().ending()
        });
        let ending = early.unwrap_or_else(|| self.work());
        self.processes.iter().for_each(|process| process.end(ending.clone()));
        close_here(self.pes.into_iter().flat_map(|(pe, _)| pe.end()).collect())?;
        let combine = |ending: Ending, process: &Arc<Process>| {
            process.end(ending);
            process.ending().expect("it has just ended")
        };
        // The endings are combined twice over, so that each process also learns what the later ones have added.
        Ok(self.processes.iter().chain(&self.processes).fold(ending, combine))
    }

    fn work(&mut self) -> Ending {
        let mut now = SimTime(0);
        for process in &self.processes {
            self.schedule.wake(process.first_pe(), now, Reason::Work);
        }
        // PE 0 has started its own process already, so all PEs of that can run.
        self.processes[0].pes().for_each(|pe| self.schedule.wake(PeId(pe), now, Reason::Work));
        loop {
            self.collect_wakeups(now, Duration::ZERO);
            if !self.schedule.has_work() {
                let timer_time = self.schedule.first().map(|(time, _)| time);
                let Some(timer_time) = timer_time.filter(|_| self.network.lock().lost.is_empty())
                else {
                    return self.stall_report();
                };
                // Another thread, or a signal, may wake a PE before the timer does.
                let wait =
                    if self.waits_in_real_time { timer_time.0.saturating_sub(now.0) } else { 0 };
                self.collect_wakeups(now, Duration::from_nanos(wait));
            }
            let (time, pe) = self.schedule.take_first().expect("there is work or a timer");
            now = now.max(time);
            self.run_turn(pe, now);
            let process = self.pes[pe.0 as usize].0.process();
            if let Some(ending) = process.has_ended().then(|| process.ending()).flatten() {
                return ending;
            }
        }
    }

    /// Gives a turn to each PE that has been woken, or that the network has something new for.
    fn collect_wakeups(&mut self, now: SimTime, timeout: Duration) {
        let awaited = if timeout.is_zero() { None } else { self.woken.recv_timeout(timeout).ok() };
        for pe in awaited.into_iter().chain(self.woken.try_iter()) {
            self.schedule.wake(pe, now, Reason::Work);
        }
        let mut network = self.network.lock();
        for pe in network.with_new_events.replace(Vec::new()).into_iter().flatten() {
            network.next_event(pe).inspect(|&time| self.schedule.wake(pe, time, Reason::Work));
        }
    }

    fn run_turn(&mut self, pe: PeId, now: SimTime) {
        self.clock.set(now);
        self.network.lock().now = now;
        let (running, usual_turn) = &self.pes[pe.0 as usize];
        let had_started = running.process().has_started();
        let Some(step) = running.step(1 << self.rng.below(LONGEST_TURN + 1)) else { return };
        self.schedule.occupy(pe, now + self.rng.delay(*usual_turn));
        match step {
            SimulatedTurn::Again => self.schedule.wake(pe, now, Reason::Work),
            SimulatedTurn::Sleep(timer_time) => {
                let event = self.network.lock().next_event(pe);
                event.inspect(|&time| self.schedule.wake(pe, time, Reason::Work));
                timer_time
                    .inspect(|&at| self.schedule.wake(pe, self.clock.time_of(at), Reason::Timer));
            }
        }
        if !had_started && running.process().has_started() {
            running.process().pes().for_each(|pe| self.schedule.wake(PeId(pe), now, Reason::Work));
        }
    }

    /// The ending of a job that cannot go on. The PEs cannot report that themselves, since the network may have
    /// lost their own detection round.
    fn stall_report(&self) -> Ending {
        let (mut open, mut report) = (OpenCollectives::default(), StallReport::default());
        self.pes.iter().for_each(|(pe, _)| open.merge(pe.open_collectives()));
        self.pes.iter().for_each(|(pe, _)| report.merge(pe.report(&open)));
        let lost = &self.network.lock().lost;
        let mut cause = format!(
            "the job is stalled, and the simulated network has lost {} of its messages",
            lost.values().sum::<u64>()
        );
        for ((from, to), count) in lost.iter().take(LOSSES_SHOWN) {
            _ = write!(cause, "\n  {from} to {to}: {count} lost");
        }
        Ending::failure(format!("{cause}{}", report.finish()))
    }
}
