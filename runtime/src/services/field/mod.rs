//! Arrays that live on the host and on a [device](crate::device), and know which copy is fresh.
//!
//! A [`Field`] is asked for its data on one side, with an [`Access`], and copies only if that side is
//! stale. These calls are synchronous and take the whole field, so its [`Status`] is always true.
//!
//! ```
//! use charmeuse::device::{Backend, Device};
//! use charmeuse::field::{Field, ReadOnly, ReadWrite, Status};
//!
//! let queue = Device::open(Backend::Host, 0)?.new_queue()?;
//! let mut heat = Field::<f64, _>::new(&queue, (4, 100))?;
//! heat.get_host_data(ReadWrite)?[[0, 7]] = 1.5;
//!
//! // On a GPU, a kernel would be launched with `cells.native()`.
//! let mut cells = heat.get_device_data(ReadWrite)?;
//! cells.as_mut_slice().unwrap().iter_mut().for_each(|cell| *cell *= 2.0);
//! assert_eq!(heat.status(), Status::DeviceFresh);
//!
//! assert_eq!(heat.get_host_data(ReadOnly)?.sum(), 3.0);
//! assert_eq!(heat.statistics().to_host.transfers, 1);
//! # Ok::<(), charmeuse::field::FieldError>(())
//! ```
//!
//! The calls whose names end in `force` are for experts. They always copy, can take [a queue and a
//! range](CopyOptions), and leave it to the program to say which side is fresh. Even they cannot reach
//! memory that a queued copy is using.
//!
//! A *block* is one index of the outermost axis. The design follows ECMWF's Field API.

mod access;
mod array;
mod blocking;
mod construct;
mod error;
mod expert;
mod host;
mod loans;
mod memory;
mod options;
mod pending;
mod queued;
mod serial;
mod statistics;
mod status;
mod tracked;

pub use access::{Access, ReadOnly, ReadWrite, WriteOnly};
pub use array::{Field, Wrapper};
pub use error::FieldError;
pub use host::{HostData, Owned};
pub use ndarray;
pub use options::{CopyOptions, FieldOptions};
pub(crate) use serial::HomeQueues;
pub use statistics::{Statistics, Traffic};
pub use status::Status;
