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

use super::event_loop::EventLoop;
use super::monitor::{Monitor, StallReport};
use super::parts::{BaseParts, ProcessShared, ProgramParts};
use super::services::{Services, SharedServices};
use crate::chare::address::ids::ChareId;
use crate::chare::object::runner::panic_cause;
use crate::chare::object::traits::Args;
use crate::chare::program::registry::{AnyMainChare, Registry};
use crate::scheduler::{AnyPart, PackedIndex, Process, Scheduler, Step};
use crate::world::{MAIN_PE, World};

/// A destructor can send a value whose destructor sends, and so on. A longer chain than this is leaked.
const LONGEST_DROP_CHAIN: usize = 16;

/// The registry of the program that `main` starts.
pub(super) fn registry(main: AnyMainChare) -> Registry {
    Registry::new(main, |handlers| {
        super::parts::register(handlers);
        Services::register(handlers);
        Monitor::register(handlers);
    })
}

/// One PE, with all its parts.
pub(super) struct Pe {
    monitor: Rc<Monitor>,
    base: Rc<BaseParts>,
    shared: Arc<ProcessShared>,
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
        let pool = BufferPool::new(registrar, transport.as_mut().and_then(Transport::own_heap));
        let world = World::new(shared.job, process.topology, id);
        let base = Rc::new(BaseParts::new(Scheduler::new(world, process, transport), &shared));
        Self {
            monitor: Rc::new(Monitor::new(&base, &shared, &services)),
            base,
            shared,
            services,
            pool,
        }
    }

    pub(super) fn process(&self) -> &Process {
        self.base.scheduler.process()
    }

    fn parts(&self) -> &ProgramParts {
        &self.monitor.parts
    }

    /// Runs `work` as this PE. Users' code also runs outside entries, in `Drop`, `Clone` and
    /// serde's traits, and a panic there ends the job too.
    fn enter<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let (mut work, mut result) = (Some(work), None);
        let mut guarded = || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work.take().map(|work| work())));
            result = outcome
                .map_err(|panic| self.base.scheduler.fail(panic_cause(&*panic)))
                .ok()
                .flatten();
        };
        let mut as_program = || self.monitor.enter(&self.parts().all.0, &mut guarded);
        self.pool.scope(|| self.base.scheduler.enter(&self.base.all.0, &mut as_program));
        result
    }

    fn event_loop(&self) -> EventLoop<'_> {
        EventLoop {
            scheduler: &self.base.scheduler,
            messenger: &self.base.messenger,
            services: &self.monitor.services,
        }
    }

    /// Runs the initialisers, and on the main PE the main chares' constructors or the start of a restart.
    pub(super) fn begin(&self, main: AnyMainChare, args: &Args) {
        self.enter(|| {
            let (scheduler, registry) = (&self.base.scheduler, &self.shared.registry);
            registry.initialisers.run(scheduler, &self.shared.initialised);
            self.monitor.start();
            if scheduler.me() != MAIN_PE {
                if self.is_first() {
                    self.base.messenger.hold_frames();
                }
            } else if !scheduler.has_ended() && !self.monitor.services.start(args) {
                self.parts().startup.construct_main_chares(&registry.main_chares, main, args);
            }
        });
    }

    /// A process's first PE runs at once, and the others when that has the readonlies.
    fn is_first(&self) -> bool {
        self.base.scheduler.me() == self.base.scheduler.world.first_local_pe()
    }

    /// Returns when the job has ended.
    pub(super) fn run(&self) {
        if !self.is_first() {
            self.base.scheduler.record_idleness();
            self.process().await_start();
            self.base.scheduler.record_idleness();
        }
        if !self.process().has_ended() {
            self.enter(|| self.event_loop().run());
        }
    }

    /// Does a little of what [`run`](Self::run) does. `None` if the PE has yet to be started.
    pub(super) fn step(&self, most: usize) -> Option<Step> {
        let may_run = self.is_first() || self.process().has_started();
        may_run.then(|| self.enter(|| self.event_loop().step(most)).unwrap_or(Step::Again))
    }

    /// What waits here.
    pub(super) fn report(&self) -> StallReport {
        self.enter(|| self.monitor.local_report()).unwrap_or_default()
    }

    /// Drops the PE once the job has ended, and returns its endpoint for closing.
    pub(super) fn end(self) -> Option<Box<dyn Endpoint>> {
        self.enter(|| {
            self.check_exit();
            self.monitor.services.check_exit();
        });
        let scheduler = self.base.scheduler.clone();
        drop(self);
        scheduler.recorder().inspect(|recorder| recorder.finish());
        scheduler.take_endpoint()
    }

    /// Turns an exit into a failure if a message waits here for a destroyed element. The job's other PEs
    /// have a say, since one of them may have been inserting that element again.
    fn check_exit(&self) {
        let (me, mut undelivered) = (self.base.scheduler.me(), Undelivered::default());
        let hash = |ChareId { collection, index }| {
            ElementHash(
                PackedIndex { high: index.scrambled(), low: bytemuck::cast(collection) }
                    .scrambled(),
            )
        };
        self.process().note_unfinished_insertions(
            self.parts().outbox.unfinished_insertions().into_iter().map(hash),
        );
        self.parts().locations.visit_held(|element, site, was_destroyed| {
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

    /// Drops the program's parts and the queued tasks, beside new parts. Tells whether a destructor has used those.
    fn drop_parts(&mut self) -> bool {
        let old = std::mem::replace(
            &mut self.monitor,
            Rc::new(Monitor::new(&self.base, &self.shared, &self.services)),
        );
        let scheduler = &self.base.scheduler;
        self.enter(|| drop((old, scheduler.take_tasks())));
        scheduler.has_tasks()
    }
}

impl Drop for Pe {
    fn drop(&mut self) {
        self.base.messenger.close();
        self.drop_each(self.parts().executor.take_all());
        self.drop_each(self.parts().directory.take_all().inspect(|chare| chare.drop_value()));
        let is_endless = (0..LONGEST_DROP_CHAIN).all(|_| self.drop_parts());
        self.drop_each(self.base.readonlies.leave());
        if is_endless || (self.base.scheduler.has_tasks() && self.drop_parts()) {
            std::mem::forget((self.monitor.clone(), self.base.scheduler.take_tasks()));
        }
    }
}
