//! Saving a job to a folder, [at a quiescence](save) or [while it runs](cut), and
//! [restarting](restart) it from there. A resilient job saves the same files in its [keepers'
//! memory](keeper_link).
//!
//! A checkpoint is a [manifest] and a [file for each process](process_file), which holds an [image
//! of each of its PEs](pe_image). It is replaced [atomically](folder), and is read whole before any
//! of the program's hooks runs. It refers to the program by [names], so another build can read it.
//!
#![doc = include_str!("FORMAT.md")]

mod batch;
mod contents;
mod cut;
mod cut_output;
mod cut_steps;
mod error;
mod failures;
mod folder;
mod format;
mod keeper_link;
mod manifest;
mod names;
mod obstacles;
mod outcome;
mod paths;
mod pe_image;
mod plan;
mod process_file;
mod removal;
mod requests;
mod restart;
mod restore;
mod save;
mod serials;
mod settings;
mod snapshot;
mod version1;
mod version2;
mod version4;

pub(crate) use batch::Batches;
pub(crate) use cut::Cuts;
pub(crate) use cut_output::CutOutput;
pub(crate) use cut_steps::CutSteps;
pub(crate) use folder::Locking;
pub(crate) use keeper_link::{KeeperLink, ToKeeper};
pub(crate) use obstacles::Obstacles;
pub use outcome::Checkpointed;
pub use requests::ResizeError;
pub(crate) use restart::Restarting;
pub(crate) use restore::Restorer;
pub(crate) use save::{Saving, warn};
pub(crate) use serials::SerialCounters;
pub(crate) use settings::{CheckpointSettings, STOPPED};
pub(crate) use snapshot::Snapshot;

use crate::message::Handlers;

pub(crate) fn register(handlers: &mut Handlers) {
    save::register(handlers);
    cut::register(handlers);
    batch::register(handlers);
    restart::register(handlers);
}
