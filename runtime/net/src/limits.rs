//! [`Limit`]: the system's limits that a large job can reach, so that its report names the one that it has.
//!
//! The kernel's own errors seldom do: it says "cannot allocate memory" for too many maps, and a network's library
//! turns most errors into one of its own.

use std::fs;
use std::io::{self, BufRead, BufReader};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// With less room than this, a failure is put down to the limit. A library frees what it has before it returns one.
const FEW_DESCRIPTORS: u64 = 32;
const FEW_MAPS: usize = 64;
const FEW_SHARED_BYTES: u64 = 32 << 20;

/// A limit of the system's, with its value.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum Limit {
    #[error(
        "a process may have {0} open files (`ulimit -n`); raise that, or run fewer PEs in each"
    )]
    Descriptors(u64),
    #[error(
        "a process may have {0} memory maps (`sysctl vm.max_map_count`); raise that, or run fewer PEs in each"
    )]
    MemoryMaps(usize),
    #[error(
        "/dev/shm has only {} of its {} KiB free; enlarge it, or use the provider `shm`, which needs none of it",
        free >> 10,
        size >> 10
    )]
    DevShm { free: u64, size: u64 },
}

impl Limit {
    /// The limit on descriptors.
    pub(crate) fn descriptors() -> Option<Self> {
        getrlimit(Resource::Nofile).current.map(Self::Descriptors)
    }

    /// The limit on descriptors, if this process is at or near it.
    pub(crate) fn near_descriptors() -> Option<Self> {
        let open = match fs::read_dir("/proc/self/fd") {
            Ok(entries) => entries.count() as u64,
            Err(cause) => {
                (Errno::from_io_error(&cause) == Some(Errno::MFILE)).then_some(u64::MAX)?
            }
        };
        let most = getrlimit(Resource::Nofile).current?;
        (most.saturating_sub(open) < FEW_DESCRIPTORS).then_some(Self::Descriptors(most))
    }

    /// The limit on memory maps, if this process is at or near it.
    pub(crate) fn near_maps() -> Option<Self> {
        Self::short_of_maps(FEW_MAPS)
    }

    /// The limit on memory maps, if this process has no room for `more`.
    pub(crate) fn short_of_maps(more: usize) -> Option<Self> {
        let most = fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
        // A line at a time, since a large allocation would take a map.
        let maps = BufReader::new(fs::File::open("/proc/self/maps").ok()?).split(b'\n');
        (maps.map_while(io::Result::ok).count() + more > most).then_some(Self::MemoryMaps(most))
    }

    /// The size of `/dev/shm`, if it is full or nearly so.
    pub(crate) fn near_dev_shm() -> Option<Self> {
        let found = rustix::fs::statvfs("/dev/shm").ok()?;
        let [free, size] = [found.f_bavail, found.f_blocks].map(|blocks| blocks * found.f_frsize);
        (size > 0 && free < FEW_SHARED_BYTES).then_some(Self::DevShm { free, size })
    }
}
