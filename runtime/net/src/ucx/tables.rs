//! The provider's tables.

use charmeuse_memory::device::Backend;
use charmeuse_memory::{Buffer, Registrar, SendBuffer};
use ucx_sys::{UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL, ucp_request_param_t};

use super::endpoint::UcxEndpoint;
use super::memory::ContextRegistrar;
use super::operation::{AmHeader, MessageKind, UcpWork};
use super::segments::OneSided;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::fast_device::longest_inline;
use crate::interfaces::*;
use crate::private_interfaces::{DeviceMemory, Diagnostics, SegmentRegistrations};
use crate::table::{Flags, Table};
use crate::topology::PeId;

pub(super) fn all() -> Vec<Table> {
    vec![
        Table::new::<dyn Messages>(&UcxTables, Flags::NONE),
        Table::new::<dyn Messages>(&UcxOrdered, Flags::ORDERED),
        Table::new::<dyn Transfers>(&UcxTables, Flags::NONE),
        Table::new::<dyn Tagged>(&UcxTables, Flags::NONE),
        Table::new::<dyn Segments>(&OneSided, Flags::NONE),
        Table::new::<dyn Registrations>(&UcxTables, Flags::NONE),
        Table::new::<dyn SegmentRegistrations>(&OneSided, Flags::NONE),
        Table::new::<dyn DeviceMemory>(&UcxTables, Flags::NONE),
        Table::new::<dyn Diagnostics>(&UcxTables, Flags::NONE),
    ]
}

/// All tables but those of ordered messages and of segments.
struct UcxTables;

/// A frame is an active message.
impl Messages for UcxTables {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        at.state::<UcxEndpoint>().send(to, head, tail)
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        at.state::<UcxEndpoint>().receive(frame)
    }
}

/// The ordered table of messages. A frame is a numbered active message, and waits for those before it.
struct UcxOrdered;

impl Messages for UcxOrdered {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        head.extend_from_slice(tail);
        let this = at.state::<UcxEndpoint>();
        let header = AmHeader::new(MessageKind::OrderedFrame, this.me, this.reorderer.number(to));
        this.start(to, UcpWork::Send(header, std::mem::take(head)))
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        at.state::<UcxEndpoint>().reorderer.receive(frame)
    }
}

/// Transfers use UCP's rendezvous protocol for active messages.
impl Transfers for UcxTables {
    fn longest_inline(&self) -> usize {
        longest_inline()
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        let this = at.state::<UcxEndpoint>();
        this.start(to, UcpWork::Offer(AmHeader::new(MessageKind::Offer, this.me, serial), source))
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        at.state::<UcxEndpoint>().fetch(offer, sink)
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        at.state::<UcxEndpoint>().fetched.pop_front()
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        at.state::<UcxEndpoint>().offers_taken
    }
}

fn send_tagged(at: &mut dyn Endpoint, to: PeId, tag: u64, work: UcpWork) -> Result<()> {
    let this = at.state::<UcxEndpoint>();
    let endpoint = this.connection(to)?;
    this.worker.start(work, |ucp, work, params| {
        let send = match work {
            UcpWork::TaggedSend(_) => ucp.ucp_tag_send_sync_nbx,
            _ => ucp.ucp_tag_send_nbx,
        };
        // SAFETY: the endpoint is open, and `start` keeps the data.
        unsafe { send(endpoint, work.data().cast(), work.data().len(), tag, &params) }
    });
    Ok(())
}

/// Tagged messages use UCP's own tag matching.
impl Tagged for UcxTables {
    fn send_copy(&self, at: &mut dyn Endpoint, to: PeId, tag: u64, bytes: &[u8]) -> Result<()> {
        let this = at.state::<UcxEndpoint>();
        let (endpoint, ucp) = (this.connection(to)?, &this.worker.context.ucp);
        let now_or_never = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
            ..Default::default()
        };
        // SAFETY: the endpoint is open. With that flag UCX makes no request, so it keeps no pointer.
        let outcome = unsafe {
            (ucp.ucp_tag_send_nbx)(endpoint, bytes.as_ptr().cast(), bytes.len(), tag, &now_or_never)
        };
        if outcome.is_null() {
            return Ok(());
        }
        send_tagged(at, to, tag, UcpWork::TaggedCopy(bytes.into()))
    }

    fn send(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        tag: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        send_tagged(at, to, tag, UcpWork::TaggedSend(source))
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        at.state::<UcxEndpoint>().tags.taken
    }

    fn post(
        &self,
        at: &mut dyn Endpoint,
        tag: u64,
        sink: Buffer<u8>,
        id: OperationId,
    ) -> Result<()> {
        let this = at.state::<UcxEndpoint>();
        if this.is_closing() {
            return Err(Error::PostWhileClosing);
        }
        this.worker.post_tagged(tag, this.tags.take_probed(tag), UcpWork::Post(id, sink));
        Ok(())
    }

    fn cancel(&self, at: &mut dyn Endpoint, id: OperationId) -> Result<()> {
        at.state::<UcxEndpoint>().worker.cancel(Some(id));
        Ok(())
    }

    fn received(&self, at: &mut dyn Endpoint) -> Option<Reception> {
        at.state::<UcxEndpoint>().tags.received.pop_front()
    }

    fn unexpected(&self, at: &mut dyn Endpoint) -> Vec<(u64, usize)> {
        let UcxEndpoint { tags, worker, .. } = at.state();
        tags.probe(worker);
        let probed = tags.probed.iter();
        probed.flat_map(|(&tag, queue)| queue.iter().map(move |it| (tag, it.bytes))).collect()
    }

    fn unexpected_count(&self, at: &mut dyn Endpoint) -> usize {
        let UcxEndpoint { tags, worker, .. } = at.state();
        tags.probe(worker);
        tags.probed_count
    }
}

impl Registrations for UcxTables {
    fn registrar(&self, at: &mut dyn Endpoint) -> Box<dyn Registrar> {
        Box::new(ContextRegistrar(at.state::<UcxEndpoint>().worker.context.clone()))
    }
}

impl DeviceMemory for UcxTables {
    fn most_devices(&self, at: &mut dyn Endpoint, backend: Backend) -> usize {
        at.state::<UcxEndpoint>().worker.context.most_devices(backend)
    }
}

impl Diagnostics for UcxTables {
    fn awaited_offers(&self, at: &mut dyn Endpoint) -> usize {
        at.state::<UcxEndpoint>().fetches.len()
    }

    fn is_moving_data(&self, at: &mut dyn Endpoint) -> bool {
        let this = at.state::<UcxEndpoint>();
        this.worker.is_moving_data() || !this.fetches.is_empty()
    }
}
