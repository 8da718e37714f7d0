//! The first exchange between a job's processes.
//!
//! ```text
//! each process ── Hello ──► process 0, which checks that all agree ── Welcome ──► each process
//! ```

use std::time::{Duration, Instant, SystemTime};

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::{Error, HostShare, KeySigner, Locality, ProcessId, Result, Topology, random};
use serde::{Deserialize, Serialize};

use super::Job;
use super::cores::{self, Core};
use super::hello::Hello;
use super::placement::Placement;
use super::routing::{self, Choice, HostSummary, Requested};
use crate::chare::program::registry::Registry;
use crate::scheduler::Threading;
use crate::world::Hardware;

/// What process 0 tells one process.
#[derive(Serialize, Deserialize)]
struct Welcome {
    /// A random number that tells this job from any other.
    job: u32,
    /// The secret for remote keys.
    secret: u128,
    began: SystemTime,
    hosts: HostSummary,
    placement: Placement,
}

/// What this process knows of its job once all have shaken hands.
pub(super) struct Handshake {
    me: ProcessId,
    hello: Hello,
    welcome: Welcome,
    /// A core for each PE, or none if the job is not pinned.
    pub(super) pins: Vec<Core>,
}

impl Handshake {
    /// Shakes hands. This fails, in every process, unless all run the same program in the same way.
    pub(super) fn exchange(
        job: &Job,
        requested: Option<Requested>,
        registry: &Registry,
        peers: &mut ProcessTree,
    ) -> Result<Self> {
        let hello = Hello::new(job, requested.is_some_and(Requested::has_own_provider), registry);
        let began = SystemTime::now();
        let welcome: Welcome = peers.decide(&hello, |all| {
            Hello::check_agreement(&all)?;
            let placements = Placement::of_all(&all, job.size).map_err(Error::other)?;
            let (hosts, job, secret) = (HostSummary::of(&all, &placements), random()?, random()?);
            let welcome =
                |placement| Welcome { job, secret, began, hosts: hosts.clone(), placement };
            Ok(placements.into_iter().map(welcome).collect())
        })?;
        let Placement { cores: HostShare { position, count }, topology, .. } = welcome.placement;
        let place = || {
            cores::place(
                &hello.mask,
                count as usize,
                position as usize,
                topology.per_process as usize,
            )
        };
        Ok(Self {
            me: peers.me(),
            pins: if job.is_pinned { place() } else { Vec::new() },
            hello,
            welcome,
        })
    }

    pub(super) fn topology(&self) -> Topology {
        self.welcome.placement.topology
    }

    pub(super) fn job(&self) -> u32 {
        self.welcome.job
    }

    /// The present instant, and its distance from the start of process 0 by the wall clocks, which hosts keep
    /// close. That puts the traces of all processes on one time axis.
    pub(super) fn epoch(&self) -> (Instant, Duration) {
        let read = |_| (Instant::now(), SystemTime::now(), Instant::now());
        // The tightest of several readings counts, since the thread may lose its core in the middle of one.
        let closest = (0..5).map(read).min_by_key(|&(before, _, after)| after - before);
        let (_, wall, instant) = closest.expect("there are five");
        (instant, wall.duration_since(self.welcome.began).unwrap_or_default())
    }

    pub(super) fn key_signer(&self) -> KeySigner {
        KeySigner(self.welcome.secret)
    }

    /// How reports name this process, as in `process 3 on node17`.
    pub(super) fn name(&self) -> String {
        self.hello.name(self.me)
    }

    /// Finds out what the job runs on, in all processes at once.
    pub(super) fn survey(&self, peers: &mut ProcessTree) -> Result<Hardware> {
        let domains: Vec<_> = match &self.pins[..] {
            [] => {
                vec![cores::common_domain(&self.hello.mask); self.topology().per_process as usize]
            }
            pins => pins.chunks(1).map(cores::common_domain).collect(),
        };
        peers.decide(&(self.hello.host.machine, domains), |all| {
            let domains = all.iter().flat_map(|(_, domains)| domains).copied();
            Ok(vec![Hardware::new(all.iter().map(|(host, _)| host), domains); all.len()])
        })
    }

    /// Chooses the job's providers, in all processes at once.
    pub(super) fn choose_providers(
        &self,
        job: &Job,
        requested: Option<Requested>,
        peers: &mut ProcessTree,
    ) -> Result<Choice> {
        routing::choose(
            job,
            requested,
            (&self.welcome.hosts, &self.welcome.placement),
            self.name(),
            peers,
        )
    }

    /// What a provider needs to know in order to open this process's endpoints.
    pub(super) fn locality(&self) -> Locality {
        let placement = &self.welcome.placement;
        Locality {
            topology: placement.topology,
            on_this_host: placement.on_this_host.iter().collect(),
            neighbours: placement.neighbours.iter().collect(),
            loopback_suffices: placement.loopback_suffices,
            shared_memory: placement.shared_memory,
            ambiguous_addresses: placement.ambiguous_addresses.clone(),
            numa_domains: self
                .pins
                .iter()
                .map_while(|&core| cores::domain_of(core, &self.hello.mask))
                .collect(),
        }
    }

    /// How many processes can share memory with this one, itself included.
    pub(super) fn neighbours(&self) -> u32 {
        self.welcome.placement.neighbours.len()
    }

    /// This process's place among those that see the same GPUs.
    pub(super) fn gpu_share(&self) -> HostShare {
        self.welcome.placement.gpus
    }

    pub(super) fn threading(&self) -> Threading {
        let pes = self.welcome.placement.cores.count * self.topology().per_process;
        if pes > self.hello.cores { Threading::Oversubscribed } else { Threading::Dedicated }
    }
}
