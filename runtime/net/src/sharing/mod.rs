//! [`Sharing`]: any network provider, with fewer endpoints in each process than that has PEs.
//!
//! An adapter has only so many endpoints, and a fabric that connects them keeps state for each pair. So the provider is
//! opened as if each process had fewer PEs, and runs of real ones share each endpoint under a lock. Only messages and
//! transfers are shared, so channels and one-sided access go by messages. The provider's own errors give the
//! numbers of endpoints where they say "PE".

mod hub;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use charmeuse_memory::{Buffer, Registrar, SendBuffer};
use parking_lot::Mutex;

use crate::endpoint::{Activity, Endpoint};
use crate::error::Result;
use crate::interfaces::{Frame, Messages, OfferId, Registrations, Transfers};
use crate::network_tables::NetworkTables;
use crate::opening::Opening;
use crate::private_interfaces::Diagnostics;
use crate::provider::Provider;
use crate::table::{Flags, Table};
use crate::topology::{HostShare, PeId, Topology};
use hub::{Arrivals, Hub};

/// A provider whose PEs share the endpoints of another.
pub(crate) struct Sharing {
    pub(crate) provider: &'static dyn Provider,
    pub(crate) tables: NetworkTables,
    /// How many endpoints each process opens. It is at least 1, and at most its PEs.
    pub(crate) endpoints: u32,
}

/// Which endpoint each PE of the job has.
#[derive(Clone, Copy)]
struct Assignment {
    topology: Topology,
    endpoints: u32,
}

impl Assignment {
    /// The position of a PE's endpoint among those of its process.
    fn index_of(self, pe: PeId) -> usize {
        let count = self.topology.per_process;
        HostShare { position: pe.0 % count, count }.pick(self.endpoints as usize)
    }

    /// The number that the inner provider has for a PE's endpoint.
    fn endpoint_of(self, pe: PeId) -> PeId {
        PeId(self.topology.process_of(pe).0 * self.endpoints + self.index_of(pe) as u32)
    }

    /// The inner provider's name for an offer. A process has at most 2<sup>20</sup> PEs, which leaves 44 bits to count.
    fn offer(self, OfferId { from, serial }: OfferId) -> OfferId {
        let each = self.topology.per_process;
        OfferId {
            from: self.endpoint_of(from),
            serial: serial * u64::from(each) + u64::from(from.0 % each),
        }
    }
}

impl Provider for Sharing {
    fn name(&self) -> &'static str {
        self.provider.name()
    }

    fn probe(&self) -> Result<String> {
        self.provider.probe()
    }

    fn tables(&self) -> Vec<Table> {
        let registrations = self
            .tables
            .registrations
            .map(|_| Table::new::<dyn Registrations>(&SharedTables, Flags::NONE));
        let needed = [
            Table::new::<dyn Messages>(&SharedTables, Flags::NONE),
            Table::new::<dyn Transfers>(&SharedTables, Flags::NONE),
            Table::new::<dyn Diagnostics>(&SharedTables, Flags::NONE),
        ];
        needed.into_iter().chain(registrations).collect()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let assignment =
            Assignment { topology: opening.locality.topology, endpoints: self.endpoints };
        let pes = Vec::from_iter(opening.pes());
        let groups =
            Vec::from_iter(pes.chunk_by(|&a, &b| assignment.index_of(a) == assignment.index_of(b)));

        let mut fewer = opening.locality.clone();
        fewer.topology.per_process = self.endpoints;
        let domain =
            |group: &&[PeId]| fewer.numa_domains.get((group[0].0 - pes[0].0) as usize).copied();
        fewer.numa_domains = groups.iter().filter_map(domain).collect();
        let endpoints = Opening::new(fewer, opening.caller, opening.peers).open(self.provider)?;

        let mut shared = Vec::new();
        for (endpoint, group) in endpoints.into_iter().zip(groups) {
            let hub = Arc::new(Mutex::new(Hub::new(endpoint, self.tables, group[0])?));
            for &me in group {
                let epoll_fd = hub.lock().add_member()?;
                let endpoint = SharedEndpoint {
                    me,
                    assignment,
                    hub: hub.clone(),
                    arrivals: Arrivals::default(),
                    epoll_fd,
                };
                shared.push(Box::new(endpoint) as _);
            }
        }
        Ok(shared)
    }
}

/// One PE's share of an endpoint.
struct SharedEndpoint {
    me: PeId,
    assignment: Assignment,
    hub: Arc<Mutex<Hub>>,
    /// What this PE's polls have taken from the hub.
    arrivals: Arrivals,
    epoll_fd: OwnedFd,
}

impl Endpoint for SharedEndpoint {
    fn poll(&mut self, caller: Activity) -> Result<Activity> {
        self.hub.lock().poll(self.me, caller, &mut self.arrivals)
    }

    fn arm(&mut self) -> Result<Option<BorrowedFd<'_>>> {
        self.arrivals.trim();
        Ok(self.hub.lock().arm(self.me, &self.epoll_fd)?.then(|| self.epoll_fd.as_fd()))
    }

    fn route(&mut self, to: PeId) -> Result<String> {
        self.hub.lock().endpoint.route(self.assignment.endpoint_of(to))
    }

    fn drain(&mut self) -> Result<bool> {
        self.hub.lock().endpoint.drain()
    }

    fn disconnect(&mut self) -> Result<bool> {
        self.hub.lock().endpoint.disconnect()
    }
}

/// The tables of [`Sharing`].
struct SharedTables;

impl Messages for SharedTables {
    fn send(&self, at: &mut dyn Endpoint, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        let SharedEndpoint { me, assignment, hub, .. } = at.state();
        head.reserve(tail.len() + size_of::<[PeId; 2]>());
        head.extend_from_slice(tail);
        head.extend_from_slice(bytemuck::bytes_of(&[*me, to]));
        let hub = &mut *hub.lock();
        hub.tables.messages.send(&mut *hub.endpoint, assignment.endpoint_of(to), head, &[])
    }

    fn receive(&self, at: &mut dyn Endpoint, frame: &mut Frame) -> bool {
        at.state::<SharedEndpoint>().arrivals.frames.pop_front().map(|next| *frame = next).is_some()
    }
}

impl Transfers for SharedTables {
    fn longest_inline(&self) -> usize {
        crate::fast_device::longest_inline()
    }

    fn offer(
        &self,
        at: &mut dyn Endpoint,
        to: PeId,
        serial: u64,
        source: SendBuffer<u8>,
    ) -> Result<()> {
        let SharedEndpoint { me, assignment, hub, .. } = at.state();
        let (hub, serial) =
            (&mut *hub.lock(), assignment.offer(OfferId { from: *me, serial }).serial);
        hub.offerers.push_back(*me);
        hub.tables.transfers.offer(&mut *hub.endpoint, assignment.endpoint_of(to), serial, source)
    }

    fn fetch(&self, at: &mut dyn Endpoint, offer: OfferId, sink: Buffer<u8>) -> Result<()> {
        let SharedEndpoint { me, assignment, hub, .. } = at.state();
        let (hub, inner) = (&mut *hub.lock(), assignment.offer(offer));
        hub.fetches.insert(inner, (*me, offer));
        hub.tables.transfers.fetch(&mut *hub.endpoint, inner, sink)
    }

    fn fetched(&self, at: &mut dyn Endpoint) -> Option<(OfferId, Buffer<u8>)> {
        at.state::<SharedEndpoint>().arrivals.fetched.pop_front()
    }

    fn taken(&self, at: &mut dyn Endpoint) -> u64 {
        at.state::<SharedEndpoint>().arrivals.taken
    }
}

impl Diagnostics for SharedTables {
    /// The provider counts them only for all who share the endpoint.
    fn awaited_offers(&self, _: &mut dyn Endpoint) -> usize {
        0
    }

    fn is_moving_data(&self, at: &mut dyn Endpoint) -> bool {
        let hub = at.state::<SharedEndpoint>().hub.lock();
        !hub.fetches.is_empty() || !hub.offerers.is_empty()
    }
}

impl Registrations for SharedTables {
    fn registrar(&self, at: &mut dyn Endpoint) -> Box<dyn Registrar> {
        let hub = &mut *at.state::<SharedEndpoint>().hub.lock();
        hub.tables
            .registrations
            .expect("it is listed only if the provider has it")
            .registrar(&mut *hub.endpoint)
    }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;
    use crate::providers::Providers;

    /// Of the suite's three PEs, the first two share an endpoint.
    #[test]
    fn shared_endpoints_conform() {
        let providers = Providers::built_in();
        let checks = ["shm", "ucx", "ofi"].map(|name| {
            let provider = providers.get(name).unwrap();
            let tables = NetworkTables::of(provider, &providers).unwrap();
            crate::conformance::check(&Sharing { provider, tables, endpoints: 2 }).unwrap().len()
        });
        assert_eq!(checks, [8, 9, 9]);
    }
}
