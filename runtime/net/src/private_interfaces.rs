//! The interfaces by which a built-in provider tells the runtime what more it can do.
//!
//! Other crates cannot implement them. Those that hand over a device's or a neighbour's memory count only for a
//! [built-in](crate::Providers::is_built_in) provider, since any other could pass the table on and replace its operations.

use std::sync::Arc;

use charmeuse_memory::SharedMemory;
use charmeuse_memory::device::Backend;
use serde::{Deserialize, Serialize};

use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::table::Interface;

/// What a provider can tell of an endpoint's unfinished work.
pub(crate) trait Diagnostics: Sync {
    /// How many fetches wait for an offer that has not arrived.
    fn awaited_offers(&self, endpoint: &mut dyn Endpoint) -> usize;

    /// Whether it is sending or fetching data, which may need its polls to go on.
    fn is_moving_data(&self, endpoint: &mut dyn Endpoint) -> bool;
}

impl Interface for dyn Diagnostics {
    const NAME: &str = "diagnostics";
    const VERSION: u32 = 1;
}

/// Transfers and tagged messages whose buffers are on devices.
pub(crate) trait DeviceMemory: Sync {
    /// With how many of this back end's devices one process can use them. That is 0 if their memory cannot be moved.
    fn most_devices(&self, endpoint: &mut dyn Endpoint, backend: Backend) -> usize;
}

impl Interface for dyn DeviceMemory {
    const NAME: &str = "device memory";
    const VERSION: u32 = 1;
}

/// [`Segments`](crate::Segments) in memory that the provider has not allocated, so that a host's processes can map them.
pub(crate) trait SegmentRegistrations: Sync {
    /// As [`Segments::allocate`](crate::Segments::allocate), but keeps `memory` and returns the key to that.
    fn register(
        &self,
        endpoint: &mut dyn Endpoint,
        serial: u64,
        memory: Arc<dyn SharedMemory>,
    ) -> Option<Vec<u8>>;
}

impl Interface for dyn SegmentRegistrations {
    const NAME: &str = "segment registrations";
    const VERSION: u32 = 1;
}

/// The fastest way by which a provider would reach other hosts from this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BestPath {
    /// The transport and its device, as in `dc_mlx5/mlx5_0:1`.
    pub name: String,
    /// Whether it goes through the kernel's sockets, as TCP does.
    pub uses_sockets: bool,
    /// What every other host must have too, if the provider cannot mix this with other ways.
    pub fabric: Option<String>,
    /// How many endpoints the host's adapters have, if that is known.
    pub endpoints: Option<usize>,
    /// Whether the provider moves a GPU's memory itself.
    pub moves_gpu_memory: bool,
}

/// What a provider finds on this host before any endpoint is open, from which a job chooses its network.
pub(crate) trait Survey: Sync {
    fn best_path(&self) -> Result<BestPath>;
}

impl Interface for dyn Survey {
    const NAME: &str = "survey";
    const VERSION: u32 = 1;
}
