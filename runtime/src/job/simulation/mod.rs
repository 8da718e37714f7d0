//! `+sim`: all of a job's processes on one thread, and on the `sim` provider.
//!
//! The PEs are the real ones, with their real schedulers. Each takes a turn when a simulated clock
//! reaches its time, and how long a turn lasts and how much is done in it come from the seed.

mod agenda;

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agenda::{Agenda, Reason};
use parking_lot::Mutex;
use signal_hook::iterator::Signals;

use super::collector::Collector;
use super::layout::Layout;
use super::monitor::StallReport;
use super::parts::ProcessShared;
use super::pe::Pe;
use super::services::SharedServices;
use super::supervisor::thread_for_entries;
use super::{Job, JobError, info, signal};
use crate::chare::program::registry::{AnyMainChare, MainChare};
use crate::provider::launch::{self, Ending};
use crate::provider::sim::{self, Faults, SimNetwork, SimRng, SimTime, Tap};
use crate::provider::threads::{EventFd, WakeQueue};
use crate::provider::{
    self, Error, Frame, KeySigner, PeId, ProcessId, Providers, Topology, Transport,
    TransportTables, close_here,
};
use crate::scheduler::recorder::Recording;
use crate::scheduler::{Process, SimulatedClock, Step, Threading};

/// Not the cores available, so that a seed means the same on every machine.
const DEFAULT_PES: usize = 4;
const MOST_PES: usize = 1 << 16;
/// A turn runs from 1 to 2 to the power of this many tasks of each kind.
const LONGEST_TURN: u32 = 4;
const LOSSES_SHOWN: usize = 20;

/// Simulates `job` with `seed`, and lets `tap` see and change each frame between two processes. It is
/// told the receiver, and the type of message.
///
/// # Errors
///
/// As [`Job::run`].
pub fn run_tapped<M: MainChare>(
    job: Job,
    seed: u64,
    mut tap: impl FnMut(&mut Frame, PeId, &str) + Send + 'static,
) -> Result<u8, JobError> {
    let registry = super::pe::registry(AnyMainChare::of::<M>());
    let tap = move |frame: &mut Frame, to| {
        let message = registry.handlers.name_in(&frame.head).unwrap_or_default();
        tap(frame, to, message);
    };
    run(job, seed, AnyMainChare::of::<M>(), None, Some(Box::new(tap)))
}

pub(super) fn run(
    job: Job,
    seed: u64,
    main: AnyMainChare,
    signals: Option<Signals>,
    tap: Option<Tap>,
) -> Result<u8, JobError> {
    if let Some(setting) = launch::copies() {
        let cause = format!("a simulation is one process, but a launcher started more ({setting})");
        return Err(JobError::Usage(cause));
    }
    let topology = topology_of(job.layout).map_err(JobError::Usage)?;
    if job.shows_info {
        let (pes, processes) = (topology.pes(), topology.processes);
        let routes = format!("{pes} PEs in {processes} simulated processes, with seed {seed}\n");
        info::print(&job.providers, &routes);
    }
    let simulate = move || {
        let collector = Arc::new(Mutex::new(Some(Collector::new(&job)?)));
        let recording = job.wanted().map(|wanted| {
            let collector = collector.clone();
            let hand_over = move |record| _ = collector.lock().as_mut().map(|it| it.take(record));
            Recording {
                wanted,
                epoch: (Instant::now(), Duration::ZERO),
                hand_over: Arc::new(hand_over),
                pending: Default::default(),
            }
        });
        let simulation = Simulation::new(&job, topology, seed, main, tap, recording)?;
        let first = simulation.processes[0].clone();
        let _listener = signals.map(|signals| signal::Listener::start(signals, first));
        let ending = simulation.see_through(&job, main);
        // Now, as a leaked PE may hold it for ever.
        drop(collector.lock().take());
        ending
    };
    let ending = match thread_for_entries("simulation".into()).spawn(simulate) {
        Ok(thread) => {
            thread.join().unwrap_or_else(|_| Err(Error::new("a PE panicked as it stopped")))
        }
        Err(cause) => Err(Error::system("start a thread", cause)),
    };
    ending.map_err(JobError::failed)?.into_result().map_err(JobError::Failed)
}

fn topology_of(mut layout: Layout) -> Result<Topology, String> {
    if layout.processes.is_none() && layout.per_process.is_none() {
        layout.processes = layout.pes.or(Some(DEFAULT_PES));
    }
    layout.resolve(DEFAULT_PES as u32, MOST_PES)
}

struct Simulation {
    processes: Vec<Arc<Process>>,
    /// Each with the usual length of its turns.
    pes: Vec<(Pe, SimTime)>,
    agenda: Agenda,
    clock: Arc<SimulatedClock>,
    network: Arc<Mutex<SimNetwork>>,
    switchboard: Arc<WakeQueue>,
    chance: SimRng,
    /// Whether to wait for alarms as long as a real job would.
    is_patient: bool,
}

impl Simulation {
    fn new(
        job: &Job,
        topology: Topology,
        seed: u64,
        main: AnyMainChare,
        tap: Option<Tap>,
        recording: Option<Recording>,
    ) -> provider::Result<Self> {
        let (mut chance, is_patient) = (SimRng::new(seed), tap.is_none());
        let mut network =
            SimNetwork::new(topology.pes(), chance.fork(), Faults { loss: job.loss, tap });
        network.with_new_events = Some(Vec::new());
        let network = Arc::new(Mutex::new(network));
        let providers = Providers::built_in();
        let tables = TransportTables::of(providers.get(sim::NAME)?, &providers)?;

        let (clock, switchboard) = (SimulatedClock::new(), Arc::<WakeQueue>::default());
        let setting = Threading::Simulated(clock.clone(), switchboard.clone());
        let (number, registry) = (chance.below(u32::MAX), Arc::new(super::pe::registry(main)));
        let (mut processes, mut pes, unheard) = (Vec::new(), Vec::new(), Arc::new(EventFd::new()?));
        for id in (0..topology.processes).map(ProcessId) {
            let process = Process::new(id, topology, &setting, &unheard, recording.clone())?;
            let shared = ProcessShared::new(
                job,
                number,
                registry.clone(),
                "the simulated network",
                topology,
            );
            let services = Arc::new(SharedServices::new(&job.services, KeySigner(seed.into())));
            for pe in process.pes().map(PeId) {
                let link = Transport::new(sim::endpoint(&network, pe), tables);
                pes.push((
                    Pe::new(pe, process.clone(), shared.clone(), services.clone(), Some(link)),
                    chance.typical_delay(),
                ));
            }
            processes.push(process);
        }
        let agenda = Agenda::new(topology.pes());
        Ok(Self { processes, pes, agenda, clock, network, switchboard, chance, is_patient })
    }

    fn see_through(mut self, job: &Job, main: AnyMainChare) -> provider::Result<Ending> {
        let early = self.pes.iter().find_map(|(life, _)| {
            life.begin(main, &job.args);
            life.process().ending()
        });
        let ending = early.unwrap_or_else(|| self.work());
        self.processes.iter().for_each(|process| process.end(ending.clone()));
        close_here(self.pes.into_iter().filter_map(|(life, _)| life.end()).collect())?;
        let hear = |ending: Ending, process: &Arc<Process>| {
            process.end(ending);
            process.ending().expect("it has just ended")
        };
        // In the second round, each process hears what the later ones have added.
        Ok(self.processes.iter().chain(&self.processes).fold(ending, hear))
    }

    fn work(&mut self) -> Ending {
        let mut now = SimTime(0);
        for process in &self.processes {
            self.agenda.wake(process.first_pe(), now, Reason::Work);
        }
        // PE 0 has started its process already.
        self.processes[0].pes().for_each(|pe| self.agenda.wake(PeId(pe), now, Reason::Work));
        loop {
            self.hear_calls(now, Duration::ZERO);
            if !self.agenda.has_work() {
                let alarm = self.agenda.first().map(|(time, _)| time);
                let Some(alarm) = alarm.filter(|_| self.network.lock().lost.is_empty()) else {
                    return self.standstill();
                };
                // Another thread, or a signal, may yet come first.
                let wait = if self.is_patient { alarm.0.saturating_sub(now.0) } else { 0 };
                self.hear_calls(now, Duration::from_nanos(wait));
            }
            let (time, pe) = self.agenda.take_first().expect("there is work or an alarm");
            now = now.max(time);
            self.give_turn(pe, now);
            let process = self.pes[pe.0 as usize].0.process();
            if let Some(ending) = process.has_ended().then(|| process.ending()).flatten() {
                return ending;
            }
        }
    }

    /// Wakes the PEs that have been rung, and those that the network has something new for.
    fn hear_calls(&mut self, now: SimTime, patience: Duration) {
        for pe in self.switchboard.take(patience) {
            self.agenda.wake(pe, now, Reason::Work);
        }
        let mut network = self.network.lock();
        for pe in network.with_new_events.replace(Vec::new()).into_iter().flatten() {
            network.next_event(pe).inspect(|&time| self.agenda.wake(pe, time, Reason::Work));
        }
    }

    fn give_turn(&mut self, pe: PeId, now: SimTime) {
        self.clock.set(now);
        self.network.lock().now = now;
        let (life, pace) = &self.pes[pe.0 as usize];
        let had_started = life.process().has_started();
        let Some(step) = life.step(1 << self.chance.below(LONGEST_TURN + 1)) else { return };
        self.agenda.occupy(pe, now + self.chance.delay(*pace));
        match step {
            Step::Again => self.agenda.wake(pe, now, Reason::Work),
            Step::Sleep(alarm) => {
                let event = self.network.lock().next_event(pe);
                event.inspect(|&time| self.agenda.wake(pe, time, Reason::Work));
                alarm.inspect(|&at| self.agenda.wake(pe, self.clock.time_of(at), Reason::Alarm));
            }
        }
        if !had_started && life.process().has_started() {
            life.process().pes().for_each(|pe| self.agenda.wake(PeId(pe), now, Reason::Work));
        }
    }

    /// The PEs cannot report this themselves, as the loss may be of their own census.
    fn standstill(&self) -> Ending {
        let mut report = StallReport::default();
        self.pes.iter().for_each(|(life, _)| report.merge(life.report()));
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
