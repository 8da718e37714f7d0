//! Frame rings in shared memory, the fast path between the processes of one host.
//!
//! Each PE has UCX allocate a segment with a [`FrameRing`] for every PE of its host; a ring takes 48
//! KiB once it is used. A sender that can map the segment (`ucp_rkey_ptr`) writes frames straight into
//! its ring, in a third of an active message's time. Where it cannot, or the ring is full, frames are
//! active messages. The owner reads a ring only after its sender has zeroed it and sent a `Notify`.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use serde::{Deserialize, Serialize};
use ucx_sys::*;

use super::context::{Context, Mapping};
use crate::interfaces::Frame;
use crate::lockfree::frame_ring::{FrameRing, Position};
use crate::lockfree::sleep::SleepFlag;
use crate::topology::PeId;

/// One sender's part of a segment.
#[repr(C)]
struct SenderArea {
    ring: FrameRing<256, { 32 << 10 }>,
    /// Set by the segment's owner when it can read the sender's heap.
    has_mapped_heap: AtomicBool,
}

/// The most PEs that a host with rings has, as their segments take the square of its PEs in memory.
const MOST_PES: usize = 256;

/// The beginning of a segment, which the senders' areas follow.
type SegmentHeader = CachePadded<SleepFlag>;

/// A PE's position among those of its host.
#[derive(Clone, Copy)]
pub(super) struct HostRank(usize);

impl HostRank {
    pub(super) fn of(pe: PeId, host_pes: &[PeId]) -> Option<Self> {
        host_pes.binary_search(&pe).ok().map(Self)
    }
}

/// The address of the area of `sender` in the segment at `base`.
fn area_of(base: NonNull<SegmentHeader>, sender: HostRank) -> *const SenderArea {
    const { assert!(align_of::<SegmentHeader>() >= align_of::<SenderArea>()) };
    base.as_ptr().wrapping_add(1).cast::<SenderArea>().wrapping_add(sender.0)
}

/// What a peer needs to map a segment.
#[derive(Serialize, Deserialize)]
pub(super) struct ShmKey {
    base: u64,
    packed: Vec<u8>,
}

/// A PE's own segment, from whose rings it receives.
pub(super) struct ShmReceiver {
    pub(super) mapping: Arc<Mapping>,
    base: NonNull<SegmentHeader>,
    host_pes: Arc<[PeId]>,
    /// The senders that have said that they use their ring. `turn` indexes the one that was read last.
    open: Vec<(PeId, HostRank)>,
    turn: usize,
}

impl ShmReceiver {
    /// Allocates the segment, unless the host has too many PEs or UCX has no memory to share.
    pub(super) fn allocate(
        context: &Arc<Context>,
        host_pes: &Arc<[PeId]>,
    ) -> Option<(Self, ShmKey)> {
        if host_pes.len() > MOST_PES {
            return None;
        }
        let bytes = size_of::<SegmentHeader>() + host_pes.len() * size_of::<SenderArea>();
        let (mapping, base) = Mapping::allocate(context, bytes)?;
        let base = Some(base.cast::<SegmentHeader>()).filter(|base| base.is_aligned())?;
        // SAFETY: the memory is new, and longer than a header. Zeros are the flag of a PE that is awake.
        unsafe { base.write_bytes(0, 1) };
        let key = ShmKey { base: base.addr().get() as u64, packed: mapping.key()? };
        let mapping = Arc::new(mapping);
        Some((Self { mapping, base, host_pes: host_pes.clone(), open: Vec::new(), turn: 0 }, key))
    }

    pub(super) fn sleep(&self) -> &SleepFlag {
        // SAFETY: the segment is mapped, and begins with a `SegmentHeader`.
        unsafe { self.base.as_ref() }
    }

    pub(super) fn is_open(&self, sender: PeId) -> bool {
        self.open.iter().any(|(open, _)| *open == sender)
    }

    /// Starts to poll a sender's ring.
    pub(super) fn open(&mut self, sender: PeId, has_mapped_heap: bool) {
        if let Some(rank) = HostRank::of(sender, &self.host_pes) {
            self.open.push((sender, rank));
            self.area(self.open.len() - 1)
                .has_mapped_heap
                .store(has_mapped_heap, Ordering::Relaxed);
        }
    }

    #[inline]
    fn area(&self, open: usize) -> &SenderArea {
        // SAFETY: the segment is mapped, and `open` lists only PEs that have zeroed their area in it.
        unsafe { &*area_of(self.base, self.open[open].1) }
    }

    #[inline]
    pub(super) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn has_frame(&self) -> bool {
        (0..self.open.len()).any(|open| self.area(open).ring.has_frame())
    }

    /// Replaces `frame` with one from the next ring that has any, and tells whether there was one.
    #[inline(always)]
    pub(super) fn read(&mut self, frame: &mut Frame) -> bool {
        for _ in 0..self.open.len() {
            self.turn = if self.turn + 1 < self.open.len() { self.turn + 1 } else { 0 };
            let ring = &self.area(self.turn).ring;
            // SAFETY: only the segment's owner reads, and it is exclusively borrowed.
            if ring.has_frame() && unsafe { ring.read(&mut frame.head, &mut frame.tail) } {
                frame.from = self.open[self.turn].0;
                return true;
            }
        }
        false
    }
}

/// A PE's ring in a peer's segment, to which it sends.
pub(super) struct ShmSender {
    context: Arc<Context>,
    key: *mut ucp_rkey,
    base: NonNull<SegmentHeader>,
    me: HostRank,
    position: Position,
}

impl ShmSender {
    /// Maps the peer's segment, if this process can, and zeroes this PE's area in it.
    ///
    /// # Safety
    ///
    /// `endpoint` must lead to the segment's owner, and stay open until the result is dropped. `me`
    /// must be the caller's rank on the owner's host, and may attach to a segment only once.
    pub(super) unsafe fn attach(
        context: &Arc<Context>,
        endpoint: *mut ucp_ep,
        segment: &ShmKey,
        me: HostRank,
    ) -> Option<Self> {
        let (ucp, mut key, mut base) = (&context.ucp, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the key is what the endpoint's peer packed, and is destroyed once.
        unsafe {
            if (ucp.ucp_ep_rkey_unpack)(endpoint, segment.packed.as_ptr().cast(), &mut key)
                != UCS_OK
            {
                return None;
            }
            let mapped = (ucp.ucp_rkey_ptr)(key, segment.base, &mut base) == UCS_OK;
            let Some(base) = NonNull::new(base.cast()).filter(|_| mapped) else {
                (ucp.ucp_rkey_destroy)(key);
                return None;
            };
            // Zeroed memory is an empty ring, which the owner does not read before it is notified.
            area_of(base, me).cast_mut().write_bytes(0, 1);
            Some(Self { context: context.clone(), key, base, me, position: Position::default() })
        }
    }

    /// The flag that says whether the peer is asleep.
    #[inline]
    pub(super) fn sleep(&self) -> &SleepFlag {
        // SAFETY: the key keeps the segment mapped.
        unsafe { self.base.as_ref() }
    }

    #[inline]
    fn area(&self) -> *const SenderArea {
        area_of(self.base, self.me)
    }

    /// Whether the peer can read this process's heap.
    #[inline]
    pub(super) fn has_mapped_heap(&self) -> bool {
        // SAFETY: the key keeps the segment mapped, which has an area for each PE of the host.
        unsafe { (*self.area()).has_mapped_heap.load(Ordering::Relaxed) }
    }

    /// Writes a frame if there is room, and tells whether there was.
    #[inline]
    pub(super) fn write(&mut self, head: &[u8], tail: &[u8]) -> bool {
        // SAFETY: the key keeps the segment mapped, and `position` is this ring's only one.
        unsafe { (*self.area()).ring.write(&mut self.position, head, tail) }
    }
}

impl Drop for ShmSender {
    fn drop(&mut self) {
        // SAFETY: the key is alive, and so is its endpoint.
        unsafe { (self.context.ucp.ucp_rkey_destroy)(self.key) }
    }
}
