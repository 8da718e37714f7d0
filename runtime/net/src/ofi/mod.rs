//! The `ofi` provider: libfabric, for Slingshot, EFA, Omni-Path and whatever else that drives.
//!
//! Each PE has a domain and a reliable datagram endpoint (`FI_EP_RDM`) of its own, which it drives itself. Only what
//! every fabric does well is asked of that:
//!
//! | what | libfabric's call |
//! |---|---|
//! | a packet | `fi_inject` or `fi_send`, into one of the buffers that the receiver keeps posted |
//! | a rendezvous | `fi_tsend`, which the receiver asks for once it has posted the target, so none is unexpected |
//! | a put, a get | `fi_writemsg` with `FI_DELIVERY_COMPLETE`, `fi_readmsg` |
//!
//! - Every operation has a context and vectors that live until it completes, which satisfies `FI_CONTEXT`,
//!   `FI_CONTEXT2` and `FI_ASYNC_IOV`. `memory` follows the provider's MR modes.
//! - An operation that gets `-FI_EAGAIN` waits in a queue of its peer's, so it delays no other peer.
//! - Closing takes two steps: finish all that was sent, and then close the endpoint.

mod adapter;
mod attachments;
mod domain;
mod library;
mod link;
mod memory;
mod operation;
mod packet;
mod segments;
#[cfg(all(test, not(miri)))]
mod tests;
mod worker;

use crate::endpoint::Endpoint;
use crate::error::Result;
use crate::fast_device::longest_inline;
use crate::interfaces::{Registrations, Segments};
use crate::launch::{SharedMemoryUse, Topic};
use crate::opening::Opening;
use crate::packets::{PacketEndpoint, PacketTables};
use crate::private_interfaces::{BestPath, SegmentRegistrations, Survey};
use crate::provider::Provider;
use crate::table::{Flags, Table};
use adapter::{Adapter, Peers};
use library::Library;
use link::{OfiAddress, OfiLink};
use segments::OneSided;
use worker::Worker;

/// The provider's name.
pub(crate) const NAME: &str = "ofi";

static TABLES: PacketTables<OfiLink> = PacketTables::new(longest_inline);

/// The provider `ofi`.
pub(crate) struct Ofi;

impl Provider for Ofi {
    fn name(&self) -> &'static str {
        NAME
    }

    fn probe(&self) -> Result<String> {
        Ok(Library::load()?.to_string())
    }

    fn tables(&self) -> Vec<Table> {
        TABLES.list([
            Table::new::<dyn Segments>(&OneSided, Flags::NONE),
            Table::new::<dyn Registrations>(&OneSided, Flags::NONE),
            Table::new::<dyn SegmentRegistrations>(&OneSided, Flags::NONE),
            Table::new::<dyn Survey>(&Ofi, Flags::NONE),
        ])
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        let peers = match &opening.locality {
            job if job.loopback_suffices => Peers::OnThisHost,
            job if job.shared_memory == SharedMemoryUse::Unneeded => Peers::OnOtherHosts,
            _ => Peers::Anywhere,
        };
        let adapters =
            Adapter::find(Library::load()?, peers, &opening.locality.ambiguous_addresses)?;
        adapters[0].check_size(opening.pe_count())?;
        open_on(&adapters, opening)
    }
}

/// Opens each PE's endpoint on its share of the host's `adapters`.
fn open_on(adapters: &[Adapter], opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
    let open = |pe| {
        let adapter = Adapter::pick(adapters, opening.share_of(pe), opening.cpu_near(pe));
        let worker = opening.near(pe, || Worker::new(adapter))?;
        let address =
            postcard::to_stdvec(&OfiAddress::of(&worker)?).expect("an address serialises");
        Ok((worker, address))
    };
    let (workers, addresses): (Vec<_>, _) = opening.pes().map(open).collect::<Result<_>>()?;
    let (book, caller) = (opening.publish_on(Topic::Ofi, addresses)?, opening.caller);
    let finish = |(pe, worker)| {
        let link = opening.near(pe, || OfiLink::new(pe, worker, book.clone(), caller))?;
        Ok(Box::new(PacketEndpoint::new(pe, link)) as _)
    };
    opening.pes().zip(workers).map(finish).collect()
}

impl Survey for Ofi {
    fn best_path(&self) -> Result<BestPath> {
        let adapters = Adapter::find(Library::load()?, Peers::OnOtherHosts, &[])?;
        let uses_sockets = adapters[0].uses_sockets;
        let endpoints = adapters.iter().map(|it| it.most_endpoints).fold(0, usize::saturating_add);
        let endpoints = Some(endpoints).filter(|&count| count > 0 && !uses_sockets);
        Ok(BestPath {
            name: adapters[0].to_string(),
            uses_sockets,
            fabric: (!uses_sockets).then(|| adapters[0].provider.clone()),
            endpoints,
            moves_gpu_memory: false,
        })
    }
}
