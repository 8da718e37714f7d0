//! Where a process runs.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use crate::SharedMemoryUse;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostIdentity {
    pub name: String,
    /// Equal for processes that share cores and memory.
    pub machine: u64,
    /// Equal for those that share a loopback interface too.
    pub network: u64,
    /// Equal for processes with the same kernel and IPC namespace, whatever their host names. UCX takes
    /// those to be on one host.
    ipc: u64,
    /// Equal for processes that see each other in `/proc`, through which shared memory is opened.
    pids: u64,
    /// Identifies the network namespace among those of the kernel.
    network_namespace: u64,
}

impl HostIdentity {
    pub fn this() -> Self {
        let setting =
            |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
        let (name, kernel) = (setting("hostname"), setting("random/boot_id"));
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let machine = hasher.hash_one((&name, &kernel));
        let [ipc, pids, network_namespace] = ["ipc", "pid", "net"].map(|kind| {
            hasher.hash_one((&kernel, fs::read_link(format!("/proc/self/ns/{kind}")).ok()))
        });
        let network = hasher.hash_one((machine, network_namespace));
        Self { name: name.trim().into(), machine, network, ipc, pids, network_namespace }
    }

    /// How far shared memory connects a process here with those on `all` hosts of its job.
    pub fn shared_memory_use<'a>(
        &self,
        mut all: impl Iterator<Item = &'a Self> + Clone,
    ) -> SharedMemoryUse {
        let namespaces = |host: &Self| (host.network, host.ipc, host.pids);
        if all.clone().all(|host| namespaces(host) == namespaces(self)) {
            SharedMemoryUse::Suffices
        } else if all
            .any(|host| host.ipc == self.ipc && host.network_namespace != self.network_namespace)
        {
            SharedMemoryUse::Unreliable
        } else {
            SharedMemoryUse::Partial
        }
    }
}
