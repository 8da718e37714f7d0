//! The life of a PE's thread, and the start of a job.
//!
//! Only PE 0 runs at first, in the main chares' constructors. Then the readonlies go down a tree to
//! each process's first PE, which holds all other frames back until it has them, and only then
//! releases its neighbours.

use std::any::TypeId;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::chare::{Args, MainChare, panic_cause};
use super::collective::tree;
use super::create::singleton::main_chare;
use super::init;
use super::letter::registry::Registry;
use super::letter::{Letter, encoded_by_serde};
use super::pe::{Pe, Program};
use super::readonly::EncodedReadonlies;
use super::stall::quiescence;
use crate::buffer::{Pool, Task};
use crate::provider::{Frame, Link, PeId};
use crate::scheduler::{Client, Process, Scheduler};

/// Destructors that send could go on for ever. What is left after this many rounds is leaked.
const DROPPING_ROUNDS: usize = 16;

pub(super) enum Phase {
    ConstructingMain,
    /// With the frames that came too soon.
    AwaitingReadonlies(Vec<Frame>),
    Running,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    /// The processes that the receiver must pass this on to.
    onward: Range<u32>,
    readonlies: EncodedReadonlies,
    first_creations: u64,
}

impl Start {
    fn pass_on(mut self, pe: &Pe) {
        for (child, rest) in tree::delegate(self.onward.clone()) {
            self.onward = rest;
            self.transmit(pe, pe.topology().first_pe(child), None);
        }
    }
}

impl Letter for Start {
    fn open(self, pe: &Pe) {
        if let Err(cause) = pe.program.readonlies.decode(&pe.program.registry, &self.readonlies) {
            return pe.scheduler.fail(cause);
        }
        pe.program.first_creations.store(self.first_creations, Ordering::Relaxed);
        self.pass_on(pe);
        release(pe);
    }

    encoded_by_serde!();
}

fn release(pe: &Pe) {
    if let Phase::AwaitingReadonlies(held) = pe.phase.replace(Phase::Running) {
        for mut frame in held {
            pe.scheduler.enqueue(Task::new(move || Pe::on_frame(&mut frame)));
        }
    }
    pe.scheduler.process().start();
}

/// What a job needs of a main chare's type. Behind pointers, the rest of the runtime is compiled
/// once, and not again in each program.
#[derive(Clone, Copy)]
pub(crate) struct Main {
    pub(crate) chare: TypeId,
    pub(crate) register: fn(&mut Registry),
    construct: fn(&Pe, Args),
}

impl Main {
    pub(crate) fn of<M: MainChare>() -> Self {
        Self { chare: TypeId::of::<M>(), register: M::register, construct: main_chare::<M> }
    }
}

fn start_job(pe: &Pe, main: Main, args: Args) {
    pe.phase.replace(Phase::ConstructingMain);
    let others = pe.program.registry.main_chares.iter().filter(|other| other.chare != main.chare);
    for main in others.chain([&main]).take_while(|_| !pe.scheduler.process().has_ended()) {
        (main.construct)(pe, args.clone());
    }
    let first_creations = pe.outbox.creations(pe);
    pe.program.first_creations.store(first_creations, Ordering::Relaxed);
    quiescence::patrol(pe);
    let onward = 1..pe.topology().processes;
    if !onward.is_empty() && !pe.scheduler.process().has_ended() {
        let readonlies = pe.program.readonlies.encode(&pe.program.registry);
        Start { onward, readonlies, first_creations }.pass_on(pe);
    }
    release(pe);
}

/// Users' code also runs outside entries: in `Drop`, `Clone` and serde's traits.
fn guarded(pe: &Pe, work: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
        pe.scheduler.fail(panic_cause(&*panic));
    }
}

/// Is PE `id` until the job ends, and then drops its chares and returns its link.
pub(crate) fn run_pe(
    main: Main,
    id: PeId,
    process: Arc<Process>,
    program: Arc<Program>,
    link: Option<Box<dyn Link>>,
    args: Args,
) -> Option<Box<dyn Link>> {
    let registrar = link.as_ref().map(|link| link.registrar());
    let scheduler = Rc::new(Scheduler::new(id, process, link));
    let pe = Pe::new(program, scheduler.clone());
    let live = || {
        init::run(&pe);
        if scheduler.process().has_ended() {
            return;
        } else if id == PeId::ROOT {
            start_job(&pe, main, args);
        } else if id == scheduler.process().first_pe() {
            pe.phase.replace(Phase::AwaitingReadonlies(Vec::new()));
        } else {
            scheduler.process().await_start();
        }
        scheduler.run::<Pe>();
    };
    Pool::serve(registrar, || {
        pe.enter(|| {
            guarded(&pe, live);
            for task in pe.tasks.take_all() {
                guarded(&pe, || drop(task));
            }
            for chare in pe.directory.take_all() {
                guarded(&pe, || chare.evict());
                guarded(&pe, || drop(chare));
            }
            // All of the users' values are dropped on a PE, where their destructors may send more.
            for _ in 0..DROPPING_ROUNDS {
                guarded(&pe, || drop(pe.take_leftovers()));
            }
            for value in pe.program.readonlies.leave(&pe.readonlies) {
                guarded(&pe, || drop(value));
            }
            std::mem::forget(pe.take_leftovers());
        });
    });
    scheduler.take_link()
}
