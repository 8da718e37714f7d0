//! A PE's whole state, and how code on its thread finds it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use slab::Slab;

use super::call::batch::Batches;
use super::call::parked::Parking;
use super::chare::lodging::LockId;
use super::collective::outbox::Outbox;
use super::collective::section::Sections;
use super::collective::total::Openers;
use super::collective::wave::Waves;
use super::create::bound::IncompleteArrays;
use super::create::seeds::Seeds;
use super::external::External;
use super::letter::lending::Lending;
use super::letter::options::Options;
use super::letter::pull::Pulls;
use super::letter::registry::{LetterId, Memos, Registry};
use super::letter::wire::Decoder;
use super::meter::{Measure, Meter};
use super::moving::Moves;
use super::pause::Pause;
use super::place::address::JobId;
use super::place::directory::Directory;
use super::place::hints::Hints;
use super::place::whereabouts::Whereabouts;
use super::readonly::{ReadonlyCache, ReadonlyStore};
use super::service::Service;
use super::stall::quiescence::Watch;
use super::stall::survey::{self, Occasion};
use super::start::Phase;
use super::waiting::alarms::Alarms;
use super::waiting::reply::Replies;
use super::waiting::task::Tasks;
use crate::buffer::{Scoped, Sink, Source, Task};
use crate::matching::{Matcher, SharedTags, Transfers};
use crate::provider::launch::Ending;
use crate::provider::{Activity, Frame, OfferId, PeId, Topology};
use crate::scheduler::{Client, Scheduler};

/// What all processes of a job have in common.
#[derive(Clone)]
pub(crate) struct Terms {
    pub(crate) job: u32,
    pub(crate) registry: Arc<Registry>,
    pub(crate) message_timeout: Duration,
    /// As in `UCX 1.13.1`, for reports.
    pub(crate) network: Arc<str>,
}

/// What the PEs of a process share above the scheduler.
pub(crate) struct Program {
    pub(crate) job: JobId,
    pub(crate) registry: Arc<Registry>,
    pub(super) network: Arc<str>,
    pub(crate) readonlies: ReadonlyStore,
    pub(super) initialised: Once,
    /// Out of reach until the main chare's constructor has returned.
    pub(super) first_creations: AtomicU64,
    tags: SharedTags,
    message_timeout: Duration,
}

impl Program {
    pub(crate) fn new(terms: Terms, topology: Topology) -> Arc<Self> {
        let Terms { job, registry, message_timeout, network } = terms;
        Arc::new(Self {
            job: JobId(job),
            registry,
            network,
            readonlies: ReadonlyStore::new(topology.per_process),
            initialised: Once::new(),
            first_creations: AtomicU64::new(u64::MAX),
            tags: SharedTags::default(),
            message_timeout,
        })
    }

    /// How many collections the main chare's constructor created. A PE constructs those before it
    /// delivers any message.
    #[inline]
    pub(crate) fn first_creations(&self) -> u64 {
        self.first_creations.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    NotAsked,
    /// When the running entry returns.
    Asked(u8),
    /// When a survey has found no message unmatched.
    Checking,
}

pub(crate) struct Pe {
    pub(crate) program: Arc<Program>,
    pub(crate) scheduler: Rc<Scheduler>,
    pub(crate) matcher: Matcher,
    pub(crate) service: Box<dyn Service>,
    pub(super) phase: RefCell<Phase>,
    pub(crate) memos: Memos,
    pub(super) readonlies: ReadonlyCache,
    pub(crate) external: External,

    pub(crate) directory: Directory,
    pub(crate) whereabouts: Whereabouts,
    pub(crate) hints: Hints,
    /// There are hints, or the meter counts calls.
    pub(crate) reviews_calls: Cell<bool>,
    pub(crate) moves: Moves,
    pub(crate) meter: Meter,
    /// The meter or a recorder times each method.
    pub(crate) times_methods: bool,
    /// Every call looks at this, and the scheduler is a step further.
    pub(crate) has_recorder: bool,
    pub(crate) parked: Parking,
    pub(crate) seeds: Seeds,
    pub(crate) collections_made: Cell<u32>,
    pub(crate) singletons_made: Cell<u64>,
    pub(crate) elements_inserted: Cell<u64>,

    pub(crate) outbox: Outbox,
    pub(crate) incomplete_arrays: IncompleteArrays,
    pub(crate) waves: Waves,
    pub(crate) sections: Sections,
    pub(crate) openers: Openers,
    pub(crate) watch: Watch,
    pub(crate) pause: Pause,
    pub(crate) alarms: Alarms,

    pub(crate) tasks: Tasks,
    pub(crate) replies: Replies,
    /// How many messages wait for a `when`.
    pub(crate) unclaimed: Cell<usize>,

    pub(crate) batches: Batches,
    /// Payloads for another process that are watched or pulled, held until their receipts come.
    pub(crate) unreceipted: RefCell<Slab<Source>>,
    pub(crate) lending: Lending,
    pub(crate) pulls: Pulls,
    /// In a simulation, the payloads of the frame that is being written or read within a process.
    pub(crate) shared: RefCell<VecDeque<Source>>,
    /// Memory for the next frame that it sends.
    pub(crate) spare_frame: Cell<Vec<u8>>,
    /// Spreads calls to a nodegroup over the PEs of its process.
    pub(crate) branch_calls: Cell<u32>,

    /// Those of the message that is being delivered.
    pub(crate) options: Cell<Options>,
    pub(crate) inline_depth: Cell<u32>,
    /// How many chares `Cx::local` has lent.
    pub(crate) borrowed: Cell<usize>,
    /// The branch that the running entry has exclusively.
    pub(crate) writing: Cell<Option<LockId>>,
    exit: Cell<Exit>,
}

thread_local!(static CURRENT: Scoped<Pe> = const { Scoped::new() });

impl Pe {
    pub(super) fn new(
        program: Arc<Program>,
        scheduler: Rc<Scheduler>,
        service: Box<dyn Service>,
    ) -> Self {
        let (id, transfers) = (scheduler.id(), Transfers::new(scheduler.clone()));
        let has_recorder = scheduler.recorder().is_some();
        Self {
            matcher: Matcher::new(id, program.tags.clone(), transfers),
            phase: RefCell::new(Phase::Running),
            memos: Memos::default(),
            readonlies: ReadonlyCache::default(),
            external: External::new(scheduler.mailbox().clone()),
            directory: Directory::default(),
            whereabouts: Whereabouts::default(),
            hints: Hints::default(),
            reviews_calls: Cell::new(service.measures() == Measure::TimeAndCalls),
            moves: Moves::default(),
            meter: Meter::new(service.measures(), scheduler.process().is_simulated()),
            times_methods: has_recorder || service.measures() != Measure::Nothing,
            has_recorder,
            parked: Parking::default(),
            seeds: Seeds::new(id, scheduler.process().topology),
            collections_made: Cell::new(0),
            singletons_made: Cell::new(0),
            elements_inserted: Cell::new(0),
            outbox: Outbox::default(),
            incomplete_arrays: IncompleteArrays::default(),
            waves: Waves::default(),
            sections: Sections::default(),
            openers: Openers::default(),
            watch: Watch::new(program.message_timeout),
            pause: Pause::default(),
            alarms: Alarms::default(),
            tasks: Tasks::default(),
            replies: Replies::default(),
            unclaimed: Cell::new(0),
            batches: Batches::default(),
            unreceipted: RefCell::default(),
            lending: Lending::new(scheduler.with_link(|link| Ok(link.own_heap())).flatten()),
            pulls: Pulls::default(),
            shared: RefCell::default(),
            spare_frame: Cell::default(),
            branch_calls: Cell::new(id.0),
            options: Cell::default(),
            inline_depth: Cell::new(0),
            borrowed: Cell::new(0),
            writing: Cell::new(None),
            exit: Cell::new(Exit::NotAsked),
            program,
            scheduler,
            service,
        }
    }

    /// Makes this the thread's PE during `work`.
    pub(super) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        Scoped::lend(&CURRENT, self, work)
    }

    /// Calls `work` with this thread's PE.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn with<R>(work: impl FnOnce(&Self) -> R) -> R {
        Self::check_thread();
        Scoped::with(
            &CURRENT,
            #[inline(always)]
            |pe| work(pe.expect("checked above")),
        )
    }

    /// Panics unless this is a PE's thread.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    pub(crate) fn check_thread() {
        assert!(
            Scoped::with(&CURRENT, |pe| pe.is_some()),
            "proxies, callbacks and readonlies work only on a PE's thread; \
             from another thread, use the handle that `cx.external()` gives"
        );
    }

    /// As [`with`](Self::with), for what may run on any thread.
    pub(crate) fn if_any<R>(work: impl FnOnce(Option<&Self>) -> R) -> R {
        Scoped::with(&CURRENT, work)
    }

    /// A task that gives `work` the PE that runs it.
    #[inline]
    pub(crate) fn task(work: impl FnOnce(&Self) + Send + 'static) -> Task {
        Task::new(Self::bind(work))
    }

    /// One closure type for tasks and sends, so that it is compiled once.
    #[inline(always)]
    pub(crate) fn bind(
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> impl FnOnce() + Send + 'static {
        move || Self::with(work)
    }

    /// Has `to`, a PE of this process, run `work` later.
    #[inline(always)]
    pub(crate) fn run_on(&self, to: PeId, work: impl FnOnce(&Self) + Send + 'static) {
        self.scheduler.send(to, Self::bind(work));
    }

    /// As [`run_on`](Self::run_on), but next, and at the cost of a lock.
    pub(crate) fn submit(&self, to: PeId, work: impl FnOnce(&Self) + Send + 'static) {
        // A PE stops only when the job is over.
        _ = self.scheduler.process().mailbox(to).submit(Self::task(work));
    }

    #[inline]
    pub(crate) fn topology(&self) -> Topology {
        self.scheduler.process().topology
    }

    /// A proxy can be stored or deserialised, and so outlive its job.
    #[inline]
    pub(crate) fn check_job(&self, job: JobId, chare: &str) {
        assert!(
            job == self.program.job,
            "this proxy or callback for {chare} belongs to another job"
        );
    }

    pub(crate) fn ask_to_exit(&self, code: u8) {
        self.scheduler.process().note_exit_request(code);
        match self.exit.get() {
            Exit::NotAsked if self.options.get().is_suspect => {
                self.exit.set(Exit::Checking);
                survey::request(self, Occasion::Exit(code));
            }
            Exit::NotAsked => self.exit.set(Exit::Asked(code)),
            Exit::Asked(_) | Exit::Checking => {}
        }
    }

    #[inline]
    pub(crate) fn is_exiting(&self) -> bool {
        self.exit.get() != Exit::NotAsked
    }

    #[inline]
    pub(crate) fn end_if_asked(&self) {
        if let Exit::Asked(code) = self.exit.get() {
            self.scheduler.process().end(Ending::Exit(code));
        }
    }

    /// The values in messages that will never be delivered, for dropping. With none, the result owns
    /// no memory, since the last one is forgotten.
    pub(super) fn take_leftovers(&self) -> impl Sized + use<> {
        let queued = (self.scheduler.take_leftovers(), self.outbox.take_leftovers());
        let unsent = (self.batches.take_leftovers(), self.seeds.take_leftovers());
        let held = (
            self.directory.take_leftovers(),
            self.whereabouts.take_leftovers(),
            self.incomplete_arrays.take_leftovers(),
        );
        let moving = (
            self.moves.take_leftovers(),
            self.parked.take_leftovers(),
            self.pause.take_leftovers(),
        );
        let waiting =
            (moving, self.matcher.transfers.take_leftovers(), self.sections.take_leftovers());
        (queued, unsent, held, waiting, self.replies.take_leftovers(), self.pulls.take_leftovers())
    }

    #[inline]
    pub(super) fn open_frame(&self, frame: &mut Frame) {
        let (from, mut decoder) = (frame.from, Decoder::new(self, frame));
        let Ok(id) = decoder.header() else {
            return self.scheduler.fail(format!("an unreadable message came from {from}"));
        };
        if id != LetterId::START
            && let Phase::AwaitingReadonlies(held) = &mut *self.phase.borrow_mut()
        {
            return held.push(std::mem::take(frame));
        }
        self.hints.origin.set(Some(from));
        self.program.registry.open(self, id, decoder);
        self.hints.origin.set(None);
    }
}

impl Client for Pe {
    fn on_frame(frame: &mut Frame) {
        Self::with(|pe| pe.open_frame(frame));
    }

    fn on_fetched(offer: OfferId, sink: Sink) {
        Self::with(|pe| pe.matcher.transfers.on_fetched(offer, sink));
    }

    fn on_progress() -> Activity {
        Self::with(|pe| pe.service.on_progress(pe))
    }

    #[inline]
    fn help() -> bool {
        Self::with(|pe| pe.lending.help())
    }
}
