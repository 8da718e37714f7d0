//! Identifying the host and the namespaces that a process runs in.

use std::fs;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use crate::opening::SharedMemoryUse;

/// Hashes that tell which resources two processes share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostIdentity {
    /// The host's name, for reports.
    pub name: String,
    /// Equal for processes that share cores and memory.
    pub machine: u64,
    /// Equal for processes that share a machine and a loopback interface.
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
    /// The identity of the calling process.
    pub fn this() -> Self {
        let setting =
            |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
        let (name, kernel) = (setting("hostname"), setting("random/boot_id"));
        let machine = shared_hash((&name, &kernel));
        let [ipc, pids, network_namespace] = ["ipc", "pid", "net"].map(|kind| {
            shared_hash((&kernel, fs::read_link(format!("/proc/self/ns/{kind}")).ok()))
        });
        let network = shared_hash((machine, network_namespace));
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

/// A hash that all processes compute alike. The standard hasher's algorithm may change with the compiler.
pub(super) fn shared_hash(value: impl Hash) -> u64 {
    let mut hasher = SipHasher24::new();
    value.hash(&mut hasher);
    hasher.finish()
}
