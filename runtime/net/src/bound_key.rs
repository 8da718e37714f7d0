//! Keys that say which endpoint and which segment they were made for.
//!
//! A network trusts that a key comes from the endpoint at the far end of its connection. Safe code can mix up the
//! endpoints of different openings, so a provider checks that first.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{ProtocolError, Result};
use crate::interfaces::SegmentId;
use crate::random::random;

/// A random number that tells an endpoint from all others, in any opening and any process.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct EndpointId(u128);

impl EndpointId {
    pub(crate) fn new() -> Result<Self> {
        random().map(Self)
    }
}

/// The bytes of a network's `key` to the segment that `owner` has given this serial.
pub(crate) fn bind(owner: EndpointId, serial: u64, key: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&(owner, serial, key)).expect("a key serialises")
}

/// The network's key in `bytes`, if those were made by `owner` for `segment`.
pub(crate) fn check<K: DeserializeOwned>(
    bytes: &[u8],
    owner: EndpointId,
    segment: SegmentId,
) -> Result<K> {
    match postcard::from_bytes::<(EndpointId, u64, K)>(bytes) {
        Ok((maker, serial, key)) if maker == owner && serial == segment.serial => Ok(key),
        _ => Err(ProtocolError::ForeignKey(segment.owner).into()),
    }
}
