//! Where the runtime departs from UCX's defaults.

use std::net::IpAddr;

use if_addrs::Interface;

use super::library::UcxVersion;
use crate::error::{Error, Result};
use crate::opening::{Opening, SharedMemoryUse, Topic};

/// The first UCX with one registration cache. Before it each transport has its own, and setting a
/// bound on one that is not in use draws a warning.
const FIRST_WITH_ONE_CACHE: UcxVersion = [1, 16, 0];

/// Names for several transports, of which `sysv` is one, and the others that each stands for.
const GROUPS: [(&str, &str); 3] =
    [("sm", "posix,xpmem,knem,cma"), ("shm", "posix,xpmem,knem,cma"), ("mm", "posix,xpmem")];

/// The transports that the groups stand for.
const SHARED_MEMORY: [&str; 5] = ["posix", "sysv", "xpmem", "knem", "cma"];

fn given(name: &str) -> Option<String> {
    std::env::var(format!("UCX_{name}")).ok()
}

/// Whether UCX is allowed to map one process's memory in another.
pub(super) fn may_share_memory(opening: &Opening<'_>) -> bool {
    opening.0.shared_memory != SharedMemoryUse::Unreliable
        && maps_memory(&without_sysv(&given("TLS").unwrap_or_default()))
}

fn maps_memory(transports: &str) -> bool {
    let has_any = |list: &str, names: &[&str]| list.split(',').any(|it| names.contains(&it));
    match transports.strip_prefix('^') {
        Some(refused) => !has_any(refused, &["posix", "sm", "shm", "mm"]),
        None => has_any(transports, &["posix", "sysv", "xpmem"]),
    }
}

/// Values for UCX's variables, by their names without `UCX_`.
pub(super) fn choose(
    version: UcxVersion,
    opening: &mut Opening<'_>,
) -> Result<Vec<(&'static str, String)>> {
    let asked = given("TLS").unwrap_or_default();
    let mut transports = without_sysv(&asked);
    if opening.0.shared_memory == SharedMemoryUse::Unreliable {
        transports = without_shared_memory(&transports)?;
    }
    let names_tcp = !transports.starts_with('^') && transports.split(',').any(|name| name == "tcp");
    let is_spelled_out = transports != asked && !transports.starts_with('^');
    let mut settings = vec![("TLS", transports)];
    if is_spelled_out && given("WARN_INVALID_CONFIG").is_none() {
        // Few hosts have all of a group's members, and the user has named none of them.
        settings.push(("WARN_INVALID_CONFIG", "n".into()));
    }
    // UCX's TCP has no authentication, and each worker listens on each network device.
    if opening.0.shared_memory == SharedMemoryUse::Suffices
        && may_share_memory(opening)
        && !names_tcp
    {
        settings.push(("NET_DEVICES", String::new()));
    } else if opening.loopback_suffices() {
        settings.push(("NET_DEVICES", "lo".into()));
    } else if let Some(names) = unambiguous_interfaces(opening)?
        && given("NET_DEVICES").is_none()
    {
        settings.push(("NET_DEVICES", names));
    }
    if version >= FIRST_WITH_ONE_CACHE {
        // UCX registers what is sent from outside a pool, and by default never lets go.
        let bounds = [("RCACHE_MAX_REGIONS", "16384"), ("RCACHE_MAX_SIZE", "16G")];
        let unset = bounds.into_iter().filter(|(name, _)| given(name).is_none());
        settings.extend(unset.map(|(name, bound)| (name, bound.into())));
    }
    Ok(settings)
}

/// UCX's TCP may choose an address that both ends have, as each host's bridge for containers does,
/// and then fails. If there is one, returns the other interfaces.
fn unambiguous_interfaces(opening: &mut Opening<'_>) -> Result<Option<String>> {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.retain(|it| !it.is_loopback() && !it.is_link_local() && it.is_oper_up());
    let mine = Vec::from_iter(interfaces.iter().map(Interface::ip));
    let mut each = vec![Vec::new(); opening.pes().len()];
    each[0] = postcard::to_stdvec(&mine).expect("addresses serialise");
    let mut all = opening.exchange_on(Topic::UcxInterfaces, each)?;
    opening.on_this_host().iter().for_each(|pe| all[pe.0 as usize].clear());
    let theirs = all.iter().flat_map(|bytes| postcard::from_bytes::<Vec<IpAddr>>(bytes)).flatten();
    let shared = Vec::from_iter(theirs.filter(|address| mine.contains(address)));

    let (ambiguous, others): (Vec<_>, Vec<_>) =
        interfaces.iter().partition(|interface| shared.contains(&interface.ip()));
    let mut names = Vec::from_iter(others.into_iter().map(|interface| interface.name.as_str()));
    names.retain(|name| ambiguous.iter().all(|interface| interface.name != *name));
    names.sort_unstable();
    names.dedup();
    // A list of interfaces would turn RDMA devices off, and UCX prefers those to TCP anyway.
    Ok((!ambiguous.is_empty() && !names.is_empty() && !has_rdma()).then(|| names.join(",")))
}

pub(super) fn has_rdma() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut it| it.next().is_some())
}

/// UCX opens its SysV segments to the user's whole group, and its POSIX ones to the user alone. So
/// `sysv` is used only if it is asked for by name.
fn without_sysv(transports: &str) -> String {
    match transports {
        "" | "all" => "^sysv".into(),
        refused if refused.starts_with('^') => format!("{refused},sysv"),
        allowed => {
            let spell_out = |name| GROUPS.iter().find(|it| it.0 == name).map_or(name, |it| it.1);
            Vec::from_iter(allowed.split(',').map(spell_out)).join(",")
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
        assert_eq!(["", "all", "^cma", "rc,sm", "sysv"].map(maps), [true; 5]);
        assert_eq!(["tcp,self", "^sm", "^cma,posix", "cma,tcp"].map(maps), [false; 4]);
    }

    #[test]
    fn sysv_is_left_out_unless_it_is_named() {
        assert_eq!(without_sysv("all"), "^sysv");
        assert_eq!(without_sysv("^cma"), "^cma,sysv");
        assert_eq!(without_sysv("rc,sm,self"), "rc,posix,xpmem,knem,cma,self");
        assert_eq!(without_sysv("sysv,tcp"), "sysv,tcp");
    }
}
