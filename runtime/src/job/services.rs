//! Assembling the services of a PE from the parts below them, and what the job asks of all of them.

use std::sync::Arc;

use charmeuse_memory::Task;
use charmeuse_net::{Activity, CodeSigner, KeySigner};

use super::Job;
use super::assembly::Assembly;
use crate::chare::entry::holds::HELD_CALLS;
use crate::chare::migration::pack::AttachmentKinds;
use crate::chare::object::traits::Args;
use crate::message::Handlers;
use crate::protocol::quiescence::IdleCounts;
use crate::scheduler::{PeLocal, part};
use crate::services::balance::{self, Balancing, LoadDatabase};
use crate::services::cache::{CacheTables, Caches};
use crate::services::channel::{self, Channels, Connections, TaggedRoute};
use crate::services::checkpoint::{
    self, Batches, CheckpointSettings, CutOutput, CutSteps, Cuts, KeeperLink, Obstacles,
    Restarting, Restorer, Saving, SerialCounters, Snapshot,
};
use crate::services::completion::{Completions, SourceWatches};
use crate::services::device::{Devices, PeDevice};
use crate::services::files::{self, Aggregator, Disk, Outputs, Reads};
use crate::services::forwarder::Forwarder;
use crate::services::ranks::{self, Ranks};
use crate::services::rma::{self, KeyCache, RemoteAccesses, SegmentTable};
use crate::services::rpc::Rpcs;
use crate::services::topology::PeTopology;
use crate::services::wait::ServiceWait;
use crate::world::Hardware;

/// What the services of a process's PEs share.
pub(super) struct SharedServices {
    balancing: balance::BalancerSettings,
    checkpoints: CheckpointSettings,
    keeper: Option<Arc<KeeperLink>>,
    key_cache: Arc<KeyCache>,
    devices: Arc<Devices>,
    code_signer: CodeSigner,
    hardware: Arc<Hardware>,
    caches: Arc<CacheTables>,
}

impl SharedServices {
    pub(super) fn new(
        job: &Job,
        hardware: Arc<Hardware>,
        signer: KeySigner,
        code_signer: CodeSigner,
        keeper: Option<Arc<KeeperLink>>,
    ) -> Self {
        let devices = Arc::new(Devices::new(job.backend));
        Self {
            balancing: job.balancing,
            checkpoints: job.checkpoints.clone(),
            keeper,
            key_cache: KeyCache::new(signer),
            devices,
            code_signer,
            hardware,
            caches: Arc::default(),
        }
    }
}

part! {
    /// The services of one PE that the job itself calls.
    pub(super) struct Services {
        uses(
            completions: Completions, accesses: RemoteAccesses, channels: Channels, ranks: Ranks,
            balancing: Balancing, saving: Saving, cuts: Cuts, restarting: Restarting, disk: Disk, outputs: Outputs,
        );
    }
}

impl Services {
    /// What is kept for chares apart from their own state.
    pub(super) const ATTACHMENTS: AttachmentKinds =
        AttachmentKinds(&[&channel::ENDS, &ranks::RANK, &HELD_CALLS]);

    /// Adds the active messages of the services.
    pub(super) fn register(handlers: &mut Handlers) {
        rma::register(handlers);
        Rpcs::register(handlers);
        channel::register(handlers);
        ranks::register(handlers);
        balance::register(handlers);
        files::register(handlers);
        checkpoint::register(handlers);
    }

    /// Makes the services, and last this part.
    pub(super) fn make(pe: &mut Assembly, shared: &SharedServices) {
        pe.give(shared.balancing);
        pe.give(shared.checkpoints.clone());
        pe.give(shared.keeper.clone());
        pe.give(shared.key_cache.clone());
        pe.give(shared.devices.clone());
        pe.give(shared.code_signer);
        pe.give(shared.hardware.clone());
        pe.give(shared.caches.clone());
        pe.make(PeTopology::new);
        pe.make(Caches::new);
        pe.make(Disk::new);
        pe.make(Aggregator::new);
        pe.make(Outputs::new);
        pe.make(Reads::new);
        pe.make(Rpcs::new);
        pe.make(Completions::new);
        pe.make(SourceWatches::new);
        pe.make(SegmentTable::new);
        pe.make(RemoteAccesses::new);
        pe.make(Forwarder::new);
        pe.make(TaggedRoute::new);
        pe.make(Channels::new);
        pe.make(Connections::new);
        pe.make(Ranks::new);
        pe.make(PeDevice::new);
        #[cfg(feature = "fields")]
        pe.make(crate::services::field::HomeQueues::new);
        pe.make(LoadDatabase::new);
        pe.make(Balancing::new);
        pe.make(SerialCounters::new);
        pe.make(Obstacles::new);
        pe.make(Snapshot::new);
        pe.make(Saving::new);
        pe.make(CutSteps::new);
        pe.make(CutOutput::new);
        pe.make(Cuts::new);
        pe.make(Restorer::new);
        pe.make(Batches::new);
        pe.make(Restarting::new);
        pe.make(Self::new);
        Balancing::follow(&pe.part());
    }

    /// Runs on the main PE before any chare is made. Tells whether a restart takes the place of the constructors.
    pub(super) fn start(&self, args: &Args) -> bool {
        let is_restart = self.restarting.start(args, Self::task(Self::start_periods));
        if !is_restart {
            self.start_periods();
        }
        is_restart
    }

    fn start_periods(&self) {
        self.balancing.start_period();
        self.cuts.start_period();
    }

    /// Takes the operations that the provider has completed for the services.
    pub(super) fn on_progress(&self) -> Activity {
        if !self.channels.has_posts() && self.accesses.are_settled() {
            return Activity::Idle;
        }
        let activities = || [self.channels.on_progress(), self.accesses.on_progress()];
        Activity::busy_if(self.completions.promptly(activities).contains(&Activity::Busy))
    }

    /// The services' part of a detection round, or `None` while the network or the disk works for them.
    pub(super) fn idle_counts(&self) -> Option<IdleCounts> {
        (self.accesses.are_settled() && self.disk.is_idle()).then(|| {
            let counts = self.channels.idle_counts();
            IdleCounts { unmatched: counts.unmatched.max(self.ranks.unmatched()), ..counts }
        })
    }

    /// Runs `task` when [`idle_counts`](Self::idle_counts) may have an answer, without keeping the PE awake for the disk.
    pub(super) fn retry_idle_counts(&self, task: Task) {
        if self.disk.is_idle() { task.run() } else { self.disk.became_idle.subscribe(task) }
    }

    /// On the main PE of a job that seems stalled: has a service that waits for its next attempt make that now, and tells whether one has.
    pub(super) fn retry_at_stall(&self) -> bool {
        self.cuts.retry_at_stall()
    }

    /// What waits in the services, for a stall report.
    pub(super) fn waits(&self) -> impl Iterator<Item = ServiceWait> {
        [self.channels.waits(), self.ranks.waits(), self.outputs.waits()].into_iter().flatten()
    }

    /// Turns an exit into a failure if a checkpoint has been asked for and not taken, or a file is not whole.
    pub(super) fn check_exit(&self) {
        self.saving.on_end();
        self.cuts.on_end();
        self.outputs.on_end();
    }
}
