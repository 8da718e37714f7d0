//! An endpoint together with the tables that a job uses on it.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::table::find;
use super::ucx::{Station, Ucx};
use super::{
    Activity, Endpoint, Flags, Frame, Messages, PeId, Provider, Providers, Registrar,
    Registrations, Result, Segments, Tagged, Transfers, sim,
};
use charmeuse_memory::device::Backend;
use charmeuse_memory::{PeerHeap, SharedHeap, downcast_ref};

/// What a job asks of its network's provider, once.
#[derive(Clone, Copy)]
pub struct TransportTables {
    messages: &'static dyn Messages,
    pub transfers: &'static dyn Transfers,
    /// Without these two, channels and one-sided access go by messages.
    pub tagged: Option<&'static dyn Tagged>,
    pub segments: Option<&'static dyn Segments>,
    registrations: Option<&'static dyn Registrations>,
    /// They are those of `ucx` itself, and not passed on by another provider.
    are_ucx: bool,
}

impl TransportTables {
    /// The tables of `provider`. If it lacks one that a job needs, the error names the `others` that
    /// have it.
    pub fn of(provider: &dyn Provider, others: &Providers) -> Result<Self> {
        Ok(Self {
            // Entries' messages have no promised order.
            messages: others.table_of(provider, Flags::NONE)?,
            transfers: others.table_of(provider, Flags::NONE)?,
            tagged: find(provider, Flags::NONE),
            segments: find(provider, Flags::NONE),
            registrations: find(provider, Flags::NONE),
            are_ucx: Self::is_built_in_ucx(provider),
        })
    }

    /// Whether `provider` is this crate's `ucx`. Its type decides, as any provider can take the name.
    pub fn is_built_in_ucx(provider: &dyn Provider) -> bool {
        downcast_ref::<Ucx>(provider).is_some()
    }
}

/// An endpoint, which it derefs to.
pub enum AnyEndpoint {
    /// Called without its tables where that is faster. Only this one is given a device's memory or
    /// another process's, which another provider must not see.
    Ucx(Box<Station>),
    Other(Box<dyn Endpoint>),
}

impl Deref for AnyEndpoint {
    type Target = dyn Endpoint;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Ucx(station) => &**station,
            Self::Other(endpoint) => &**endpoint,
        }
    }
}

impl DerefMut for AnyEndpoint {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Ucx(station) => &mut **station,
            Self::Other(endpoint) => &mut **endpoint,
        }
    }
}

/// One PE's connection to the PEs of other processes.
pub struct Transport {
    pub endpoint: AnyEndpoint,
    pub tables: TransportTables,
}

impl Transport {
    pub fn new(endpoint: Box<dyn Endpoint>, mut tables: TransportTables) -> Self {
        // UCX trusts that a segment outlives its users, and only messages see to that. A provider that
        // passes on its endpoints and that table could change those with no `unsafe` of its own.
        if !tables.are_ucx && downcast_ref::<Station>(&*endpoint).is_some() {
            tables.segments = None;
        }
        let endpoint = match tables.are_ucx {
            true => {
                let station: Box<Station> =
                    Box::<dyn Any>::downcast(endpoint).expect("it is UCX's");
                station.close_in_turn();
                AnyEndpoint::Ucx(station)
            }
            false => AnyEndpoint::Other(endpoint),
        };
        Self { endpoint, tables }
    }

    pub fn into_endpoint(self) -> Box<dyn Endpoint> {
        match self.endpoint {
            AnyEndpoint::Ucx(station) => station,
            AnyEndpoint::Other(endpoint) => endpoint,
        }
    }

    #[inline(always)]
    fn station(&mut self) -> Option<&mut Station> {
        if let AnyEndpoint::Ucx(station) = &mut self.endpoint { Some(station) } else { None }
    }

    /// As [`Messages::send`].
    pub fn send(&mut self, to: PeId, head: &mut Vec<u8>, tail: &[u8]) -> Result<()> {
        match &mut self.endpoint {
            AnyEndpoint::Ucx(station) => station.send(to, head, tail),
            AnyEndpoint::Other(other) => self.tables.messages.send(&mut **other, to, head, tail),
        }
    }

    /// As [`Messages::receive`].
    #[inline(always)]
    pub fn receive(&mut self, frame: &mut Frame) -> bool {
        match &mut self.endpoint {
            AnyEndpoint::Ucx(station) => station.receive(frame),
            AnyEndpoint::Other(other) => self.tables.messages.receive(&mut **other, frame),
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, caller: Activity) -> Result<Activity> {
        match &mut self.endpoint {
            AnyEndpoint::Ucx(station) => station.poll(caller),
            AnyEndpoint::Other(other) => other.poll(caller),
        }
    }

    /// Whether the network moves the memory of this back end's devices itself.
    pub fn moves_memory_of(&mut self, backend: Backend) -> bool {
        self.station().is_some_and(|station| station.reaches(backend))
    }

    /// Equal for PEs between which frames and loans are faster than the tables.
    pub fn shared_memory_host(&mut self) -> Option<PeId> {
        self.station()?.shared_memory_host()
    }

    /// How many fetches wait for an offer that has not arrived, as far as the endpoint can tell.
    pub fn awaited_offers(&self) -> usize {
        let of_ucx = downcast_ref(&*self.endpoint).map(Station::awaited_offers);
        of_ucx.or_else(|| sim::awaited_offers(&*self.endpoint)).unwrap_or(0)
    }

    pub fn own_heap(&mut self) -> Option<Arc<SharedHeap>> {
        self.station()?.own_heap()
    }

    #[inline]
    pub fn heap_is_read_by(&mut self, pe: PeId) -> bool {
        self.station().is_some_and(|station| station.heap_is_read_by(pe))
    }

    pub fn heap_of(&mut self, pe: PeId) -> Option<Arc<PeerHeap>> {
        self.station()?.heap_of(pe)
    }

    pub fn registrar(&mut self) -> Option<Box<dyn Registrar>> {
        Some(self.tables.registrations?.registrar(&mut *self.endpoint))
    }
}

/// The steps of an orderly close. All processes finish one before any starts the next.
#[derive(Clone, Copy, PartialEq)]
pub enum CloseStep {
    Drain,
    Disconnect,
}

impl CloseStep {
    pub const ALL: [Self; 2] = [Self::Drain, Self::Disconnect];

    /// Whether all of `endpoints` have done their part.
    pub fn progress(self, endpoints: &mut [Box<dyn Endpoint>]) -> Result<bool> {
        endpoints.iter_mut().try_fold(true, |others_done, endpoint| {
            let done = match self {
                Self::Drain => endpoint.drain()?,
                Self::Disconnect => endpoint.disconnect()?,
            };
            Ok(done && others_done)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Opening, Table, close_here, open_here};

    /// All of another provider, under a name of its own.
    struct Relay(&'static str);

    impl Relay {
        fn inner(&self) -> &'static dyn Provider {
            Providers::built_in().get(self.0).unwrap()
        }
    }

    impl Provider for Relay {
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
            let link = Transport::new(open_here(provider, 1).unwrap().remove(0), tables.unwrap());
            let has_segments = link.tables.segments.is_some();
            close_here(vec![link.into_endpoint()]).unwrap();
            has_segments
        };
        assert!(has_segments(&Ucx) && has_segments(&Relay("sim")));
        assert!(!has_segments(&Relay("ucx")));
    }
}
