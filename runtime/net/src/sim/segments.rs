//! One PE's segments in the simulation. No process maps another's memory, and accesses land in any order.

use std::collections::{BTreeMap, VecDeque};

use charmeuse_memory::{Buffer, SendBuffer, SharedWords, WordAccess};

use crate::error::{Error, Result};
use crate::interfaces::OperationId;
use crate::topology::PeId;

/// The buffer of a put or a get.
pub(super) enum AccessData {
    Put(SendBuffer<u8>),
    Get(Buffer<u8>),
}

/// An access that reaches the segment's owner, or its completion that reaches the requester.
pub(super) enum AccessEvent {
    Arrive { from: PeId, serial: u64, at: usize, data: AccessData, id: OperationId },
    Finish(OperationId, AccessData),
}

/// The segments that a PE owns, and its own accesses that have finished.
#[derive(Default)]
pub(super) struct Allocations {
    pub(super) allocated: BTreeMap<u64, SharedWords>,
    pub(super) finished: VecDeque<(OperationId, Option<Buffer<u8>>)>,
}

impl Allocations {
    /// Acts on an event, and returns the one that follows from it. A finished put's source goes to `taken`.
    pub(super) fn handle(
        &mut self,
        event: AccessEvent,
        taken: &mut Vec<SendBuffer<u8>>,
    ) -> Result<Option<(PeId, AccessEvent)>> {
        match event {
            AccessEvent::Arrive { from, serial, at, mut data, id } => {
                let mut access = match &mut data {
                    AccessData::Put(source) => WordAccess::Write(at, source),
                    AccessData::Get(sink) => WordAccess::Read(at, sink),
                };
                let outside =
                    || Error::new(format!("an access from {from} is outside the segments"));
                let words = self.allocated.get(&serial);
                words.and_then(|it| it.access(&mut access)).ok_or_else(outside)?;
                return Ok(Some((from, AccessEvent::Finish(id, data))));
            }
            AccessEvent::Finish(id, AccessData::Get(sink)) => {
                self.finished.push_back((id, Some(sink)))
            }
            AccessEvent::Finish(id, AccessData::Put(source)) => {
                self.finished.push_back((id, None));
                taken.push(source);
            }
        }
        Ok(None)
    }
}
