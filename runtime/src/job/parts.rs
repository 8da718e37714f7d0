//! The parts of a PE, in the order that they are made.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};
use std::time::Duration;

use charmeuse_net::{PeId, Topology};
use parking_lot::Mutex;

use super::Job;
use super::assembly::Assembly;
use super::link::ProgramLink;
use super::probe::Probe;
use crate::chare::address::order::IndexOrders;
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::call::forwarding::Forwarding;
use crate::chare::call::held::HeldCalls;
use crate::chare::call::members::MemberCalls;
use crate::chare::call::multicast::Multicasts;
use crate::chare::call::receive::{AnyCall, Router};
use crate::chare::call::section_callbacks::SectionCallbacks;
use crate::chare::call::send::Calls;
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::holds::Holds;
use crate::chare::entry::parking::Parking;
use crate::chare::entry::table::Entries;
use crate::chare::lifecycle::bound::BoundArrays;
use crate::chare::lifecycle::collections::Collections;
use crate::chare::lifecycle::destroy::DestroyRequests;
use crate::chare::lifecycle::destruction::Destructions;
use crate::chare::lifecycle::dormancy::Dormancy;
use crate::chare::lifecycle::insertion::Insertions;
use crate::chare::lifecycle::seeds::Seeds;
use crate::chare::lifecycle::singletons::Singletons;
use crate::chare::lifecycle::teardown::Teardowns;
use crate::chare::location::Locations;
use crate::chare::migration::arrival::Arrivals;
use crate::chare::migration::departure::Departures;
use crate::chare::migration::pack::ChareCodec;
use crate::chare::migration::vtable::MigratableTypes;
use crate::chare::object::directory::Directory;
use crate::chare::object::external::ExternalWork;
use crate::chare::object::meter::Measure;
use crate::chare::object::population::Population;
use crate::chare::object::runner::Runner;
use crate::chare::ordering::creations::Creations;
use crate::chare::ordering::outbox::Outbox;
use crate::chare::ordering::tree_query::TreeQueries;
use crate::chare::program::registry::Registry;
use crate::chare::program::start::Startup;
use crate::chare::readonly::{Readonlies, ReadonlyStore};
use crate::chare::reduction::collection::Reductions;
use crate::chare::reduction::partial::PartialResults;
use crate::chare::reduction::section::Sections;
use crate::chare::reduction::unfinished::UnfinishedReductions;
use crate::chare::sdag::driver::SdagDriver;
use crate::chare::waiting::caller::Callers;
use crate::chare::waiting::executor::Executor;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::chare::waiting::reply::{Replies, ReplyValue};
use crate::chare::waiting::timers::Timers;
use crate::matching::{Matcher, PendingMessages, SharedTags, Transfers};
use crate::message::{Handlers, Messenger, Wire};
use crate::scheduler::Scheduler;

/// Adds the active messages of the parts.
pub(super) fn register(handlers: &mut Handlers) {
    Startup::register(handlers);
    Transfers::register(handlers);
    Creations::register(handlers);
    Outbox::register(handlers);
    Locations::register(handlers);
    QuiescenceWaiters::register(handlers);
    PartialResults::register(handlers);
    Reductions::register(handlers);
    Sections::register(handlers);
    UnfinishedReductions::register(handlers);
    Forwarding::register(handlers);
    Broadcasts::register(handlers);
    Multicasts::register(handlers);
    SectionCallbacks::register(handlers);
    Arrivals::register(handlers);
    Departures::register(handlers);
    Seeds::register(handlers);
    BoundArrays::register(handlers);
    Collections::register(handlers);
    Teardowns::register(handlers);
    DestroyRequests::register(handlers);
    handlers.add::<ReplyValue>();
    handlers.add::<AnyCall>();
}

/// What the PEs of a process share above the scheduler.
pub(super) struct ProcessShared {
    /// The random number that tells this job from any other.
    pub(super) job: u32,
    pub(super) registry: Arc<Registry>,
    pub(super) message_timeout: Duration,
    /// What connects the processes, as in `shared memory and UCX 1.13.1`, for reports.
    pub(super) network: Arc<str>,
    pub(super) readonlies: Arc<ReadonlyStore>,
    pub(super) tags: SharedTags,
    /// What the balancer needs to have measured.
    measure: Measure,
    /// The process's `initnode` functions have run.
    pub(super) initialised: Once,
    /// A probe for the thread of each PE that has begun.
    pub(super) probes: Mutex<BTreeMap<PeId, Probe>>,
    /// The way to a program that makes calls, until the process's first PE takes it.
    pub(super) link: Mutex<Option<ProgramLink>>,
}

impl ProcessShared {
    pub(super) fn new(
        job: &Job,
        number: u32,
        registry: Arc<Registry>,
        network: &str,
        topology: Topology,
    ) -> Arc<Self> {
        Arc::new(Self {
            job: number,
            registry,
            message_timeout: job.message_timeout_or_default(),
            network: network.into(),
            readonlies: Arc::new(ReadonlyStore::new(topology.per_process)),
            tags: SharedTags::default(),
            measure: job.balancing.needs.measure,
            initialised: Once::new(),
            probes: Mutex::default(),
            link: Mutex::default(),
        })
    }
}

/// Makes the parts that outlive the PE's chares, and that the destructors of the program's values can use.
pub(super) fn make_base(scheduler: Scheduler, shared: &Arc<ProcessShared>) -> Assembly {
    let (mut pe, registry) = (Assembly::default(), &shared.registry);
    pe.give(shared.clone());
    pe.give(shared.measure);
    pe.give(shared.tags.clone());
    pe.give(registry.clone());
    pe.give(registry.chare_names.clone());
    pe.add(scheduler);
    pe.make(Wire::new);
    pe.add(Messenger::new(pe.part(), pe.part(), registry.handlers.clone()));
    pe.add(Entries::new(registry.entries.clone()));
    pe.add(Readonlies::new(registry.readonlies.clone(), shared.readonlies.clone()));
    pe.add(IndexOrders(registry.index_orders.clone()));
    pe.add(MigratableTypes(registry.migratable.clone()));
    pe
}

/// Makes the parts that hold the program's chares and messages.
pub(super) fn make(pe: &mut Assembly) {
    pe.make(Transfers::new);
    pe.make(PendingMessages::new);
    pe.make(Matcher::new);
    pe.make(Runner::new);
    pe.make(ExternalWork::new);
    pe.make(Population::new);
    pe.make(Directory::new);
    pe.make(TreeQueries::new);
    pe.make(Creations::new);
    pe.make(Outbox::new);
    pe.make(Locations::new);
    pe.make(Parking::new);
    pe.make(Holds::new);
    pe.make(Delivery::new);
    pe.make(HeldCalls::new);
    pe.make(Executor::new);
    pe.make(Callers::new);
    pe.make(Replies::new);
    pe.make(Timers::new);
    pe.make(QuiescenceWaiters::new);
    pe.make(PartialResults::new);
    pe.make(Reductions::new);
    pe.make(Sections::new);
    pe.make(UnfinishedReductions::new);
    pe.make(Forwarding::new);
    pe.make(Router::new);
    pe.make(Calls::new);
    pe.make(MemberCalls::new);
    pe.make(Broadcasts::new);
    pe.make(Multicasts::new);
    pe.make(SectionCallbacks::new);
    pe.make(SdagDriver::new);
    pe.make(ChareCodec::new);
    pe.make(Arrivals::new);
    pe.make(Departures::new);
    pe.make(Seeds::new);
    pe.make(Singletons::new);
    pe.make(BoundArrays::new);
    pe.make(Insertions::new);
    pe.make(Collections::new);
    pe.make(Destructions::new);
    pe.make(Teardowns::new);
    pe.make(DestroyRequests::new);
    pe.make(Dormancy::new);
    pe.make(Startup::new);
    Dormancy::follow(&pe.part());
    HeldCalls::subscribe_to(&pe.part());
}
