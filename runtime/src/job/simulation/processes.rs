//! [`Simulation`]: the simulated processes of a job, which take turns on one thread.

use std::fmt::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use charmeuse_net::launch::Ending;
use charmeuse_net::sim::{self, SimNetwork, SimRng, SimTime, Tap};
use charmeuse_net::threads::EventFd;
use charmeuse_net::{
    CodeSigner, HostShare, KeySigner, NetworkTables, PeId, ProcessId, Providers, Topology,
    Transport, close_here,
};
use parking_lot::Mutex;

use super::schedule::{Reason, TurnSchedule};
use crate::chare::object::traits::Args;
use crate::chare::program::registry::AnyProgram;
use crate::job::Job;
use crate::job::link::ProgramLink;
use crate::job::monitor::{OpenCollectives, StallReport};
use crate::job::parts::ProcessShared;
use crate::job::pe::{self, Pe};
use crate::job::services::SharedServices;
use crate::job::signal::{SignalListener, Signals};
use crate::scheduler::recorder::Recording;
use crate::scheduler::{Process, SimulatedClock, SimulatedTurn, Threading};
use crate::services::checkpoint::KeeperLink;
use crate::world::Hardware;

/// A turn runs from 1 to 2 to the power of this many tasks of each kind.
const LONGEST_TURN: u32 = 4;
const LOSSES_SHOWN: usize = 20;

/// What is simulated.
pub(super) struct Setup {
    pub(super) job: Job,
    pub(super) program: AnyProgram,
    pub(super) topology: Topology,
    pub(super) seed: u64,
    /// Tells the job from others of this process that have the same seed.
    pub(super) serial: u32,
    pub(super) recording: Option<Recording>,
}

/// All processes and PEs of a simulated job, with their clock and network.
pub(super) struct Simulation {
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
    now: SimTime,
    /// The main chare's arguments, until the first turn.
    args: Option<Args>,
}

impl Simulation {
    /// Makes the processes. If the job is resilient, `keepers` has a link for each.
    pub(super) fn new(
        setup: &Setup,
        mut rng: SimRng,
        tap: Option<Tap>,
        keepers: &[Arc<KeeperLink>],
    ) -> charmeuse_net::Result<Self> {
        let &Setup { ref job, program, topology, seed, serial, ref recording } = setup;
        let waits_in_real_time = tap.is_none();
        let mut network = SimNetwork::new(topology.pes(), rng.fork());
        (network.loss, network.tap, network.with_new_events) = (job.loss, tap, Some(Vec::new()));
        let network = Arc::new(Mutex::new(network));
        let providers = Providers::built_in();
        let tables = NetworkTables::of(providers.get(sim::NAME)?, &providers)?;

        let (clock, (wake_queue, woken)) = (SimulatedClock::new(), mpsc::channel());
        let threading = Threading::Simulated(clock.clone(), wake_queue);
        let (number, registry) = (rng.below(u32::MAX) ^ serial, Arc::new(pe::registry(program)));
        // A tap knows the seed, and must not be able to name a function.
        let code_signer = CodeSigner::new()?;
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
                keepers.get(id.0 as usize).cloned(),
            ));
            for pe in process.pes().map(PeId) {
                let transport = Some(Transport::on_network(sim::endpoint(&network, pe), tables));
                let pe = Pe::new(pe, process.clone(), shared.clone(), services.clone(), transport);
                pes.push((pe, rng.typical_delay()));
            }
            processes.push(process);
        }
        let schedule = TurnSchedule::new(topology.pes());
        let (now, args) = (SimTime(0), Some(job.args.clone()));
        Ok(Self {
            processes,
            pes,
            schedule,
            clock,
            network,
            woken,
            rng,
            waits_in_real_time,
            now,
            args,
        })
    }

    pub(super) fn first_process(&self) -> &Arc<Process> {
        &self.processes[0]
    }

    /// Has the first PE take the calls of a program.
    pub(super) fn serve(&self, link: Option<ProgramLink>) {
        *self.pes[0].0.shared().link.lock() = link;
    }

    pub(super) fn listen_to(&self, signals: Signals) -> SignalListener {
        SignalListener::start(signals, self.first_process().clone(), self.pes[0].0.shared())
    }

    /// Drops the PEs, and returns the job's ending with all that they add to it.
    pub(super) fn end(self, ending: Ending) -> charmeuse_net::Result<Ending> {
        self.processes.iter().for_each(|process| process.end(ending.clone()));
        close_here(self.pes.into_iter().flat_map(|(pe, _)| pe.end()).collect())?;
        let combine = |ending: Ending, process: &Arc<Process>| {
            process.end(ending);
            process.ending().expect("it has just ended")
        };
        // The endings are combined twice over, so that each process also learns what the later ones have added.
        Ok(self.processes.iter().chain(&self.processes).fold(ending, combine))
    }

    fn begin(&mut self, args: &Args) -> Option<Ending> {
        for process in &self.processes {
            self.schedule.wake(process.first_pe(), self.now, Reason::Work);
        }
        // PE 0 starts its own process here, so all PEs of that can run.
        self.processes[0].pes().for_each(|pe| self.schedule.wake(PeId(pe), self.now, Reason::Work));
        self.pes.iter().find_map(|(pe, _)| {
            pe.begin(args);
            pe.process().ending()
        })
    }

    /// Whether the next turn is for more than a timer.
    pub(super) fn has_work(&mut self) -> bool {
        self.collect_wakeups(self.now, Duration::ZERO);
        self.args.is_some() || self.schedule.has_work()
    }

    /// Gives the next PE its turn, and returns the job's ending if it has one then.
    pub(super) fn take_turn(&mut self) -> Option<Ending> {
        if let Some(args) = self.args.take() {
            return self.begin(&args);
        }
        if !self.has_work() {
            let timer_time = self.schedule.first().map(|(time, _)| time);
            let Some(timer_time) = timer_time.filter(|_| self.network.lock().lost.is_empty())
            else {
                return Some(self.stall_report());
            };
            // Another thread, or a signal, may wake a PE before the timer does.
            let wait =
                if self.waits_in_real_time { timer_time.0.saturating_sub(self.now.0) } else { 0 };
            self.collect_wakeups(self.now, Duration::from_nanos(wait));
        }
        let (time, pe) = self.schedule.take_first().expect("there is work or a timer");
        self.now = self.now.max(time);
        self.run_turn(pe, self.now);
        let process = self.pes[pe.0 as usize].0.process();
        process.has_ended().then(|| process.ending()).flatten()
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
