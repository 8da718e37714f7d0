//! What the operating system sees of this process.

use std::fs;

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
    let sockets = sockets();
    let ours = rows.filter(|row| row[3] == state && sockets.iter().any(|inode| inode == row[9]));
    ours.map(|row| row[1].into()).collect()
}

pub fn connections() -> usize {
    const ESTABLISHED: &str = "01";
    tcp_addresses(ESTABLISHED).len()
}

/// Checks that each PE's worker listens, and only on loopback, and that nothing else does.
pub fn check_listeners(pes: usize) {
    const LISTENING: &str = "0A";
    const LOOPBACK: [&str; 2] = ["0100007F:", "00000000000000000000000001000000:"];
    let addresses = tcp_addresses(LISTENING);
    assert_eq!(addresses.len(), pes, "{addresses:?}");
    assert!(
        addresses.iter().all(|address| LOOPBACK.iter().any(|local| address.starts_with(local)))
    );
}
