//! The start of a job.
//!
//! Only PE 0 runs at first, in the main chares' constructors. Then the readonlies go down a tree to
//! each process's first PE, which holds all other frames back until it has them, and only then
//! releases its neighbours.

use std::any::TypeId;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use super::chare::{Args, MainChare};
use super::collective::tree;
use super::create::singleton::main_chare;
use super::letter::registry::Registry;
use super::letter::{Letter, encoded_by_serde};
use super::pe::Pe;
use super::readonly::EncodedReadonlies;
use super::service::Origin;
use super::stall::quiescence;
use crate::provider::Frame;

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
    // The frames before it are not dequeued until it has come.
    const IS_PACED: bool = false;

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

/// What the main chares' hooks have settled for the whole job during a restart, as their constructors
/// do otherwise. The other PEs are running by then, so it goes to them apart from [`Start`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MainOutcome {
    readonlies: Arc<EncodedReadonlies>,
    first_creations: u64,
}

impl MainOutcome {
    /// Runs `hooks` on PE 0, where they may set readonlies.
    pub(crate) fn of(pe: &Pe, hooks: impl FnOnce()) -> Result<Self, String> {
        pe.phase.replace(Phase::ConstructingMain);
        hooks();
        pe.phase.replace(Phase::Running);
        let readonlies = match pe.topology().processes {
            1 => EncodedReadonlies::default(),
            _ => pe.program.readonlies.encode(&pe.program.registry)?,
        };
        Ok(Self { readonlies: readonlies.into(), first_creations: pe.outbox.creations(pe) })
    }

    /// Every PE calls this, and none runs the program's code until all have.
    pub(crate) fn adopt(&self, pe: &Pe) -> Result<(), String> {
        let (me, program) = (pe.scheduler.id(), &pe.program);
        pe.readonlies.clear();
        program.first_creations.store(self.first_creations, Ordering::Relaxed);
        if me != crate::provider::ROOT_PE && me == pe.scheduler.process().first_pe() {
            program.readonlies.decode(&program.registry, &self.readonlies)?;
        }
        Ok(())
    }
}

fn release(pe: &Pe) {
    if let Phase::AwaitingReadonlies(held) = pe.phase.replace(Phase::Running) {
        for mut frame in held {
            pe.scheduler.enqueue(Pe::task(move |pe| pe.open_frame(&mut frame)));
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

pub(super) fn start_job(pe: &Pe, main: Main, args: Args) {
    pe.phase.replace(Phase::ConstructingMain);
    let origin = pe.service.on_start(pe, &args);
    let is_due = |_: &&Main| origin == Origin::Constructors && !pe.scheduler.process().has_ended();
    let others = pe.program.registry.main_chares.iter().filter(|other| other.chare != main.chare);
    for main in others.chain([&main]).take_while(is_due) {
        (main.construct)(pe, args.clone());
    }
    let first_creations = pe.outbox.creations(pe);
    pe.program.first_creations.store(first_creations, Ordering::Relaxed);
    quiescence::patrol(pe);
    let onward = 1..pe.topology().processes;
    if !onward.is_empty() && !pe.scheduler.process().has_ended() {
        match pe.program.readonlies.encode(&pe.program.registry) {
            Ok(readonlies) => Start { onward, readonlies, first_creations }.pass_on(pe),
            Err(cause) => pe.scheduler.fail(cause),
        }
    }
    release(pe);
}
