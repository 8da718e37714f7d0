//! [`CollectiveCalls`]: the calls of a [joined](super::Job::join) job, which the program of each process makes.
//!
//! Process 0 takes the first PE of every process through three steps, each a query down the tree:
//!
//! | step | a process answers once |
//! |---|---|
//! | `Enter` | its program has made the same call; if that has made another, the job fails |
//! | `Run` | its closure has returned |
//! | `Leave` | it has given its program the value |
//!
//! So no closure runs unless all agree, and no step of one call overtakes a step of another.

use std::cell::{Cell, RefCell};
use std::fmt;

use charmeuse_memory::Task;
use charmeuse_net::ProcessId;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::chare::entry::content::Content;
use crate::chare::ordering::tree_query::{Query, QueryId, QueryMessage, TreeQueries};
use crate::chare::waiting::callback::Callback;
use crate::chare::waiting::caller::{Caller, Callers};
use crate::chare::waiting::executor::AsyncCx;
use crate::encoding::type_hash::TypeHash;
use crate::encoding::{Param, codec};
use crate::integer::next_serial;
use crate::message::{ActiveMessage, Handlers, Messenger, encoded_by_serde};
use crate::protocol::creation::Frontier;
use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::{MAIN_PE, Reach, SpanningTree};

/// What two processes compare to know that they make the same call.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CallName {
    pub(super) closure: TypeHash,
    pub(super) name: String,
    /// Where the call is made, which only reports use.
    pub(super) place: String,
}

impl fmt::Display for CallName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})", self.name, self.place)
    }
}

/// A value of [`AsyncCx::once`] that has come before this process has asked for it, or the other way round.
enum Unpaired {
    Value(ByteBuf),
    Asker(Callback<ByteBuf>),
}

part! {
    /// The part of a process's first PE that keeps its calls in step with those of the other processes.
    pub(super) struct CollectiveCalls {
        uses(scheduler: Scheduler, messenger: Messenger, queries: TreeQueries, callers: Callers);
        /// Unless this is set, only this process is called, and no step waits.
        pub(super) is_enabled: Cell<bool>,
        /// How many calls this process has entered.
        entered: Cell<u64>,
        /// The call that this process has entered, and the one that process 0 has, until they are compared.
        own_call: Cell<Option<CallName>>,
        first_call: Cell<Option<(CallName, QueryId)>>,
        /// What the next step is to run.
        next_task: Cell<Option<Task>>,
        /// The step [`Step::Run`], which this process answers when its closure has returned.
        running: Cell<Option<QueryId>>,
        /// How many values of `once` the current call has asked for.
        once_count: Cell<u64>,
        unpaired: RefCell<FxHashMap<OnceId, Unpaired>>,
        /// On the main PE, the last call for which it has looked for absent processes.
        last_checked_call: Cell<u64>,
    }
}

impl CollectiveCalls {
    pub(super) fn register(handlers: &mut Handlers) {
        handlers.add::<QueryMessage<Step>>();
        handlers.add::<QueryMessage<OnceValue>>();
        handlers.add::<Overdue>();
        handlers.add::<QueryMessage<Overdue>>();
    }

    fn is_root(&self) -> bool {
        self.scheduler.me() == MAIN_PE
    }

    fn ask_all(&self, query: impl Query) {
        self.queries.ask(SpanningTree::from_here(&self.scheduler.world, Reach::Processes), query);
    }

    /// Runs `start` once all processes have entered the call.
    pub(super) fn enter(&self, name: impl FnOnce() -> CallName, start: Task) {
        self.entered.update(|count| count + 1);
        self.once_count.set(0);
        if !self.is_enabled.get() {
            return start.run();
        }
        // Any value still here is of a `once` that the last call's closure did not ask for.
        self.unpaired.borrow_mut().clear();
        let name = name();
        self.next_task.set(Some(start));
        self.own_call.set(Some(name.clone()));
        if self.is_root() { self.ask_all(Step::Enter(name)) } else { self.compare() }
    }

    fn compare(&self) {
        match (self.own_call.take(), self.first_call.take()) {
            (Some(own), Some((wanted, id)))
                if (own.closure, &own.name) == (wanted.closure, &wanted.name) =>
            {
                self.queries.answer::<Step>(id, ())
            }
            (Some(own), Some((wanted, _))) => self.scheduler.fail(format!(
                "the processes disagree on a call: {} is in {own}, and process 0 in {wanted}",
                self.scheduler.world.process()
            )),
            (own, wanted) => {
                self.own_call.set(own);
                self.first_call.set(wanted);
            }
        }
    }

    /// Runs `hand_back` once the closures of all processes have returned, as this one's has.
    pub(super) fn leave(&self, hand_back: Task) {
        let Some(id) = self.running.take() else { return hand_back.run() };
        self.next_task.set(Some(hand_back));
        self.queries.answer::<Step>(id, ());
    }

    fn run_next(&self) {
        self.next_task
            .take()
            .map_or_else(|| self.scheduler.fail("a step came for no call"), Task::run);
    }

    /// Fails the job if some process has yet to enter the call that this one has waited in for too long.
    pub(super) fn on_overdue(&self) {
        self.messenger.send(MAIN_PE, Overdue(self.entered.get()));
    }

    fn pair(&self, id: OnceId, new: Unpaired) {
        let earlier = self.unpaired.borrow_mut().remove(&id);
        match (earlier, new) {
            (Some(Unpaired::Value(value)), Unpaired::Asker(asker))
            | (Some(Unpaired::Asker(asker)), Unpaired::Value(value)) => asker.send(value),
            (_, new) => _ = self.unpaired.borrow_mut().insert(id, new),
        }
    }
}

/// One step of a call.
#[derive(Clone, Serialize, Deserialize)]
enum Step {
    Enter(CallName),
    Run,
    Leave,
}

impl Query for Step {
    type Handler = CollectiveCalls;
    type Answer = ();

    fn ask(self, calls: &CollectiveCalls, id: QueryId) {
        match self {
            Self::Enter(name) => {
                calls.first_call.set(Some((name, id)));
                calls.compare();
            }
            Self::Run => {
                calls.running.set(Some(id));
                calls.run_next();
            }
            Self::Leave => {
                if !calls.is_root() {
                    calls.run_next();
                }
                calls.queries.answer::<Self>(id, ());
            }
        }
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, calls: &CollectiveCalls, (): ()) {
        match self {
            Self::Enter(_) => calls.ask_all(Self::Run),
            Self::Run => calls.ask_all(Self::Leave),
            Self::Leave => calls.run_next(),
        }
    }
}

/// Says that a process has waited too long in the call with this number. The main PE then asks who has not entered that.
#[derive(Clone, Serialize, Deserialize)]
struct Overdue(u64);

impl ActiveMessage for Overdue {
    type Handler = CollectiveCalls;

    fn handle(self, calls: &CollectiveCalls) {
        if self.0 > calls.last_checked_call.get() {
            calls.last_checked_call.set(self.0);
            calls.ask_all(self);
        }
    }

    encoded_by_serde!();
}

impl Query for Overdue {
    type Handler = CollectiveCalls;
    /// The first absent process.
    type Answer = Option<u32>;

    fn ask(self, calls: &CollectiveCalls, id: QueryId) {
        let absent = (calls.entered.get() < self.0).then(|| calls.scheduler.world.process().0);
        calls.queries.answer::<Self>(id, absent);
    }

    fn merge(all: &mut Option<u32>, more: Option<u32>) {
        *all = all.iter().copied().chain(more).min();
    }

    fn conclude(self, calls: &CollectiveCalls, absent: Option<u32>) {
        if let Some(process) = absent.map(ProcessId) {
            calls.scheduler.fail(format!(
                "{process} has not made a call that others wait in; if it is only slow, put a barrier before the call, \
                 or see `+timeout`"
            ));
        }
    }
}

/// The number of a call, and of a `once` within it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct OnceId(u64, u64);

/// Brings every process the value of a `once`, with the collections that must be constructed there before it is used.
#[derive(Clone, Serialize, Deserialize)]
struct OnceValue(OnceId, ByteBuf, Frontier);

impl OnceValue {
    fn deliver(self, calls: &CollectiveCalls) {
        let Self(id, value, after) = self;
        calls
            .callers
            .after(after, CollectiveCalls::task(move |it| it.pair(id, Unpaired::Value(value))));
    }
}

impl Query for OnceValue {
    type Handler = CollectiveCalls;
    type Answer = ();

    fn ask(self, calls: &CollectiveCalls, id: QueryId) {
        self.deliver(calls);
        calls.queries.answer::<Self>(id, ());
    }

    fn merge((): &mut (), (): ()) {}

    fn conclude(self, _: &CollectiveCalls, (): ()) {}
}

impl AsyncCx<Caller> {
    /// Runs `make` in process 0 alone, and gives its value to the call of each process. In a [joined](crate::Job::join)
    /// job, that is how one collection is created for all of them. Any group that `make` creates has its branch on this
    /// PE by then.
    pub async fn once<T: Param>(&self, make: impl FnOnce() -> T) -> T {
        let (asker, reply) = Callback::future();
        let (id, is_root) = CollectiveCalls::with(|calls| {
            let id = OnceId(calls.entered.get(), next_serial(&calls.once_count));
            calls.pair(id, Unpaired::Asker(asker));
            (id, calls.is_root())
        });
        if is_root {
            let value = codec::encode(&(TypeHash::of::<T>(), make())).into();
            let send = move |after| {
                CollectiveCalls::with(|calls| match OnceValue(id, value, after) {
                    value if calls.is_enabled.get() => calls.ask_all(value),
                    value => value.deliver(calls),
                })
            };
            Callers::with(|callers| callers.with_frontier(send));
        }
        let bytes = reply.await;
        let (_, value) = codec::take_from_bytes::<TypeHash>(&bytes)
            .ok()
            .filter(|it| it.0 == TypeHash::of::<T>())
            .unwrap_or_else(|| {
                self.abort(format_args!(
                    "the value of `once` is a `{}` here, but not in process 0",
                    std::any::type_name::<T>()
                ))
            });
        Content::Encoded(value.into()).take("the value of `once`")
    }
}
