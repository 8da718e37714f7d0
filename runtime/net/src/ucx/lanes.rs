//! The short cut for frames between processes on one host.
//!
//! Each PE has UCX allocate a segment with a [`Lane`] for every PE of its host. A sender that can map the
//! segment writes frames straight into its lane, in a third of an active message's time. Where it
//! cannot (over TCP, say), or the lane is full, frames are active messages.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_utils::CachePadded;
use serde::{Deserialize, Serialize};
use ucx_sys::*;

use super::context::{Context, Mapping};
use super::lane::{self, Position};
use crate::sleep::Sleep;
use crate::{Frame, PeId};

type Lane = lane::Lane<256, { 32 << 10 }>;

/// One sender's part of a segment.
#[repr(C)]
struct Berth {
    lane: Lane,
    /// The owner's word to the sender that it can read that one's heap.
    has_mapped_heap: AtomicBool,
}

/// A host with more goes without, as its segments take the square of its PEs in memory.
const MOST_PES: usize = 256;

/// The beginning of a segment, which its lanes follow.
type Head = CachePadded<Sleep>;

/// A PE's position among those of its host.
#[derive(Clone, Copy)]
pub(super) struct Seat(usize);

impl Seat {
    pub(super) fn of(pe: PeId, hosted: &[PeId]) -> Option<Self> {
        hosted.binary_search(&pe).ok().map(Self)
    }
}

/// Where the berth of `sender` is in the segment at `base`.
fn berth_of(base: NonNull<Head>, sender: Seat) -> *const Berth {
    const { assert!(align_of::<Head>() >= align_of::<Berth>()) };
    base.as_ptr().wrapping_add(1).cast::<Berth>().wrapping_add(sender.0)
}

/// What a peer needs to map a segment.
#[derive(Serialize, Deserialize)]
pub(super) struct SegmentKey {
    base: u64,
    packed: Vec<u8>,
}

/// A PE's own segment.
pub(super) struct Inlets {
    pub(super) mapping: Arc<Mapping>,
    base: NonNull<Head>,
    hosted: Arc<[PeId]>,
    /// The senders that have said that they use their lane, and whose turn it is.
    open: Vec<(PeId, Seat)>,
    turn: usize,
}

impl Inlets {
    /// `None` if the host has too many PEs, or UCX has no memory to share.
    pub(super) fn allocate(
        context: &Arc<Context>,
        hosted: &Arc<[PeId]>,
    ) -> Option<(Self, SegmentKey)> {
        if hosted.len() > MOST_PES {
            return None;
        }
        let bytes = size_of::<Head>() + hosted.len() * size_of::<Berth>();
        let (mapping, base) = Mapping::allocate(context, bytes)?;
        let base = Some(base.cast::<Head>()).filter(|base| base.is_aligned())?;
        // SAFETY: the memory is new, and this long. Zeros are a PE that is awake. Each sender clears
        // its own lane.
        unsafe { base.write_bytes(0, 1) };
        let key = SegmentKey { base: base.addr().get() as u64, packed: mapping.key()? };
        let mapping = Arc::new(mapping);
        Some((Self { mapping, base, hosted: hosted.clone(), open: Vec::new(), turn: 0 }, key))
    }

    pub(super) fn sleep(&self) -> &Sleep {
        // SAFETY: the segment is mapped, and begins with a `Head`.
        unsafe { self.base.as_ref() }
    }

    pub(super) fn is_open(&self, sender: PeId) -> bool {
        self.open.iter().any(|(open, _)| *open == sender)
    }

    /// Starts to poll a sender's lane.
    pub(super) fn open(&mut self, sender: PeId, has_mapped_heap: bool) {
        if let Some(seat) = Seat::of(sender, &self.hosted) {
            self.open.push((sender, seat));
            self.berth(self.open.len() - 1)
                .has_mapped_heap
                .store(has_mapped_heap, Ordering::Relaxed);
        }
    }

    #[inline]
    fn berth(&self, open: usize) -> &Berth {
        // SAFETY: the segment is mapped, and `open` lists only PEs that have cleared their berth in it.
        unsafe { &*berth_of(self.base, self.open[open].1) }
    }

    #[inline]
    pub(super) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn has_frame(&self) -> bool {
        (0..self.open.len()).any(|open| self.berth(open).lane.has_frame())
    }

    /// Replaces `frame` with one from the next lane that has any, if there is one.
    #[inline(always)]
    pub(super) fn read(&mut self, frame: &mut Frame) -> bool {
        for _ in 0..self.open.len() {
            self.turn = if self.turn + 1 < self.open.len() { self.turn + 1 } else { 0 };
            let lane = &self.berth(self.turn).lane;
            // SAFETY: only the segment's owner reads, and it is exclusively borrowed.
            if lane.has_frame() && unsafe { lane.read(&mut frame.head, &mut frame.tail) } {
                frame.from = self.open[self.turn].0;
                return true;
            }
        }
        false
    }
}

/// A PE's lane in a peer's segment.
pub(super) struct Outlet {
    context: Arc<Context>,
    key: *mut ucp_rkey,
    base: NonNull<Head>,
    me: Seat,
    position: Position,
}

impl Outlet {
    /// `None` unless the peer's memory can be mapped here.
    ///
    /// # Safety
    ///
    /// `endpoint` must lead to the segment's owner, and stay open until the outlet is dropped. `me`
    /// must be the caller's seat on the owner's host, and may attach to a segment only once.
    pub(super) unsafe fn attach(
        context: &Arc<Context>,
        endpoint: *mut ucp_ep,
        segment: &SegmentKey,
        me: Seat,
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
            // Zeros are an empty lane, which the owner does not read before it is told to.
            berth_of(base, me).cast_mut().write_bytes(0, 1);
            Some(Self { context: context.clone(), key, base, me, position: Position::default() })
        }
    }

    /// The peer's.
    #[inline]
    pub(super) fn sleep(&self) -> &Sleep {
        // SAFETY: the key keeps the segment mapped.
        unsafe { self.base.as_ref() }
    }

    #[inline]
    fn berth(&self) -> *const Berth {
        berth_of(self.base, self.me)
    }

    /// Whether the peer can read this process's heap.
    #[inline]
    pub(super) fn has_mapped_heap(&self) -> bool {
        // SAFETY: the key keeps the segment mapped, which has a berth for each PE of the host.
        unsafe { (*self.berth()).has_mapped_heap.load(Ordering::Relaxed) }
    }

    /// Writes a frame if there is room, and tells whether there was.
    #[inline]
    pub(super) fn write(&mut self, head: &[u8], tail: &[u8]) -> bool {
        // SAFETY: as above, and this is that lane's only position.
        unsafe { (*self.berth()).lane.write(&mut self.position, head, tail) }
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        // SAFETY: the key is alive, and so is its endpoint.
        unsafe { (self.context.ucp.ucp_rkey_destroy)(self.key) }
    }
}
