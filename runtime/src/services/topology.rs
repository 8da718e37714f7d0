//! Where a job's PEs are, and how much memory a process uses.

use std::ops::Range;
use std::sync::Arc;
use std::{fs, io};

use charmeuse_net::{PeId, ProcessId};

use crate::scheduler::{PeLocal, Scheduler, part};
use crate::world::{Hardware, World};

/// The hosts, processes and NUMA domains of a job's PEs. All PEs have the same answers.
///
/// In a simulation each process has a host of its own. A method panics if it is given a PE, a process or a host that the
/// job does not have.
///
/// ```
/// # use charmeuse::topology::Topology;
/// # charmeuse::Job::new().pes(4).call::<(), _>(async |cx| {
/// let topology = Topology::current();
/// let neighbours = topology.pes_on_host(topology.host_of(cx.pe()));
/// assert_eq!(Vec::from_iter(neighbours), [0, 1, 2, 3]);
/// # }).unwrap();
/// ```
#[doc(alias = "TopoManager", alias = "CmiPhysicalNodeID")]
#[derive(Clone, Debug)]
pub struct Topology {
    world: World,
    hardware: Arc<Hardware>,
}

part! {
    /// The part of a PE that knows what the job runs on.
    pub(crate) struct PeTopology {
        uses(scheduler: Scheduler) given(hardware: Arc<Hardware>);
    }
}

#[track_caller]
fn checked(what: &str, number: usize, count: usize) -> u32 {
    assert!(number < count, "there is no {what} {number}: the job has {count}");
    number as u32
}

impl Topology {
    /// That of the job which this thread is a PE of. It needs no `cx`, so an [`ArrayMap`](crate::ArrayMap) can ask.
    ///
    /// # Panics
    ///
    /// If this thread is not a PE.
    #[track_caller]
    pub fn current() -> Self {
        PeTopology::with(|it| Self { world: it.scheduler.world, hardware: it.hardware.clone() })
    }

    /// A few processes on as many hosts as there are.
    pub(super) fn spread(&self) -> &[ProcessId] {
        self.hardware.spread(self.world.process_count())
    }

    /// How many PEs the job has.
    pub fn pe_count(&self) -> usize {
        self.world.pe_count() as usize
    }

    /// How many processes the job has.
    pub fn process_count(&self) -> usize {
        self.world.process_count() as usize
    }

    /// How many hosts the job has. They are numbered in the order of their first PEs.
    #[doc(alias = "CmiNumPhysicalNodes")]
    pub fn host_count(&self) -> usize {
        self.hardware.host_count as usize
    }

    /// The process that a PE is in.
    #[doc(alias = "CkNodeOf")]
    #[track_caller]
    pub fn process_of(&self, pe: usize) -> usize {
        self.world.process_of(PeId(checked("PE", pe, self.pe_count()))).0 as usize
    }

    /// The PEs of a process.
    #[doc(alias = "CkNodeFirst", alias = "CkNodeSize")]
    #[track_caller]
    pub fn pes_of_process(&self, process: usize) -> Range<usize> {
        let pes = self.world.pes_of(ProcessId(checked("process", process, self.process_count())));
        pes.start as usize..pes.end as usize
    }

    /// The host that a PE is on.
    #[track_caller]
    pub fn host_of(&self, pe: usize) -> usize {
        self.hardware.host_of(ProcessId(self.process_of(pe) as u32)) as usize
    }

    /// The PEs on a host, in order. This looks at every process of the job.
    #[doc(alias = "CmiGetPesOnPhysicalNode")]
    #[track_caller]
    pub fn pes_on_host(&self, host: usize) -> impl Iterator<Item = usize> {
        let host = checked("host", host, self.host_count());
        (0..self.world.process_count())
            .filter(move |&process| self.hardware.host_of(ProcessId(process)) == host)
            .flat_map(|process| self.pes_of_process(process as usize))
    }

    /// The NUMA domain of a PE, as its host's kernel numbers them.
    ///
    /// A PE has a domain if it is pinned, as by `+pin`, or if its process is confined to one
    /// domain. This returns `None` for any other PE, or if the kernel does not say.
    #[track_caller]
    pub fn numa_domain_of(&self, pe: usize) -> Option<usize> {
        self.hardware.domain_of(PeId(checked("PE", pe, self.pe_count()))).map(|it| it as usize)
    }
}

/// The bytes of a process that are in physical memory.
///
/// ```
/// let memory = charmeuse::topology::MemoryUse::current()?;
/// assert!(memory.resident > 0 && memory.peak > 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[doc(alias = "CmiMemoryUsage")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// How many there are now.
    pub resident: u64,
    /// The most that there have been.
    pub peak: u64,
}

impl MemoryUse {
    /// That of this process.
    ///
    /// # Errors
    ///
    /// If the kernel does not say.
    pub fn current() -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let bytes = |name: &str| {
            let value =
                status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
            Some(1024 * value.trim().strip_suffix(" kB")?.parse::<u64>().ok()?)
        };
        let known = |name| {
            bytes(name).ok_or_else(|| io::Error::other(format!("the kernel gives no {name}")))
        };
        Ok(Self { resident: known("VmRSS")?, peak: known("VmHWM")? })
    }
}
