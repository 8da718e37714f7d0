//! The process's UCP context.

use std::ptr;
use std::sync::Arc;

use ucx_sys::*;

use charmeuse_memory::device::Backend;

use super::config::Config;
use super::library::{Library, OLDEST, UcxVersion};
use super::printed::printed;
use crate::error::Result;

/// The first UCX that moves the memory of several GPUs in one process.
const FIRST_WITH_SEVERAL_GPUS: UcxVersion = [1, 19, 0];
/// The transports between hosts that signal no events, which are EFA's and uGNI's. UCX leaves them unused in a context
/// that asks for both tags and wake-ups.
const SILENT: [&str; 2] = ["srd/", "ugni_"];
/// How the names of the transports between hosts begin, but for TCP.
const RDMA: [&str; 5] = ["dc_", "rc_", "ud_", "srd/", "ugni_"];

/// How large the job is, from which UCX decides whether a connection for each pair would scale.
#[derive(Clone, Copy)]
pub(super) struct Estimates {
    /// How many endpoints one worker may come to have.
    pub(super) endpoints: usize,
    /// How many workers share the host's adapters.
    pub(super) workers_on_host: usize,
}

/// A UCP context. Every worker and registered buffer keeps it alive.
pub(super) struct UcpContext {
    pub(super) ucp: Library,
    pub(super) raw: *mut ucp_context,
    /// A bit for each type of memory that its transports move.
    memory_types: u64,
    /// The context's transports, each with its device, as in `tcp/eth0`.
    resources: Vec<String>,
    /// Whether its workers have a descriptor to sleep on.
    pub(super) has_wakeup: bool,
}

/// UCX's name for the memory of a back end's devices.
pub(super) fn memory_type(backend: Backend) -> Option<u32> {
    match backend {
        Backend::Host => Some(UCS_MEMORY_TYPE_HOST),
        Backend::Cuda => Some(UCS_MEMORY_TYPE_CUDA),
        _ => None,
    }
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for UcpContext {}
// SAFETY: as for `Send`.
unsafe impl Sync for UcpContext {}

impl UcpContext {
    /// A context that asks for wake-ups, unless that would lose it a transport.
    pub(super) fn new(config: &Config, estimates: Estimates) -> Result<Arc<Self>> {
        let context = Self::with_wakeup(config, estimates, true)?;
        if context.resource(&SILENT).is_none() {
            return Ok(context);
        }
        drop(context);
        Self::with_wakeup(config, estimates, false)
    }

    pub(super) fn with_wakeup(
        config: &Config,
        estimates: Estimates,
        has_wakeup: bool,
    ) -> Result<Arc<Self>> {
        let wakeup = if has_wakeup { UCP_FEATURE_WAKEUP } else { 0 };
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES
                | UCP_PARAM_FIELD_MT_WORKERS_SHARED
                | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
                | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN,
            features: UCP_FEATURE_AM | UCP_FEATURE_TAG | UCP_FEATURE_RMA | wakeup,
            mt_workers_shared: 1,
            estimated_num_eps: estimates.endpoints,
            estimated_num_ppn: estimates.workers_on_host,
            ..Default::default()
        };
        let (ucp, mut raw) = (config.ucp, ptr::null_mut());
        // SAFETY: the settings are alive, and the other arguments are live locals.
        let status =
            unsafe { (ucp.ucp_init_version)(OLDEST[0], OLDEST[1], &params, config.raw, &mut raw) };
        ucp.check("start (check UCX_TLS and the other UCX_ variables)", status)?;
        // SAFETY: the context and the stream are alive.
        let resources =
            resources_in(&printed(|stream| unsafe { (ucp.ucp_context_print_info)(raw, stream) }));
        let mut found =
            ucp_context_attr_t { field_mask: UCP_ATTR_FIELD_MEMORY_TYPES, ..Default::default() };
        // SAFETY: the context is alive. A failed query leaves no type set.
        unsafe { (ucp.ucp_context_query)(raw, &mut found) };
        Ok(Arc::new(Self { ucp, raw, memory_types: found.memory_types, resources, has_wakeup }))
    }

    /// A resource whose name has the first of these beginnings that any has.
    fn resource(&self, beginnings: &[&str]) -> Option<&str> {
        let find = |beginning| self.resources.iter().find(|name| name.starts_with(beginning));
        beginnings.iter().copied().find_map(find).map(String::as_str)
    }

    /// A transport to other hosts that is faster than TCP, with its device.
    pub(super) fn rdma_resource(&self) -> Option<&str> {
        self.resource(&RDMA)
    }

    /// Whether it shares memory between processes, for which it takes memory maps for each connection.
    pub(super) fn maps_memory(&self) -> bool {
        self.resource(&["posix/", "sysv/", "xpmem/"]).is_some()
    }

    /// With how many of this back end's devices the process can use it.
    pub(super) fn most_devices(&self, backend: Backend) -> usize {
        match memory_type(backend).filter(|bit| self.memory_types >> bit & 1 == 1) {
            None => 0,
            Some(UCS_MEMORY_TYPE_CUDA) if self.ucp.version < FIRST_WITH_SEVERAL_GPUS => 1,
            Some(_) => usize::MAX,
        }
    }
}

/// The resources that carry data, from lines like `# resource 1 : md 1 dev 1 flags -- tcp/eth0`. The flag `a` marks one
/// that only sets connections up.
fn resources_in(description: &str) -> Vec<String> {
    let resource = |line: &str| Some(line.split_once(" flags -- ")?.1.trim().to_owned());
    description.lines().filter_map(resource).collect()
}

impl Drop for UcpContext {
    fn drop(&mut self) {
        // SAFETY: workers and mappings hold the context, so none is left.
        unsafe { (self.ucp.ucp_cleanup)(self.raw) }
    }
}
