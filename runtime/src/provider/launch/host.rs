//! Where a process runs.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Host {
    pub(crate) name: String,
    /// Equal for processes that share cores and memory.
    pub(crate) machine: u64,
    /// Equal for those that share a loopback interface too.
    pub(crate) network: u64,
}

impl Host {
    pub(crate) fn this() -> Self {
        let setting =
            |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
        let (name, hasher) = (setting("hostname"), BuildHasherDefault::<DefaultHasher>::new());
        let machine = hasher.hash_one((&name, setting("random/boot_id")));
        let network = hasher.hash_one((machine, fs::read_link("/proc/self/ns/net").ok()));
        Self { name: name.trim().into(), machine, network }
    }
}
