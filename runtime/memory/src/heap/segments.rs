//! Memory that all the processes of a host may write, for queues and for one-sided access.
//!
//! Segments are allocated from heaps of their own, the *arenas*, which no buffer is in. Each arena is as large as
//! all before it, so any number of segments takes few descriptors in their owner and few memory maps in a peer.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::mapping::{BYTES, HeapKey, HeapMapping};
use super::own::{HeapExtent, SharedHeap};
use crate::lockfree::words::SharedMemory;

const SMALLEST_ARENA: usize = 16 << 20;

/// What another process needs to map a segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentKey {
    arena: HeapKey,
    offset: usize,
    bytes: usize,
}

impl SegmentKey {
    /// The id of the process that has allocated the segment.
    pub fn process(self) -> u32 {
        self.arena.0.process
    }
}

/// What keeps a segment mapped.
enum Keeper {
    Owner { _pages: HeapExtent },
    Peer { _arena: Arc<HeapMapping> },
}

/// Memory that is aligned to 4 KiB and began as zeros. It stays mapped when its owner has freed it or has ended.
pub struct SharedSegment {
    start: NonNull<u8>,
    key: SegmentKey,
    _keeper: Keeper,
}

// SAFETY: a segment hands out only a raw pointer and atomics, and its keeper is `Send` and `Sync`.
unsafe impl Send for SharedSegment {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedSegment {}

impl SharedSegment {
    /// Allocates a segment in a file of its own, so that its memory is never used for another.
    pub fn alone(bytes: usize) -> io::Result<Self> {
        Ok(Self::take(&SharedHeap::with_room(bytes)?, bytes).ok_or(io::ErrorKind::InvalidInput)?)
    }

    fn take(arena: &Arc<SharedHeap>, bytes: usize) -> Option<Self> {
        let pages = arena.allocate(bytes.max(1))?;
        let key = SegmentKey { arena: pages.heap.key, offset: pages.range.start, bytes };
        Some(Self { start: pages.start(), key, _keeper: Keeper::Owner { _pages: pages } })
    }

    /// The key with which another process maps this segment.
    pub fn key(&self) -> SegmentKey {
        self.key
    }

    /// All of the memory.
    pub fn memory(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.key.bytes)
    }
}

impl SharedMemory for SharedSegment {
    fn words(&self) -> &[AtomicU64] {
        let len = self.key.bytes / size_of::<u64>();
        // SAFETY: the keeper keeps that many bytes mapped and writable. They are aligned, and any bytes are atomics.
        unsafe { NonNull::slice_from_raw_parts(self.start.cast(), len).as_ref() }
    }
}

/// The arenas of this process, and those of its peers that it has mapped. Each goes with its last segment.
#[derive(Default)]
pub struct SharedSegments {
    own: Mutex<Vec<Weak<SharedHeap>>>,
    /// The latest arena of the smallest size, which stays so that segments can come and go without making files.
    spare: Mutex<Option<Arc<SharedHeap>>>,
    mapped: Mutex<FxHashMap<HeapKey, Weak<HeapMapping>>>,
}

impl SharedSegments {
    /// Allocates `bytes` zeros.
    pub fn allocate(&self, bytes: usize) -> io::Result<SharedSegment> {
        let mut own = self.own.lock();
        own.retain(|arena| arena.strong_count() > 0);
        let arenas = || own.iter().filter_map(Weak::upgrade);
        if let Some(segment) = arenas().find_map(|arena| SharedSegment::take(&arena, bytes)) {
            return Ok(segment);
        }
        let so_far: usize = arenas().map(|arena| arena.mapping.bytes).sum();
        let room = bytes.max(so_far.clamp(SMALLEST_ARENA, BYTES));
        let arena = SharedHeap::with_room(room)?;
        own.push(Arc::downgrade(&arena));
        if room == SMALLEST_ARENA {
            *self.spare.lock() = Some(arena.clone());
        }
        Ok(SharedSegment::take(&arena, bytes).expect("the arena was made for it"))
    }

    /// Maps a segment of this or another process.
    pub fn map(&self, key: SegmentKey) -> io::Result<SharedSegment> {
        let mut mapped = self.mapped.lock();
        let arena = match mapped.get(&key.arena).and_then(Weak::upgrade) {
            Some(arena) => arena,
            None => {
                let arena = Arc::new(key.arena.map(libc::PROT_READ | libc::PROT_WRITE)?);
                if mapped.len() == mapped.capacity() {
                    mapped.retain(|_, arena| arena.strong_count() > 0);
                }
                mapped.insert(key.arena, Arc::downgrade(&arena));
                arena
            }
        };
        let start = arena.at(key.offset, key.bytes).filter(|it| it.cast::<u64>().is_aligned());
        let start = start.ok_or(io::ErrorKind::InvalidData)?;
        Ok(SharedSegment { start, key, _keeper: Keeper::Peer { _arena: arena } })
    }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn a_peer_sees_the_owners_words_and_keeps_them_mapped() {
        let (owner, peer) = (SharedSegments::default(), SharedSegments::default());
        let own = [8, 80].map(|bytes| owner.allocate(bytes).unwrap());
        let mapped = peer.map(own[1].key()).unwrap();
        mapped.words()[9].store(7, Relaxed);
        assert_eq!((own[1].words().len(), own[1].words()[9].load(Relaxed)), (10, 7));
        let key = own[1].key();
        drop((own, owner));
        assert_eq!(mapped.words()[9].load(Relaxed), 0);
        assert!(peer.map(SegmentKey { bytes: usize::MAX / 2, ..key }).is_err());
        assert!(SharedSegments::default().map(key).is_err());
    }

    #[test]
    fn many_segments_take_few_files_and_maps_which_go_with_them() {
        let (owner, peer) = (SharedSegments::default(), SharedSegments::default());
        let own = Vec::from_iter((0..2000).map(|_| owner.allocate(1 << 20).unwrap()));
        let mapped = Vec::from_iter(own.iter().map(|it| peer.map(it.key()).unwrap()));
        assert_eq!((owner.own.lock().len(), peer.mapped.lock().len()), (8, 8));
        drop((own, mapped));
        assert_eq!(owner.own.lock().iter().filter_map(Weak::upgrade).count(), 1);
        assert_eq!(peer.mapped.lock().values().filter_map(Weak::upgrade).count(), 0);
    }
}
