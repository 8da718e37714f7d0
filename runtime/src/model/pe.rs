//! A PE's whole state, and how code on its thread finds it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use slab::Slab;

use super::address::JobId;
use super::create::Creator;
use super::directory::Directory;
use super::readonly::{ReadonlyCache, ReadonlyStore};
use super::reduction::Reductions;
use super::registry::{LetterId, Registry};
use super::start::Phase;
use super::wire::Decoder;
use crate::buffer::{Scoped, Sink, Source, Task};
use crate::matching::{Matcher, SharedTags, Transfers};
use crate::provider::{FetchId, Frame, PeId, Topology};
use crate::scheduler::{Client, Scheduler};

/// What the PEs of a process share above the scheduler.
pub(crate) struct Program {
    pub(super) job: JobId,
    pub(super) registry: Registry,
    pub(super) readonlies: ReadonlyStore,
    tags: SharedTags,
}

impl Program {
    pub(crate) fn new(job: u32, registry: Registry, topology: Topology) -> Arc<Self> {
        let (readonlies, tags) = (ReadonlyStore::new(topology.per_process), SharedTags::default());
        Arc::new(Self { job: JobId(job), registry, readonlies, tags })
    }
}

pub(crate) struct Pe {
    pub(super) program: Arc<Program>,
    pub(super) scheduler: Rc<Scheduler>,
    pub(super) matcher: Matcher,
    pub(super) phase: RefCell<Phase>,
    pub(super) directory: Directory,
    pub(super) creator: Creator,
    pub(super) reductions: Reductions,
    pub(super) readonlies: ReadonlyCache,
    /// Watched payloads that went to another process, held until their receipts come.
    pub(super) unreceipted: RefCell<Slab<Source>>,
    /// Memory for the next frame that it sends.
    pub(super) spare_frame: Cell<Vec<u8>>,
    /// What the running entry has asked to exit with.
    pub(super) exit: Cell<Option<u8>>,
    /// Spreads calls to a nodegroup over the PEs of its process.
    pub(super) branch_calls: Cell<u32>,
}

thread_local!(static CURRENT: Scoped<Pe> = const { Scoped::new() });

impl Pe {
    pub(super) fn new(program: Arc<Program>, scheduler: Rc<Scheduler>) -> Self {
        let (id, transfers) = (scheduler.id(), Transfers::new(scheduler.clone()));
        Self {
            matcher: Matcher::new(id, program.tags.clone(), transfers),
            program,
            scheduler,
            phase: RefCell::new(Phase::Running),
            directory: Directory::default(),
            creator: Creator::new(id),
            reductions: Reductions::default(),
            readonlies: ReadonlyCache::default(),
            unreceipted: RefCell::default(),
            spare_frame: Cell::default(),
            exit: Cell::new(None),
            branch_calls: Cell::new(id.0),
        }
    }

    /// Makes this the thread's PE during `work`.
    pub(super) fn enter(&self, work: impl FnOnce()) {
        Scoped::lend(&CURRENT, self, work);
    }

    /// Calls `work` with this thread's PE.
    #[inline]
    #[track_caller]
    pub(super) fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        assert!(
            Scoped::with(&CURRENT, |pe| pe.is_some()),
            "proxies, callbacks and readonlies work only on a PE's thread; \
             from another thread, use the handle that `cx.external()` gives"
        );
        Scoped::with(&CURRENT, |pe| work(pe.expect("checked above")))
    }

    /// A task that gives `work` the PE that runs it.
    #[inline]
    pub(super) fn task(work: impl FnOnce(&Self) + Send + 'static) -> Task {
        Task::new(move || Self::with(work))
    }

    /// Has `to`, a PE of this process, run `work` later.
    #[inline(always)]
    pub(super) fn run_on(&self, to: PeId, work: impl FnOnce(&Self) + Send + 'static) {
        self.scheduler.send(to, move || Self::with(work));
    }

    #[inline]
    pub(super) fn topology(&self) -> Topology {
        self.scheduler.process().topology
    }

    /// A proxy can be stored or deserialised, and so outlive its job.
    #[inline]
    pub(super) fn check_job(&self, job: JobId, chare: &str) {
        assert!(
            job == self.program.job,
            "this proxy or callback for {chare} belongs to another job"
        );
    }
}

impl Client for Pe {
    fn on_frame(frame: &mut Frame) {
        Self::with(|pe| {
            let mut decoder = Decoder::new(pe, frame);
            let Ok(id) = decoder.plain() else {
                return pe.scheduler.fail("an unreadable message came");
            };
            if id != LetterId::START
                && let Phase::AwaitingReadonlies(held) = &mut *pe.phase.borrow_mut()
            {
                return held.push(std::mem::take(frame));
            }
            pe.program.registry.open(pe, id, decoder);
        });
    }

    fn on_fetched(id: FetchId, sink: Sink) {
        Self::with(|pe| pe.matcher.transfers.on_fetched(id, sink));
    }
}
