//! What the operating system sees of this process.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

/// A field of this thread's status.
pub fn status(field: &str) -> String {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
        .unwrap()
        .trim()
        .into()
}

/// Without shared memory and code, which are touched as it happens.
pub fn resident_bytes() -> usize {
    status("RssAnon").trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

fn is_shared_memory(name: &str) -> bool {
    name.contains("/memfd:charmeuse") || name.contains("/dev/shm/")
}

/// How much memory the files of shared memory take that this process has open.
pub fn shared_bytes() -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|fd| fd.path());
    let shared = descriptors
        .filter(|fd| fs::read_link(fd).is_ok_and(|it| is_shared_memory(&it.to_string_lossy())));
    shared.flat_map(fs::metadata).map(|file| 512 * file.blocks() as usize).sum()
}

/// How many of this process's memory maps are of shared memory.
pub fn shared_maps() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().lines().filter(|it| is_shared_memory(it)).count()
}

/// The inodes of this process's sockets.
fn sockets() -> Vec<String> {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
    let inode =
        |target: &str| Some(target.strip_prefix("socket:[")?.trim_end_matches(']').to_owned());
    targets.filter_map(|target| inode(target.to_str()?)).collect()
}

/// The local addresses of this process's TCP sockets that are in `state`.
fn tcp_addresses(state: &str) -> Vec<String> {
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let mut sockets = sockets();
    sockets.retain(|inode| INHERITED.get().is_none_or(|inherited| !inherited.contains(inode)));
    let ours = rows.filter(|row| row[3] == state && sockets.iter().any(|inode| inode == row[9]));
    ours.map(|row| row[1].into()).collect()
}

pub fn connections() -> usize {
    const ESTABLISHED: &str = "01";
    tcp_addresses(ESTABLISHED).len()
}

/// How many TCP ports this process listens on. All must be on the loopback interface.
pub fn listeners() -> usize {
    const LISTENING: &str = "0A";
    const LOOPBACK: [&str; 2] = ["0100007F:", "00000000000000000000000001000000:"];
    let addresses = tcp_addresses(LISTENING);
    let is_loopback = |address: &String| LOOPBACK.iter().any(|local| address.starts_with(local));
    assert!(addresses.iter().all(is_loopback), "{addresses:?}");
    addresses.len()
}

/// Remembers the sockets that a launcher has left open in this process, so that they are not counted.
pub fn note_inherited_sockets() {
    INHERITED.get_or_init(sockets);
}

static INHERITED: OnceLock<Vec<String>> = OnceLock::new();
