//! The key by which a PE reaches a segment, and the signature that shows it to be the owner's.
//!
//! A key travels with each serialised global pointer, so it comes from bytes that a program can
//! choose, and a network trusts a key blindly. So a key counts only with its signature: a SipHash-2-4
//! of the segment's id and the provider's key, under a secret that the program never sees.

use std::sync::Arc;

use charmeuse_memory::SharedMemory;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use siphasher::sip::SipHasher24;

use crate::error::Result;
use crate::interfaces::SegmentId;
use crate::transport::{Attachment, Transport};

/// A remote key as it is sent, whose signature has yet to be verified.
#[derive(Clone, Serialize, Deserialize)]
pub struct SignedKey {
    /// The provider's key, or `None` if the provider has not allocated the segment.
    key: Option<ByteBuf>,
    #[serde(with = "postcard::fixint::le")]
    signature: u64,
}

/// The key to a segment, known to have been issued by a PE of this job.
pub struct RemoteKey {
    segment: SegmentId,
    signed: SignedKey,
}

/// Signs and verifies remote keys with a secret that all processes of a job share. That is
/// [`random`](crate::random()), except in a simulation, whose provider trusts no key and whose frames
/// must follow from the seed.
pub struct KeySigner(pub u128);

impl KeySigner {
    fn signature(&self, segment: SegmentId, key: &Option<ByteBuf>) -> u64 {
        let message = postcard::to_stdvec(&(segment, key)).expect("numbers and bytes serialise");
        SipHasher24::new_with_key(&self.0.to_le_bytes()).hash(&message)
    }

    /// Allocates a segment from the provider, if that can, and issues its remote key either way.
    pub fn issue(
        &self,
        transport: Option<&mut Transport>,
        segment: SegmentId,
        words: usize,
    ) -> (RemoteKey, Option<Arc<dyn SharedMemory>>) {
        let allocate = |transport: &mut Transport| transport.allocate(segment.serial, words);
        let (memory, key) = transport.and_then(allocate).map(|(it, key)| (it, key.into())).unzip();
        (
            RemoteKey {
                segment,
                signed: SignedKey { signature: self.signature(segment, &key), key },
            },
            memory,
        )
    }

    /// The key, unless it has been altered, or was issued for another segment or by another job.
    pub fn verify(&self, segment: SegmentId, signed: SignedKey) -> Option<RemoteKey> {
        (signed.signature == self.signature(segment, &signed.key))
            .then_some(RemoteKey { segment, signed })
    }
}

impl RemoteKey {
    /// The key as it is sent.
    pub fn signed(&self) -> &SignedKey {
        &self.signed
    }

    /// Attaches to the segment, if a provider has it. This process must not have heard yet that it is being freed.
    pub fn attach(&self, transport: &mut Transport) -> Result<Attachment> {
        let Some(key) = &self.signed.key else { return Ok(Attachment::Owner) };
        // SAFETY: the signature shows that the key is the owner's. The owner releases a segment only
        // when every PE has acknowledged its end, which a PE does after it has finished and detached.
        unsafe { transport.attach(self.segment, key) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::PeId;

    #[test]
    fn a_forged_or_altered_key_is_refused() {
        let (signer, segment) = (KeySigner(7), SegmentId { owner: PeId(1), serial: 2 });
        let sign =
            |signer: &KeySigner, key| SignedKey { signature: signer.signature(segment, &key), key };
        let genuine = sign(&signer, Some(vec![5; 40].into()));
        let is_refused = |segment, key: &SignedKey| signer.verify(segment, key.clone()).is_none();
        assert!(!is_refused(segment, &genuine) && !is_refused(segment, &sign(&signer, None)));

        assert!(is_refused(segment, &sign(&KeySigner(8), genuine.key.clone())));
        assert!(is_refused(SegmentId { owner: PeId(0), ..segment }, &genuine));
        assert!(is_refused(SegmentId { serial: 3, ..segment }, &genuine));
        assert!(is_refused(segment, &SignedKey { key: None, ..genuine }));
        let bytes = postcard::to_stdvec(&genuine).unwrap();
        for bit in 0..8 * bytes.len() {
            let mut altered = bytes.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(postcard::from_bytes(&altered).map_or(true, |key| is_refused(segment, &key)));
        }
    }
}
