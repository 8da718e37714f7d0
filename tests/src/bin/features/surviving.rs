//! A resilient job that brings faults on itself: `surviving FOLDER FAULT...`. Each comes once the job's last restart has been copied,
//! and each restart prints its cause and sizes. Meanwhile the job keeps counting, and checks that no step is lost or taken twice.
//!
//! | fault | what it does to the processes that it lists |
//! |---|---|
//! | `compute:1`, `keeper:1,2` | kills their compute processes, or their keepers |
//! | `stop-compute:1`, `stop-both:1` | suspends them, until the job has restarted |
//! | `disconnect:1` | takes their hosts off the network |
//! | `resize:5` | has the job go on with so many |
//! | `panic:1`, `abort:1` | has an entry do that there |
//! | `tie` | leaves a reduction of a group unfinished for good, and resizes the job to the size that it has |
//! | `stall` | stops counting |
//! | `wait` | prints `waiting`, for the test to cause the restart |

use std::path::PathBuf;

use charmeuse::RestartCause;
use charmeuse::prelude::*;
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};
use serde::{Deserialize, Serialize};

const CELLS: u64 = 12;
/// Cuts are taken in turn, and the keepers' is asked for as the job starts. So that one is committed when this many checkpoints have been
/// written, even if a restart has brought the answer to the first along.
const WRITES: u32 = 3;

/// A process's number, the id of its compute process and that of its keeper.
type Ids = (usize, i32, i32);

#[derive(Serialize, Deserialize)]
pub struct Main {
    cells: CellProxy,
    agents: AgentProxy,
    folder: PathBuf,
    /// The faults that have yet to cause their restarts, with the next one last.
    faults: Vec<String>,
    step: u64,
    /// How many checkpoints have been written since the last start.
    written: u32,
    is_saving: bool,
    is_done: bool,
    is_stalled: bool,
}

impl Migratable for Main {
    fn restarted(&mut self, cx: &Cx<Self>, restart: &Restart) {
        println!("{:?}: {} to {}", restart.cause, restart.old_process_count, cx.process_count());
        let stopped = std::fs::read_to_string(self.folder.join("stopped")).unwrap_or_default();
        _ = std::fs::remove_file(self.folder.join("stopped"));
        stopped.split_whitespace().for_each(|id| signal(id.parse().unwrap(), Signal::CONT));
        if restart.cause != RestartCause::Checkpoint {
            self.faults.pop();
        }
        (self.written, self.is_done) = (0, false);
        if !self.is_saving {
            self.save(cx);
        }
    }
}

fn signal(id: i32, signal: Signal) {
    kill_process(Pid::from_raw(id).unwrap(), signal).unwrap();
}

#[chare(main, pub, uses(Cell, Agent))]
impl Main {
    #[entry]
    fn new(cx: &Cx<Self>, args: Args) -> Self {
        let (cells, agents) = (CellProxy::create(CELLS as usize, cx.proxy()), AgentProxy::create());
        let (folder, faults) = (args[1].clone().into(), args[2..].iter().rev().cloned().collect());
        let mut main = Self {
            cells,
            agents,
            folder,
            faults,
            step: 0,
            written: 0,
            is_saving: false,
            is_done: false,
            is_stalled: false,
        };
        cells.step(0);
        main.save(cx);
        main
    }

    fn save(&mut self, cx: &Cx<Self>) {
        self.is_saving = true;
        cx.checkpoint_now(&self.folder, cx.proxy().callbacks().saved());
    }

    #[entry]
    fn saved(&mut self, cx: &Cx<Self>, outcome: Checkpointed) {
        assert!(!matches!(outcome, Checkpointed::Failed(_)));
        (self.written, self.is_saving) = (self.written + 1, false);
        match self.written {
            ..WRITES => self.save(cx),
            _ => self.agents.identify(cx.proxy().callbacks().strike()),
        }
    }

    #[entry]
    fn strike(&mut self, cx: &Cx<Self>, mut all: Vec<Ids>) {
        // A restart may have brought this call along.
        let is_due = self.written >= WRITES;
        self.is_done = is_due && self.faults.is_empty();
        let Some(fault) = self.faults.last().filter(|_| is_due) else { return };
        let (kind, numbers) = fault.split_once(':').unwrap_or((fault, "0"));
        let numbers = Vec::from_iter(numbers.split(',').map(|it| it.parse::<usize>().unwrap()));
        all.retain(|(process, ..)| numbers.contains(process));
        all.dedup();
        let (computes, keepers) = (all.iter().map(|it| it.1), all.iter().map(|it| it.2));
        match kind {
            "compute" => computes.for_each(|id| signal(id, Signal::KILL)),
            "keeper" => {
                // None of them may pass its copies on after another has died.
                keepers.clone().for_each(|id| signal(id, Signal::STOP));
                keepers.rev().for_each(|id| signal(id, Signal::KILL));
            }
            "stop-compute" => computes.for_each(|id| signal(id, Signal::STOP)),
            "stop-both" => {
                let (_, compute, keeper) = all[0];
                std::fs::write(self.folder.join("stopped"), format!("{compute} {keeper}")).unwrap();
                [keeper, compute].into_iter().for_each(|id| signal(id, Signal::STOP));
            }
            "resize" => cx.resize(numbers[0]).unwrap_or_else(|error| cx.abort(error)),
            "stall" => self.is_stalled = true,
            "wait" => println!("waiting"),
            "tie" => {
                AgentProxy::create().at(0).identify(Callback::ignore());
                cx.resize(cx.process_count()).unwrap();
            }
            _ => self.agents.misbehave(kind, numbers[0]),
        }
    }

    #[entry]
    fn sum(&mut self, cx: &Cx<Self>, sum: u64) {
        self.step += 1;
        assert_eq!(sum, CELLS * self.step * (self.step - 1) / 2);
        if self.is_done {
            crate::pass(cx)
        } else if !self.is_stalled {
            self.cells.step(self.step)
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    main: MainProxy,
    /// The sum of the steps that its neighbour has passed on.
    total: u64,
}

impl Migratable for Cell {}

#[chare(array, pub)]
impl Cell {
    #[entry]
    fn new(_cx: &Cx<Self>, main: MainProxy) -> Self {
        Self { main, total: 0 }
    }

    #[entry]
    fn step(&self, cx: &Cx<Self>, step: u64) {
        cx.collection().at((cx.index() + 5) % CELLS as usize).add(step);
    }

    #[entry]
    fn add(&mut self, cx: &Cx<Self>, step: u64) {
        self.total += step;
        cx.contribute(self.total, reduce::Sum, self.main.callbacks().sum());
    }
}

/// Acts for the main chare on each PE.
#[derive(Serialize, Deserialize)]
pub struct Agent;

impl Migratable for Agent {}

#[chare(group, pub)]
impl Agent {
    #[entry]
    fn new(_cx: &Cx<Self>) -> Self {
        Self
    }

    #[entry]
    fn identify(&self, cx: &Cx<Self>, to: Callback<Vec<Ids>>) {
        let ids = (cx.process(), getpid().as_raw_pid(), Pid::as_raw(getppid()));
        cx.contribute(ids, reduce::Set, to);
    }

    #[entry]
    fn misbehave(&self, cx: &Cx<Self>, kind: String, process: usize) {
        match &*kind {
            _ if cx.process() != process => {}
            "abort" => std::process::abort(),
            "disconnect" => {
                let ip =
                    std::process::Command::new("ip").args(["link", "set", "eth0", "down"]).status();
                assert!(ip.unwrap().success());
            }
            _ => panic!("as it was told to"),
        }
    }
}
