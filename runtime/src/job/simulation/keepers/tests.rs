//! The recovery protocol under seeded faults, with a job that only counts.

use super::*;

const LAST_STEP: u32 = 12;

/// A job that takes a cut after each step. Every file of a cut has the number of that step.
#[derive(Default)]
struct Counter {
    processes: usize,
    step: u32,
    serial: u64,
    /// The step of the last cut that was committed.
    committed: Option<u32>,
    may_lose_both_copies: bool,
    has_folder: bool,
    awaits_commit: bool,
    /// The numbers of processes that it asks for after its third step and those that follow.
    sizes: Vec<u32>,
    is_asked_to_pause: bool,
    is_paused: bool,
    /// What it has yet to tell its keepers.
    untold: VecDeque<(usize, ToKeeper)>,
    /// How it ends. Once that is decided, it must never be started again.
    failure: Option<String>,
    is_over: bool,
    starts: Vec<(Occasion, usize)>,
    lines: Vec<String>,
}

impl Counter {
    fn size(&self) -> Option<u32> {
        self.sizes.get(self.step.checked_sub(3)? as usize).copied()
    }
}

impl ComputeProcesses for Counter {
    fn start(&mut self, occasion: Occasion, given: Vec<BTreeMap<Part, MemoryFile>>) {
        assert!(!self.is_over, "the job is started after its end");
        let files = given.iter().flat_map(BTreeMap::values);
        let steps = BTreeSet::from_iter(files.map(|it| std::fs::read(it.path()).unwrap()[0]));
        assert!(steps.len() <= 1, "a restart mixes the cuts of the steps {steps:?}");
        let step = steps.first().map(|&step| u32::from(step));
        // Both copies of the last cut may be lost before the others have heard of it, and dropped earlier ones.
        if self.may_lose_both_copies && step < self.committed {
            self.committed = step;
        }
        assert!(step >= self.committed, "a restart from {step:?} loses {:?}", self.committed);
        (self.processes, self.step, self.serial) = (given.len(), step.unwrap_or(0), 0);
        (self.awaits_commit, self.is_asked_to_pause, self.is_paused, self.untold) =
            Default::default();
        self.starts.push((occasion, given.len()));
    }

    fn has_work(&mut self) -> bool {
        !self.untold.is_empty() || !(self.awaits_commit || self.is_paused)
    }

    fn take_turn(&mut self) -> Vec<(usize, ToKeeper)> {
        assert!(self.has_work(), "the job waits for keepers that have nothing to do");
        if !self.untold.is_empty() {
            return self.untold.drain(..1).collect();
        }
        if self.step == LAST_STEP {
            let outcome = self.failure.clone().map_or(Outcome::Exit(0), Outcome::Failure);
            return (0..self.processes).map(|it| (it, ToKeeper::Ending(outcome.clone()))).collect();
        }
        (self.step, self.awaits_commit) = (self.step + 1, true);
        self.is_paused = self.is_asked_to_pause || self.size().is_some();
        let (file, serial) = (MemoryFile::new().unwrap(), self.serial);
        std::fs::write(file.path(), [self.step as u8]).unwrap();
        let parts = (0..self.processes).map(|rank| (rank, Part::Process(rank as u32)));
        for (rank, part) in parts.chain([(0, Part::Manifest)]) {
            self.untold.push_back((rank, ToKeeper::Packed { serial, part, file: file.clone() }));
        }
        self.serial += 1;
        Vec::new()
    }

    fn confirm_cut(&mut self) {
        assert!(std::mem::take(&mut self.awaits_commit) && self.untold.is_empty());
        self.committed = Some(self.step);
        self.untold.extend(self.is_paused.then_some((0, ToKeeper::Paused(self.size()))));
    }

    fn pause(&mut self) {
        self.is_asked_to_pause = true;
    }

    fn announce(&mut self, line: String) {
        self.lines.push(line);
    }
}

type Keepers = SimulatedKeepers<Counter>;

/// Runs a job to its end, and calls `meddle` before each step.
fn run(
    job: Counter,
    processes: u32,
    seed: u64,
    mut meddle: impl FnMut(&mut Keepers),
) -> (Verdict, Counter) {
    let has_folder = job.has_folder;
    let mut keepers = Keepers::new(job, processes, has_folder, SimRng::new(seed));
    loop {
        // Time passes, so that no lease of the job's start is left.
        if keepers.lanes.is_empty() && keepers.is_running() && keepers.rng.below(3) > 0 {
            keepers.tick();
        }
        meddle(&mut keepers);
        if let Some(verdict) = keepers.step() {
            return (verdict, keepers.compute);
        }
        keepers.compute.is_over = keepers.verdicts.iter().any(Result::is_ok);
    }
}

/// Runs a job that has one fault, as soon as its second cut is committed.
fn with_fault(
    processes: u32,
    seed: u64,
    fault: impl FnOnce(&mut Keepers),
) -> (Verdict, Vec<String>) {
    let mut fault = Some(fault);
    let (verdict, job) = run(Counter::default(), processes, seed, |keepers| {
        if let Some(fault) = fault.take_if(|_| keepers.compute.committed == Some(2)) {
            fault(keepers);
        }
    });
    (verdict, job.lines)
}

fn partition(far: &[u64], is_frozen: bool, ticks: u32) -> impl FnOnce(&mut Keepers) {
    let far = far.iter().copied().map(MemberId).collect();
    move |keepers| keepers.partition = Some(Partition { far, is_frozen, ticks })
}

#[test]
fn any_one_process_can_die() {
    for (seed, victim) in (0..60).zip([0, 1, 2].into_iter().cycle()) {
        let line = format!(
            "process {victim} on host{victim} has died; the job goes on from its last cut, with 2 processes"
        );
        assert_eq!(with_fault(3, seed, |it| it.kill(MemberId(victim))), (Ok(0), vec![line]));
    }
}

#[test]
fn a_compute_process_is_replaced() {
    let kill = |it: &mut Keepers| it.end_compute(MemberId(0), Outcome::Lost("has died".into()));
    let line = "process 0 on host0 has died; the job goes on from its last cut, with 1 process";
    assert_eq!(with_fault(1, 0, kill), (Ok(0), vec![line.into()]));
}

#[test]
fn a_short_break_is_no_loss() {
    for seed in 0..20 {
        assert_eq!(
            with_fault(3, seed, partition(&[seed % 3], seed < 10, SILENT_TICKS - 2)),
            (Ok(0), vec![])
        );
    }
}

#[test]
fn the_larger_side_of_a_break_goes_on() {
    for seed in 0..20 {
        let line = "process 0 on host0 has stopped answering, process 2 on host2 has stopped answering; \
                    the job goes on from its last cut, with 3 processes";
        let (verdict, lines) = with_fault(5, seed, partition(&[0, 2], false, 500));
        assert_eq!((verdict, &*lines[0], lines.len()), (Ok(0), line, 2));
        assert!(lines[1].contains("the job ends here, with 2 processes"), "{lines:?}");
    }
}

/// It has all of the last cut, and finds the other dead. The job's own check fails if it starts again.
#[test]
fn a_process_that_wakes_after_the_jobs_end_does_not_run_it_again() {
    for seed in 0..20 {
        let (verdict, lines) = with_fault(2, seed, |keepers| {
            partition(&[1], true, 500)(keepers);
        });
        assert_eq!((verdict, lines.len()), (Ok(0), 1), "{lines:?}");
    }
}

/// The leader wakes beside a follower, and has yet to hear that it leads no more.
#[test]
fn two_processes_that_wake_after_the_jobs_end_do_not_run_it_again() {
    for seed in 0..200 {
        let job = Counter { has_folder: true, may_lose_both_copies: true, ..Counter::default() };
        let mut fault = Some(partition(&[0, 1], true, 100));
        let (verdict, job) = run(job, 5, seed, |keepers| {
            if let Some(fault) = fault.take_if(|_| keepers.compute.committed == Some(2)) {
                fault(keepers);
            }
        });
        assert_eq!((verdict, job.starts.len()), (Ok(0), 2));
    }
}

#[test]
fn the_loss_of_both_copies_ends_the_job() {
    let (verdict, _) =
        with_fault(4, 0, |keepers| [1, 2].into_iter().for_each(|it| keepers.kill(MemberId(it))));
    let report = "process 1 on host1 has died, process 2 on host2 has died; both copies of a part of the job's last cut \
                  are gone, and it has no `+checkpoint` folder to go back to";
    assert_eq!(verdict, Err(report.into()));
}

#[test]
fn a_failure_ends_the_job() {
    let (verdict, job) =
        run(Counter { failure: Some("panicked".into()), ..Counter::default() }, 3, 0, |_| {});
    assert_eq!((verdict, job.starts.len()), (Err("panicked".into()), 1));
}

#[test]
fn a_job_that_gets_nowhere_is_given_up() {
    let (verdict, job) = run(Counter::default(), 2, 0, |keepers| {
        if keepers.is_running() && keepers.has_fresh_cut {
            keepers.end_compute(MemberId(1), Outcome::Lost("has died".into()));
        }
    });
    assert!(verdict.unwrap_err().ends_with("has gone back 10 times without getting any further"));
    assert_eq!(job.starts.len(), 11);
}

#[test]
fn a_job_shrinks_and_grows() {
    for (seed, size) in (0..40).zip([1, 2, 4, 9].into_iter().cycle()) {
        let (verdict, job) =
            run(Counter { sizes: vec![size], ..Counter::default() }, 4, seed, |_| {});
        assert_eq!(verdict, Ok(0));
        assert_eq!(job.starts, [(Occasion::Beginning, 4), (Occasion::Resize, size as usize)]);
    }
}

#[test]
fn keepers_that_have_left_have_no_vote() {
    for seed in 0..40 {
        let (job, mut victim) =
            (Counter { sizes: vec![2, 2, 2, 7, 2], ..Counter::default() }, Some(MemberId(1)));
        let (verdict, job) = run(job, 2, seed, |keepers| {
            if let Some(victim) = victim.take_if(|_| keepers.compute.committed == Some(10)) {
                keepers.kill(victim);
            }
        });
        assert_eq!((verdict, job.starts.last()), (Ok(0), Some(&(Occasion::Loss, 1))));
    }
}

/// The simulation's own checks fail if both sides run the job, or if the first keeper starts it when it wakes.
#[test]
fn a_break_during_a_shrink_lets_at_most_one_side_go_on() {
    let mut last_starts = Vec::new();
    for (delay, is_frozen) in (0..80).flat_map(|it| [(it, false), (it, true)]) {
        let job = Counter { sizes: vec![1], may_lose_both_copies: true, ..Counter::default() };
        let mut fault = Some(partition(&[0], is_frozen, 5 * SILENT_TICKS));
        let mut steps = 0..delay;
        let (verdict, job) = run(job, 4, delay, |keepers| {
            let is_due = |_: &mut _| keepers.compute.committed >= Some(3) && steps.next().is_none();
            if let Some(fault) = fault.take_if(is_due) {
                fault(keepers);
            }
        });
        match verdict {
            Ok(status) => last_starts.push((status, *job.starts.last().unwrap())),
            // Neither side has most of both the old roster and the new.
            Err(report) => assert!(report.contains("behind a break"), "{delay}: {report}"),
        }
    }
    assert!(last_starts.contains(&(0, (Occasion::Loss, 3))), "{last_starts:?}");
    assert!(last_starts.contains(&(0, (Occasion::Resize, 1))), "{last_starts:?}");
}

#[test]
fn a_spare_keeper_that_falls_silent_once_it_is_not_needed_is_no_loss() {
    for seed in 0..20 {
        let mut fault = Some(partition(&[2], true, 500));
        let job = Counter { sizes: vec![2], ..Counter::default() };
        let (verdict, job) = run(job, 3, seed, |keepers| {
            if keepers.compute.committed == Some(4) {
                fault.take().into_iter().for_each(|fault| fault(keepers));
                // The job stands still meanwhile, as in a long step.
                while keepers.now < 3 * SILENT_TICKS * TICK {
                    keepers.tick();
                    while keepers.deliver_any() {}
                }
            }
        });
        assert_eq!((verdict, job.starts.len()), (Ok(0), 2));
    }
}

#[test]
fn spare_keepers_take_over_from_dead_ones() {
    let mut victim = Some(MemberId(0));
    let job = Counter { sizes: vec![1], ..Counter::default() };
    let (verdict, job) = run(job, 3, 0, |keepers| {
        if let Some(victim) = victim.take_if(|_| keepers.compute.starts.len() == 2) {
            keepers.kill(victim);
        }
    });
    assert_eq!((verdict, job.starts.last()), (Ok(0), Some(&(Occasion::Loss, 2))));
}

/// A new keeper may get its `Start` while an old one does not, or be started by a leader that has been given up. The simulation's own
/// checks fail if it then runs the job that the others have finished.
#[test]
fn a_leader_that_is_lost_while_the_job_grows_leaves_no_second_job() {
    for (delay, seed) in (0..60).flat_map(|delay| (0..16).map(move |seed| (delay, seed))) {
        let (has_folder, may_lose_both_copies) = (true, true);
        let job =
            Counter { sizes: vec![3, 5], has_folder, may_lose_both_copies, ..Counter::default() };
        let mut steps = 0..=delay;
        let (verdict, job) = run(job, 2, seed, |keepers| {
            let is_growing = keepers.compute.committed >= Some(3 + seed as u32 / 8);
            match is_growing && steps.next() == Some(delay) {
                true if seed < 8 => keepers.kill(MemberId(0)),
                true => partition(&[0], true, 2 * SILENT_TICKS)(keepers),
                false => {}
            }
        });
        match verdict {
            Ok(_) => assert_eq!(job.step, LAST_STEP),
            // Only a break can leave both sides without a quorum.
            Err(report) => assert!(seed >= 8 && report.contains("behind a break"), "{report}"),
        }
    }
}

#[test]
fn a_new_keeper_outlives_both_founders_once_it_has_a_cut() {
    for seed in 0..20 {
        let job = Counter { sizes: vec![3], has_folder: true, ..Counter::default() };
        let mut founders = vec![MemberId(0), MemberId(1)];
        let (verdict, job) =
            run(Counter { may_lose_both_copies: true, ..job }, 2, seed, |keepers| {
                if keepers.compute.committed == Some(4) && !founders.is_empty() {
                    while keepers.deliver_any() {}
                    founders.drain(..).for_each(|id| keepers.kill(id));
                }
            });
        assert_eq!((verdict, job.starts[2]), (Ok(0), (Occasion::Loss, 1)));
    }
}

/// The job checks each restart. It may have to end, but only for one of the causes that the manual gives.
#[test]
fn no_mix_of_faults_hangs_the_job_or_undoes_a_commit() {
    let rounds = std::env::var("CHARMEUSE_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let mut finished = 0;
    for seed in 0..1000 * rounds {
        let _named = scopeguard::guard((), |()| {
            if std::thread::panicking() {
                eprintln!("with seed {seed}")
            }
        });
        let job = Counter {
            sizes: (0..seed % 3).map(|it| (seed >> it) as u32 % 7 + 1).collect(),
            has_folder: seed % 7 < 3,
            ..Counter::default()
        };
        let (mut faults, mut deaths, mut was_split) = (1 + seed % 4, 0, false);
        let founders = 2 + seed % 5;
        let (mut established, mut was_growing) =
            (Vec::from_iter((0..founders).map(MemberId)), false);
        let (verdict, job) = run(job, founders as u32, seed, |keepers| {
            let (living, odds) = (keepers.living(), if keepers.is_running() { 150 } else { 40 });
            if keepers.has_fresh_cut && keepers.is_running() && keepers.lanes.is_empty() {
                established.clone_from(&keepers.last_started);
            }
            if faults == 0 || living.len() < 2 || keepers.rng.below(odds) > 0 {
                return;
            }
            faults -= 1;
            let victim = living[keepers.rng.below(living.len() as u32) as usize];
            match keepers.rng.below(3) {
                0 => {
                    deaths += 1;
                    was_growing |= living.iter().any(|id| !established.contains(id));
                    keepers.kill(victim);
                }
                1 => keepers.end_compute(victim, Outcome::Lost("has died".into())),
                _ => {
                    let far = living
                        .into_iter()
                        .filter(|&it| it == victim || keepers.rng.below(4) == 0)
                        .collect();
                    let (is_frozen, ticks) =
                        (keepers.rng.below(2) == 0, keepers.rng.below(5 * SILENT_TICKS));
                    (keepers.partition, was_split) =
                        (Some(Partition { far, is_frozen, ticks }), true);
                }
            }
            // A job of one process has only one copy.
            let copies = if keepers.compute.sizes.contains(&1) { 1 } else { 2 };
            keepers.compute.may_lose_both_copies = deaths >= copies || was_split;
        });
        let causes = ["both copies", "before this process could join", "every process is lost"];
        // A keeper that has only just joined cannot tell whether the others have died, or finished without it.
        let doubt = (was_split || was_growing).then_some("behind a break");
        let causes = Vec::from_iter(causes.into_iter().chain(doubt));
        assert!(verdict.is_ok() || job.may_lose_both_copies, "{seed}: {verdict:?}");
        match verdict {
            Ok(status) => finished += u64::from(status == 0 && job.step == LAST_STEP),
            Err(report) => assert!(causes.iter().any(|it| report.contains(it)), "{seed}: {report}"),
        }
    }
    assert!(finished > 700 * rounds, "only {finished} have finished");
}
