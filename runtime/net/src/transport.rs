//! An endpoint together with the tables that a job uses on it.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use charmeuse_memory::device::Backend;
use charmeuse_memory::{PeerHeap, Registrar, SharedHeap, downcast_ref};

use crate::endpoint::{Activity, Endpoint};
use crate::error::Result;
use crate::interfaces::{Frame, Messages, Registrations, Segments, Tagged, Transfers};
use crate::provider::{Provider, find_table};
use crate::providers::Providers;
use crate::sim::SimEndpoint;
use crate::table::Flags;
use crate::topology::PeId;
use crate::ucx::{Ucx, UcxEndpoint};

/// The tables that a job uses, which it asks its provider for once.
#[derive(Clone, Copy)]
pub struct TransportTables {
    messages: &'static dyn Messages,
    /// The table for bulk data.
    pub transfers: &'static dyn Transfers,
    /// The table for channels. Without it, they go by messages.
    pub tagged: Option<&'static dyn Tagged>,
    /// The table for one-sided access. Without it, that goes by messages.
    pub segments: Option<&'static dyn Segments>,
    registrations: Option<&'static dyn Registrations>,
    /// Whether the tables come from the built-in `ucx` itself, and are not passed on by another provider.
    are_ucx: bool,
}

impl TransportTables {
    /// The tables of `provider`. If it lacks one that a job needs, the error names the `others` that have it.
    pub fn of(provider: &dyn Provider, others: &Providers) -> Result<Self> {
        Ok(Self {
            // Entries' messages have no promised order.
            messages: others.table_of(provider, Flags::NONE)?,
            transfers: others.table_of(provider, Flags::NONE)?,
            tagged: find_table(provider, Flags::NONE),
            segments: find_table(provider, Flags::NONE),
            registrations: find_table(provider, Flags::NONE),
            are_ucx: Self::is_built_in_ucx(provider),
        })
    }

    /// Whether `provider` is this crate's `ucx`. Its type decides, as any provider can take the name.
    pub fn is_built_in_ucx(provider: &dyn Provider) -> bool {
        downcast_ref::<Ucx>(provider).is_some()
    }
}

/// An endpoint that may be known to be UCX's. It derefs to `dyn Endpoint`.
#[expect(private_interfaces, reason = "other crates only deref it")]
pub enum AnyEndpoint {
    /// The built-in `ucx`, which is called without its tables where that is faster. Only this one is
    /// given a device's memory or another process's, which another provider must not see.
    Ucx(Box<UcxEndpoint>),
    /// Any other provider's.
    Other(Box<dyn Endpoint>),
}

impl Deref for AnyEndpoint {
    type Target = dyn Endpoint;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Ucx(ucx) => &**ucx,
            Self::Other(endpoint) => &**endpoint,
        }
    }
}

impl DerefMut for AnyEndpoint {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Ucx(ucx) => &mut **ucx,
            Self::Other(endpoint) => &mut **endpoint,
        }
    }
}

/// One PE's connection to the PEs of other processes.
pub struct Transport {
    /// What the tables' operations are given.
    pub endpoint: AnyEndpoint,
    /// The provider's tables.
    pub tables: TransportTables,
}

impl Transport {
    /// Pairs an endpoint with its provider's tables. The caller must close it in the steps of `CloseStep`.
    pub fn new(endpoint: Box<dyn Endpoint>, mut tables: TransportTables) -> Self {
        // UCX trusts that a segment outlives its users, and only messages see to that. A provider that
        // passes on its endpoints and that table could change those with no `unsafe` of its own.
        if !tables.are_ucx && downcast_ref::<UcxEndpoint>(&*endpoint).is_some() {
            tables.segments = None;
        }
        let endpoint = match tables.are_ucx {
            true => {
                let ucx: Box<UcxEndpoint> =
                    Box::<dyn Any>::downcast(endpoint).expect("it is UCX's");
                ucx.promise_orderly_close();
                AnyEndpoint::Ucx(ucx)
            }
            false => AnyEndpoint::Other(endpoint),
        };
        Self { endpoint, tables }
    }

    /// The endpoint, for closing.
    pub fn into_endpoint(self) -> Box<dyn Endpoint> {
        match self.endpoint {
            AnyEndpoint::Ucx(ucx) => ucx,
            AnyEndpoint::Other(endpoint) => endpoint,
        }
    }

    #[inline(always)]
    fn ucx(&mut self) -> Option<&mut UcxEndpoint> {
        if let AnyEndpoint::Ucx(ucx) = &mut self.endpoint { Some(ucx) } else { None }
    }

    /// As [`Messages::send`].
    pub fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        match &mut self.endpoint {
            AnyEndpoint::Ucx(ucx) => ucx.send(to, head, tail),
            AnyEndpoint::Other(other) => self.tables.messages.send(&mut **other, to, head, tail),
        }
    }

    /// As [`Messages::receive`].
    #[inline(always)]
    pub fn receive(&mut self, frame: &mut Frame) -> bool {
        match &mut self.endpoint {
            AnyEndpoint::Ucx(ucx) => ucx.receive(frame),
            AnyEndpoint::Other(other) => self.tables.messages.receive(&mut **other, frame),
        }
    }

    /// As [`Endpoint::poll`].
    #[inline(always)]
    pub fn poll(&mut self, caller: Activity) -> Result<Activity> {
        match &mut self.endpoint {
            AnyEndpoint::Ucx(ucx) => ucx.poll(caller),
            AnyEndpoint::Other(other) => other.poll(caller),
        }
    }

    /// Whether the network moves the memory of this back end's devices itself.
    pub fn moves_memory_of(&mut self, backend: Backend) -> bool {
        self.ucx().is_some_and(|ucx| ucx.moves_memory_of(backend))
    }

    /// An id of this PE's host, if its PEs share rings and heaps, which are faster than the tables.
    pub fn shared_memory_host(&mut self) -> Option<PeId> {
        self.ucx()?.shared_memory_host()
    }

    /// How many fetches wait for an offer that has not arrived, as far as the endpoint can tell.
    pub fn awaited_offers(&self) -> usize {
        let of_ucx = downcast_ref(&*self.endpoint).map(UcxEndpoint::awaited_offers);
        let of_sim = || downcast_ref(&*self.endpoint).map(SimEndpoint::awaited_offers);
        of_ucx.or_else(of_sim).unwrap_or(0)
    }

    /// This process's shared heap, if another process can read it.
    pub fn own_heap(&mut self) -> Option<Arc<SharedHeap>> {
        self.ucx()?.own_heap()
    }

    /// Whether `pe` has mapped this process's heap, so that bytes of that can be lent to it.
    #[inline]
    pub fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        self.ucx().is_some_and(|ucx| ucx.heap_is_read_by(pe))
    }

    /// The heap of `pe`'s process, if this one can map it.
    pub fn heap_of(&mut self, pe: PeId) -> Option<Arc<PeerHeap>> {
        self.ucx()?.heap_of(pe)
    }

    /// What registers a pool's memory with the network, if the provider has such a table.
    pub fn registrar(&mut self) -> Option<Box<dyn Registrar>> {
        Some(self.tables.registrations?.registrar(&mut *self.endpoint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opening::Opening;
    use crate::provider::{close_here, open_here};
    use crate::table::Table;

    /// A provider that passes on all of another, under a name of its own.
    struct Wrapper(&'static str);

    impl Wrapper {
        fn inner(&self) -> &'static dyn Provider {
            Providers::built_in().get(self.0).unwrap()
        }
    }

    impl Provider for Wrapper {
        fn name(&self) -> &'static str {
            "relay"
        }

        fn probe(&self) -> Result<String> {
            self.inner().probe()
        }

        fn tables(&self) -> Vec<Table> {
            self.inner().tables()
        }

        fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
            self.inner().open(opening)
        }
    }

    #[test]
    fn a_job_uses_the_segments_of_ucx_only_with_its_own_messages() {
        let has_segments = |provider: &'static dyn Provider| {
            let tables = TransportTables::of(provider, &Providers::built_in());
            let transport =
                Transport::new(open_here(provider, 1).unwrap().remove(0), tables.unwrap());
            let has_segments = transport.tables.segments.is_some();
            close_here(vec![transport.into_endpoint()]).unwrap();
            has_segments
        };
        assert!(has_segments(&Ucx) && has_segments(&Wrapper("sim")));
        assert!(!has_segments(&Wrapper("ucx")));
    }
}
