//! What a PE must know of a segment before it reaches it, and the proof that its owner said so.
//!
//! A deed travels with each serialised pointer, so it comes from bytes that a program can choose. A
//! network trusts a key blindly. So a deed counts only with a seal, which is made with a secret that
//! the program never sees.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Result, SegmentId, SharedMemory, Transport};

/// A deed as it is sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignedKey {
    /// Absent if the provider has not allocated the segment.
    key: Option<serde_bytes::ByteBuf>,
    #[serde(with = "postcard::fixint::le")]
    seal: u64,
}

/// A deed that a PE of this job has issued.
pub struct RemoteKey {
    segment: SegmentId,
    sealed: SignedKey,
}

/// Has a secret that all processes of one job share. It comes from [`random`](super::random), except in
/// a simulation, whose provider trusts no key and whose frames must follow from the seed.
pub struct KeySigner(pub u128);

impl KeySigner {
    fn seal(&self, segment: SegmentId, key: &Option<serde_bytes::ByteBuf>) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one((self.0, segment, key))
    }

    /// Allocates a segment from the provider, if that can, and issues its deed either way.
    pub fn issue(
        &self,
        link: Option<&mut Transport>,
        segment: SegmentId,
        words: usize,
    ) -> (RemoteKey, Option<Arc<dyn SharedMemory>>) {
        let allocate = |link: &mut Transport| {
            link.tables.segments?.allocate(&mut *link.endpoint, segment.serial, words)
        };
        let (memory, key) = link.and_then(allocate).map(|(it, key)| (it, key.into())).unzip();
        (RemoteKey { segment, sealed: SignedKey { seal: self.seal(segment, &key), key } }, memory)
    }

    pub fn verify(&self, segment: SegmentId, sealed: SignedKey) -> Option<RemoteKey> {
        (sealed.seal == self.seal(segment, &sealed.key)).then_some(RemoteKey { segment, sealed })
    }
}

impl RemoteKey {
    pub fn signed(&self) -> &SignedKey {
        &self.sealed
    }

    /// Whether the provider's puts and gets reach the segment.
    pub fn has_provider_key(&self) -> bool {
        self.sealed.key.is_some()
    }

    /// As [`Segments::attach`](super::Segments::attach), if it has a key. The segment's retirement
    /// must not have reached this process.
    pub fn attach(&self, link: &mut Transport) -> Result<Option<Arc<dyn SharedMemory>>> {
        let Some((table, key)) = link.tables.segments.zip(self.sealed.key.as_ref()) else {
            return Ok(None);
        };
        // SAFETY: the seal shows that the key is the owner's. The owner releases a segment only when
        // every PE has answered its retirement, which one does after it has finished and detached.
        unsafe { table.attach(&mut *link.endpoint, self.segment, key) }
    }
}
