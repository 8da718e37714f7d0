//! Assembling a PE from its parts. Each is made from those above it in this file.

use std::rc::Rc;
use std::sync::{Arc, Once};
use std::time::Duration;

use charmeuse_net::Topology;

use super::Job;
use crate::chare::address::order::IndexOrders;
use crate::chare::call::broadcast::Broadcasts;
use crate::chare::call::multicast::Multicasts;
use crate::chare::call::router::{AnyCall, Router};
use crate::chare::call::typed::Calls;
use crate::chare::entry::delivery::Delivery;
use crate::chare::entry::parking::Parking;
use crate::chare::entry::table::Entries;
use crate::chare::lifecycle::bound::BoundArrays;
use crate::chare::lifecycle::collections::Collections;
use crate::chare::lifecycle::destruction::Destructions;
use crate::chare::lifecycle::insertion::Insertions;
use crate::chare::lifecycle::seeds::Seeds;
use crate::chare::lifecycle::singletons::Singletons;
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
use crate::chare::sdag::driver::SdagDriver;
use crate::chare::waiting::executor::Executor;
use crate::chare::waiting::quiescence::QuiescenceWaiters;
use crate::chare::waiting::reply::{Replies, ReplyValue};
use crate::chare::waiting::timers::Timers;
use crate::matching::{Matcher, PendingMessages, SharedTags, Transfers};
use crate::message::{Handlers, Messenger, Wire};
use crate::scheduler::{AnyPart, PeLocal, Scheduler};

/// Makes the parts of a PE, and lists them for [entering](AnyPart::enter) and dropping.
#[derive(Default)]
pub(super) struct PartList(pub(super) Vec<Rc<dyn AnyPart>>);

impl PartList {
    pub(super) fn add<P: PeLocal>(&mut self, part: P) -> Rc<P> {
        let part = Rc::new(part);
        self.0.push(part.clone());
        part
    }
}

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
    Broadcasts::register(handlers);
    Multicasts::register(handlers);
    Arrivals::register(handlers);
    Departures::register(handlers);
    Seeds::register(handlers);
    BoundArrays::register(handlers);
    Collections::register(handlers);
    handlers.add::<ReplyValue>();
    handlers.add::<AnyCall>();
}

/// What the PEs of a process share above the scheduler.
pub(super) struct ProcessShared {
    /// The random number that tells this job from any other.
    pub(super) job: u32,
    pub(super) registry: Arc<Registry>,
    pub(super) message_timeout: Duration,
    /// What connects the processes, as in `UCX 1.13.1`, for reports.
    pub(super) network: Arc<str>,
    pub(super) readonlies: Arc<ReadonlyStore>,
    pub(super) tags: SharedTags,
    /// What the balancer needs to have measured.
    measure: Measure,
    /// The process's `initnode` functions have run.
    pub(super) initialised: Once,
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
            measure: job.balancing.measure(),
            initialised: Once::new(),
        })
    }
}

/// The parts of a PE that outlive its chares, and that the destructors of the program's values can use.
pub(super) struct BaseParts {
    pub(super) scheduler: Rc<Scheduler>,
    pub(super) wire: Rc<Wire>,
    pub(super) messenger: Rc<Messenger>,
    pub(super) entries: Rc<Entries>,
    pub(super) readonlies: Rc<Readonlies>,
    pub(super) all: PartList,
}

impl BaseParts {
    pub(super) fn new(
        scheduler: Scheduler,
        ProcessShared { registry, readonlies, .. }: &ProcessShared,
    ) -> Self {
        let mut all = PartList::default();
        let scheduler = all.add(scheduler);
        let wire = all.add(Wire::new(&scheduler));
        let messenger = all.add(Messenger::new(&wire, registry.handlers.clone()));
        let entries = all.add(Entries::new(registry.entries.clone()));
        let readonlies = all.add(Readonlies::new(registry.readonlies.clone(), readonlies.clone()));
        all.add(IndexOrders(registry.index_orders.clone()));
        Self { scheduler, wire, messenger, entries, readonlies, all }
    }
}

/// The parts of a PE that hold the program's chares and messages. Those that the job or a service uses have a field.
pub(super) struct ProgramParts {
    pub(super) transfers: Rc<Transfers>,
    pub(super) pending: Rc<PendingMessages>,
    pub(super) matcher: Rc<Matcher>,
    pub(super) runner: Rc<Runner>,
    pub(super) external: Rc<ExternalWork>,
    pub(super) directory: Rc<Directory>,
    pub(super) queries: Rc<TreeQueries>,
    pub(super) outbox: Rc<Outbox>,
    pub(super) locations: Rc<Locations>,
    pub(super) executor: Rc<Executor>,
    pub(super) replies: Rc<Replies>,
    pub(super) quiescence: Rc<QuiescenceWaiters>,
    pub(super) reductions: Rc<Reductions>,
    pub(super) sections: Rc<Sections>,
    pub(super) sdag: Rc<SdagDriver>,
    pub(super) startup: Rc<Startup>,
    pub(super) population: Rc<Population>,
    pub(super) creations: Rc<Creations>,
    pub(super) parking: Rc<Parking>,
    pub(super) timers: Rc<Timers>,
    pub(super) multicasts: Rc<Multicasts>,
    pub(super) types: Rc<MigratableTypes>,
    pub(super) codec: Rc<ChareCodec>,
    pub(super) arrivals: Rc<Arrivals>,
    pub(super) departures: Rc<Departures>,
    pub(super) singletons: Rc<Singletons>,
    pub(super) collections: Rc<Collections>,

    pub(super) all: PartList,
}

impl ProgramParts {
    pub(super) fn new(base: &BaseParts, shared: &ProcessShared) -> Self {
        let BaseParts { scheduler, wire, messenger, entries, readonlies, .. } = base;
        let (mut all, measure) = (PartList::default(), shared.measure);

        let transfers = all.add(Transfers::new(scheduler, messenger));
        let pending = all.add(PendingMessages::new(scheduler, &transfers));
        let matcher = all.add(Matcher::new(scheduler, &pending, shared.tags.clone()));

        let runner = all.add(Runner::new(scheduler, wire, measure));
        let external = all.add(ExternalWork::new(scheduler));
        let population = all.add(Population::new(scheduler));
        let directory = all.add(Directory::new(scheduler, &runner));

        let queries = all.add(TreeQueries::new(scheduler, messenger));
        let creations = all.add(Creations::new(scheduler, messenger, &directory));
        let outbox = all.add(Outbox::new());
        let locations = all.add(Locations::new(scheduler, messenger, &directory));

        let parking = all.add(Parking::new(wire, &pending));
        let delivery = all.add(Delivery::new(scheduler, &runner, &directory, &matcher, &parking));

        let executor = all.add(Executor::new(scheduler, wire, &runner, &directory));
        let replies = all.add(Replies::new(scheduler, messenger, &outbox, &executor));
        let timers = all.add(Timers::new(scheduler, &directory));
        let quiescence = all.add(QuiescenceWaiters::new(scheduler, messenger));

        let results = all.add(PartialResults::new(scheduler, messenger));
        let reductions = all.add(Reductions::new(
            scheduler,
            messenger,
            &directory,
            &population,
            &outbox,
            &results,
        ));
        let sections = all.add(Sections::new(scheduler, messenger, entries, &outbox, &results));

        let router = all.add(Router::new(
            scheduler, messenger, &runner, &directory, entries, &creations, &outbox, &locations,
            &delivery,
        ));
        all.add(Calls::new(messenger, &directory, entries, &delivery, &router, scheduler, measure));
        let broadcasts = all.add(Broadcasts::new(
            scheduler,
            messenger,
            &directory,
            entries,
            &queries,
            &creations,
            &outbox,
            &delivery,
            &reductions,
            &router,
        ));
        let multicasts =
            all.add(Multicasts::new(scheduler, messenger, &directory, entries, &outbox, &router));
        let sdag = all.add(SdagDriver::new(scheduler, wire, &runner, &directory, &executor));

        let types = all.add(MigratableTypes(shared.registry.migratable.clone()));
        let codec = all.add(ChareCodec::new(wire, entries, &pending, &matcher, &parking, &timers));
        let arrivals = all.add(Arrivals::new(
            scheduler,
            messenger,
            &directory,
            &population,
            &creations,
            &outbox,
            &locations,
            &reductions,
            &broadcasts,
            &types,
            &codec,
        ));
        let departures = all.add(Departures::new(
            scheduler,
            messenger,
            &directory,
            &population,
            &creations,
            &outbox,
            &locations,
            &parking,
            &reductions,
            &broadcasts,
            &types,
            &codec,
            &arrivals,
        ));

        let seeds = all.add(Seeds::new(scheduler, messenger));
        let singletons = all.add(Singletons::new(
            scheduler, messenger, &directory, &creations, &outbox, &locations, &seeds,
        ));
        let bound_arrays = all.add(BoundArrays::new(scheduler, messenger, &directory, &queries));
        let insertions = all.add(Insertions::new(
            scheduler,
            messenger,
            &directory,
            &population,
            &creations,
            &outbox,
            &locations,
            &reductions,
            &router,
            &broadcasts,
            &types,
            &arrivals,
            &departures,
        ));
        let collections = all.add(Collections::new(
            scheduler,
            messenger,
            &runner,
            &directory,
            &creations,
            &outbox,
            &locations,
            &reductions,
            &broadcasts,
            &bound_arrays,
            &insertions,
        ));
        all.add(Destructions::new(
            &directory,
            &population,
            &matcher,
            &locations,
            &executor,
            &reductions,
            &sections,
        ));
        let startup =
            all.add(Startup::new(scheduler, messenger, readonlies, &creations, &singletons));

        Self {
            population,
            creations,
            parking,
            timers,
            multicasts,
            types,
            codec,
            arrivals,
            departures,
            singletons,
            collections,
            transfers,
            pending,
            matcher,
            runner,
            external,
            directory,
            queries,
            outbox,
            locations,
            executor,
            replies,
            quiescence,
            reductions,
            sections,
            sdag,
            startup,
            all,
        }
    }
}
