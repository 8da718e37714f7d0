//! The `shm` provider: the processes of one host, through memory that they share. It needs no library.
//!
//! - Each process has one segment, with an inbox of a fixed size for each of its PEs. Another process
//!   maps that when it first talks to one of them. So memory grows with the PEs, and not with their pairs.
//! - The segments are `memfd`s, which have no name. They take no room in `/dev/shm`, and cannot be left behind.
//! - Held data is read from the sender's memory by the kernel. Where that is forbidden, the sender streams it through
//!   the receiver's inbox.
//! - Pool buffers are in a `SharedHeap`, which the runtime reads in place without asking this provider to move them.
//!
//! The scheduler calls its endpoint directly, so that a send and a poll are inlined.

mod attachments;
mod doorbell;
mod host;
mod inbox;
mod link;
mod peer;
mod rendezvous;
mod segments;
#[cfg(all(test, not(miri)))]
mod tests;

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::interfaces::Segments;
use crate::launch::HostIdentity;
use crate::opening::Opening;
use crate::packets::{PacketEndpoint, PacketTables};
use crate::provider::Provider;
use crate::table::{Flags, Table};
use host::Host;
use link::ShmLink;
pub(crate) use link::{DESCRIPTION, ShmEndpoint};
pub(crate) use segments::ShmSegments;

/// The provider's name.
pub const NAME: &str = "shm";

pub(crate) static TABLES: PacketTables<ShmLink> = PacketTables::new(|| 64 << 10);

/// The provider `shm`.
pub(crate) struct Shm;

impl Provider for Shm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn probe(&self) -> Result<String> {
        let hidden = "other processes cannot see this one in /proc, through which memory is shared";
        HostIdentity::this().memory.map(|_| DESCRIPTION.into()).ok_or_else(|| Error::new(hidden))
    }

    fn tables(&self) -> Vec<Table> {
        TABLES.list([Table::new::<dyn Segments>(&ShmSegments, Flags::NONE)])
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>> {
        Ok(open(opening)?.into_iter().map(|endpoint| Box::new(endpoint) as _).collect())
    }
}

/// An endpoint for each PE of this process, which reaches those of its neighbours. Only those must call it too.
pub(crate) fn open(opening: &mut Opening<'_>) -> Result<Vec<ShmEndpoint>> {
    let (host, doorbells) = Host::join(opening)?;
    let open = |(pe, doorbell)| PacketEndpoint::new(pe, ShmLink::new(&host, pe, doorbell));
    Ok(opening.pes().zip(doorbells).map(open).collect())
}
