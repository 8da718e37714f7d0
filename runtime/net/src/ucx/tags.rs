//! An endpoint's state for tagged messages, and posting a buffer for one.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use ucx_sys::*;

use charmeuse_memory::Buffer;

use super::operation::UcpWork;
use super::worker::Worker;
use crate::interfaces::{OperationId, Reception};

/// A message that a probe has taken out of UCX's queue, and that has yet to be received.
pub(super) struct Probed {
    handle: *mut ucp_recv_desc,
    pub(super) bytes: usize,
}

/// The unexpected tagged messages that have been listed, and the table's completions.
#[derive(Default)]
pub(super) struct TagState {
    /// These messages are older than any that UCX has for their tag, and that tag has no post.
    pub(super) probed: FxHashMap<u64, VecDeque<Probed>>,
    pub(super) received: VecDeque<Reception>,
    pub(super) taken: u64,
}

impl TagState {
    /// UCX shows only the first of its unexpected messages, so listing them means taking them.
    pub(super) fn probe(&mut self, worker: &mut Worker) {
        loop {
            let mut info = ucp_tag_recv_info_t::default();
            // SAFETY: the worker is alive. An empty mask matches every tag.
            let handle = unsafe {
                (worker.context.ucp.ucp_tag_probe_nb)(worker.handle.raw, 0, 0, 1, &mut info)
            };
            if handle.is_null() {
                return;
            }
            let probed = Probed { handle, bytes: info.length };
            self.probed.entry(info.sender_tag).or_default().push_back(probed);
        }
    }

    pub(super) fn take_probed(&mut self, tag: u64) -> Option<Probed> {
        let Entry::Occupied(mut queue) = self.probed.entry(tag) else { return None };
        if queue.get().len() == 1 {
            queue.remove().pop_front()
        } else {
            queue.get_mut().pop_front()
        }
    }

    /// Receives every unexpected message into an empty buffer, which lets its sender finish.
    pub(super) fn discard(&mut self, worker: &mut Worker) {
        self.probe(worker);
        for probed in self.probed.drain().flat_map(|(_, queue)| queue) {
            let empty = UcpWork::Post(OperationId(u64::MAX), Buffer::default());
            post_tagged(worker, 0, Some(probed), empty);
        }
    }
}

/// Posts a buffer, for the oldest message with `tag` or for one that was probed.
pub(super) fn post_tagged(worker: &mut Worker, tag: u64, probed: Option<Probed>, work: UcpWork) {
    let raw = worker.handle.raw;
    worker.start(work, |ucp, work, mut params| {
        // Without a callback, UCX 1.13 does not tell the length.
        params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        let target = work.target();
        let (start, len) = (target.cast(), target.len());
        // SAFETY: the worker is alive, `start` keeps the room, and a handle is used once.
        unsafe {
            match probed {
                Some(it) => (ucp.ucp_tag_msg_recv_nbx)(raw, start, len, it.handle, &params),
                None => (ucp.ucp_tag_recv_nbx)(raw, start, len, tag, u64::MAX, &params),
            }
        }
    });
}
