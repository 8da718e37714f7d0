//! What one process knows of the job's segments.
//!
//! It learns of a segment when that is made here, or when a pointer into it is deserialised. So the
//! first access needs no round trip, and making a segment needs no message.

use std::sync::Arc;

use charmeuse_memory::SharedWords;
use charmeuse_net::{KeySigner, PeId, RemoteKey, SegmentId, SignedKey};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::chare::address::target::JobId;

/// An owner's slots are used again, each time under the next generation. That bounds what every
/// process must remember of freed segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Name {
    pub(super) job: JobId,
    pub(super) owner: PeId,
    pub(super) slot: u32,
    pub(super) generation: u32,
}

impl Name {
    /// Differs among one PE's segments, and among the same segment of neighbouring PEs.
    #[inline]
    pub(super) fn place(self) -> usize {
        self.owner.0.wrapping_add(self.slot.wrapping_mul(37)) as usize
    }

    #[inline]
    pub(super) fn id(self) -> SegmentId {
        SegmentId {
            owner: self.owner,
            serial: u64::from(self.generation) << 32 | u64::from(self.slot),
        }
    }
}

impl std::hash::Hash for Name {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(u64::from(self.owner.0) << 32 | u64::from(self.slot));
    }
}

#[derive(Clone)]
pub(super) struct Chart {
    pub(super) deed: Arc<RemoteKey>,
    /// If the owner is in this process.
    pub(super) words: Option<SharedWords>,
}

pub(crate) struct Atlas {
    pub(super) notary: KeySigner,
    slots: Mutex<FxHashMap<(PeId, u32), Latest>>,
}

/// The last segment heard of in a slot, and its chart unless it has been retired.
type Latest = (Name, Option<Chart>);

impl Atlas {
    pub(crate) fn new(notary: KeySigner) -> Arc<Self> {
        Arc::new(Self { notary, slots: Mutex::default() })
    }

    pub(super) fn find(&self, name: Name) -> Option<Chart> {
        let slots = self.slots.lock();
        slots.get(&(name.owner, name.slot)).filter(|known| known.0 == name)?.1.clone()
    }

    /// Does nothing if the segment is known, or has been retired.
    pub(super) fn add(&self, name: Name, chart: Chart) {
        let mut slots = self.slots.lock();
        if slots
            .get(&(name.owner, name.slot))
            .is_none_or(|known| known.0.generation < name.generation)
        {
            slots.insert((name.owner, name.slot), (name, Some(chart)));
        }
    }

    /// Adds a segment whose deed has come with a pointer, unless that is a forgery.
    pub(super) fn learn(&self, name: Name, sealed: SignedKey) {
        if self.find(name).is_none()
            && let Some(deed) = self.notary.verify(name.id(), sealed)
        {
            self.add(name, Chart { deed: Arc::new(deed), words: None });
        }
    }

    pub(super) fn retire(&self, name: Name) {
        self.slots.lock().insert((name.owner, name.slot), (name, None));
    }
}
