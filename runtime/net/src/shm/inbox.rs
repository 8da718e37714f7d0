//! [`Inbox`]: all that one PE is sent through shared memory. Zeroed memory is a valid empty one.
//!
//! Every sender can write packets to its queue, for which they take turns. The first few that send often each claim a
//! ring of their own, which a short frame crosses in one cache line and with no locked instruction.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use charmeuse_memory::FileKey;
use crossbeam_utils::CachePadded;

use crate::lockfree::frame_ring::FrameRing;
use crate::lockfree::shared_queue::SharedQueue;
use crate::lockfree::sleep::SleepFlag;
use crate::topology::PeId;

/// How many senders get a ring.
pub(super) const RINGS: usize = 12;
/// How many waiting senders an inbox tells apart. On a host with more PEs, several are woken for one.
pub(super) const WAITER_BITS: usize = 4096;

pub(super) type Ring = FrameRing<256, { 32 << 10 }>;

/// What the owner reads at every poll, and senders seldom write.
#[repr(C)]
struct Flags {
    sleep: SleepFlag,
    /// Whether a bit of `waiters` may be set.
    has_waiters: AtomicBool,
    /// Whether the owner has closed, and may have freed what it has held.
    is_closed: AtomicBool,
    rings_claimed: AtomicU32,
    /// The sender of each claimed ring, which it stores before its first frame.
    ring_senders: [AtomicU32; RINGS],
}

/// One PE's part of its process's segment.
#[repr(C)]
pub(super) struct Inbox {
    flags: CachePadded<Flags>,
    /// The [`FileKey`] of the owner's doorbell, which is stored before any sender can map the inbox.
    doorbell: [AtomicU64; 3],
    /// A bit for each sender that sleeps until the queue has room, by its position on the host.
    waiters: [AtomicU64; WAITER_BITS / 64],
    pub(super) queue: SharedQueue<512, { 256 << 10 }>,
    pub(super) rings: [Ring; RINGS],
}

const _: () = assert!(size_of::<Inbox>() < 900 << 10);

impl Inbox {
    #[inline]
    pub(super) fn sleep(&self) -> &SleepFlag {
        &self.flags.sleep
    }

    /// Marks the owner as closed, before it frees anything.
    pub(super) fn close(&self) {
        self.flags.is_closed.store(true, Relaxed);
        fence(SeqCst);
    }

    /// Whether the owner may have freed what the caller has just read from its memory.
    pub(super) fn was_closed(&self) -> bool {
        fence(SeqCst);
        self.flags.is_closed.load(Relaxed)
    }

    pub(super) fn set_doorbell(&self, key: FileKey) {
        let words: [u64; 3] = bytemuck::cast(key);
        self.doorbell.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }

    pub(super) fn doorbell(&self) -> FileKey {
        bytemuck::cast(self.doorbell.each_ref().map(|cell| cell.load(Relaxed)))
    }

    /// Gives `sender` the index of a ring that no other gets, if one is left.
    pub(super) fn claim_ring(&self, sender: PeId) -> Option<usize> {
        let next = |claimed| ((claimed as usize) < RINGS).then(|| claimed + 1);
        let index = self.flags.rings_claimed.fetch_update(Relaxed, Relaxed, next).ok()? as usize;
        self.flags.ring_senders[index].store(sender.0, Relaxed);
        Some(index)
    }

    /// The rings that have a sender.
    #[inline]
    pub(super) fn claimed_rings(&self) -> &[Ring] {
        &self.rings[..RINGS.min(self.flags.rings_claimed.load(Relaxed) as usize)]
    }

    /// The sender of a ring from which a frame has been read.
    #[inline]
    pub(super) fn ring_sender(&self, index: usize) -> PeId {
        PeId(self.flags.ring_senders[index].load(Relaxed))
    }

    /// Asks the owner to wake the PE at this position on the host, when it has next emptied the queue.
    pub(super) fn add_waiter(&self, position: usize) {
        self.waiters[position % WAITER_BITS / 64].fetch_or(1 << (position % 64), Relaxed);
        // A swap, so that the owner sees the bits of all who have set the flag, and not only of the last.
        self.flags.has_waiters.swap(true, Release);
    }

    #[inline]
    pub(super) fn has_waiters(&self) -> bool {
        self.flags.has_waiters.load(Relaxed)
    }

    /// Takes the positions of the waiting senders, modulo [`WAITER_BITS`].
    pub(super) fn take_waiters(&self) -> Vec<usize> {
        self.flags.has_waiters.swap(false, Acquire);
        let words = self.waiters.iter().enumerate().filter(|(_, word)| word.load(Relaxed) != 0);
        let positions = |(index, word): (usize, &AtomicU64)| {
            let bits = word.swap(0, Relaxed);
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| 64 * index + bit)
        };
        words.flat_map(positions).collect()
    }
}
