//! The providers and launchers of [Charmeuse](https://docs.rs/charmeuse).
//!
//! Programs depend on `charmeuse`, whose module `provider` is the stable part of this crate. The rest is
//! for the runtime, which it trusts, and can change in any release.
//!
//! | layer, from the top | holds |
//! |---|---|
//! | [`Transport`] | one PE's endpoint, with the tables that a job uses on it |
//! | [`threads`], `ucx`, [`sim`] | the built-in providers |
//! | [`Provider`], [`Endpoint`], [`Table`], `interfaces` | what a provider implements |
//! | `lockfree` | the rings and the sleep handshake, which no provider owns |
//!
//! The scheduler calls the send and poll of `threads` and `ucx` directly, so that they are inlined, and
//! all else through tables. [`launch`] starts a job's processes, and uses no provider.

#![allow(unsafe_code)]

#[cfg(feature = "conformance")]
pub mod conformance;
mod endpoint;
mod error;
mod interfaces;
pub mod launch;
mod lockfree;
mod opening;
mod peer_map;
mod provider;
mod providers;
mod random;
mod remote_key;
mod reorder;
pub mod sim;
mod table;
pub mod threads;
mod topology;
mod transport;
mod trim;
mod ucx;
mod wait;

pub use charmeuse_memory::{Registrar, SharedMemory, Task};
pub use endpoint::{Activity, CloseStep, Endpoint};
pub use error::{Error, LaunchError, ProtocolError, Result};
pub use interfaces::*;
pub use opening::{Exchange, OpenRequest, Opening};
pub use peer_map::PeerMap;
pub use provider::{Provider, close_here, open_here};
pub use providers::Providers;
pub use random::random;
pub use remote_key::{KeySigner, RemoteKey, SignedKey};
pub use table::{Flags, Interface, Table};
pub use topology::{PeId, ProcessId, Topology};
pub use transport::{Transport, TransportTables};
pub use wait::wait_for;
