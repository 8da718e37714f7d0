//! What each PE tells all others when the provider opens.

use charmeuse_memory::HeapKey;
use serde::{Deserialize, Serialize};

use super::shm::ShmKey;

/// A random number that tells an endpoint from all others, in any opening and any process.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct EndpointId(pub(super) u128);

/// All that another PE needs to reach one PE: its UCP worker, its frame rings and its process's heap.
#[derive(Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) endpoint: EndpointId,
    pub(super) worker: Vec<u8>,
    pub(super) segment: Option<ShmKey>,
    pub(super) heap: Option<HeapKey>,
}
