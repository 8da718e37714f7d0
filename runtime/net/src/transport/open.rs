//! Opening the transports of a process's PEs.

use super::{NetworkEndpoint, Transport};
use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::launch::{ProcessTree, SharedMemoryUse};
use crate::network_tables::NetworkTables;
use crate::opening::{Caller, Locality, Opening};
use crate::provider::Provider;
use crate::providers::Providers;
use crate::sharing::Sharing;
use crate::shm::{self, ShmEndpoint};

/// The providers that join a job's processes. All processes must have the same.
#[derive(Clone, Copy)]
pub struct Routing {
    /// Whether `shm` joins the processes that can share memory.
    pub uses_shm: bool,
    /// The provider that joins all others.
    pub network: Option<&'static dyn Provider>,
    /// How many endpoints each process opens in the network. Its PEs share them if there are fewer.
    pub endpoints: u32,
    /// Whether the network carries transfers between neighbours too, because it can move their GPUs' memory.
    pub network_has_all_transfers: bool,
}

impl Routing {
    /// Names what the providers stand on, as in `shared memory and UCX 1.13.1`.
    pub fn describe(&self) -> Result<String> {
        let network = self.network.map(Provider::probe).transpose()?;
        let shm = self.uses_shm.then(|| shm::DESCRIPTION.to_owned());
        Ok(Vec::from_iter(shm.into_iter().chain(network)).join(" and "))
    }

    /// Opens a transport for each PE of this process. Every process of the job is in this call at once.
    pub fn open(
        self,
        mut locality: Locality,
        providers: &Providers,
        peers: &mut ProcessTree,
    ) -> Result<Vec<Transport>> {
        let mut local = Vec::new();
        if self.uses_shm && locality.neighbours.len() > 1 {
            local = shm::open(&mut Opening::new(locality.clone(), Caller::Job, peers))?;
        }
        if self.uses_shm && !self.network_has_all_transfers {
            locality.shared_memory = SharedMemoryUse::Unneeded;
        }
        let pes = locality.topology.per_process;
        let network = self.network.map(|provider| {
            let caller =
                if Providers::is_built_in(provider) { Caller::Job } else { Caller::OtherProvider };
            let opening = Opening::new(locality, caller, peers);
            let tables = NetworkTables::of(provider, providers)?;
            if self.endpoints >= pes {
                return Ok((opening.open(provider)?, tables));
            }
            let sharing = Sharing { provider, tables, endpoints: self.endpoints };
            Result::Ok((opening.open(&sharing)?, NetworkTables::of(&sharing, providers)?))
        });
        let with_tables = |(endpoints, tables): (Vec<_>, _)| {
            endpoints.into_iter().map(move |endpoint| NetworkEndpoint { endpoint, tables })
        };
        let (mut local, mut network) =
            (local.into_iter(), network.transpose()?.into_iter().flat_map(with_tables));
        let pair = |_| Transport::new(local.next(), network.next(), self.network_has_all_transfers);
        Ok((0..pes).map(pair).collect())
    }
}

impl Transport {
    /// The transport of a PE that has only a network. The caller must close it in the steps of `CloseStep`.
    pub fn on_network(endpoint: Box<dyn Endpoint>, tables: NetworkTables) -> Self {
        Self::new(None, Some(NetworkEndpoint { endpoint, tables }), false)
    }

    fn new(
        local: Option<ShmEndpoint>,
        network: Option<NetworkEndpoint>,
        network_has_all_transfers: bool,
    ) -> Self {
        let local = local.map(Box::new);
        Self { local, network, network_has_all_transfers, network_first: false, skips_left: 0 }
    }
}
