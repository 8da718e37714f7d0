//! [`CheckpointSettings`]: what a job does about checkpoints without being asked by its program.

use std::path::PathBuf;
use std::time::Duration;

/// The exit status of a job that has been saved and stopped, so that it can go on later. It is `EX_TEMPFAIL`.
pub(crate) const STOPPED: u8 = 75;

/// The flags `+restart`, `+checkpoint` and `+every`. Only the main PE acts on them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CheckpointSettings {
    pub(crate) restart: Option<PathBuf>,
    /// Where the job is saved, and what it goes on from unless it has a `restart`.
    pub(crate) folder: Option<PathBuf>,
    pub(crate) period: Option<Duration>,
}
