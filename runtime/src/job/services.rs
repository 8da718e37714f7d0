//! Assembling the services of a PE from the parts below them, and what the job asks of all of them.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use charmeuse_net::{Activity, KeySigner};

use super::Job;
use super::parts::{BaseParts, ProgramParts};
use crate::chare::object::traits::Args;
use crate::chare::program::registry::Registry;
use crate::message::Handlers;
use crate::protocol::quiescence::IdleCounts;
use crate::scheduler::PeLocal;
use crate::services::balance::{self, Balancing, LoadDatabase};
use crate::services::channel::{self, Channels, Connections, TaggedRoute};
use crate::services::checkpoint::{self, Restarting, Restorer, Saving, SerialCounters, Snapshot};
use crate::services::completion::{Completions, SourceWatches};
use crate::services::device::{Devices, PeDevice};
use crate::services::ranks::{self, Ranks};
use crate::services::rma::{self, KeyCache, RemoteAccesses, SegmentTable};
use crate::services::wait::ServiceWait;

/// What the services of a process's PEs share.
pub(super) struct SharedServices {
    balancing: balance::BalancerSettings,
    restart: Option<PathBuf>,
    key_cache: Arc<KeyCache>,
    devices: Arc<Devices>,
}

impl SharedServices {
    pub(super) fn new(job: &Job, signer: KeySigner) -> Self {
        let devices = Arc::new(Devices::new(job.backend));
        Self {
            balancing: job.balancing,
            restart: job.restart.clone(),
            key_cache: KeyCache::new(signer),
            devices,
        }
    }
}

/// The services of one PE that the job itself calls.
pub(super) struct Services {
    completions: Rc<Completions>,
    accesses: Rc<RemoteAccesses>,
    channels: Rc<Channels>,
    ranks: Rc<Ranks>,
    balancing: Rc<Balancing>,
    saving: Rc<Saving>,
    restarting: Rc<Restarting>,
}

impl Services {
    /// Adds the active messages of the services.
    pub(super) fn register(handlers: &mut Handlers) {
        rma::register(handlers);
        channel::register(handlers);
        ranks::register(handlers);
        balance::register(handlers);
        checkpoint::register(handlers);
    }

    /// Makes the services, and adds them to the list in `parts`.
    pub(super) fn new(
        base: &BaseParts,
        parts: &mut ProgramParts,
        registry: &Arc<Registry>,
        shared: &SharedServices,
    ) -> Self {
        let BaseParts { scheduler, messenger, readonlies, .. } = base;
        let ProgramParts {
            transfers,
            pending,
            matcher,
            runner,
            external,
            population,
            directory,
            queries,
            creations,
            outbox,
            locations,
            parking,
            executor,
            timers,
            quiescence,
            reductions,
            sections,
            multicasts,
            sdag,
            types,
            codec,
            arrivals,
            departures,
            singletons,
            collections,
            startup,
            all,
            ..
        } = parts;
        let SharedServices { key_cache, devices, .. } = shared;

        let completions = all.add(Completions::new(scheduler, executor));
        all.add(SourceWatches::new(scheduler));
        let segments = all.add(SegmentTable::new(scheduler, key_cache.clone()));
        let accesses = all.add(RemoteAccesses::new(scheduler, messenger, transfers, &segments));
        let tagged = Rc::new(TaggedRoute::new(scheduler));
        let channels =
            all.add(Channels::new(scheduler, messenger, transfers, &completions, &tagged));
        all.add(Connections::new(scheduler, messenger, directory, &channels));
        let ranks = all.add(Ranks::new(
            scheduler, messenger, transfers, directory, creations, locations, executor,
        ));
        all.add(PeDevice::new(scheduler, devices.clone()));
        #[cfg(feature = "fields")]
        all.add(crate::services::field::HomeQueues::new());

        let loads = all.add(LoadDatabase::new(scheduler, runner, directory, types, departures));
        let balancing = all.add(Balancing::new(
            scheduler,
            messenger,
            runner,
            external,
            population,
            directory,
            queries,
            creations,
            outbox,
            reductions,
            departures,
            &loads,
            shared.balancing,
        ));
        Balancing::follow(population);

        let serials =
            all.add(SerialCounters::new(matcher, timers, multicasts, singletons, collections));
        let snapshot = all.add(Snapshot::new(
            scheduler,
            readonlies,
            matcher,
            directory,
            locations,
            parking,
            timers,
            reductions,
            sections,
            codec,
            registry.clone(),
        ));
        let saving = all.add(Saving::new(
            scheduler, messenger, pending, external, queries, parking, quiescence, &serials,
            &snapshot,
        ));
        let restorer = all.add(Restorer::new(
            scheduler,
            readonlies,
            directory,
            parking,
            timers,
            reductions,
            sections,
            sdag,
            codec,
            arrivals,
            collections,
            &serials,
            registry.clone(),
        ));
        let restarting = all.add(Restarting::new(
            scheduler,
            messenger,
            external,
            directory,
            queries,
            creations,
            locations,
            timers,
            quiescence,
            reductions,
            departures,
            startup,
            &restorer,
            shared.restart.clone(),
        ));
        Self { completions, accesses, channels, ranks, balancing, saving, restarting }
    }

    /// Runs on the main PE before any chare is made. Tells whether a restart takes the place of the constructors.
    pub(super) fn start(&self, args: &Args) -> bool {
        let is_restart = self.restarting.start(args, Balancing::task(Balancing::start_period));
        if !is_restart {
            self.balancing.start_period();
        }
        is_restart
    }

    /// Takes the operations that the provider has completed for the services.
    pub(super) fn on_progress(&self) -> Activity {
        if !self.channels.has_posts() && self.accesses.are_settled() {
            return Activity::Idle;
        }
        let activities = || [self.channels.on_progress(), self.accesses.on_progress()];
        Activity::busy_if(self.completions.promptly(activities).contains(&Activity::Busy))
    }

    /// The services' part of a detection round, or `None` while the network works for them.
    pub(super) fn idle_counts(&self) -> Option<IdleCounts> {
        self.accesses.are_settled().then(|| {
            let counts = self.channels.idle_counts();
            IdleCounts { unmatched: counts.unmatched.max(self.ranks.unmatched()), ..counts }
        })
    }

    /// What waits in the services, for a stall report.
    pub(super) fn waits(&self) -> impl Iterator<Item = ServiceWait> {
        [self.channels.waits(), self.ranks.waits(), self.balancing.waits()].into_iter().flatten()
    }

    /// Turns an exit into a failure if a checkpoint has been asked for and not taken.
    pub(super) fn check_exit(&self) {
        self.saving.on_end();
    }
}
