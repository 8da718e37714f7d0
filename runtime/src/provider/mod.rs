//! What carries messages and data between PEs, behind tables of operations.
//!
//! A program needs this module only to plug in a network of its own, or to use one without a job.
//!
//! A [`Provider`] opens an [`Endpoint`] for each PE, and offers [`Table`]s of operations on them.
//!
//! - A table implements an [`Interface`], a trait without default methods. So a provider has all of
//!   it or none.
//! - It is one `static`. Each operation is given the endpoint, which holds no table.
//! - A caller [asks](Providers::table) for it once, by version and [`Flags`]. Other flags may give
//!   another table for the same endpoints.
//! - A later version of an interface is a subtrait, and its table serves the older callers too.
//!
//! | interface | `threads`, in this process | `ucx`, to other processes and hosts | `sim` |
//! |---|---|---|---|
//! | [`Tasks`] | yes | | |
//! | [`Messages`] | | ordered or not | ordered or not |
//! | [`Transfers`], [`Tagged`], [`Segments`] | | yes | yes |
//! | [`Registrations`] | | yes | |
//!
//! ```
//! use charmeuse::provider::{self, Activity, Flags, Frame, Messages, PeId, Providers};
//!
//! let providers = Providers::built_in();
//! let messages = providers.table::<dyn Messages>("sim", Flags::ORDERED)?;
//! let mut endpoints = provider::open_here(providers.get("sim")?, 2)?;
//!
//! messages.send(&mut *endpoints[0], PeId(1), &mut b"hello".to_vec(), &[])?;
//! let mut frame = Frame::default();
//! while !messages.receive(&mut *endpoints[1], &mut frame) {
//!     for endpoint in &mut endpoints {
//!         endpoint.poll(Activity::Idle)?;
//!     }
//! }
//! assert_eq!((frame.from, &frame.head[..]), (PeId(0), &b"hello"[..]));
//! provider::close_here(endpoints)?;
//! # Ok::<(), provider::Error>(())
//! ```

#![allow(unsafe_code)]

pub mod conformance;
mod deed;
mod endpoint;
mod interfaces;
pub(crate) mod launch;
mod link;
#[cfg(test)]
mod loom_tests;
mod opening;
mod peers;
mod random;
mod sequence;
pub(crate) mod sim;
mod sleep;
mod sync;
mod table;
pub(crate) mod threads;
mod topology;
mod ucx;
mod wait;

use std::fmt::{self, Display};

pub(crate) use deed::{Deed, Notary, Sealed};
pub use endpoint::{Activity, Endpoint};
pub use interfaces::{
    Frame, Messages, OfferId, OperationId, Reception, Registrations, SegmentId, Segments, Tagged,
    Tasks, Transfers,
};
pub(crate) use link::{Closing, Link, Tables};
pub(crate) use opening::SharedMemoryUse;
pub use opening::{Opening, close_here, open_here};
pub(crate) use peers::Peers;
pub(crate) use random::random;
pub use table::{Flags, Interface, Providers, Table};
pub use topology::PeId;
pub(crate) use topology::{ProcessId, Topology};
pub(crate) use wait::wait_for;

use crate::buffer::Typed;
pub use crate::buffer::{Registrar, SharedMemory, Task};

/// A way to carry messages. [`Job::provider`](crate::Job::provider) runs a job on one that has
/// [`Messages`] and [`Transfers`], and [`conformance::check`] tests one.
pub trait Provider: Sync + Typed {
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

/// A failure of a provider or of the launch. The job cannot go on after one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// An error that shows as `cause`.
    pub fn new(cause: impl Display) -> Self {
        Self(cause.to_string())
    }

    pub(crate) fn system(doing: &str, cause: impl Into<std::io::Error>) -> Self {
        Self(format!("cannot {doing}: {}", cause.into()))
    }
}

/// The outcome of a provider's operation.
pub type Result<T> = std::result::Result<T, Error>;
