//! The trait [`Provider`], and opening and closing its endpoints.

use std::fmt;

use charmeuse_memory::FastAny;

use crate::endpoint::{CloseStep, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::opening::{OpenRequest, Opening, SharedMemoryUse};
use crate::table::{Flags, Interface, Table};
use crate::topology::PeId;

/// A way to carry messages. `Job::provider` runs a job on one that has
/// [`Messages`](crate::Messages) and [`Transfers`](crate::Transfers), and `conformance::check` tests one.
pub trait Provider: Sync + FastAny {
    /// The provider's name, as `+provider` takes it.
    fn name(&self) -> &'static str;

    /// Checks that it can work here, and names what it stands on, such as `UCX 1.13.1`, for `+info`.
    ///
    /// # Errors
    ///
    /// If it cannot work on this host. The text says how to mend that.
    fn probe(&self) -> Result<String>;

    /// The provider's tables, each at the newest version that it has.
    fn tables(&self) -> Vec<Table>;

    /// An endpoint for each of [`Opening::pes`], in order. Every process of the job is in this
    /// call at once.
    ///
    /// # Errors
    ///
    /// If the network cannot be used, or an [exchange](Opening::exchange) fails.
    fn open(&self, opening: &mut Opening<'_>) -> Result<Vec<Box<dyn Endpoint>>>;
}

impl fmt::Debug for dyn Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Finds a provider's table for `I` that keeps the promises in `flags` and makes the fewest others.
pub(crate) fn find_table<I: Interface + ?Sized>(
    provider: &dyn Provider,
    flags: Flags,
) -> Option<&'static I> {
    let mut tables = provider.tables();
    tables.retain(|table| table.flags().contains(flags));
    tables.sort_by_key(|table| table.flags().0.count_ones());
    tables.iter().find_map(Table::get)
}

impl OpenRequest<'_> {
    /// Has `provider` open an endpoint for each PE of this process.
    pub fn open(self, provider: &dyn Provider) -> Result<Vec<Box<dyn Endpoint>>> {
        let pes = self.pes.len();
        let endpoints = provider.open(&mut Opening(self))?;
        if endpoints.len() != pes {
            let (provider, endpoints) = (provider.name(), endpoints.len());
            return Err(ProtocolError::EndpointCount { provider, endpoints, pes }.into());
        }
        Ok(endpoints)
    }
}

/// Opens endpoints for PEs 0 to `count - 1`, all in this process and outside any job.
///
/// # Errors
///
/// As [`Provider::open`].
pub fn open_here(provider: &dyn Provider, count: usize) -> Result<Vec<Box<dyn Endpoint>>> {
    let count = count.try_into().map_err(|_| Error::new(format!("{count} PEs are too many")))?;
    let opening = OpenRequest {
        pes: 0..count,
        pe_count: count,
        on_this_host: (0..count).map(PeId).collect(),
        loopback_suffices: true,
        shared_memory: SharedMemoryUse::Suffices,
        exchange: &mut Ok,
    };
    opening.open(provider)
}

/// Closes all the endpoints that [`open_here`] gave.
///
/// # Errors
///
/// If the network fails.
pub fn close_here(mut endpoints: Vec<Box<dyn Endpoint>>) -> Result<()> {
    for step in CloseStep::ALL {
        while !step.progress(&mut endpoints)? {
            std::thread::yield_now();
        }
    }
    Ok(())
}
