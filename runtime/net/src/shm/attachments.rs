//! [`Attachments`]: the segments that one endpoint keeps mapped.

use std::collections::VecDeque;
use std::sync::Arc;

use charmeuse_memory::{Buffer, SharedMemory, SharedWords};
use rustc_hash::FxHashMap;

use crate::interfaces::{OperationId, SegmentId};
use crate::trim::trim;

/// An endpoint's own segments, and those of others that it has attached to.
#[derive(Default)]
pub(super) struct Attachments {
    pub(super) own: FxHashMap<u64, Arc<dyn SharedMemory>>,
    pub(super) mapped: FxHashMap<SegmentId, SharedWords>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
    /// Whether something has finished that no poll has reported.
    pub(super) has_news: bool,
}

impl Attachments {
    /// Gives back the room that a burst has left.
    pub(super) fn trim(&mut self) {
        trim!(self.own, self.mapped, self.finished);
    }
}
