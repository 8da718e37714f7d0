//! One file that many chares write or read, in blocks of an N-dimensional array.
//!
//! An [`Output`] is written and an [`Input`] is read; each has an example. No PE waits for the
//! disk, and every result goes to a callback, so a plain entry or SDAG can use them as well as an
//! async entry. The example `barnes-hut` in the repository writes its snapshots this way.
//!
//! The elements are [integers or floats](Element). To write a struct, make its fields a further
//! axis. To write at byte offsets, use an `Output<u8>`.
//!
//! # How the data goes
//!
//! A file is cut into stripes of 1 MiB, which are dealt out to the *aggregators*. An aggregator is
//! a PE with an extra thread for the disk, and all aggregators must see the file under the same
//! path. Each host has one. If there are fewer than four hosts, more of their processes have one,
//! up to four in all.
//!
//! An aggregator writes a stripe in one call, once the stripe is whole. If it holds more than 256
//! MiB of unfinished stripes while its disk is idle, it writes what it has. [`Output::write`]
//! copies its block, so a file that is being written can take up to its own size in the job's
//! memory.
#![doc(alias = "CkIO")]

mod aggregator;
mod disk;
mod error;
mod format;
#[cfg(feature = "hdf5")]
mod hdf5;
mod input;
mod npy;
mod output;
mod stripes;

pub(crate) use aggregator::Aggregator;
pub(crate) use disk::Disk;
pub use error::FileError;
pub use format::{Element, Format};
pub use input::Input;
pub(crate) use input::Reads;
pub use output::Output;
pub(crate) use output::Outputs;

use crate::matching::WithBody;
use crate::message::Handlers;

pub(crate) fn register(handlers: &mut Handlers) {
    handlers.add::<WithBody<aggregator::Fragment, stripes::Bytes>>();
    handlers.add::<aggregator::StripesWritten>();
    handlers.add::<output::CloseRequest>();
    handlers.add::<input::ReadRequest>();
    handlers.add::<WithBody<input::ReadReply, stripes::Bytes>>();
}
