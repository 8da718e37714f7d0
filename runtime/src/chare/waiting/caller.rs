//! [`Caller`]: the chare that a closure runs as, whether the program has called the job or a chare has sent it.

use std::rc::Rc;

use charmeuse_memory::Task;

use super::executor::{AsyncCx, Executor};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::target::One;
use crate::chare::object::cell::{ChareCell, ChareGuard};
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::runner::Runner;
use crate::chare::object::traits::{Chare, Kind};
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::protocol::creation::Frontier;
use crate::scheduler::{MethodInfo, PeLocal, Scheduler, part};

/// The chare that the closure of a [call](crate::Runtime::call) or an [`rpc`](crate::rpc) runs as. It has no state and
/// no entries, so nothing can be sent to it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Caller;

impl Chare for Caller {
    const NAME: &'static str = "Caller";
    // Like a group's branch, it never leaves its PE.
    const KIND: Kind = Kind::Group;
    type Proxy = One;
    type Index = usize;
    type Bits = u64;
}

impl Caller {
    /// Describes a closure as an entry, for reports and traces.
    pub(crate) const fn method(name: &'static str, declared: &'static str) -> MethodInfo {
        let index = |_| String::new();
        MethodInfo {
            chare: Self::NAME,
            name,
            declared,
            index,
            views: &[],
            posts: &[],
            is_traced: true,
        }
    }
}

part! {
    /// The part of a PE that runs closures as entries of a [`Caller`], which is in no directory.
    pub(crate) struct Callers {
        uses(
            scheduler: Scheduler, directory: Directory, runner: Runner, creations: Creations, outbox: Outbox,
            executor: Executor,
        );
    }
}

impl Callers {
    fn context(&self, method: &'static MethodInfo) -> Cx<Caller> {
        let id = ChareId {
            collection: CollectionId::singletons(self.scheduler.me()),
            index: u64::MAX.into(),
        };
        let cx = Cx { record: ChareRecord::new(id, None, method), cell: ChareCell::vacant() };
        cx.release(ChareGuard::Own(Box::new(Caller)));
        cx
    }

    /// Runs `work` as `method`. If it panics, the job ends.
    pub(crate) fn run(&self, method: &'static MethodInfo, work: impl FnOnce(&Cx<Caller>)) {
        let cx = self.context(method);
        self.runner.run(&cx.record, method, || {
            work(&cx);
            Ok(())
        });
    }

    /// Starts `work` as the async entry `method`.
    pub(crate) fn spawn(
        &self,
        method: &'static MethodInfo,
        work: impl AsyncFnOnce(&AsyncCx<Caller>) + 'static,
    ) {
        self.executor.spawn(Rc::new(self.context(method)), async |cx| {
            work(cx).await;
            Ok(())
        });
    }

    /// Gives `send` the creations that a closure must come [after](Self::after), so that it finds the branches of the
    /// groups which this PE knows of.
    pub(crate) fn with_frontier(&self, send: impl FnOnce(Frontier) + 'static) {
        let send = move |this: &Self| send(this.creations.frontier());
        if self.outbox.is_clear_for_creations() {
            send(self)
        } else {
            self.outbox.after_insertions(self, send)
        }
    }

    /// Runs `task` once this PE delivers messages, and has constructed all of `frontier`.
    pub(crate) fn after(&self, frontier: Frontier, task: Task) {
        let is_open = self.directory.is_open.get();
        if is_open && self.creations.has_constructed(&frontier) {
            return task.run();
        }
        let awaited = frontier.clone();
        let retry = Scheduler::requeued(Self::task(move |this| this.after(frontier, task)));
        match is_open {
            true => self.creations.wait_for(&awaited, retry),
            false => {
                self.creations.wait_until_open(CollectionId::singletons(self.scheduler.me()), retry)
            }
        }
    }
}
