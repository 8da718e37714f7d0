//! [`KeyCache`]: the remote keys that one process has for the job's segments.
//!
//! A process learns of a segment when that is made in it, or when a pointer into the segment is deserialised
//! there. So the first access needs no round trip, and making a segment needs no message.

use std::sync::Arc;

use charmeuse_memory::SharedWords;
use charmeuse_net::{KeySigner, PeId, RemoteKey, SegmentId, SignedKey};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::chare::address::target::JobId;
use crate::trim::Trim;

/// Names a segment by its owner, a slot of that PE's, and the slot's generation.
///
/// Slots are used again under the next generation, which bounds what every process must remember of freed
/// segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SegmentName {
    pub(super) job: JobId,
    pub(super) owner: PeId,
    pub(super) slot: u32,
    pub(super) generation: u32,
}

impl SegmentName {
    /// The segment's place in a small cache. It differs among one PE's segments, and among the same segment of
    /// neighbouring PEs.
    #[inline]
    pub(super) fn cache_index(self) -> usize {
        self.owner.0.wrapping_add(self.slot.wrapping_mul(37)) as usize
    }

    #[inline]
    pub(super) fn id(self) -> SegmentId {
        let serial = u64::from(self.generation) << 32 | u64::from(self.slot);
        SegmentId { owner: self.owner, serial }
    }
}

impl std::hash::Hash for SegmentName {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.owner.0) << 32 | u64::from(self.slot));
    }
}

/// The byte of a segment at which an access begins.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SegmentOffset {
    pub(super) segment: SegmentName,
    pub(super) at: usize,
}

/// What a process needs to access one segment.
#[derive(Clone)]
pub(super) struct CachedKey {
    pub(super) key: Arc<RemoteKey>,
    /// The segment's memory, if its owner is in this process.
    pub(super) words: Option<SharedWords>,
}

/// What a process knows of the segments that it has heard of.
pub(crate) struct KeyCache {
    pub(super) signer: KeySigner,
    known: Mutex<KnownSegments>,
}

/// The contents of a [`KeyCache`].
#[derive(Default)]
struct KnownSegments {
    live: FxHashMap<SegmentName, CachedKey>,
    /// For each slot of each PE, the last generation that has been freed.
    freed: FxHashMap<(PeId, u32), u32>,
}

impl KeyCache {
    pub(crate) fn new(signer: KeySigner) -> Arc<Self> {
        Arc::new(Self { signer, known: Mutex::default() })
    }

    pub(super) fn find(&self, name: SegmentName) -> Option<CachedKey> {
        self.known.lock().live.get(&name).cloned()
    }

    /// Whether a segment that is not [found](Self::find) has been freed. If not, this process has never had its key.
    pub(super) fn was_freed(&self, name: SegmentName) -> bool {
        self.known
            .lock()
            .freed
            .get(&(name.owner, name.slot))
            .is_some_and(|&last| last >= name.generation)
    }

    /// Adds a segment, unless it is known already or has been freed.
    pub(super) fn add(&self, name: SegmentName, cached: CachedKey) {
        let KnownSegments { live, freed } = &mut *self.known.lock();
        if freed.get(&(name.owner, name.slot)).is_none_or(|&last| last < name.generation) {
            live.entry(name).or_insert(cached);
        }
    }

    /// Adds a segment whose key has come with a pointer, unless the key's signature is wrong.
    pub(super) fn learn(&self, name: SegmentName, signed: SignedKey) {
        if self.find(name).is_none()
            && let Some(key) = self.signer.verify(name.id(), signed)
        {
            self.add(name, CachedKey { key: Arc::new(key), words: None });
        }
    }

    pub(super) fn mark_freed(&self, name: SegmentName) {
        let KnownSegments { live, freed } = &mut *self.known.lock();
        freed.insert((name.owner, name.slot), name.generation);
        live.remove(&name);
        live.trim();
    }
}
