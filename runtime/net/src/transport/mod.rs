//! [`Transport`]: one PE's way to the PEs of other processes, by shared memory, by a network, or by both.
//!
//! A pair of PEs always uses the same provider: `shm` if they are neighbours, and otherwise the network.

mod open;
mod segments;

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use charmeuse_memory::device::Backend;
use charmeuse_memory::{
    Buffer, BufferExt, PeerHeap, Registrar, SendBuffer, SendBufferExt, SharedHeap,
};

use crate::endpoint::{Activity, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::interfaces::{Frame, OfferId, Tagged, Transfers};
use crate::network_tables::NetworkTables;
use crate::private_interfaces::{DeviceMemory, Diagnostics};
use crate::shm::{self, ShmEndpoint};
use crate::topology::PeId;

pub use open::Routing;
pub use segments::Attachment;

/// While a PE has neighbours and its network has nothing to do, this many idle polls in a row skip the network. A poll
/// of that can take longer than a frame's whole trip through shared memory.
const SKIPPED_POLLS: u32 = 15;

/// One PE's endpoint in the job's network provider.
struct NetworkEndpoint {
    endpoint: Box<dyn Endpoint>,
    tables: NetworkTables,
}

impl NetworkEndpoint {
    fn is_moving_data(&mut self) -> bool {
        self.tables.diagnostics.is_some_and(|table| table.is_moving_data(&mut *self.endpoint))
    }
}

/// One PE's endpoints. It has at least one.
pub struct Transport {
    local: Option<Box<ShmEndpoint>>,
    network: Option<NetworkEndpoint>,
    network_has_all_transfers: bool,
    network_first: bool,
    skips_left: u32,
}

impl Transport {
    /// The endpoints, for closing.
    pub fn into_endpoints(self) -> Vec<Box<dyn Endpoint>> {
        let local = self.local.map(|local| local as Box<dyn Endpoint>);
        local.into_iter().chain(self.network.map(|network| network.endpoint)).collect()
    }

    /// Whether `pe` is reached through shared memory.
    pub fn is_neighbour(&self, pe: PeId) -> bool {
        self.local.as_ref().is_some_and(|local| local.link.reaches(pe))
    }

    /// As [`Messages::send`](crate::Messages::send).
    pub fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        match (&mut self.local, &mut self.network) {
            (Some(local), network) if network.is_none() || local.link.reaches(to) => {
                local.send(to, head, tail)
            }
            (_, Some(network)) => {
                network.tables.messages.send(&mut *network.endpoint, to, head, tail)
            }
            (_, None) => Err(Error::Unreachable(to)),
        }
    }

    /// As [`Messages::receive`](crate::Messages::receive).
    #[inline(always)]
    pub fn receive(&mut self, frame: &mut Frame) -> Result<bool> {
        match (&mut self.local, &self.network) {
            (Some(local), None) => Ok(local.receive(frame)),
            _ => self.receive_from_either(frame),
        }
    }

    /// The two providers take turns, so that a flood from one cannot starve the other.
    fn receive_from_either(&mut self, frame: &mut Frame) -> Result<bool> {
        let Some(NetworkEndpoint { endpoint, tables }) = &mut self.network else {
            return Ok(false);
        };
        let Some(local) = &mut self.local else {
            return Ok(tables.messages.receive(&mut **endpoint, frame));
        };
        self.network_first = !self.network_first;
        if !self.network_first && local.receive(frame) {
            return Ok(true);
        }
        match tables.messages.receive(&mut **endpoint, frame) {
            // A neighbour's frames are trusted with loans of memory, so no other provider may pass for one.
            true if local.link.reaches(frame.from) => {
                Err(ProtocolError::FalseSender(frame.from).into())
            }
            true => Ok(true),
            false => Ok(self.network_first && local.receive(frame)),
        }
    }

    /// As [`Endpoint::poll`].
    #[inline(always)]
    pub fn poll(&mut self, caller: Activity) -> Result<Activity> {
        let local = match &mut self.local {
            Some(local) => local.poll(caller)?,
            None => Activity::Idle,
        };
        if self.network.is_none() { Ok(local) } else { self.poll_network(caller, local) }
    }

    fn poll_network(&mut self, caller: Activity, local: Activity) -> Result<Activity> {
        if caller == Activity::Idle && self.skips_left > 0 {
            self.skips_left -= 1;
            return Ok(local);
        }
        let Some(network) = &mut self.network else { return Ok(local) };
        let activity = network.endpoint.poll(caller)?;
        let may_skip =
            activity == Activity::Idle && self.local.is_some() && !network.is_moving_data();
        self.skips_left = if may_skip { SKIPPED_POLLS } else { 0 };
        Ok(if activity == Activity::Busy { activity } else { local })
    }

    /// As [`Endpoint::arm`], with a descriptor for each endpoint.
    pub fn arm(&mut self) -> Result<Option<[Option<BorrowedFd<'_>>; 2]>> {
        self.skips_left = 0;
        let local = self.local.as_mut().map(|local| local.arm()).transpose()?;
        let network = self.network.as_mut().map(|network| network.endpoint.arm()).transpose()?;
        let may_sleep = [local, network].iter().flatten().all(Option::is_some);
        Ok(may_sleep.then_some([local.flatten(), network.flatten()]))
    }

    /// As [`Endpoint::route`].
    pub fn route(&mut self, to: PeId) -> Result<String> {
        let is_neighbour = self.is_neighbour(to);
        self.endpoint(is_neighbour).1.route(to)
    }

    /// The endpoint in `shm` if that is wanted or is the only one, and otherwise the network's. Also returns its table.
    fn endpoint(&mut self, wants_local: bool) -> (&'static dyn Transfers, &mut dyn Endpoint) {
        match (&mut self.local, &mut self.network) {
            (Some(local), network) if wants_local || network.is_none() => {
                (&shm::TABLES, &mut **local)
            }
            (_, Some(network)) => (network.tables.transfers, &mut *network.endpoint),
            (_, None) => unreachable!("a transport has an endpoint"),
        }
    }

    /// The table and the endpoint for transfers to and from `pe`.
    fn transfers_with(&mut self, pe: PeId) -> (&'static dyn Transfers, &mut dyn Endpoint) {
        self.endpoint(self.transfers_locally(pe))
    }

    fn transfers_locally(&self, pe: PeId) -> bool {
        !self.network_has_all_transfers && self.is_neighbour(pe)
    }

    /// As [`Transfers::longest_inline`].
    pub fn longest_inline(&self) -> usize {
        self.network.as_ref().map_or(&shm::TABLES as _, |it| it.tables.transfers).longest_inline()
    }

    /// As [`Transfers::offer`].
    pub fn offer(&mut self, to: PeId, serial: u64, source: SendBuffer<u8>) -> Result<()> {
        if !self.transfers_locally(to) {
            source.source().register();
        }
        let (table, endpoint) = self.transfers_with(to);
        table.offer(endpoint, to, serial, source)
    }

    /// As [`Transfers::fetch`].
    pub fn fetch(&mut self, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        if !self.transfers_locally(offer.from) {
            sink.sink().register();
        }
        let (table, endpoint) = self.transfers_with(offer.from);
        table.fetch(endpoint, offer, sink)
    }

    /// As [`Transfers::fetched`].
    pub fn fetched(&mut self) -> Option<(OfferId, Buffer<u8>)> {
        let local = self.local.as_mut().and_then(|local| shm::TABLES.fetched(&mut **local));
        let network =
            || self.network.as_mut().and_then(|it| it.tables.transfers.fetched(&mut *it.endpoint));
        local.or_else(network)
    }

    /// As [`Transfers::taken`].
    pub fn offers_taken(&mut self) -> u64 {
        let local = self.local.as_mut().map(|local| Transfers::taken(&shm::TABLES, &mut **local));
        let network = self.network.as_mut().map(|it| it.tables.transfers.taken(&mut *it.endpoint));
        local.unwrap_or(0) + network.unwrap_or(0)
    }

    /// Whether data is being sent or fetched, which may need this PE's polls, as far as the providers can tell.
    #[inline]
    pub fn is_moving_data(&mut self) -> bool {
        self.local.as_ref().is_some_and(|local| local.is_moving_data())
            || self.network.as_mut().is_some_and(NetworkEndpoint::is_moving_data)
    }

    /// How many fetches wait for an offer that has not arrived, as far as the providers can tell.
    pub fn awaited_offers(&mut self) -> usize {
        let local = self.local.as_mut().map(|local| shm::TABLES.awaited_offers(&mut **local));
        let network = self
            .network
            .as_mut()
            .and_then(|it| Some(it.tables.diagnostics?.awaited_offers(&mut *it.endpoint)));
        local.unwrap_or(0) + network.unwrap_or(0)
    }

    /// The table for channels and its endpoint, which reach every PE. A post names no sender, so only one provider can
    /// have it. Without this table, channels go by messages.
    pub fn tagged(&mut self) -> Option<(&'static dyn Tagged, &mut dyn Endpoint)> {
        match &mut self.network {
            Some(network) => Some((network.tables.tagged?, &mut *network.endpoint)),
            None => Some((&shm::TABLES, &mut **self.local.as_mut()?)),
        }
    }

    /// Identifies this PE's neighbours, if messages serve a channel to one of them better than [tags](Self::tagged).
    /// For a channel between devices, they do only where tags would leave the host's memory for the network.
    pub fn shared_memory_host(&self, is_for_devices: bool) -> Option<PeId> {
        let tags_stay_here = self.network.is_none() || self.network_has_all_transfers;
        self.local.as_ref()?.link.first_neighbour().filter(|_| !(is_for_devices && tags_stay_here))
    }

    /// With how many of a back end's devices this process can use transfers and tags. It is 0 if they are staged.
    pub fn most_devices(&mut self, backend: Backend) -> usize {
        let local = self.local.as_mut().filter(|_| !self.network_has_all_transfers);
        let local = local.map(|local| shm::TABLES.most_devices(&mut **local, backend));
        let network = self.network.as_mut().map(|NetworkEndpoint { endpoint, tables }| {
            tables.device_memory.map_or(0, |table| table.most_devices(&mut **endpoint, backend))
        });
        local.into_iter().chain(network).min().unwrap_or(0)
    }

    /// This process's shared heap, if another process can read it.
    pub fn own_heap(&self) -> Option<Arc<SharedHeap>> {
        self.local.as_ref()?.link.own_heap()
    }

    /// Whether `pe` has mapped this process's heap, so that bytes of that can be lent to it.
    #[inline]
    pub fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        self.local
            .as_mut()
            .is_some_and(|local| local.link.reaches(pe) && local.link.heap_is_read_by(pe))
    }

    /// The heap of `pe`'s process, if this one can map it.
    pub fn heap_of(&mut self, pe: PeId) -> Option<Arc<PeerHeap>> {
        self.local.as_mut()?.link.heap_of(pe)
    }

    /// What registers a pool's memory with the network, if the provider has such a table.
    pub fn registrar(&mut self) -> Option<Box<dyn Registrar>> {
        let network = self.network.as_mut()?;
        Some(network.tables.registrations?.registrar(&mut *network.endpoint))
    }
}
