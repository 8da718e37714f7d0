//! The life of a PE, on a thread of its own or in a simulation.
//!
//! A PE ends by being dropped. The program's destructors may send, so they run while the thread is still a PE:
//! first those of the chares and their async entries, and then, beside a second and empty set of parts, those of
//! the values in undelivered messages. The readonlies go last.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_memory::BufferPool;
use charmeuse_net::launch::{ElementHash, Ending, Undelivered};
use charmeuse_net::{Endpoint, PeId, Transport};

use super::assembly::Assembly;
use super::call_server::CallServer;
use super::collective_calls::CollectiveCalls;
use super::event_loop::EventLoop;
use super::monitor::{Monitor, OpenCollectives, StallReport, Waits};
use super::parts::{self, ProcessShared};
use super::probe::Probe;
use super::services::{Services, SharedServices};
use super::trimming::Trimming;
use crate::chare::address::ids::ChareId;
use crate::chare::location::Locations;
use crate::chare::object::directory::Directory;
use crate::chare::object::traits::Args;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::program::registry::{AnyProgram, Registry};
use crate::chare::program::start::Startup;
use crate::chare::readonly::Readonlies;
use crate::chare::waiting::executor::Executor;
use crate::message::Messenger;
use crate::scheduler::blame::{blame_chare, panic_cause};
use crate::scheduler::{PackedIndex, PeLocal, Process, Scheduler, SimulatedTurn};
use crate::world::{MAIN_PE, World};

/// A destructor can send a value whose destructor sends, and so on. A longer chain than this is leaked.
const LONGEST_DROP_CHAIN: usize = 16;

/// The registry of a program, with the runtime's own messages.
pub(super) fn registry(program: AnyProgram) -> Registry {
    Registry::new(program, |handlers| {
        parts::register(handlers);
        Services::register(handlers);
        Monitor::register(handlers);
        CollectiveCalls::register(handlers);
    })
}

/// Makes the parts that hold the program, on top of the `base` ones.
fn assemble(base: &Assembly, services: &SharedServices) -> Assembly {
    let mut pe = base.clone();
    pe.give(Services::ATTACHMENTS);
    parts::make(&mut pe);
    Services::make(&mut pe, services);
    pe.make(CollectiveCalls::new);
    pe.make(CallServer::new);
    pe.make(Trimming::new);
    pe.make(Waits::new);
    pe.make(Monitor::new);
    pe.make(EventLoop::new);
    pe
}

/// One PE, with all its parts.
pub(super) struct Pe {
    scheduler: Rc<Scheduler>,
    parts: Assembly,
    /// The lowest of the parts, which outlive the others.
    base: Assembly,
    services: Arc<SharedServices>,
    pool: Arc<BufferPool>,
}

impl Pe {
    pub(super) fn new(
        id: PeId,
        process: Arc<Process>,
        shared: Arc<ProcessShared>,
        services: Arc<SharedServices>,
        mut transport: Option<Transport>,
    ) -> Self {
        let registrar = transport.as_mut().and_then(Transport::registrar);
        let pool = BufferPool::new(registrar, transport.as_ref().and_then(Transport::own_heap));
        let world = World::new(shared.job, process.topology, id);
        let base = parts::make_base(Scheduler::over(transport, world, process), &shared);
        Self { scheduler: base.part(), parts: assemble(&base, &services), base, services, pool }
    }

    pub(super) fn process(&self) -> &Process {
        self.scheduler.process()
    }

    pub(super) fn shared(&self) -> Arc<ProcessShared> {
        self.base.get()
    }

    /// Runs `work` as this PE. Users' code also runs outside entries, in `Drop`, `Clone` and
    /// serde's traits, and a panic there ends the job too.
    fn enter<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let (mut work, mut result) = (Some(work), None);
        let mut guarded = || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work.take().map(|work| work())));
            result =
                outcome.map_err(|panic| self.scheduler.fail(panic_cause(&*panic))).ok().flatten();
        };
        self.pool.scope(|| self.parts.enter(&mut guarded));
        result
    }

    /// Runs the initialisers, and on the main PE the main chares' constructors or the start of a restart.
    pub(super) fn begin(&self, args: &Args) {
        self.enter(|| {
            let (scheduler, shared) = (&self.scheduler, self.base.get::<Arc<ProcessShared>>());
            shared.probes.lock().insert(scheduler.me(), Probe::of_this_thread());
            shared.registry.initialisers.run(scheduler, &shared.initialised);
            Monitor::with(Monitor::start);
            if let Some(link) = shared.link.lock().take_if(|_| self.is_first()) {
                CallServer::with(|server| server.attach(link));
            }
            if scheduler.me() != MAIN_PE {
                if self.is_first() {
                    Messenger::with(Messenger::hold_frames);
                }
            } else if !scheduler.has_ended() && !Services::with(|it| it.start(args)) {
                Startup::with(|it| it.construct_main_chares(&shared.registry.main_chares, args));
            }
        });
    }

    /// A process's first PE runs at once, and the others when that has the readonlies.
    fn is_first(&self) -> bool {
        self.scheduler.me() == self.scheduler.world.first_local_pe()
    }

    /// Returns when the job has ended.
    pub(super) fn run(&self) {
        if !self.is_first() {
            self.scheduler.record_idleness();
            self.process().await_start();
            self.scheduler.record_idleness();
        }
        if !self.process().has_ended() {
            self.enter(|| EventLoop::with(EventLoop::run));
        }
    }

    /// Does a little of what [`run`](Self::run) does. `None` if the PE has yet to be started.
    pub(super) fn step(&self, most: usize) -> Option<SimulatedTurn> {
        let may_run = self.is_first() || self.process().has_started();
        may_run.then(|| {
            self.enter(|| EventLoop::with(|it| it.step(most))).unwrap_or(SimulatedTurn::Again)
        })
    }

    /// The collectives that have begun here.
    pub(super) fn open_collectives(&self) -> OpenCollectives {
        self.enter(|| Waits::with(Waits::open_collectives)).unwrap_or_default()
    }

    /// What waits here.
    pub(super) fn report(&self, open: &OpenCollectives) -> StallReport {
        self.enter(|| Waits::with(|it| it.report(open))).unwrap_or_default()
    }

    /// Drops the PE once the job has ended, and returns its endpoints for closing.
    pub(super) fn end(self) -> Vec<Box<dyn Endpoint>> {
        self.enter(|| {
            self.check_exit();
            Services::with(Services::check_exit);
        });
        let scheduler = self.scheduler.clone();
        drop(self);
        charmeuse_memory::trim_caches();
        scheduler.recorder().inspect(|recorder| recorder.finish());
        scheduler.take_endpoints()
    }

    /// Turns an exit into a failure if a message waits here for a destroyed element. The job's other PEs
    /// have a say, since one of them may have been inserting that element again.
    fn check_exit(&self) {
        let (me, mut undelivered) = (self.scheduler.me(), Undelivered::default());
        let hash = |ChareId { collection, index }| {
            ElementHash(PackedIndex::hash_pair(index.scrambled(), bytemuck::cast(collection)))
        };
        let unfinished = Outbox::with(Outbox::unfinished_insertions);
        self.process().note_unfinished_insertions(unfinished.into_iter().map(hash));
        self.parts.part::<Locations>().visit_held(|element, site, was_destroyed| {
            let cause =
                "a message cannot be delivered: the element was destroyed, and the job has exited";
            if was_destroyed {
                undelivered.add(hash(element), Some(format!("{me}, {site}: {cause}")));
            }
        });
        if !undelivered.is_empty() {
            self.process().end(Ending::Undelivered(undelivered));
        }
    }

    /// Drops each value by itself, so that a panic in one does not meet a panic in another.
    fn drop_each<T>(&self, values: impl IntoIterator<Item = T>) {
        let mut values = values.into_iter();
        while self.enter(|| values.by_ref().for_each(drop)).is_none() {}
    }

    /// Drops the program's parts and the queued tasks. Empty parts take their place first, so that a destructor can
    /// still send. Tells whether one has.
    fn drop_parts(&mut self) -> bool {
        let old = std::mem::replace(&mut self.parts, assemble(&self.base, &self.services));
        self.enter(|| drop((old, self.scheduler.take_tasks())));
        self.scheduler.has_tasks()
    }
}

impl Drop for Pe {
    fn drop(&mut self) {
        self.base.part::<Messenger>().close();
        self.drop_each(self.parts.part::<Executor>().take_all());
        let chares = self.parts.part::<Directory>().take_all();
        self.drop_each(chares.map(|chare| {
            chare.drop_value();
            blame_chare(chare.record().site(), "dropped with its SDAG", || drop(chare));
        }));
        let is_endless = (0..LONGEST_DROP_CHAIN).all(|_| self.drop_parts());
        self.drop_each(self.base.part::<Readonlies>().leave());
        if is_endless || (self.scheduler.has_tasks() && self.drop_parts()) {
            std::mem::forget((self.parts.clone(), self.scheduler.take_tasks()));
        }
    }
}
