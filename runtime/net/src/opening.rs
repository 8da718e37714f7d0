//! What a provider is told when it opens its endpoints, and how it learns the addresses of other PEs.

use std::fmt;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Error, LaunchError, ProtocolError, Result};
use crate::launch::{Directory, ListingId, ProcessTree, Round, SharedMemoryUse, Topic};
use crate::topology::{HostShare, PeId, ProcessId, Topology};

/// Where a process is in its job, as far as that concerns its endpoints.
#[derive(Clone)]
pub struct Locality {
    /// The shape of the job. Each of its PEs has an endpoint.
    pub topology: Topology,
    /// The processes on this host, in order, with this one.
    pub on_this_host: Arc<[ProcessId]>,
    /// The processes whose memory this one can map, in order, with this one.
    pub neighbours: Arc<[ProcessId]>,
    /// Whether all processes share a loopback interface.
    pub loopback_suffices: bool,
    /// Which of the other processes a network provider's own shared memory reaches.
    pub shared_memory: SharedMemoryUse,
    /// The addresses of this host that another host of the job has too, as on a bridge for containers.
    pub ambiguous_addresses: Vec<IpAddr>,
    /// For each PE of this process, the CPUs of the NUMA domain that it will be pinned in. It is empty if that is
    /// unknown or makes no difference.
    pub numa_domains: Vec<CpuSet>,
}

impl Locality {
    /// The locality of a job whose processes are all on one host, and can share memory.
    pub(crate) fn on_one_host(topology: Topology) -> Self {
        let all = Arc::<[_]>::from_iter((0..topology.processes).map(ProcessId));
        Self {
            topology,
            on_this_host: all.clone(),
            neighbours: all,
            loopback_suffices: true,
            shared_memory: SharedMemoryUse::Suffices,
            ambiguous_addresses: Vec::new(),
            numa_domains: Vec::new(),
        }
    }
}

/// Who gets the endpoints of a built-in provider.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    /// A job, which passes a barrier after each step of closing.
    Job,
    /// A program, which has all of them in one process.
    Program,
    /// A job's provider from another crate. A network trusts that a segment outlives its users, and only a job's
    /// messages see to that. This provider could change those with no `unsafe` of its own, so it gets no segments.
    OtherProvider,
}

/// What a provider is told, and how it exchanges addresses, while it opens its endpoints.
pub struct Opening<'a> {
    pub(crate) locality: Locality,
    pub(crate) caller: Caller,
    on_this_host: Vec<PeId>,
    pub(crate) peers: &'a mut ProcessTree,
}

impl<'a> Opening<'a> {
    pub(crate) fn new(locality: Locality, caller: Caller, peers: &'a mut ProcessTree) -> Self {
        let pes = |&process| locality.topology.pes_of(process).map(PeId);
        let on_this_host = locality.on_this_host.iter().flat_map(pes).collect();
        Self { locality, caller, on_this_host, peers }
    }

    fn own(&self) -> Range<u32> {
        self.locality.topology.pes_of(self.peers.me())
    }

    /// The PEs of this process.
    pub fn pes(&self) -> impl ExactSizeIterator<Item = PeId> + Clone + use<> {
        self.own().map(PeId)
    }

    /// How many PEs the job has.
    pub fn pe_count(&self) -> usize {
        self.locality.topology.pes() as usize
    }

    /// The PEs on this host, in order, with those of this process.
    pub fn on_this_host(&self) -> &[PeId] {
        &self.on_this_host
    }

    /// Whether all processes share a loopback interface. Then a provider should listen on no other.
    pub fn loopback_suffices(&self) -> bool {
        self.locality.loopback_suffices
    }

    /// Takes an address, or any other bytes, for each of [`pes`](Self::pes), and lets all PEs look those up. Every
    /// process must call it equally often. It sends nothing and does not wait.
    ///
    /// # Errors
    ///
    /// If a PE has no address or several.
    pub fn publish(&mut self, addresses: Vec<Vec<u8>>) -> Result<AddressBook> {
        self.publish_on(Topic::Public, addresses)
    }

    pub(crate) fn publish_on(&mut self, topic: Topic, mine: Vec<Vec<u8>>) -> Result<AddressBook> {
        expect_count(&mine, self.own().len())?;
        let (directory, round) =
            self.peers.publish(topic, mine.into_iter().map(Into::into).collect())?;
        Ok(AddressBook { directory, round, topology: self.locality.topology })
    }

    /// As [`AddressBook::look_up`], for use before the endpoints are open.
    pub(crate) fn look_up_now(&mut self, book: &AddressBook, pe: PeId) -> Result<Vec<u8>> {
        self.peers.fetch(book.listing_of(pe)?)?;
        book.look_up(pe)
    }

    /// As [`publish`](Self::publish), but waits until every process has called it, and returns the addresses of all
    /// the job's PEs. That takes the square of the processes in time and memory.
    ///
    /// # Errors
    ///
    /// If another process has failed or is gone, or a PE has no address or several.
    pub fn exchange(&mut self, addresses: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        expect_count(&addresses, self.own().len())?;
        let all = self.peers.all_gather(&addresses)?.concat();
        expect_count(&all, self.pe_count()).map(|()| all)
    }

    fn numa_domain(&self, pe: PeId) -> Option<&CpuSet> {
        self.locality.numa_domains.get((pe.0 - self.own().start) as usize)
    }

    /// A CPU in the NUMA domain that `pe` will be pinned in, if that is known and makes a difference.
    pub(crate) fn cpu_near(&self, pe: PeId) -> Option<usize> {
        self.numa_domain(pe).and_then(|domain| (0..CpuSet::MAX_CPU).find(|&cpu| domain.is_set(cpu)))
    }

    /// Runs `work` on the NUMA domain of `pe`, so that the memory that it touches is near that PE.
    pub(crate) fn near<T>(&self, pe: PeId, work: impl FnOnce() -> T) -> T {
        let Some((domain, mask)) = self.numa_domain(pe).zip(sched_getaffinity(None).ok()) else {
            return work();
        };
        // A failure only leaves the memory further away.
        _ = sched_setaffinity(None, domain);
        let outcome = work();
        _ = sched_setaffinity(None, &mask);
        outcome
    }

    /// The position of one of this process's PEs among those of the host.
    pub(crate) fn share_of(&self, pe: PeId) -> HostShare {
        let position = self.on_this_host.partition_point(|&other| other < pe);
        HostShare { position: position as u32, count: self.on_this_host.len() as u32 }
    }

    /// Fails with the message `otherwise` if the job has more than one process.
    pub(crate) fn require_one_process(&self, otherwise: &str) -> Result<()> {
        if self.locality.topology.processes == 1 { Ok(()) } else { Err(Error::new(otherwise)) }
    }
}

fn expect_count(addresses: &[Vec<u8>], pes: usize) -> Result<()> {
    match addresses.len() {
        addresses if addresses == pes => Ok(()),
        addresses => Err(ProtocolError::AddressCount { addresses, pes }.into()),
    }
}

impl fmt::Debug for Opening<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Opening(PEs {:?} of {})", self.own(), self.pe_count())
    }
}

/// The addresses that the job's processes have [published](Opening::publish) in one call.
#[derive(Clone)]
pub struct AddressBook {
    directory: Arc<Directory>,
    round: Round,
    topology: Topology,
}

impl AddressBook {
    /// The address of `pe`. For the first PE of another process that this one asks about, it waits for a round trip
    /// between the processes. That works only while the PEs run, and not as endpoints open or close.
    ///
    /// # Errors
    ///
    /// If there is no such PE, or the job fails before the answer comes.
    pub fn look_up(&self, pe: PeId) -> Result<Vec<u8>> {
        let id = self.listing_of(pe)?;
        let listing = self.directory.look_up(id)?;
        let address = listing.get((pe.0 % self.topology.per_process) as usize);
        Ok(address.ok_or(LaunchError::NoAddress(id.process))?.to_vec())
    }

    /// Whether the job has this PE.
    pub(crate) fn has(&self, pe: PeId) -> bool {
        pe.0 < self.topology.pes()
    }

    fn listing_of(&self, pe: PeId) -> Result<ListingId> {
        let id = || ListingId { round: self.round, process: self.topology.process_of(pe) };
        self.has(pe).then(id).ok_or(Error::Unreachable(pe))
    }
}

impl fmt::Debug for AddressBook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressBook({} PEs)", self.topology.pes())
    }
}
