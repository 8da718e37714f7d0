//! [`Worker`]: one PE's libfabric endpoint, which owns each operation from its call to its completion.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use charmeuse_memory::SharedMemory;
use ofi_sys::*;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::adapter::{Adapter, Limits, string};
use super::domain::{Domain, Object};
use super::memory::{Region, Registry};
use super::operation::{Operation, RemotePlace, Work};
use crate::error::Result;
use crate::random::random;
use crate::topology::PeId;

/// The most completions that one call reads.
const BATCH: usize = 16;
/// No provider's address is longer than this.
const LONGEST_NAME: usize = 256;

/// How the names of this process's endpoints on the provider `shm` begin.
fn shm_name_prefix() -> String {
    format!("charmeuse-{}-", std::process::id())
}

/// What came of a call.
pub(super) enum Posted {
    /// The operation is in flight, with this slot.
    InFlight(usize),
    /// The provider has returned `-FI_EAGAIN`.
    Refused(Box<Operation>),
}

/// One PE's endpoint, with its address vector and its completion queue.
pub(super) struct Worker {
    pub(super) limits: Limits,
    /// The adapter's provider, and the adapter as reports show it.
    pub(super) provider: String,
    pub(super) description: String,
    pub(super) uses_sockets: bool,
    /// The completion queue's descriptor, if the provider has one.
    wait: Option<RawFd>,
    /// The PE of each address in the vector, for reports.
    pes: FxHashMap<fi_addr_t, PeId>,
    in_flight: Slab<NonNull<Operation>>,
    /// How many of those are not receives.
    transmissions: usize,
    /// This PE's segments by their serials, each with its region.
    pub(super) segments: FxHashMap<u64, (Arc<Region>, Arc<dyn SharedMemory>)>,
    pub(super) registry: Arc<Registry>,
    // Fields drop in this order. The endpoint is `None` once it is closed.
    endpoint: Option<Object<fid_ep>>,
    queue: Object<fid_cq>,
    addresses: Object<fid_av>,
    pub(super) domain: Arc<Domain>,
}

// SAFETY: the worker owns the operations that it points to, and they are `Send`.
unsafe impl Send for Worker {}

impl Worker {
    pub(super) fn new(adapter: &Adapter) -> Result<Self> {
        let (domain, info, none) =
            (Domain::open(adapter)?, adapter.info.first.as_ptr(), ptr::null_mut());
        let (library, raw) = (&domain.library, domain.object.raw());
        // SAFETY: each call stores a new object of the open domain. They are dropped in the opposite order, here and
        // in the worker, which closes the registry before the endpoint.
        unsafe {
            let operations = &*(*raw).ops;
            let mut attributes =
                fi_av_attr { r#type: (*(*info).domain_attr).av_type, ..Default::default() };
            let open = |out| (operations.av_open)(raw, &mut attributes, out, none);
            let addresses = Object::open(library, "open an address vector", open)?;

            // The size is the provider's or the site's, and `FI_RM_ENABLED` keeps the queue from overflowing.
            let open_queue = |wait_obj| {
                let mut attributes =
                    fi_cq_attr { format: FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
                let open = |out| (operations.cq_open)(raw, &mut attributes, out, none);
                Object::open(library, "open a completion queue", open)
            };
            let waitable = adapter
                .signals()
                .then(|| open_queue(FI_WAIT_FD).ok())
                .flatten()
                .and_then(|queue| {
                    let (fid, mut wait) = (queue.fid(), -1);
                    let returned = ((*(*fid).ops).control)(fid, FI_GETWAIT, (&raw mut wait).cast());
                    (returned == 0 && wait >= 0).then_some((queue, wait))
                });
            let (queue, wait) = waitable.unzip();
            let queue = queue.map_or_else(|| open_queue(FI_WAIT_NONE), Ok)?;

            let doing = &format!("open an endpoint on {adapter} (see `+endpoints`)");
            let endpoint =
                Object::open(library, doing, |out| (operations.endpoint)(raw, info, out, none))?;
            if adapter.provider == "shm" {
                // By default the provider names its file by the process id alone, and fails if a killed process with that id has left one.
                let mut name =
                    format!("{}{:016x}\0", shm_name_prefix(), random::<u64>()?).into_bytes();
                let set_name = (*(*endpoint.raw()).cm).setname;
                library
                    .check(doing, set_name(endpoint.fid(), name.as_mut_ptr().cast(), name.len()))?;
            }
            library.check(doing, endpoint.bind(addresses.fid(), 0))?;
            library.check(doing, endpoint.bind(queue.fid(), FI_TRANSMIT | FI_RECV))?;
            library.check(doing, endpoint.enable())?;
            Ok(Self {
                limits: adapter.limits,
                provider: adapter.provider.clone(),
                description: adapter.to_string(),
                uses_sockets: adapter.uses_sockets,
                wait,
                pes: FxHashMap::default(),
                in_flight: Slab::new(),
                transmissions: 0,
                segments: FxHashMap::default(),
                registry: Registry::new(&domain, &endpoint),
                endpoint: Some(endpoint),
                queue,
                addresses,
                domain,
            })
        }
    }

    fn endpoint(&self) -> Result<*mut fid_ep> {
        let closed = || self.domain.library.error("use a closed endpoint", libc::ESHUTDOWN);
        self.endpoint.as_ref().map(Object::raw).ok_or_else(closed)
    }

    /// The endpoint's address.
    pub(super) fn name(&self) -> Result<Vec<u8>> {
        let (endpoint, mut name, mut len) =
            (self.endpoint()?, vec![0_u8; LONGEST_NAME], LONGEST_NAME);
        // SAFETY: the endpoint is open, and the name has room for `len` bytes.
        let returned = unsafe {
            ((*(*endpoint).cm).getname)(endpoint.cast(), name.as_mut_ptr().cast(), &mut len)
        };
        name.truncate(len);
        self.domain.library.check("name an endpoint", returned).map(|()| name)
    }

    /// Adds the address of `pe`, which an endpoint of the same provider must have given.
    pub(super) fn insert(&mut self, pe: PeId, name: &[u8]) -> Result<fi_addr_t> {
        // The provider takes the length from its own format, or reads up to a NUL.
        let (mut padded, mut peer, vector) = (name.to_vec(), FI_ADDR_UNSPEC, self.addresses.raw());
        // In libfabric 2, `shm` leaves a peer half set up if it finds the name among this process's endpoints, and crashes
        // at that peer's reply. With a slash in front, the name is of the same file, and is not found there.
        if self.domain.library.major_version() >= 2
            && name.starts_with(shm_name_prefix().as_bytes())
        {
            padded.insert(0, b'/');
        }
        padded.resize(name.len() + LONGEST_NAME, 0);
        // SAFETY: the vector is open, and one address fits in `padded`. Providers take a string itself here, and not
        // the pointer to one that the man page asks for.
        let inserted = unsafe {
            ((*(*vector).ops).insert)(
                vector,
                padded.as_ptr().cast(),
                1,
                &mut peer,
                0,
                ptr::null_mut(),
            )
        };
        let returned = if inserted == 0 { -libc::EADDRNOTAVAIL } else { inserted };
        self.domain.library.check(format_args!("reach {pe}"), returned)?;
        self.pes.insert(peer, pe);
        Ok(peer)
    }

    /// Sends a packet that needs no operation, if it is short enough and the provider has room. Tells whether it did.
    pub(super) fn inject(&mut self, peer: fi_addr_t, packet: &[u8]) -> Result<bool> {
        let endpoint = self.endpoint()?;
        // SAFETY: the endpoint is open, and the call keeps no pointer. It needs no region in any MR mode.
        let inject = || unsafe {
            ((*(*endpoint).msg).inject)(endpoint, packet.as_ptr().cast(), packet.len(), peer)
        };
        Ok(packet.len() <= self.limits.inject && self.is_accepted(inject())?)
    }

    fn is_accepted(&self, returned: isize) -> Result<bool> {
        match returned as c_int {
            returned if returned == -FI_EAGAIN => Ok(false),
            returned => self.domain.library.check("move a message", returned).map(|()| true),
        }
    }

    /// How many bytes an operation's next call moves.
    pub(super) fn piece_of(&self, operation: &Operation) -> usize {
        operation.left.len().min(self.limits.message)
    }

    /// Makes the call for the next piece of an operation. A pull's tag is its slot.
    pub(super) fn post(&mut self, mut operation: Box<Operation>) -> Result<Posted> {
        let (endpoint, memory) = (self.endpoint()?, operation.work.memory());
        if self.domain.demands(FI_MR_LOCAL) && operation.region.is_none() {
            // SAFETY: the operation holds the memory, and drops its region first.
            operation.region = Some(unsafe { self.registry.covering(memory) }?);
        }
        let (offset, len) = (operation.left.start, self.piece_of(&operation));
        let (start, peer, slot) = (
            memory.cast::<u8>().wrapping_add(offset).cast(),
            operation.peer,
            self.in_flight.vacant_key(),
        );
        let descriptor = operation.region.as_deref().map_or(ptr::null_mut(), Region::descriptor);
        let is_receive = operation.work.is_receive();
        operation.slot = slot;
        let raw = Box::into_raw(operation);
        let context = raw.cast();
        // SAFETY: the endpoint is open. The piece is within the buffer, which only a receive or a get writes, and those
        // own theirs. If the call is accepted, the operation stays untouched until its completion or the endpoint's end.
        let returned = unsafe {
            let access = |call: RemoteAccess, place: &RemotePlace, flags| {
                let scratch = &raw mut (*raw).scratch;
                (*scratch).local = iovec { iov_base: start, iov_len: len };
                (*scratch).descriptor = descriptor;
                (*scratch).remote =
                    fi_rma_iov { addr: place.address + offset as u64, len, key: place.key };
                let message = fi_msg_rma {
                    msg_iov: &raw const (*scratch).local,
                    desc: &raw mut (*scratch).descriptor,
                    iov_count: 1,
                    addr: peer,
                    rma_iov: &raw const (*scratch).remote,
                    rma_iov_count: 1,
                    context,
                    data: 0,
                };
                call(endpoint, &message, FI_COMPLETION | flags)
            };
            let fid_ep { msg, tagged, rma, .. } = *endpoint;
            match &(*raw).work {
                Work::SendPacket(_) => {
                    ((*msg).send)(endpoint, start, len, descriptor, peer, context)
                }
                Work::ReceivePacket(_) => {
                    ((*msg).recv)(endpoint, start, len, descriptor, peer, context)
                }
                Work::Push(_, tag) => {
                    ((*tagged).send)(endpoint, start, len, descriptor, peer, *tag, context)
                }
                Work::Pull(..) => ((*tagged).recv)(
                    endpoint,
                    start,
                    len,
                    descriptor,
                    peer,
                    slot as u64,
                    0,
                    context,
                ),
                Work::Put(_, _, place) => access((*rma).writemsg, place, FI_DELIVERY_COMPLETE),
                Work::Get(_, _, place) => access((*rma).readmsg, place, 0),
            }
        };
        if returned != 0 {
            // SAFETY: the provider has not taken the operation.
            let operation = unsafe { Box::from_raw(raw) };
            return self.is_accepted(returned).map(|_| Posted::Refused(operation));
        }
        self.transmissions += usize::from(!is_receive);
        Ok(Posted::InFlight(self.in_flight.insert(NonNull::new(raw).expect("a box is not null"))))
    }

    /// Makes progress, and adds some of the operations that have completed to `completed`. Each comes with the length
    /// that was received, which means nothing for a transmission.
    #[inline]
    pub(super) fn read(&mut self, completed: &mut Vec<(Box<Operation>, usize)>) -> Result<()> {
        let (queue, mut entries) = (self.queue.raw(), [fi_cq_msg_entry::default(); BATCH]);
        if self.endpoint.is_none() {
            return Ok(());
        }
        // SAFETY: the queue is open, and its entries have this format.
        match unsafe { ((*(*queue).ops).read)(queue, entries.as_mut_ptr(), BATCH) } as c_int {
            count @ 0.. => {
                for entry in &entries[..count as usize] {
                    // SAFETY: the queue reports each context once.
                    let operation = unsafe { self.take(entry.op_context) };
                    completed.extend(operation.map(|it| (it, entry.len)));
                }
                Ok(())
            }
            returned if returned == -FI_EAGAIN => Ok(()),
            returned if returned == -FI_EAVAIL => self.read_error(),
            returned => self.domain.library.check("read its completions", returned),
        }
    }

    #[cold]
    fn read_error(&mut self) -> Result<()> {
        // Later versions append to the entry, so it has room behind it.
        let (queue, mut entries) = (self.queue.raw(), [fi_cq_err_entry::default(); 2]);
        // SAFETY: the queue is open. With `err_data_size` 0 it writes nothing beyond the entry.
        let returned = unsafe { ((*(*queue).ops).readerr)(queue, entries.as_mut_ptr(), 0) };
        if !self.is_accepted(returned)? {
            return Ok(());
        }
        let (fi_cq_err_entry { op_context, err, prov_errno, err_data, .. }, mut text) =
            (entries[0], [0; 256]);
        // SAFETY: the entry's data lasts until the next read. The result is null or a C string, which is copied at once.
        let detail = unsafe {
            string(((*(*queue).ops).strerror)(
                queue,
                prov_errno,
                err_data,
                text.as_mut_ptr(),
                text.len(),
            ))
        };
        // The context need not be an operation's: an injected packet has none. So no operation is taken back here, and
        // a failed one stays until the endpoint closes.
        let failed = self.in_flight.iter().find(|(_, it)| it.as_ptr().cast() == op_context);
        // SAFETY: the operation is this worker's, and the provider is done with it.
        let peer = failed.and_then(|(_, operation)| match unsafe { operation.as_ref() } {
            Operation { work: Work::Pull(announced, _), .. } => Some(announced.from),
            operation => self.pes.get(&operation.peer).copied(),
        });
        let peer = peer.map_or("a peer".into(), |pe| pe.to_string());
        Err(self
            .domain
            .library
            .error(format_args!("exchange a message with {peer} ({detail})"), err.abs()))
    }

    /// Takes back the operation whose context a completion has. An injected packet has none.
    ///
    /// # Safety
    ///
    /// `context` must be null, or that of an operation which is in flight and which the provider is done with.
    unsafe fn take(&mut self, context: Pointer) -> Option<Box<Operation>> {
        // SAFETY: the context is the address of a box that `post` has given up.
        let operation =
            unsafe { Box::from_raw(NonNull::new(context)?.cast::<Operation>().as_ptr()) };
        self.in_flight.remove(operation.slot);
        self.transmissions -= usize::from(!operation.work.is_receive());
        Some(operation)
    }

    /// Whether all that has been posted to be sent has completed.
    pub(super) fn is_flushed(&self) -> bool {
        self.transmissions == 0
    }

    /// Whether the provider has a descriptor to sleep on.
    pub(super) fn can_wait(&self) -> bool {
        self.wait.is_some() && self.endpoint.is_some()
    }

    /// Returns the descriptor that signals the next completion, or `None` if there is none or it is too soon to sleep.
    pub(super) fn arm(&mut self) -> Option<BorrowedFd<'_>> {
        let (fabric, mut queue) = (self.domain.fabric.raw(), self.queue.fid());
        // SAFETY: the fabric and the queue are open.
        let tried = self
            .can_wait()
            .then(|| unsafe { ((*(*fabric).ops).trywait)(fabric, &mut queue, 1) })?;
        if tried != 0 && tried != -FI_EAGAIN {
            // The provider has given a descriptor that it cannot use.
            self.wait = None;
        }
        // SAFETY: the queue keeps this descriptor open, and the worker stays borrowed for as long as the result lives.
        self.wait.filter(|_| tried == 0).map(|wait| unsafe { BorrowedFd::borrow_raw(wait) })
    }

    /// Closes the endpoint. Unless the `peers_have_stopped` using it, the memory that they
    /// could still reach is leaked: some providers let a peer copy to this process with no help from it.
    pub(super) fn close(&mut self, peers_have_stopped: bool) {
        let Some(endpoint) = self.endpoint.take() else { return };
        let mut segments = Vec::new();
        let mut regions = Vec::from_iter(self.segments.drain().map(|(_, (region, memory))| {
            segments.push(memory);
            region
        }));
        self.registry.close();
        if self.domain.demands(FI_MR_ENDPOINT) {
            regions.clear();
        }
        let may_free = endpoint.close() && peers_have_stopped;
        drop(regions);
        if !may_free {
            // The operations are leaked too, and their regions keep the domain open.
            return std::mem::forget(segments);
        }
        // SAFETY: closing the endpoint has discarded these operations.
        self.in_flight
            .drain()
            .for_each(|operation| drop(unsafe { Box::from_raw(operation.as_ptr()) }));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.close(false);
    }
}
