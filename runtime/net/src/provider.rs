//! The trait [`Provider`], and opening and closing its endpoints.

use std::fmt;

use charmeuse_memory::FastAny;

use crate::endpoint::{CloseStep, Endpoint};
use crate::error::{Error, ProtocolError, Result};
use crate::launch::ProcessTree;
use crate::opening::{Caller, Locality, Opening};
use crate::table::{Flags, Interface, Table};
use crate::topology::Topology;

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

impl Opening<'_> {
    /// Has `provider` open an endpoint for each PE of this process.
    pub(crate) fn open(mut self, provider: &dyn Provider) -> Result<Vec<Box<dyn Endpoint>>> {
        let (pes, endpoints) = (self.pes().len(), provider.open(&mut self)?);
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
    let locality = Locality::on_one_host(Topology { processes: 1, per_process: count });
    Opening::new(locality, Caller::Program, &mut ProcessTree::default()).open(provider)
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
