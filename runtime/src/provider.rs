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
//! | interface | `threads`, in this process | `shm`, on this host | `ucx` and `ofi`, to any host | `sim` |
//! |---|---|---|---|---|
//! | [`Tasks`] | yes | | | |
//! | [`Messages`], ordered or not | | yes | yes | yes |
//! | [`Transfers`], [`Tagged`], [`Segments`] | | yes | yes | yes |
//! | [`Registrations`] | | | yes | |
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

#[cfg(feature = "conformance")]
#[doc(inline)]
pub use charmeuse_net::conformance;
#[doc(inline)]
pub use charmeuse_net::{
    Activity, AddressBook, Endpoint, Error, Flags, Frame, Interface, LaunchError, Limit, Messages,
    OfferId, Opening, OperationId, PeId, ProcessId, ProtocolError, Provider, Providers, Reception,
    Registrar, Registrations, Result, SegmentId, Segments, SharedMemory, Table, Tagged, Task,
    Tasks, Transfers, close_here, open_here,
};
