//! [`Adapter`]: one of libfabric's providers on one device, and the choice among all that `fi_getinfo` offers.

use std::ffi::{CStr, c_char, c_int};
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::ptr::{self, NonNull};

use charmeuse_memory::device::keeping_handlers;
use if_addrs::Interface;
use ofi_sys::*;

use super::library::{INTERFACE, Library, TAKEN};
use crate::error::{Error, Result};
use crate::fast_device;
use crate::topology::HostShare;

/// The providers whose devices of one fabric all reach each other. For verbs a fabric's name does not show that.
const WITH_RAILS: [&str; 2] = ["cxi", "efa"];
/// The providers whose completion queue's descriptor is signalled with no thread in the library. PSM's is not.
const WITH_SIGNALS: [&str; 6] = ["cxi", "efa", "net", "sockets", "tcp", "verbs"];
/// How many peers `ofi_rxm` has room for in an adapter's completion queue, unless `FI_UNIVERSE_SIZE` says otherwise.
const DEFAULT_UNIVERSE: usize = 1024;

/// Whom an endpoint must reach.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peers {
    /// Processes that all share this one's loopback interface.
    OnThisHost,
    /// Processes that `shm` does not reach. Saying so keeps EFA's provider from opening shared memory of its own.
    OnOtherHosts,
    Anywhere,
}

/// A list of `fi_info`s that the library has allocated.
pub(super) struct Infos {
    pub(super) library: Library,
    pub(super) first: NonNull<fi_info>,
}

impl Infos {
    /// Copies one entry, or makes an empty one from a null pointer.
    ///
    /// # Safety
    ///
    /// `entry` must be null, or a live entry from `library`.
    unsafe fn copy(library: Library, entry: *const fi_info) -> Result<Self> {
        // SAFETY: the caller vouches for the entry.
        let first = NonNull::new(unsafe { (library.fi_dupinfo)(entry) });
        Ok(Self {
            library,
            first: first.ok_or_else(|| library.error("copy an fi_info", libc::ENOMEM))?,
        })
    }

    /// All providers and devices that have what a link needs, in libfabric's order of preference. With
    /// `registers_buffers`, that includes those which demand `FI_MR_LOCAL`.
    fn matching(library: Library, peers: Peers, registers_buffers: bool) -> Result<Option<Self>> {
        let reach = match peers {
            Peers::OnThisHost => 0,
            Peers::OnOtherHosts => FI_REMOTE_COMM,
            Peers::Anywhere => FI_LOCAL_COMM | FI_REMOTE_COMM,
        };
        let (mut found, null) = (ptr::null_mut(), ptr::null());
        // SAFETY: an empty entry has all of its attributes, zeroed, and is this function's alone.
        let returned = unsafe {
            let owner = Self::copy(library, ptr::null())?;
            let hints = &mut *owner.first.as_ptr();
            hints.caps = FI_MSG | FI_TAGGED | FI_RMA | reach;
            hints.mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
            (*hints.ep_attr).r#type = FI_EP_RDM;
            let domain = &mut *hints.domain_attr;
            // A pool's registration ends on whichever thread drops its block.
            domain.threading = if registers_buffers { FI_THREAD_SAFE } else { FI_THREAD_DOMAIN };
            // Without this, a packet that finds no posted buffer could be lost.
            domain.resource_mgmt = FI_RM_ENABLED;
            domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
            domain.mr_mode |= if registers_buffers { FI_MR_LOCAL } else { 0 };
            // The first call loads the providers that are libraries of their own.
            keeping_handlers(TAKEN, || {
                (library.fi_getinfo)(INTERFACE, null, null, 0, hints, &mut found)
            })
        };
        if returned != -FI_ENODATA {
            library.check("list its providers", returned)?;
        }
        Ok(NonNull::new(found).map(|first| Self { library, first }))
    }
}

impl Drop for Infos {
    fn drop(&mut self) {
        // SAFETY: the list is this value's, and came from this library.
        unsafe { (self.library.fi_freeinfo)(self.first.as_ptr()) }
    }
}

/// One provider on one device, with what it allows and what it demands. It shows as in `tcp;ofi_rxm/eth0`.
pub(super) struct Adapter {
    /// The one `fi_info` that describes the adapter.
    pub(super) info: Infos,
    pub(super) provider: String,
    fabric: String,
    device: String,
    is_ipv6: bool,
    /// Whether the device is one of the kernel's network interfaces.
    pub(super) uses_sockets: bool,
    pub(super) most_endpoints: usize,
    pub(super) limits: Limits,
    /// The `FI_MR_` bits that the provider demands.
    pub(super) mr_mode: c_int,
}

/// The sizes that one endpoint allows.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The longest message that `fi_inject` takes.
    pub(super) inject: usize,
    /// The most bytes that one operation moves.
    pub(super) message: usize,
    /// How many receives can be posted at once.
    pub(super) receives: usize,
}

/// # Safety
///
/// `text` must be null or a C string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it, and it is not null.
    let read = || unsafe { CStr::from_ptr(text) }.to_string_lossy().into();
    if text.is_null() { String::new() } else { read() }
}

impl Adapter {
    fn new(info: Infos, interfaces: &[Interface]) -> Self {
        // SAFETY: the entry is alive, and one from `fi_getinfo` has all of its attributes.
        unsafe {
            let entry = info.first.as_ref();
            let (domain, fabric) = (&*entry.domain_attr, &*entry.fabric_attr);
            let device = string(domain.name);
            Self {
                provider: string(fabric.prov_name),
                fabric: string(fabric.name),
                is_ipv6: entry.addr_format == FI_SOCKADDR_IN6,
                uses_sockets: interfaces.iter().any(|interface| interface.name == device),
                device,
                most_endpoints: domain.ep_cnt,
                limits: Limits {
                    inject: (*entry.tx_attr).inject_size,
                    message: (*entry.ep_attr).max_msg_size,
                    receives: (*entry.rx_attr).size,
                },
                mr_mode: domain.mr_mode,
                info,
            }
        }
    }

    /// The provider that drives the device, under any utility provider.
    fn core(&self) -> &str {
        self.provider.split(';').next().unwrap_or_default()
    }

    /// The device's name in sysfs. A provider lists its variants with suffixes, as in `rdmap0s6-rdm`.
    fn hardware(&self) -> &str {
        self.device.split('-').next().unwrap_or_default()
    }

    /// Whether a PE can sleep on the descriptor of a completion queue, if that has one.
    pub(super) fn signals(&self) -> bool {
        WITH_SIGNALS.contains(&self.core())
    }

    /// Fails if the provider would break down in a job with this many endpoints.
    pub(super) fn check_size(&self, endpoints: usize) -> Result<()> {
        let most = std::env::var("FI_UNIVERSE_SIZE")
            .ok()
            .and_then(|it| it.parse().ok())
            .unwrap_or(DEFAULT_UNIVERSE);
        let is_too_large = self.provider == "verbs;ofi_rxm" && endpoints > most;
        if is_too_large { Err(Error::UniverseTooSmall { endpoints, most }) } else { Ok(()) }
    }

    /// The adapters that this host's PEs should share out. There is at least one, and several are rails of one fabric.
    /// An interface with one of the `ambiguous` addresses is a last resort.
    pub(super) fn find(library: Library, peers: Peers, ambiguous: &[IpAddr]) -> Result<Vec<Self>> {
        // A provider that can register buffers by itself caches that. EFA's stops if the caller offers to.
        let without = Self::find_with(library, peers, ambiguous, false)?;
        let is_fast = |rails: &[Self]| rails.first().is_some_and(|it| !it.uses_sockets);
        if is_fast(&without) {
            return Ok(without);
        }
        let with = Self::find_with(library, peers, ambiguous, true)?;
        let best = if is_fast(&with) || without.is_empty() { with } else { without };
        if best.is_empty() { Err(Error::NoFabric.naming_limit()) } else { Ok(best) }
    }

    /// As [`find`](Self::find), among those that [`Infos::matching`] lists. There may be none.
    pub(super) fn find_with(
        library: Library,
        peers: Peers,
        ambiguous: &[IpAddr],
        registers_buffers: bool,
    ) -> Result<Vec<Self>> {
        let Some(infos) = Infos::matching(library, peers, registers_buffers)? else {
            return Ok(Vec::new());
        };
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let (mut all, mut entry) = (Vec::new(), infos.first.as_ptr());
        while !entry.is_null() {
            // SAFETY: `infos` keeps all entries of its list alive.
            unsafe {
                all.push(Self::new(Infos::copy(library, entry)?, &interfaces));
                entry = (*entry).next;
            }
        }
        // PSM3 lists a choice among its devices as one more, whose name would hide that it may use sockets.
        all.retain(|adapter| !adapter.device.starts_with("autoselect"));

        // Sockets have no authentication, so a job on one host listens on its loopback interface alone. PSM3 comes
        // after `verbs` and `tcp`, since it aborts if a peer is too busy to accept a connection.
        all.sort_by_key(|adapter| {
            let mut addresses =
                interfaces.iter().filter(|it| it.name == adapter.device).map(Interface::ip);
            let is_loopback = addresses.clone().any(|address| address.is_loopback());
            let is_unfit = adapter.uses_sockets && is_loopback != (peers == Peers::OnThisHost);
            let is_ambiguous = addresses.any(|it| ambiguous.contains(&it));
            (
                is_unfit,
                is_ambiguous,
                adapter.uses_sockets,
                adapter.core() == "psm3",
                adapter.is_ipv6,
            )
        });
        let mut rails = Vec::<Self>::new();
        for adapter in all {
            let is_another_rail = |rail: &Self| {
                WITH_RAILS.contains(&rail.core())
                    && (&rail.provider, &rail.fabric) == (&adapter.provider, &adapter.fabric)
                    && adapter.hardware() != rail.hardware()
            };
            if rails.iter().all(is_another_rail) {
                rails.push(adapter);
            }
        }
        Ok(rails)
    }

    /// The one of `rails` for a PE that has this share of its host, and is pinned near `cpu` if that is given.
    pub(super) fn pick(rails: &[Self], share: HostShare, cpu: Option<usize>) -> &Self {
        let is_near = |rail: &&Self| {
            cpu.is_some_and(|cpu| fast_device::is_near("/sys".as_ref(), rail.hardware(), cpu))
        };
        match &Vec::from_iter(rails.iter().filter(is_near))[..] {
            [] => &rails[share.pick(rails.len())],
            near => near[share.position as usize % near.len()],
        }
    }
}

impl Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.device)
    }
}
