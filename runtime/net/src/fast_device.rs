//! [`FastDevice`]: the host's network adapters that are faster than TCP, as sysfs shows them.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// The drivers of EFA and Omni-Path, which UCX drives poorly or not at all.
const LIBFABRIC_DRIVERS: [&str; 2] = ["efa", "hfi1"];

static FOUND: LazyLock<Option<FastDevice>> =
    LazyLock::new(|| FastDevice::find_in("/sys/class".as_ref()));

/// An adapter for RDMA whose link is up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FastDevice {
    pub(crate) name: String,
    /// Whether its maker's own way in is libfabric.
    pub(crate) prefers_libfabric: bool,
}

impl FastDevice {
    /// One of this host's, if it has any.
    pub(crate) fn find() -> Option<&'static Self> {
        FOUND.as_ref()
    }

    fn find_in(classes: &Path) -> Option<Self> {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_active = |device: &Path| {
            let mut states = entries(&device.join("ports"))
                .flat_map(|it| fs::read_to_string(it.path().join("state")));
            states.any(|state| state.trim_end().ends_with("ACTIVE"))
        };
        let slingshot = entries(&classes.join("cxi")).map(|device| (true, device));
        let verbs =
            entries(&classes.join("infiniband")).filter(|it| is_active(&it.path())).map(|device| {
                let driver = fs::read_link(device.path().join("device/driver")).unwrap_or_default();
                (LIBFABRIC_DRIVERS.iter().any(|name| driver.ends_with(name)), device)
            });
        // A host of such a fabric may have another adapter too, for its storage.
        let best =
            slingshot.chain(verbs).min_by_key(|(prefers, device)| (!prefers, device.file_name()));
        best.map(|(prefers_libfabric, it)| Self {
            name: it.file_name().to_string_lossy().into(),
            prefers_libfabric,
        })
    }
}

/// Whether the adapter called `name` is in the NUMA domain of `cpu`, by the sysfs at `root`.
pub(crate) fn is_near(root: &Path, name: &str, cpu: usize) -> bool {
    let node =
        |class| fs::read_to_string(root.join(format!("class/{class}/{name}/device/numa_node")));
    let has_cpu = |node: String| {
        root.join(format!("devices/system/cpu/cpu{cpu}/node{}", node.trim())).exists()
    };
    ["cxi", "infiniband"].into_iter().flat_map(node).any(has_cpu)
}

/// Up to this many bytes, copying data into a message is better than offering it to another host.
pub(crate) fn longest_inline() -> usize {
    // Over TCP the round trip that a fetch begins with costs more than copies of this much.
    if FastDevice::find().is_some() { 8 << 10 } else { 64 << 10 }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_is_near_the_cpus_of_its_numa_domain() {
        let root = tempfile::tempdir().unwrap();
        for folder in [
            "class/cxi/cxi1/device",
            "devices/system/cpu/cpu0/node0",
            "devices/system/cpu/cpu8/node1",
        ] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        fs::write(root.path().join("class/cxi/cxi1/device/numa_node"), "1\n").unwrap();
        let pairs = [("cxi1", 8), ("cxi1", 0), ("cxi0", 8)];
        assert_eq!(pairs.map(|(name, cpu)| is_near(root.path(), name, cpu)), [true, false, false]);
    }

    #[test]
    fn only_a_device_whose_link_is_up_counts_and_its_driver_says_which_library_suits_it() {
        let classes = tempfile::tempdir().unwrap();
        let add = |name: &str, driver: &str, state: &str| {
            let device = classes.path().join("infiniband").join(name);
            ["ports/1", "device"]
                .iter()
                .for_each(|it| fs::create_dir_all(device.join(it)).unwrap());
            fs::write(device.join("ports/1/state"), state).unwrap();
            std::os::unix::fs::symlink(
                format!("../drivers/{driver}"),
                device.join("device/driver"),
            )
            .unwrap();
            FastDevice::find_in(classes.path()).map(|it| (it.name, it.prefers_libfabric))
        };
        assert_eq!(add("mlx5_0", "mlx5_core", "1: DOWN\n"), None);
        assert_eq!(add("mlx5_1", "mlx5_core", "4: ACTIVE\n"), Some(("mlx5_1".into(), false)));
        assert_eq!(add("rdmap0s6", "efa", "4: ACTIVE\n"), Some(("rdmap0s6".into(), true)));
        fs::create_dir_all(classes.path().join("cxi/cxi0")).unwrap();
        assert_eq!(FastDevice::find_in(classes.path()).unwrap().name, "cxi0");
    }
}
