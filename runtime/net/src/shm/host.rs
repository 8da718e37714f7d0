//! [`Host`]: what the endpoints of one process share, and its view of each neighbour that it has talked to.
//!
//! The first of the neighbours keeps the *roster*, a segment in which each writes its [`ProcessAddress`] as it opens.
//! That segment's key is the only address that is looked up through the control sockets.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use charmeuse_memory::{
    HeapKey, PeerHeap, SegmentKey, SharedHeap, SharedMemory, SharedSegment, SharedSegments,
    SharedWords,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::doorbell::Doorbell;
use super::inbox::Inbox;
use crate::error::{Error, LaunchError, Result};
use crate::launch::Topic;
use crate::opening::Opening;
use crate::topology::{PeId, ProcessId, Topology};

/// The room for one address in the roster.
const ADDRESS_BYTES: usize = 128;
/// How many doorbells of other PEs a process keeps open. It opens any other each time that it rings it.
const MOST_KEPT_DOORBELLS: usize = 64;
/// No page is smaller than this.
const SMALLEST_PAGE: usize = 4 << 10;

/// What a neighbour needs to reach one process.
#[derive(Serialize, Deserialize)]
struct ProcessAddress {
    inboxes: SegmentKey,
    heap: Option<HeapKey>,
}

/// A process of this host, as this one has mapped it.
pub(super) struct Neighbour {
    inboxes: SharedSegment,
    heap_key: Option<HeapKey>,
    heap: OnceLock<Option<Arc<PeerHeap>>>,
    doorbells: Box<[OnceLock<Doorbell>]>,
}

impl Neighbour {
    fn new(inboxes: SharedSegment, heap_key: Option<HeapKey>) -> Arc<Self> {
        let count = inboxes.memory().len() / size_of::<Inbox>();
        let doorbells = (0..count).map(|_| OnceLock::new()).collect();
        Arc::new(Self { inboxes, heap_key, heap: OnceLock::new(), doorbells })
    }

    /// The inbox of the PE at `index` in this process, if it has that many.
    fn inbox(self: &Arc<Self>, index: usize) -> Option<InboxHandle> {
        let first = self.inboxes.memory().cast::<Inbox>();
        // SAFETY: the segment has room for as many inboxes as there are doorbells.
        let inbox = (index < self.doorbells.len() && first.is_aligned())
            .then(|| unsafe { first.add(index) })?;
        Some(InboxHandle { inbox, index, process: self.clone() })
    }

    pub(super) fn pid(&self) -> u32 {
        self.inboxes.key().process()
    }

    /// The process's heap, if it has one that this process can map.
    pub(super) fn heap(&self) -> Option<&Arc<PeerHeap>> {
        self.heap.get_or_init(|| PeerHeap::open(self.heap_key?)).as_ref()
    }
}

/// A PE's inbox, which this keeps mapped.
pub(super) struct InboxHandle {
    inbox: NonNull<Inbox>,
    /// The PE's position in its process.
    index: usize,
    pub(super) process: Arc<Neighbour>,
}

// SAFETY: a handle is in effect a shared reference to an `Inbox`, which is `Sync`.
unsafe impl Send for InboxHandle {}

impl Deref for InboxHandle {
    type Target = Inbox;

    #[inline(always)]
    fn deref(&self) -> &Inbox {
        // SAFETY: `process` keeps the memory mapped. That began as zeros, and is used only as an inbox.
        unsafe { self.inbox.as_ref() }
    }
}

/// This process's side of its host's shared memory.
pub(super) struct Host {
    topology: Topology,
    me: ProcessId,
    /// The processes that share memory with this one, in order, with this one.
    neighbours: Arc<[ProcessId]>,
    roster: SharedWords,
    mapped: Mutex<FxHashMap<ProcessId, Arc<Neighbour>>>,
    /// This process's heap, if another process may read it.
    pub(super) heap: Option<Arc<SharedHeap>>,
    pub(super) segments: SharedSegments,
    kept_doorbells: AtomicUsize,
    /// Whether the kernel has refused to read another process's memory for this one.
    pub(super) must_stream: AtomicBool,
}

impl Host {
    /// Makes this process's inboxes and lists it in the roster. Also returns the doorbell of each of its PEs.
    pub(super) fn join(opening: &mut Opening<'_>) -> Result<(Arc<Self>, Vec<Doorbell>)> {
        let (topology, me) = (opening.locality.topology, opening.peers.me());
        let (neighbours, segments) =
            (opening.locality.neighbours.clone(), SharedSegments::default());
        let heap = (neighbours.len() > 1).then(SharedHeap::new).flatten();
        let inboxes = SharedSegment::alone(opening.pes().len().max(1) * size_of::<Inbox>());
        let own =
            Neighbour::new(inboxes.map_err(cannot_allocate)?, heap.as_ref().map(|it| it.key()));

        let prepare = |(index, pe)| {
            let inbox = own.inbox(index).expect("the segment was made for these PEs");
            if !opening.locality.numa_domains.is_empty() {
                opening.near(pe, || touch(&inbox));
            }
            let (doorbell, key) = Doorbell::new().map_err(|it| Error::system("open a pipe", it))?;
            inbox.set_doorbell(key);
            Ok(doorbell)
        };
        let doorbells = opening.pes().enumerate().map(prepare).collect::<Result<_>>()?;

        let roster = open_roster(opening, &segments)?;
        let address = Some(ProcessAddress { inboxes: own.inboxes.key(), heap: own.heap_key });
        let mut bytes = [0; ADDRESS_BYTES];
        postcard::to_slice(&address, &mut bytes).expect("an address fits its room");
        roster.write(ADDRESS_BYTES * neighbours.partition_point(|&it| it < me), &bytes);

        let (mapped, (kept_doorbells, must_stream)) =
            (FxHashMap::from_iter([(me, own)]).into(), Default::default());
        let host = Self {
            topology,
            me,
            neighbours,
            roster,
            mapped,
            heap,
            segments,
            kept_doorbells,
            must_stream,
        };
        Ok((Arc::new(host), doorbells))
    }

    /// The position of a PE among all of the neighbours' PEs, if it is one of those.
    #[inline]
    pub(super) fn position_of(&self, pe: PeId) -> Option<usize> {
        let (each, process) = (self.topology.per_process, self.topology.process_of(pe));
        Some(self.neighbours.binary_search(&process).ok()? * each as usize + (pe.0 % each) as usize)
    }

    /// The PE at a position among all of the neighbours' PEs.
    pub(super) fn pe_at(&self, position: usize) -> Option<PeId> {
        let each = self.topology.per_process as usize;
        let first = self.topology.first_pe(*self.neighbours.get(position / each)?);
        Some(PeId(first.0 + (position % each) as u32))
    }

    pub(super) fn is_in_this_process(&self, pe: PeId) -> bool {
        self.topology.process_of(pe) == self.me
    }

    /// The inbox of a PE. Its process's segment is mapped if this is the first use of that.
    pub(super) fn inbox_of(&self, pe: PeId) -> Result<InboxHandle> {
        let (process, each) = (self.topology.process_of(pe), self.topology.per_process as usize);
        let position = self.position_of(pe).ok_or(Error::Unreachable(pe))?;
        let mut mapped = self.mapped.lock();
        let neighbour = match mapped.get(&process) {
            Some(neighbour) => neighbour,
            None => {
                let mut bytes = [0; ADDRESS_BYTES];
                self.roster.read(ADDRESS_BYTES * (position / each), &mut bytes);
                let address: Option<ProcessAddress> = postcard::from_bytes(&bytes).ok().flatten();
                let ProcessAddress { inboxes, heap } =
                    address.ok_or(LaunchError::NoAddress(process))?;
                let inboxes = self.segments.map(inboxes).map_err(|it| cannot_map(process, it))?;
                mapped.entry(process).or_insert(Neighbour::new(inboxes, heap))
            }
        };
        neighbour.inbox(position % each).ok_or(Error::Unreachable(pe))
    }

    /// Wakes the owner of an inbox.
    #[cold]
    pub(super) fn wake(&self, sleeper: &InboxHandle) -> Result<()> {
        let kept = &sleeper.process.doorbells[sleeper.index];
        if let Some(doorbell) = kept.get() {
            doorbell.ring();
            return Ok(());
        }
        match Doorbell::open(sleeper.doorbell()) {
            Ok(doorbell) => {
                doorbell.ring();
                let one_more = |count| (count < MOST_KEPT_DOORBELLS).then_some(count + 1);
                if self.kept_doorbells.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
                    _ = kept.set(doorbell);
                }
                Ok(())
            }
            Err(cause)
                if matches!(Errno::from_io_error(&cause), Some(Errno::MFILE | Errno::NFILE)) =>
            {
                Err(Error::system("wake another PE", cause))
            }
            // The owner has closed its endpoint or has died, and the job learns of either by itself.
            Err(_) => Ok(()),
        }
    }
}

/// Makes the roster, or maps it if another process is the first of the neighbours.
fn open_roster(opening: &mut Opening<'_>, segments: &SharedSegments) -> Result<SharedWords> {
    let neighbours = opening.locality.neighbours.clone();
    let keeper = neighbours[0];
    let own = (keeper == opening.peers.me())
        .then(|| SharedSegment::alone(ADDRESS_BYTES * neighbours.len()));
    let own = own.transpose().map_err(cannot_allocate)?;
    let key = postcard::to_stdvec(&own.as_ref().map(SharedSegment::key)).expect("a key serialises");
    let book = opening.publish_on(Topic::Shm, vec![key; opening.pes().len()])?;
    let roster = match own {
        Some(own) => own,
        None => {
            let key = opening.look_up_now(&book, opening.locality.topology.first_pe(keeper))?;
            let key: Option<SegmentKey> = postcard::from_bytes(&key).ok().flatten();
            segments
                .map(key.ok_or(LaunchError::NoAddress(keeper))?)
                .map_err(|it| cannot_map(keeper, it))?
        }
    };
    Ok(SharedWords::from(Arc::new(roster) as Arc<dyn SharedMemory>))
}

/// Takes the page faults of a new inbox on this thread, which decides the NUMA domain that its pages are in.
fn touch(new: &InboxHandle) {
    for offset in (0..size_of::<Inbox>()).step_by(SMALLEST_PAGE) {
        // SAFETY: the offset is within the inbox, which is all zeros and which no other thread knows of yet.
        unsafe { new.inbox.cast::<u8>().add(offset).write_volatile(0) };
    }
}

fn cannot_allocate(cause: std::io::Error) -> Error {
    Error::system("make a segment of shared memory", cause)
}

pub(super) fn cannot_map(owner: impl std::fmt::Display, cause: std::io::Error) -> Error {
    Error::system(format!("map the shared memory of {owner}"), cause)
}
