//! [Saving](save) a job to a folder, and [restarting](restart) it from there. `docs/checkpoints.md` has the
//! format.
//!
//! A checkpoint is a [manifest] and a [file for each process](process_file), which holds an
//! [image of each of its PEs](pe_image). It is replaced [atomically](folder), and is read whole before any of the
//! program's hooks runs. It refers to the program by [names], so another build can read it.

mod batch;
mod contents;
mod error;
mod failures;
mod folder;
mod format;
mod manifest;
mod names;
mod outcome;
mod paths;
mod pe_image;
mod plan;
mod process_file;
mod removal;
mod restart;
mod restore;
mod save;
mod serials;
mod snapshot;
mod version1;
mod version2;

pub(crate) use batch::Batches;
pub use outcome::Checkpointed;
pub(crate) use restart::Restarting;
pub(crate) use restore::Restorer;
pub(crate) use save::Saving;
pub(crate) use serials::SerialCounters;
pub(crate) use snapshot::Snapshot;

use crate::message::Handlers;

pub(crate) fn register(handlers: &mut Handlers) {
    save::register(handlers);
    batch::register(handlers);
    restart::register(handlers);
}
