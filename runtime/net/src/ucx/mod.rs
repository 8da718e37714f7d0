//! The `ucx` provider: one UCP worker per PE, driven by that PE. There is no communication thread, and
//! connections open on first use.
//!
//! - A frame is an active message, unless it needs no order and a ring in shared memory (`shm`) has
//!   room.
//! - An offer is an active message sent by rendezvous. The receiver keeps its descriptor until a fetch
//!   names the memory, and then calls `ucp_am_recv_data_nbx`.
//! - On a host with several processes, pool buffers are in a `SharedHeap`, which peers with a ring map
//!   and borrow from. UCX is never given another process's memory, but a copy.
//! - UCX's callbacks only queue events. The worker owns each operation's memory until UCX is done with
//!   it, and leaks that memory if the job is abandoned.
//! - Closing takes two steps: decline all offers and flush, and then close the connections.

mod context;
mod endpoint;
mod host;
mod library;
mod memory;
mod operation;
mod segments;
mod settings;
mod shm;
mod tables;
mod tags;
mod worker;

use std::sync::Arc;

use crate::endpoint::Endpoint;
use crate::error::{ProtocolError, Result};
use crate::opening::{Opening, Topic};
use crate::provider::Provider;
use crate::table::Table;

use context::UcpContext;
use endpoint::PeAddress;
use host::HostState;
use library::{Library, dotted};

pub(crate) use endpoint::UcxEndpoint;

/// The provider `ucx`.
pub(crate) struct Ucx;

impl Provider for Ucx {
    fn name(&self) -> &'static str {
        "ucx"
    }

    fn probe(&self) -> Result<String> {
        Ok(format!("UCX {}", dotted(Library::load()?.version)))
    }

    fn tables(&self) -> Vec<Table> {
        tables::all()
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let library = Library::load()?;
        let settings = settings::choose(library.version, opening)?;
        let context = UcpContext::new(library, &settings)?;
        let host = HostState::new(opening);
        let endpoints = opening.pes().map(|pe| UcxEndpoint::new(&context, pe, &host));
        let (endpoints, mine): (Vec<_>, Vec<_>) = endpoints.collect::<Result<_>>()?;

        let mine = mine.iter().map(|it| postcard::to_stdvec(it).expect("an address serialises"));
        let all = opening.exchange_on(Topic::UcxAddresses, mine.collect())?;
        let all = all.iter().map(|bytes| postcard::from_bytes(bytes).ok());
        let all: Arc<[PeAddress]> =
            all.collect::<Option<_>>().ok_or(ProtocolError::ForeignAddress)?;
        Ok(endpoints.into_iter().map(|it| Box::new(it.with_addresses(all.clone())) as _).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::endpoint::EndpointId;
    use super::*;
    use crate::opening::{Exchange, OpenRequest, SharedMemoryUse};
    use crate::provider::close_here;
    use crate::topology::PeId;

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

    /// If it closed its descriptors, its address would lead to whatever files it opens next.
    #[test]
    fn a_process_that_closes_early_keeps_what_its_address_names() {
        let mut theirs = Vec::new();
        let mut keep = |mine: Vec<_>| {
            theirs.clone_from(&mine);
            Ok([mine.clone(), mine].concat())
        };
        let early = one_of_two(1, &mut keep).open(&Ucx).unwrap();
        let late = one_of_two(0, &mut |mine| Ok([mine, theirs.clone()].concat())).open(&Ucx);
        close_here(early).unwrap();
        assert!(late.unwrap()[0].route(PeId(1)).unwrap().starts_with("a shared-memory ring"));
    }

    /// This happens when a wrapping provider has its own exchange in another order in one process.
    #[test]
    fn only_ucx_gives_ucx_an_address() {
        let (empty, mut theirs) = (
            PeAddress { endpoint: EndpointId(0), worker: Vec::new(), segment: None, heap: None },
            Vec::new(),
        );
        _ = Opening(one_of_two(1, &mut |given| Ok(std::mem::replace(&mut theirs, given))))
            .exchange(vec![postcard::to_stdvec(&empty).unwrap()]);

        let opened = one_of_two(0, &mut |mine| Ok([mine, theirs.clone()].concat())).open(&Ucx);
        let error = opened.and_then(|mut endpoints| endpoints[0].route(PeId(1))).unwrap_err();
        assert_eq!(error.to_string(), "the processes are in different exchanges of addresses");
    }
}
