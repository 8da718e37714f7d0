//! Creating main chares and singletons.

use std::cell::Cell;

use charmeuse_memory::Task;
use charmeuse_net::PeId;
use serde::{Deserialize, Serialize};

use super::array_options::named_pe;
use super::seeds::{SeedAction, Seeds};
use crate::chare::address::ids::{ChareId, CollectionId};
use crate::chare::address::target::{JobId, One};
use crate::chare::entry::method::{Constructor, Message};
use crate::chare::entry::table::check_constructor;
use crate::chare::location::Locations;
use crate::chare::object::cx::Cx;
use crate::chare::object::directory::Directory;
use crate::chare::object::outcome::Result;
use crate::chare::object::record::ChareRecord;
use crate::chare::object::traits::Chare;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::integer::{Integer, next_serial};
use crate::matching::{Header, WithBody};
use crate::message::{Handlers, Messenger, Options, priority};
use crate::protocol::creation::Frontier;
use crate::protocol::location::LocationEvent;
use crate::protocol::work_stealing::StolenBatch;
use crate::scheduler::{MethodInfo, PeLocal, Priority, Scheduler, part};

/// Where and how soon a singleton is constructed, for its proxy's `create_with`.
///
/// By default a singleton waits on the PE that has created it, which constructs the newest first. A
/// PE that runs out of work is given some of those that wait; PEs hand them over between entries.
/// Calls through the proxy that `create` returned then travel by way of the creator's PE, whereas
/// the chare's own [`Cx::proxy`] goes straight to it.
///
/// # Example
///
/// ```
/// use charmeuse::{Job, prelude::*};
///
/// struct Probe;
///
/// #[chare]
/// impl Probe {
///     #[entry]
///     fn new(cx: &Cx<Self>, report: Callback<usize>) -> Self {
///         report.send(cx.pe());
///         Probe
///     }
/// }
///
/// let pe = Job::new().pes(2).call::<Probe, _>(async |_| {
///     let (report, pe) = Callback::future();
///     ProbeProxy::create_with(ChareOptions::new().on_pe(1).with_priority(-1), report);
///     pe.await
/// });
/// assert_eq!(pe, Ok(1));
/// ```
#[doc(alias = "CkEntryOptions")]
#[derive(Clone, Copy, Debug, Default)]
pub struct ChareOptions {
    pe: Option<PeId>,
    priority: Priority,
}

impl ChareOptions {
    /// The default options: on a PE that needs work, with priority 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the singleton constructed on PE `pe`.
    ///
    /// # Panics
    ///
    /// If the job has no such PE.
    #[must_use]
    #[track_caller]
    pub fn on_pe(self, pe: impl Integer) -> Self {
        Self { pe: Some(named_pe(pe)), ..self }
    }

    /// Gives the construction a priority, as [`Proxy::with_priority`](crate::Proxy::with_priority) gives a call.
    #[must_use]
    #[track_caller]
    pub fn with_priority(self, value: impl Integer) -> Self {
        Self { priority: priority(value), ..self }
    }
}

part! {
    /// The part of a PE that creates singletons, and constructs those that come to it.
    pub(crate) struct Singletons {
        uses(
            scheduler: Scheduler,
            messenger: Messenger,
            directory: Directory,
            creations: Creations,
            outbox: Outbox,
            locations: Locations,
            seeds: Seeds,
        );
        /// How many singletons this PE has created. A restart goes on from that.
        pub(crate) created: Cell<u64>,
    }
}

impl Singletons {
    /// Adds the message of constructor `K`.
    pub(crate) fn register<K: Constructor>(handlers: &mut Handlers) {
        handlers.add::<WithBody<ConstructSingleton, Message<K>>>();
    }

    #[inline]
    fn new_id(&self) -> ChareId {
        let serial = next_serial(&self.created);
        ChareId { collection: CollectionId::singletons(self.scheduler.me()), index: serial.into() }
    }

    pub(crate) fn construct_main<M: Chare>(
        &self,
        info: &'static MethodInfo,
        constructor: impl FnOnce(&Cx<M>) -> Result<M>,
    ) {
        self.directory.construct(ChareRecord::new(self.new_id(), None, info), constructor, |_| {});
    }

    #[inline(always)]
    fn seed<K: Constructor>(
        new: NewSingleton,
        message: Message<K>,
    ) -> impl FnOnce() + Send + 'static {
        move || {
            Self::with(|this| match this.seeds.take_action() {
                SeedAction::Construct => this.construct(new, message),
                SeedAction::Send(to, batch) => {
                    this.give(to, ConstructSingleton(new, Some(batch)), message)
                }
            });
        }
    }

    #[inline]
    fn construct<K: Constructor>(&self, new: NewSingleton, message: Message<K>) {
        if !self.directory.is_open.get() || !self.creations.has_constructed(&new.after) {
            return self.construct_later(new, message);
        }
        // A chare that has asked to be destroyed tells its home of that next.
        let announce = |record: &ChareRecord| {
            if record.is_alive() {
                self.locations.announce(record, LocationEvent::Constructed);
            }
        };
        let record = ChareRecord::new(new.id, None, K::INFO);
        self.directory.construct(record, |cx| message.construct(cx), announce);
    }

    #[cold]
    fn construct_later<K: Constructor>(&self, new: NewSingleton, message: Message<K>) {
        let (collection, after) = (new.id.collection, new.after.clone());
        let retry = Scheduler::requeued(Self::task(move |this| this.construct(new, message)));
        match self.directory.is_open.get() {
            true => self.creations.wait_for(&after, retry),
            false => self.creations.wait_until_open(collection, retry),
        }
    }

    #[cold]
    fn give<K: Constructor>(&self, to: PeId, mut header: ConstructSingleton, message: Message<K>) {
        header.0.after.merge(&self.creations.frontier());
        self.messenger.send(to, WithBody(header, message));
    }
}

/// Creates a singleton.
#[inline]
#[track_caller]
pub fn create_chare<K: Constructor>(options: ChareOptions, message: Message<K>) -> One {
    let ChareOptions { pe, priority } = options;
    check_constructor::<K>();
    Singletons::with(|singletons| {
        let id = singletons.new_id();
        singletons.locations.expect_singleton(id);
        let send = move |this: &Singletons| {
            // A seed gets a whole frontier only if it is given away.
            let after = if pe.is_some() {
                this.creations.frontier()
            } else {
                this.creations.local_frontier()
            };
            let new = NewSingleton { id, after, priority };
            let Some(pe) = pe else {
                return this.seeds.add(priority, Singletons::seed(new, message));
            };
            let options = Options { priority, ..Options::default() };
            this.messenger.send_with(pe, WithBody(ConstructSingleton(new, None), message), options);
        };
        match singletons.outbox.is_clear_for_creations() {
            true => send(singletons),
            false => singletons.outbox.after_insertions(singletons, send),
        }
        let world = &singletons.scheduler.world;
        One { job: JobId::of(world), hint: pe.unwrap_or(world.me()), chare: id }
    })
}

/// What a singleton's construction needs beside its arguments.
#[derive(Clone, Serialize, Deserialize)]
struct NewSingleton {
    id: ChareId,
    /// The collections that have to be constructed first.
    after: Frontier,
    priority: Priority,
}

/// Has another PE construct a singleton. One that comes in a stolen batch is still a seed, and may move on.
#[derive(Clone, Serialize, Deserialize)]
struct ConstructSingleton(NewSingleton, Option<StolenBatch>);

impl<K: Constructor> Header<Message<K>> for ConstructSingleton {
    type Handler = Singletons;

    fn handle(self, singletons: &Singletons, message: Message<K>) {
        match self {
            Self(new, _) if !new.id.collection.is_singletons() => {
                singletons.scheduler.fail("a singleton came with the address of an element");
            }
            Self(new, Some(batch)) => {
                let (priority, seed) = (new.priority, Singletons::seed(new, message));
                singletons.seeds.on_stolen(batch, priority, Task::new(seed));
            }
            Self(new, None) => singletons.construct(new, message),
        }
    }
}
