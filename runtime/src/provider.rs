#![doc = include_str!("provider.md")]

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
