//! The providers and launchers of [Charmeuse](https://docs.rs/charmeuse). Programs depend on `charmeuse`,
//! whose module `provider` is the stable part of this crate.

#![allow(unsafe_code, missing_docs)]

#[cfg(feature = "conformance")]
pub mod conformance;
mod deed;
mod endpoint;
mod error;
mod interfaces;
pub mod launch;
mod link;
#[cfg(test)]
mod loom_tests;
mod opening;
mod peers;
mod random;
mod sequence;
pub mod sim;
mod sleep;
mod sync;
mod table;
pub mod threads;
mod topology;
mod ucx;
mod wait;

use std::fmt;

pub use deed::{KeySigner, RemoteKey, SignedKey};
pub use endpoint::{Activity, Endpoint};
pub use error::{Error, Result};
pub use interfaces::{
    Frame, Messages, OfferId, OperationId, Reception, Registrations, SegmentId, Segments, Tagged,
    Tasks, Transfers,
};
pub use link::{CloseStep, Transport, TransportTables};
pub use opening::{OpenRequest, SharedMemoryUse};
pub use opening::{Opening, close_here, open_here};
pub use peers::PeerMap;
pub use random::random;
pub use table::{Flags, Interface, Providers, Table};
pub use topology::PeId;
pub use topology::{ProcessId, Topology};
pub use wait::wait_for;

use charmeuse_memory::FastAny;
pub use charmeuse_memory::{Registrar, SharedMemory, Task};

/// A way to carry messages. `Job::provider` runs a job on one that has
/// [`Messages`] and [`Transfers`], and `conformance::check` tests one.
pub trait Provider: Sync + FastAny {
    /// As `+provider` takes it.
    fn name(&self) -> &'static str;

    /// What it stands on, such as `UCX 1.13.1`, for `+info` and reports.
    ///
    /// # Errors
    ///
    /// If it cannot work on this host. The text says how to mend that.
    fn probe(&self) -> Result<String>;

    /// Its tables, each at the newest version that it has.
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
