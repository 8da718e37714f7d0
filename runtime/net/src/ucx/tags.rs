//! The table [`Tagged`], on UCP's own tag matching.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use ucx_sys::*;

use super::operation::Work;
use super::station::Station;
use super::worker::Worker;
use crate::{Endpoint, Error, OperationId, PeId, Reception, Result, Tagged};
use charmeuse_memory::{Buffer, SendBuffer};

/// A message that a probe has taken out of UCX's queue, and that has yet to be received.
struct Probed {
    handle: *mut ucp_recv_desc,
    bytes: usize,
}

/// An endpoint's state for the table.
#[derive(Default)]
pub(super) struct Tags {
    /// They are older than any that UCX has for their tag, and that tag has no post.
    probed: FxHashMap<u64, VecDeque<Probed>>,
    pub(super) received: VecDeque<Reception>,
    pub(super) taken: u64,
}

impl Tags {
    /// UCX shows only the first of its unexpected messages, so listing them means taking them.
    fn probe(&mut self, worker: &mut Worker) {
        loop {
            let mut info = ucp_tag_recv_info_t::default();
            // SAFETY: the worker is alive. An empty mask matches every tag.
            let handle =
                unsafe { (worker.context.ucp.ucp_tag_probe_nb)(worker.raw, 0, 0, 1, &mut info) };
            if handle.is_null() {
                return;
            }
            let probed = Probed { handle, bytes: info.length };
            self.probed.entry(info.sender_tag).or_default().push_back(probed);
        }
    }

    fn take_probed(&mut self, tag: u64) -> Option<Probed> {
        let Entry::Occupied(mut queue) = self.probed.entry(tag) else { return None };
        if queue.get().len() == 1 {
            queue.remove().pop_front()
        } else {
            queue.get_mut().pop_front()
        }
    }

    /// Receives all that waits into nothing, which lets its senders finish.
    pub(super) fn discard(&mut self, worker: &mut Worker) {
        self.probe(worker);
        for probed in self.probed.drain().flat_map(|(_, queue)| queue) {
            post(worker, 0, Some(probed), Work::Post(OperationId(u64::MAX), Buffer::default()));
        }
    }
}

fn post(worker: &mut Worker, tag: u64, probed: Option<Probed>, work: Work) {
    let raw = worker.raw;
    worker.start(work, |ucp, work, mut params| {
        // Without a callback, UCX 1.13 does not tell the length.
        params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        let room = work.room();
        let (start, len) = (room.cast(), room.len());
        // SAFETY: the worker is alive, `start` keeps the room, and a handle is used once.
        unsafe {
            match probed {
                Some(it) => (ucp.ucp_tag_msg_recv_nbx)(raw, start, len, it.handle, &params),
                None => (ucp.ucp_tag_recv_nbx)(raw, start, len, tag, u64::MAX, &params),
            }
        }
    });
}

fn send(at: &mut dyn Endpoint, to: PeId, tag: u64, work: Work) -> Result<()> {
    let station = at.state::<Station>();
    let endpoint = station.connection(to)?;
    station.worker.start(work, |ucp, work, params| {
        let send = match work {
            Work::TaggedSend(_) => ucp.ucp_tag_send_sync_nbx,
            _ => ucp.ucp_tag_send_nbx,
        };
        // SAFETY: the endpoint is open, and `start` keeps the data.
        unsafe { send(endpoint, work.data().cast(), work.data().len(), tag, &params) }
    });
    Ok(())
}

pub(super) struct Matching;

impl Tagged for Matching {
    fn send_copy(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        let station = at.state::<Station>();
        let (endpoint, ucp) = (station.connection(to)?, &station.worker.context.ucp);
        let now_or_never = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
            ..Default::default()
        };
        // SAFETY: the endpoint is open. With that flag UCX makes no request, so it keeps no pointer.
        let outcome = unsafe {
            (ucp.ucp_tag_send_nbx)(endpoint, bytes.as_ptr().cast(), bytes.len(), tag, &now_or_never)
        };
        if outcome.is_null() { Ok(()) } else { send(at, to, tag, Work::TaggedCopy(bytes.into())) }
    }

    fn send(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        tag: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        send(at, to, tag, Work::TaggedSend(source))
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        at.state::<Station>().tags.taken
    }

    fn post(
        &self,
        at: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let station = at.state::<Station>();
        if station.is_closing() {
            return Err(Error::new("a buffer was posted while the endpoint closes"));
        }
        post(&mut station.worker, tag, station.tags.take_probed(tag), Work::Post(id, sink));
        Ok(())
    }

    fn cancel(&self, at: &mut dyn Endpoint, id: OperationId) -> Result<()> {
        at.state::<Station>().worker.cancel(Some(id));
        Ok(())
    }

    fn received(&self, at: &mut dyn Endpoint) -> Option<Reception> {
        at.state::<Station>().tags.received.pop_front()
    }

    fn unexpected(&self, at: &mut dyn Endpoint) -> Vec<(u64, usize)> {
        let Station { tags, worker, .. } = at.state();
        tags.probe(worker);
        let probed = tags.probed.iter();
        probed.flat_map(|(&tag, queue)| queue.iter().map(move |it| (tag, it.bytes))).collect()
    }
}
