//! What the operating system sees of this process.

use std::fs;

pub fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    // Without shared memory and code, which are touched as it happens.
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// The inodes of this process's sockets.
fn sockets() -> Vec<String> {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|fd| fs::read_link(fd.path()));
    let inode =
        |target: &str| Some(target.strip_prefix("socket:[")?.trim_end_matches(']').to_owned());
    targets.filter_map(|target| inode(target.to_str()?)).collect()
}

/// Checks that each PE's worker listens, and only on loopback.
pub fn check_listeners(pes: usize) {
    const LISTENING: &str = "0A";
    const LOOPBACK: [&str; 2] = ["0100007F:", "00000000000000000000000001000000:"];
    let tables = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let sockets = sockets();
    let ours =
        rows.filter(|row| row[3] == LISTENING && sockets.iter().any(|inode| inode == row[9]));
    let addresses = Vec::from_iter(ours.map(|row| row[1]));
    assert_eq!(addresses.len(), pes, "{addresses:?}");
    assert!(
        addresses.iter().all(|address| LOOPBACK.iter().any(|local| address.starts_with(local)))
    );
}
