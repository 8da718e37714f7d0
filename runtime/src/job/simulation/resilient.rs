//! A simulation of a resilient job, which loses processes as `+simkill` says.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, mpsc};

use charmeuse_memory::Task;
use charmeuse_net::Topology;
use charmeuse_net::launch::Ending;
use charmeuse_net::launch::keepers::MemoryFile;
use charmeuse_net::sim::SimRng;

use super::keepers::{ComputeProcesses, Partition, SimulatedKeepers};
use super::processes::{Setup, Simulation};
use crate::job::signal::{self, SignalListener};
use crate::protocol::recovery::{Occasion, Outcome, Part, SILENT_TICKS};
use crate::scheduler::PeLocal;
use crate::services::checkpoint::{CutOutput, Cuts, KeeperLink, ToKeeper};

/// The most faults of one run. That is fewer than would make the keepers give the job up.
const MOST_FAULTS: u32 = 6;
/// A recovery has few steps, so one in this many has a fault, however rare those are otherwise.
const STEPS_PER_FAULT_IN_RECOVERY: u32 = 100;

/// The compute processes of one epoch.
struct Incarnation {
    simulation: Simulation,
    told: Vec<mpsc::Receiver<ToKeeper>>,
    _signals: Option<SignalListener>,
}

/// Simulates the compute processes of each epoch in turn.
struct Incarnations {
    setup: Setup,
    takes_signals: bool,
    first_manifest: Option<u32>,
    rng: SimRng,
    /// The latest, or the error that has kept it from starting.
    latest: Option<charmeuse_net::Result<Incarnation>>,
}

impl Incarnations {
    fn submit(&self, task: Task) {
        if let Some(Ok(latest)) = &self.latest {
            let first = latest.simulation.first_process();
            _ = first.mailbox(first.first_pe()).submit(task);
        }
    }

    /// Drops the processes of an epoch that has not ended by itself.
    fn abandon(&mut self) {
        if let Some(Ok(latest)) = self.latest.take() {
            _ = latest.simulation.end(Ending::failure("its keepers have stopped it"));
        }
    }
}

impl ComputeProcesses for Incarnations {
    fn start(&mut self, occasion: Occasion, given: Vec<BTreeMap<Part, MemoryFile>>) {
        self.abandon();
        let setup = &mut self.setup;
        setup.topology = Topology { processes: given.len() as u32, ..setup.topology };
        setup.job.checkpoints.prefer_folder_if_written(self.first_manifest);
        let links = given.into_iter().map(|given| KeeperLink::new(occasion, given));
        let (links, told): (Vec<_>, _) = links.map(|(link, told)| (Arc::new(link), told)).unzip();
        self.latest =
            Some(Simulation::new(setup, self.rng.fork(), None, &links).map(|simulation| {
                let signals = self.takes_signals.then(|| signal::catch(&setup.job)).flatten();
                Incarnation {
                    _signals: signals.map(|it| simulation.listen_to(it)),
                    simulation,
                    told,
                }
            }));
    }

    fn has_work(&mut self) -> bool {
        self.latest
            .as_mut()
            .is_some_and(|it| it.as_mut().map_or(true, |it| it.simulation.has_work()))
    }

    fn take_turn(&mut self) -> Vec<(usize, ToKeeper)> {
        let (mut told, mut ending) = (Vec::new(), None);
        if let Some(Ok(latest)) = &mut self.latest {
            ending = latest.simulation.take_turn();
            let by_rank = latest.told.iter().enumerate();
            told.extend(by_rank.flat_map(|(rank, it)| it.try_iter().map(move |news| (rank, news))));
            if ending.is_none() {
                return told;
            }
        }
        let latest = self.latest.take().expect("the keepers have started it");
        let ending = latest.and_then(|it| it.simulation.end(ending.expect("it has ended")));
        let outcome = Outcome::from(ending.unwrap_or_else(Ending::failure));
        let ranks = 0..self.setup.topology.processes as usize;
        told.extend(ranks.map(|rank| (rank, ToKeeper::Ending(outcome.clone()))));
        told
    }

    fn confirm_cut(&mut self) {
        self.submit(CutOutput::task(CutOutput::on_committed));
    }

    fn pause(&mut self) {
        self.submit(Cuts::task(Cuts::pause));
    }

    fn announce(&mut self, line: String) {
        _ = std::io::stderr().write_all(format!("charmeuse: {line}\n").as_bytes());
    }
}

/// Runs the job to its end.
pub(super) fn run(setup: Setup, takes_signals: bool) -> Ending {
    let (mut rng, checkpoints) = (SimRng::new(setup.seed), &setup.job.checkpoints);
    let (first_manifest, has_folder) = (checkpoints.manifest_checksum(), checkpoints.has_folder());
    let (processes, turns_per_kill) = (setup.topology.processes, setup.job.turns_per_kill);
    let compute =
        Incarnations { setup, takes_signals, first_manifest, rng: rng.fork(), latest: None };
    let (mut keepers, mut faults) = (SimulatedKeepers::new(compute, processes, has_folder, rng), 0);
    let mut is_in_doubt = false;
    let verdict = loop {
        keepers.has_fresh_cut &= keepers.partition.is_none();
        is_in_doubt &= !keepers.has_fresh_cut;
        if let Some(turns) = turns_per_kill.filter(|_| faults < MOST_FAULTS) {
            let odds = if keepers.is_running() { turns.get() } else { STEPS_PER_FAULT_IN_RECOVERY };
            if keepers.rng.below(odds) == 0 {
                faults += 1;
                strike(&mut keepers, &mut is_in_doubt);
            }
        }
        if let Some(verdict) = keepers.step() {
            break verdict;
        }
    };
    keepers.compute.abandon();
    verdict.map_or_else(Ending::failure, Ending::Exit)
}

/// Kills a compute process or a keeper, or cuts one off for a while. The others always remain a quorum.
///
/// From a partition until the next cut after it, a keeper `is_in_doubt`. The death of another could then not be told from silence.
fn strike(keepers: &mut SimulatedKeepers<Incarnations>, is_in_doubt: &mut bool) {
    let (living, is_whole) = (keepers.living(), !*is_in_doubt);
    let Some(&victim) = living.get(keepers.rng.below(living.len().max(1) as u32) as usize) else {
        return;
    };
    match keepers.rng.below(3) {
        0 if is_whole && keepers.can_lose_a_keeper() => keepers.kill(victim),
        1 if is_whole && keepers.has_fresh_cut && keepers.is_running() && living.len() > 2 => {
            let (is_frozen, ticks) =
                (keepers.rng.below(2) == 0, keepers.rng.below(4 * SILENT_TICKS));
            keepers.partition = Some(Partition { far: [victim].into(), is_frozen, ticks });
            *is_in_doubt = true;
        }
        _ => keepers.end_compute(victim, Outcome::Lost("has died".into())),
    }
    keepers.has_fresh_cut = false;
}
