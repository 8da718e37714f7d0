//! Identifying the host and the namespaces that a process runs in.

use std::fs;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use rustix::process::{DumpableBehavior, dumpable_behavior, getegid, geteuid};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

/// How far a network provider's own shared memory can connect this process with the job's others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SharedMemoryUse {
    /// It reaches all of them, so no network is needed.
    Suffices,
    /// It may reach some, and a network must reach the rest.
    Partial,
    /// It reaches a process in another network namespace. UCX wakes a receiver through a socket, which
    /// cannot cross namespaces, so that process would never see its messages.
    Unreliable,
    /// The provider `shm` reaches those that it could.
    Unneeded,
}

/// Hashes that tell which resources two processes share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostIdentity {
    /// The host's name, for reports.
    pub name: String,
    /// Equal for processes that share cores and memory.
    pub machine: u64,
    /// Equal for processes that share a machine and a loopback interface.
    pub network: u64,
    /// Equal for processes that can open each other's descriptors in `/proc`, as the provider `shm` does. It is `None`
    /// for a process that no other can.
    pub memory: Option<u64>,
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
        let [ipc, pids, network_namespace, users] = ["ipc", "pid", "net", "user"].map(|kind| {
            shared_hash((&kernel, fs::read_link(format!("/proc/self/ns/{kind}")).ok()))
        });
        let network = shared_hash((machine, network_namespace));
        // A `/proc` that was mounted in another process namespace shows this process under another number.
        let is_shown =
            fs::read_link("/proc/self").is_ok_and(|it| it == std::process::id().to_string());
        let memory = (is_shown && dumpable_behavior() == Ok(DumpableBehavior::Dumpable))
            .then(|| shared_hash((machine, pids, users, geteuid().as_raw(), getegid().as_raw())));
        Self { name: name.trim().into(), machine, network, memory, ipc, pids, network_namespace }
    }

    /// The IP addresses by which another host might reach the calling process.
    pub fn addresses() -> Vec<IpAddr> {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
        let outward =
            interfaces.filter(|it| !it.is_loopback() && !it.is_link_local() && it.is_oper_up());
        outward.map(|interface| interface.ip()).collect()
    }

    /// How far a network provider's shared memory connects each of a job's processes with the others.
    pub fn shared_memory_uses<'a>(
        all: impl Iterator<Item = &'a Self> + Clone,
    ) -> Vec<SharedMemoryUse> {
        let namespaces = |host: &Self| (host.network, host.ipc, host.pids);
        let first = all.clone().next().map(namespaces);
        let are_alike = all.clone().all(|host| Some(namespaces(host)) == first);
        // For each IPC namespace, the network namespace of its processes if they have just one.
        let mut networks = FxHashMap::default();
        for host in all.clone() {
            let only = networks.entry(host.ipc).or_insert(Some(host.network_namespace));
            only.take_if(|it| *it != host.network_namespace);
        }
        let use_at = |host: &Self| match networks[&host.ipc] {
            _ if are_alike => SharedMemoryUse::Suffices,
            Some(_) => SharedMemoryUse::Partial,
            None => SharedMemoryUse::Unreliable,
        };
        all.map(use_at).collect()
    }
}

/// A hash that all processes compute alike. The standard hasher's algorithm may change with the compiler.
pub(super) fn shared_hash(value: impl Hash) -> u64 {
    let mut hasher = SipHasher24::new();
    value.hash(&mut hasher);
    hasher.finish()
}
