//! [`Attachments`]: what an endpoint keeps of other PEs' segments.

use std::collections::VecDeque;

use charmeuse_memory::Buffer;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::interfaces::{OperationId, SegmentId};
use crate::trim::trim;

/// What a peer needs to access a segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RegionKey {
    /// What the provider calls the segment's first byte.
    pub(super) base: u64,
    pub(super) bytes: usize,
    pub(super) key: u64,
}

/// An endpoint's state for other PEs' segments.
#[derive(Default)]
pub(super) struct Attachments {
    pub(super) keys: FxHashMap<SegmentId, RegionKey>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

impl Attachments {
    /// Gives back the room that a burst has left.
    pub(super) fn trim(&mut self) {
        trim!(self.keys, self.finished);
    }
}
