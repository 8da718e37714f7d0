//! Where the runtime departs from UCX's defaults.  The transports that the user or the site allows are only ever
//! narrowed, but a job on one host chooses its own devices.

use std::net::IpAddr;

use super::config::Config;
use crate::error::{Error, Result};
use crate::fast_device::FastDevice;
use crate::launch::SharedMemoryUse;
use crate::opening::Locality;

/// Names for several transports, of which `sysv` is one, and the others that each stands for.
const GROUPS: [(&str, &str); 3] =
    [("sm", "posix,xpmem,knem,cma"), ("shm", "posix,xpmem,knem,cma"), ("mm", "posix,xpmem")];

/// The transports that the groups stand for.
const SHARED_MEMORY: [&str; 5] = ["posix", "sysv", "xpmem", "knem", "cma"];

/// Whether `UCX_TLS` in the environment rules out all sharing of memory, as `tcp,self` and `^sm` do.
pub fn asks_for_no_shared_memory() -> bool {
    std::env::var("UCX_TLS").is_ok_and(|transports| !maps_memory(&without_sysv(&transports)))
}

fn has_any(list: &str, names: &[&str]) -> bool {
    list.split(',').any(|it| names.contains(&it))
}

/// Whether a list that [`without_sysv`] has returned lets UCX map one process's memory in another.
fn maps_memory(transports: &str) -> bool {
    match transports.strip_prefix('^') {
        Some(refused) => {
            let refuses = |name| has_any(refused, &[name, "sm", "shm", "mm"]);
            !(refuses("posix") && refuses("sysv"))
        }
        None => has_any(transports, &["posix", "sysv", "xpmem"]),
    }
}

/// Fits the settings to the job.
pub(super) fn adjust(config: &mut Config, locality: &Locality) -> Result<()> {
    let asked = config.given("TLS").unwrap_or_default().to_owned();
    let transports = match (without_sysv(&asked), locality.shared_memory) {
        (transports, SharedMemoryUse::Suffices | SharedMemoryUse::Partial) => transports,
        (transports, _) => without_shared_memory(&transports)?,
    };
    config.set("TLS", &transports)?;
    let is_list = !transports.starts_with('^');
    if is_list && transports != asked {
        // Few hosts have all of a group's members, and the user has named none of them.
        config.set("WARN_INVALID_CONFIG", "n")?;
    }
    // UCX's TCP has no authentication, and each worker listens on each network device.
    let needs_no_network =
        locality.shared_memory == SharedMemoryUse::Suffices && maps_memory(&transports);
    if needs_no_network && !(is_list && has_any(&transports, &["tcp"])) {
        config.set("NET_DEVICES", "")?;
    } else if locality.loopback_suffices {
        config.set("NET_DEVICES", "lo")?;
    } else if config.given("NET_DEVICES") == Some("all")
        && let Some(names) = unambiguous_interfaces(&locality.ambiguous_addresses)
    {
        config.set("NET_DEVICES", &names)?;
    }
    // UCX registers what is sent from outside a pool, and by default never lets go. Before version 1.16 each transport
    // has a cache of its own, and these settings do not exist.
    for (name, bound) in [("RCACHE_MAX_REGIONS", "16384"), ("RCACHE_MAX_SIZE", "16G")] {
        if config.given(name) == Some("inf") && std::env::var_os(format!("UCX_{name}")).is_none() {
            config.set(name, bound)?;
        }
    }
    Ok(())
}

/// UCX's TCP may choose an address that both ends have, as each host's bridge for containers does,
/// and then fails. If there is one, returns the other interfaces.
fn unambiguous_interfaces(ambiguous: &[IpAddr]) -> Option<String> {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|it| !it.is_loopback() && !it.is_link_local() && it.is_oper_up());
    let (unfit, others): (Vec<_>, Vec<_>) =
        interfaces.iter().partition(|it| ambiguous.contains(&it.ip()));
    let mut names = Vec::from_iter(others.into_iter().map(|interface| interface.name.as_str()));
    names.retain(|name| unfit.iter().all(|interface| interface.name != *name));
    names.sort_unstable();
    names.dedup();
    // A list of interfaces would turn RDMA devices off, and UCX prefers those to TCP anyway.
    (!unfit.is_empty() && !names.is_empty() && FastDevice::find().is_none())
        .then(|| names.join(","))
}

/// UCX opens its SysV segments to the user's whole group, and its POSIX ones to the user alone. So
/// `sysv` is used only if it is asked for: by name, or by refusing `posix`.
fn without_sysv(transports: &str) -> String {
    match transports.strip_prefix('^') {
        Some(refused) if has_any(refused, &["posix"]) => transports.into(),
        Some(_) => format!("{transports},sysv"),
        None if matches!(transports, "" | "all") => "^sysv".into(),
        None => {
            let spell_out = |name| GROUPS.iter().find(|it| it.0 == name).map_or(name, |it| it.1);
            Vec::from_iter(transports.split(',').map(spell_out)).join(",")
        }
    }
}

/// Takes the shared-memory transports out of a list that [`without_sysv`] has returned.
fn without_shared_memory(transports: &str) -> Result<String> {
    if transports.starts_with('^') {
        return Ok(format!("{transports},sm"));
    }
    let rest = Vec::from_iter(transports.split(',').filter(|name| !SHARED_MEMORY.contains(name)));
    if rest.iter().all(|&name| name == "self") {
        return Err(Error::UcxOnlySharedMemory);
    }
    Ok(rest.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_shared_unless_the_transports_rule_it_out() {
        let maps = |transports| maps_memory(&without_sysv(transports));
        assert_eq!(["", "all", "^cma", "^posix", "rc,sm", "sysv"].map(maps), [true; 6]);
        assert_eq!(["tcp,self", "^sm", "^sysv,posix", "cma,tcp"].map(maps), [false; 4]);
    }

    #[test]
    fn sysv_is_left_out_unless_it_is_named() {
        assert_eq!(without_sysv("all"), "^sysv");
        assert_eq!(without_sysv("^cma"), "^cma,sysv");
        assert_eq!(without_sysv("rc,sm,self"), "rc,posix,xpmem,knem,cma,self");
        assert_eq!(without_sysv("sysv,tcp"), "sysv,tcp");
    }
}
