//! Frame rings in shared memory, the fast path between the processes of one host.
//!
//! Each PE has UCX allocate a segment with a [`FrameRing`] for every PE of its host; a ring takes 48
//! KiB once it is used. A sender that can map the segment (`ucp_rkey_ptr`) writes frames straight into
//! its ring, in a third of an active message's time. Where it cannot, or the ring is full, frames are
//! active messages. The owner reads a ring only after its sender has zeroed it and sent a `PollRing`.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;

use super::context::UcpContext;
use super::memory::{MappedMemory, PackedKey, UnpackedKey};
use crate::interfaces::Frame;
use crate::lockfree::frame_ring::{FrameRing, WritePosition};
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

/// A PE's own segment, from whose rings it receives.
pub(super) struct ShmReceiver {
    pub(super) memory: Arc<MappedMemory>,
    base: NonNull<SegmentHeader>,
    host_pes: Arc<[PeId]>,
    /// The senders that have said that they use their ring. `turn` indexes the one that was read last.
    open: Vec<(PeId, HostRank)>,
    turn: usize,
}

impl ShmReceiver {
    /// Allocates the segment, unless the host has too many PEs or UCX has no memory to share.
    pub(super) fn allocate(
        context: &Arc<UcpContext>,
        host_pes: &Arc<[PeId]>,
    ) -> Option<(Self, PackedKey)> {
        if host_pes.len() > MOST_PES {
            return None;
        }
        let bytes = size_of::<SegmentHeader>() + host_pes.len() * size_of::<SenderArea>();
        let (memory, key) = MappedMemory::allocate(context, bytes)?;
        let base = Some(memory.words.cast::<SegmentHeader>()).filter(|base| base.is_aligned())?;
        // SAFETY: the memory is new, and longer than a header. Zeros are the flag of a PE that is awake.
        unsafe { base.write_bytes(0, 1) };
        Some((Self { memory, base, host_pes: host_pes.clone(), open: Vec::new(), turn: 0 }, key))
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
            let area = self.area(self.open.len() - 1);
            area.has_mapped_heap.store(has_mapped_heap, Ordering::Relaxed);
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
    /// The key that keeps the segment mapped.
    _key: UnpackedKey,
    base: NonNull<SegmentHeader>,
    me: HostRank,
    position: WritePosition,
}

impl ShmSender {
    /// Zeroes this PE's area in the peer's segment, if this process has mapped that.
    ///
    /// # Safety
    ///
    /// The key must be to a [`ShmReceiver`]'s segment. `me` must be the caller's rank on the owner's host,
    /// and may attach to a segment only once.
    pub(super) unsafe fn attach(key: UnpackedKey, me: HostRank) -> Option<Self> {
        let base = key.mapped.as_ref()?.words.cast();
        // SAFETY: the segment has an area for `me`. Zeroed memory is an empty ring, which the owner does not
        // read before it is notified.
        unsafe { area_of(base, me).cast_mut().write_bytes(0, 1) };
        Some(Self { _key: key, base, me, position: WritePosition::default() })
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
