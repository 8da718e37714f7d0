//! One file that many chares write or read, in blocks of an N-dimensional array.
//!
//! The data goes through a few *aggregators*, about one PE for each host. Each of those has a thread for the disk, so no
//! PE blocks. All of them must see the file under the same path.
//!
//! ```
//! use charmeuse::files::{Format, Input, Output};
//! # use charmeuse::prelude::*;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("grid.npy");
//! # charmeuse::Job::new().pes(2).call::<(), _>(async move |_| {
//! let output = Callback::ask(|opened| Output::<f64, 2>::create(&path, Format::Npy, [2, 3], opened)).await?;
//! // Any chares can write the blocks, in any order.
//! output.write([0, 2], [2, 1], &[3.0, 6.0]);
//! output.write([0, 0], [2, 2], &[1.0, 2.0, 4.0, 5.0]);
//! Callback::ask(|done| output.close(done)).await?;
//!
//! let input = Callback::ask(|opened| Input::<f64, 2>::open(&path, Format::Npy, opened)).await?;
//! assert_eq!(Callback::ask(|row| input.read([1, 0], [1, 3], row)).await?, [4.0, 5.0, 6.0]);
//! # Ok::<(), charmeuse::files::FileError>(()) })??;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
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
