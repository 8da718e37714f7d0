//! The `ucx` provider: one UCP worker per PE, driven by that PE.
//!
//! A frame is an active message, unless it needs no order and one of the [`lanes`] in shared memory
//! has room for it. An offer is an active message sent by rendezvous: the receiver keeps its
//! descriptor, and a fetch hands UCX that descriptor and the posted memory.

mod context;
mod host;
mod lane;
mod lanes;
mod library;
mod operation;
mod retired;
mod segments;
mod settings;
mod station;
mod tables;
mod tags;
mod worker;

use std::sync::Arc;

use context::Context;
use host::Host;
use library::Library;
use serde::{Deserialize, Serialize};
pub(super) use station::Station;

use super::opening::Topic;
use super::{Endpoint, Error, Opening, Provider, Result, Table, sync};
use charmeuse_memory::HeapKey;

/// A random number that tells an endpoint from all others, in any opening and any process.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct EndpointId(u128);

/// How to reach a PE.
#[derive(Serialize, Deserialize)]
struct Address {
    endpoint: EndpointId,
    worker: Vec<u8>,
    segment: Option<lanes::SegmentKey>,
    heap: Option<HeapKey>,
}

pub(super) struct Ucx;

impl Provider for Ucx {
    fn name(&self) -> &'static str {
        "ucx"
    }

    fn probe(&self) -> Result<String> {
        Ok(format!("UCX {}", Library::load()?.version))
    }

    fn tables(&self) -> Vec<Table> {
        tables::all()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let library = Library::load()?;
        let settings = settings::choose(library.version, opening)?;
        let context = Context::new(library, &settings)?;
        let host = Host::new(opening);
        let stations = opening.pes().map(|pe| Station::new(&context, pe, &host));
        let (stations, mine): (Vec<_>, Vec<_>) = stations.collect::<Result<_>>()?;

        let unreadable = |_| Error::new("a process sent an address that is not UCX's");
        let mine = mine.iter().map(postcard::to_stdvec).collect::<postcard::Result<_>>();
        let all = opening.exchange_on(Topic::UcxAddresses, mine.map_err(unreadable)?)?;
        let all = all.iter().map(|bytes| postcard::from_bytes(bytes).map_err(unreadable));
        let all: Arc<[Address]> = all.collect::<Result<_>>()?;
        Ok(stations.into_iter().map(|it| Box::new(it.knowing(all.clone())) as _).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opening::Exchange;
    use crate::{OpenRequest, PeId, SharedMemoryUse, close_here};

    fn one_of_two(pe: u32, exchange: Exchange<'_>) -> OpenRequest<'_> {
        let on_this_host = vec![PeId(0), PeId(1)];
        OpenRequest {
            pes: pe..pe + 1,
            pe_count: 2,
            on_this_host,
            loopback_suffices: true,
            shared_memory: SharedMemoryUse::Suffices,
            exchange,
        }
    }

    /// Otherwise its address would lead to whatever files it opens next.
    #[test]
    fn a_process_that_closes_out_of_turn_keeps_what_its_address_names() {
        let mut theirs = Vec::new();
        let mut keep = |mine: Vec<_>| {
            theirs.clone_from(&mine);
            Ok([mine.clone(), mine].concat())
        };
        let early = one_of_two(1, &mut keep).open(&Ucx).unwrap();
        let late = one_of_two(0, &mut |mine| Ok([mine, theirs.clone()].concat())).open(&Ucx);
        close_here(early).unwrap();
        assert!(late.unwrap()[0].route(PeId(1)).unwrap().starts_with("a shared-memory lane"));
    }

    /// As when a provider that wraps this one has its own exchange in another order in one process.
    #[test]
    fn only_ucx_gives_ucx_an_address() {
        let (empty, mut theirs) = (
            Address { endpoint: EndpointId(0), worker: Vec::new(), segment: None, heap: None },
            Vec::new(),
        );
        _ = Opening(one_of_two(1, &mut |given| Ok(std::mem::replace(&mut theirs, given))))
            .exchange(vec![postcard::to_stdvec(&empty).unwrap()]);

        let opened = one_of_two(0, &mut |mine| Ok([mine, theirs.clone()].concat())).open(&Ucx);
        let error = opened.and_then(|mut endpoints| endpoints[0].route(PeId(1))).unwrap_err();
        assert_eq!(error.to_string(), "the processes are in different exchanges of addresses");
    }
}
