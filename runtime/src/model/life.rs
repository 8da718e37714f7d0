//! The life of a PE, on a thread of its own or in a simulation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use super::chare::{Args, panic_cause};
use super::init;
use super::pe::{Pe, Program};
use super::place::address::Key;
use super::service::Service;
use super::stall::report::Report;
use super::stall::survey;
use super::start::{Main, Phase, start_job};
use crate::buffer::BufferPool;
use crate::provider::launch::{ElementHash, Ending, Undelivered};
use crate::provider::{Endpoint, PeId, Transport};
use crate::scheduler::{Code, Process, Scheduler, Step};

/// Destructors that send could go on for ever. What is left after this many rounds is leaked.
const DROPPING_ROUNDS: usize = 16;

/// Turns an exit into a failure if a message waits here for a destroyed element. The job's other PEs
/// have a say, since one of them may have been inserting that element again.
fn check_exit(pe: &Pe) {
    let (process, mut undelivered) = (pe.scheduler.process(), Undelivered::default());
    let hash = |Key { collection, index }| {
        ElementHash(Code { high: index.scrambled(), low: bytemuck::cast(collection) }.scrambled())
    };
    process.note_unfinished_insertions(pe.outbox.unfinished_insertions().into_iter().map(hash));
    pe.whereabouts.visit_held(|key, site| {
        let cause =
            "a message cannot be delivered: the element was destroyed, and the job has exited";
        if pe.whereabouts.was_destroyed(key) {
            undelivered.add(hash(key), Some(format!("{}, {site}: {cause}", pe.scheduler.id())));
        }
    });
    if !undelivered.is_empty() {
        process.end(Ending::Undelivered(undelivered));
    }
}

pub(crate) struct Life {
    pe: Pe,
    pool: Arc<BufferPool>,
}

impl Life {
    pub(crate) fn new(
        id: PeId,
        process: Arc<Process>,
        program: Arc<Program>,
        mut link: Option<Transport>,
        service: Box<dyn Service>,
    ) -> Self {
        let registrar = link.as_mut().and_then(Transport::registrar);
        let pool = BufferPool::new(registrar, link.as_mut().and_then(Transport::own_heap));
        Self { pe: Pe::new(program, Rc::new(Scheduler::new(id, process, link)), service), pool }
    }

    pub(crate) fn process(&self) -> &Process {
        self.pe.scheduler.process()
    }

    /// Runs `work` as this PE. Users' code also runs outside entries, in `Drop`, `Clone` and
    /// serde's traits, and a panic there ends the job too.
    fn act<R>(&self, work: impl FnOnce(&Pe) -> R) -> Option<R> {
        let (pe, mut work, mut result) = (&self.pe, Some(work), None);
        let mut guarded = || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work.take().map(|work| work(pe))));
            result =
                outcome.map_err(|panic| pe.scheduler.fail(panic_cause(&*panic))).ok().flatten();
        };
        self.pool.scope(|| pe.enter(|| pe.service.lend(&mut guarded)));
        result
    }

    /// Runs the initialisers, and on PE 0 the main chares' constructors.
    pub(crate) fn begin(&self, main: Main, args: &Args) {
        self.act(|pe| {
            init::run(pe);
            if pe.scheduler.id() == crate::provider::ROOT_PE && !self.process().has_ended() {
                start_job(pe, main, args.clone());
            } else if self.is_first() {
                pe.phase.replace(Phase::AwaitingReadonlies(Vec::new()));
            }
        });
    }

    /// A process's first PE runs at once, and the others when that has the readonlies.
    fn is_first(&self) -> bool {
        self.pe.scheduler.id() == self.process().first_pe()
    }

    /// Returns when the job has ended.
    pub(crate) fn run(&self) {
        if !self.is_first() {
            self.pe.scheduler.record_idleness();
            self.process().await_start();
            self.pe.scheduler.record_idleness();
        }
        if !self.process().has_ended() {
            self.act(|pe| pe.scheduler.run::<Pe>());
        }
    }

    /// Does a little of what [`run`](Self::run) does. `None` if the PE has yet to be started.
    pub(crate) fn step(&self, most: usize) -> Option<Step> {
        let may_run = self.is_first() || self.process().has_started();
        may_run.then(|| self.act(|pe| pe.scheduler.step::<Pe>(most)).unwrap_or(Step::Again))
    }

    /// What waits here.
    pub(crate) fn report(&self) -> Report {
        self.act(survey::report_on).unwrap_or_default()
    }

    /// Drops the PE's chares, and returns its endpoint.
    pub(crate) fn end(self) -> Option<Box<dyn Endpoint>> {
        let pe = &self.pe;
        self.act(check_exit);
        for task in pe.tasks.take_all() {
            self.act(|_| drop(task));
        }
        for chare in pe.directory.take_all() {
            self.act(|_| chare.evict());
            self.act(|_| drop(chare));
        }
        // All of the users' values are dropped on a PE, where their destructors may send more.
        for _ in 0..DROPPING_ROUNDS {
            self.act(|pe| pe.service.clear());
            self.act(|pe| drop(pe.take_leftovers()));
        }
        for value in self.act(|pe| pe.program.readonlies.leave(&pe.readonlies)).unwrap_or_default()
        {
            self.act(|_| drop(value));
        }
        std::mem::forget(pe.take_leftovers());
        pe.scheduler.recorder().inspect(|recorder| recorder.finish());
        pe.scheduler.take_endpoint()
    }
}
