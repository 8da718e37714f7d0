//! The providers and launchers of [Charmeuse](https://docs.rs/charmeuse).
//!
//! Programs depend on `charmeuse`, whose module `provider` is the stable part of this crate. The rest is
//! for the runtime, which it trusts, and can change in any release.
//!
//! | layer, from the top | holds |
//! |---|---|
//! | [`Transport`] | one PE's endpoints in `shm` and in the job's network, which `choice` picks |
//! | `sharing` | several PEs on one endpoint of any network |
//! | [`threads`], [`shm`], `ucx`, `ofi`, [`sim`] | the built-in providers |
//! | `packets` | the tables that `shm` and `ofi` have in common |
//! | [`Provider`], [`Endpoint`], [`Table`], `interfaces` | what a provider implements |
//! | `lockfree` | the rings and the sleep handshake, which no provider owns |
//!
//! The scheduler calls the send and poll of `threads` and `shm` directly, so that they are inlined, and
//! all else through tables. [`launch`] starts a job's processes, and uses no provider.

#![allow(unsafe_code)]

mod bound_key;
mod choice;
mod code;
#[cfg(any(test, feature = "conformance"))]
pub mod conformance;
mod endpoint;
mod error;
mod fast_device;
mod interfaces;
pub mod launch;
mod limits;
mod lockfree;
mod network_tables;
mod ofi;
mod opening;
mod packets;
mod peer_map;
mod private_interfaces;
mod provider;
mod providers;
mod random;
mod remote_key;
mod reorder;
mod sharing;
pub mod shm;
pub mod sim;
mod stopwatch;
mod table;
pub mod threads;
mod topology;
mod transport;
mod trim;
mod ucx;
mod wait;

pub use charmeuse_memory::{Registrar, SharedMemory, Task};
pub use choice::{HostSurvey, NetworkChoice};
pub use code::{CodeSigner, SignedFunction};
pub use endpoint::{Activity, CloseStep, Endpoint};
pub use error::{Error, LaunchError, ProtocolError, Result, require_maps};
pub use interfaces::*;
pub use limits::Limit;
pub use network_tables::NetworkTables;
pub use opening::{AddressBook, Locality, Opening};
pub use peer_map::PeerMap;
pub use provider::{Provider, close_here, open_here};
pub use providers::Providers;
pub use random::random;
pub use remote_key::{KeySigner, RemoteKey, SignedKey};
pub use stopwatch::Stopwatch;
pub use table::{Flags, Interface, Table};
pub use topology::{HostShare, PeId, ProcessId, Topology};
pub use transport::{Attachment, Routing, Transport};
pub use ucx::asks_for_no_shared_memory;
pub use wait::{clock_tick, wait_for};
