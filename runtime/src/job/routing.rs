//! Which providers join a job's processes: those that `+provider` names, or else the fastest that are present.

use std::io::Write;

use charmeuse_net::launch::ProcessTree;
use charmeuse_net::{
    Error, HostSurvey, NetworkChoice, NetworkTables, ProcessId, Provider, Providers, Result,
    Routing, asks_for_no_shared_memory, shm,
};
use serde::{Deserialize, Serialize};

use super::Job;
use super::hello::Hello;
use super::placement::Placement;

/// Why the named providers cannot join a job's processes.
#[derive(Debug, thiserror::Error)]
enum RoutingError {
    #[error("`+provider {0}` names more than `shm` and one network")]
    TooMany(String),
    #[error(
        "{0} cannot share memory with process 0, so `+provider shm` needs a network too, as in `shm,ucx`"
    )]
    Apart(String),
}

/// The providers that `+provider` names.
#[derive(Clone, Copy)]
pub(super) struct Requested {
    uses_shm: bool,
    network: Option<&'static dyn Provider>,
}

impl Requested {
    /// Looks up a list such as `shm,ofi`. A job does that only once, since a provider's name need not stay the same.
    pub(super) fn parse(list: &str, providers: &Providers) -> Result<Self> {
        let mut requested = Self { uses_shm: false, network: None };
        for name in list.split(',') {
            let provider = providers.get(name)?;
            if name == shm::NAME && Providers::is_built_in(provider) {
                requested.uses_shm = true;
            } else if requested.network.replace(provider).is_some() {
                return Err(Error::other(RoutingError::TooMany(list.into())));
            }
        }
        Ok(requested)
    }

    /// What a job asks for, unless it leaves the choice to the runtime.
    pub(super) fn of(job: &Job) -> Result<Option<Self>> {
        job.provider.as_ref().map(|list| Self::parse(list, &job.providers)).transpose()
    }

    pub(super) fn has_own_provider(self) -> bool {
        self.network.is_some_and(|provider| !Providers::is_built_in(provider))
    }

    /// Fails if the network cannot serve a job here, so that no process is started in vain.
    pub(super) fn check(self, providers: &Providers) -> Result<()> {
        let check = |network| NetworkTables::of(network, providers).and_then(|_| network.probe());
        self.network.map(check).transpose().map(drop)
    }
}

/// What process 0 finds of all processes that bears on their providers.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HostSummary {
    /// A process that cannot share memory with process 0, if there is one.
    apart: Option<String>,
    /// The most processes that one host has.
    most_on_a_host: u32,
    all_have_gpus: bool,
    /// Whether `UCX_TLS` asks that no memory be shared, which only `ucx` can then see to.
    avoids_shared_memory: bool,
}

impl HostSummary {
    pub(super) fn of(hellos: &[Hello], placements: &[Placement]) -> Self {
        let memory = hellos[0].host.memory;
        let mut others = (0..).map(ProcessId).zip(hellos).skip(1);
        let apart = others.find(|(_, it)| memory.is_none() || it.host.memory != memory);
        Self {
            apart: apart.map(|(process, hello)| hello.name(process)),
            most_on_a_host: placements.iter().map(|it| it.on_this_host.len()).max().unwrap_or(1),
            all_have_gpus: hellos.iter().all(|it| it.has_gpu),
            avoids_shared_memory: asks_for_no_shared_memory(),
        }
    }
}

/// A job's providers, and what `+info` says of how they were chosen.
pub(super) struct Choice {
    pub(super) routing: Routing,
    pub(super) explanation: String,
}

/// Chooses the providers, in all processes at once. `me` names this one for reports.
pub(super) fn choose(
    job: &Job,
    requested: Option<Requested>,
    (hosts, placement): (&HostSummary, &Placement),
    me: String,
    peers: &mut ProcessTree,
) -> Result<Choice> {
    let (requested, asker) = match requested {
        None if hosts.avoids_shared_memory => {
            (Some(Requested::parse("ucx", &job.providers)?), "UCX_TLS rules out shared memory")
        }
        requested => (requested, "that was asked for"),
    };
    let (uses_shm, named) = requested.map_or((true, None), |it| (it.uses_shm, it.network));
    let shm_suffices = uses_shm && hosts.apart.is_none();
    let shm_alone = || Choice {
        routing: Routing {
            uses_shm,
            network: None,
            endpoints: 0,
            network_has_all_transfers: false,
        },
        explanation: "using shm, because all processes can share memory\n".into(),
    };
    if requested.is_some() && named.is_none() {
        let apart = hosts.apart.clone().map(RoutingError::Apart);
        return apart.map_or_else(|| Ok(shm_alone()), |it| Err(Error::other(it)));
    } else if shm_suffices && !hosts.all_have_gpus {
        return Ok(shm_alone());
    }

    let mut choose_among = |all: bool| {
        let survey = HostSurvey::take(me.clone(), &job.providers, named, hosts.all_have_gpus, all);
        peers.decide(&survey, |surveys| {
            let chosen = match NetworkChoice::from_surveys(&surveys) {
                Err(error) if all => return Err(error),
                chosen => chosen.ok().filter(|it| !shm_suffices || it.moves_gpu_memory),
            };
            Ok(vec![chosen; surveys.len()])
        })
    };
    let chosen = match choose_among(false)? {
        None if !shm_suffices => choose_among(true)?,
        chosen => chosen,
    };
    let Some(chosen) = chosen else { return Ok(shm_alone()) };
    if let Some(warning) =
        chosen.warning.filter(|_| peers.me() == ProcessId::FIRST && !placement.loopback_suffices)
    {
        _ = std::io::stderr().write_all(format!("charmeuse: warning: {warning}\n").as_bytes());
    }

    let network = named.map_or_else(|| job.providers.get(&chosen.provider), Ok)?;
    let pes = placement.topology.per_process;
    let available = chosen
        .endpoints
        .map(|count| u32::try_from(count).unwrap_or(u32::MAX) / hosts.most_on_a_host);
    let endpoints = job.endpoints.map(u32::from).or(available).unwrap_or(pes).clamp(1, pes);
    let reason = match requested {
        Some(_) => asker,
        None if shm_suffices => "it moves the GPUs' memory",
        None => &chosen.reason,
    };
    let mut explanation = format!(
        "using {}{}, because {reason}\n",
        if uses_shm { "shm and " } else { "" },
        chosen.provider
    );
    if endpoints < pes {
        explanation +=
            &format!("  the {pes} PEs of each process share {endpoints} of its endpoints\n");
    }
    let network_has_all_transfers = hosts.all_have_gpus && chosen.moves_gpu_memory;
    Ok(Choice {
        routing: Routing { uses_shm, network: Some(network), endpoints, network_has_all_transfers },
        explanation,
    })
}
