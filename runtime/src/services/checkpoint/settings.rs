//! [`CheckpointSettings`]: what a job does about checkpoints without being asked by its program.

use std::path::PathBuf;
use std::time::Duration;

use super::folder::Locking;
use super::paths::manifest_path;

/// The exit status of a job that has been saved and stopped, so that it can go on later. It is `EX_TEMPFAIL`.
pub(crate) const STOPPED: u8 = 75;

/// The flags `+restart`, `+checkpoint` and `+every`. Only the main PE acts on them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CheckpointSettings {
    pub(crate) restart: Option<PathBuf>,
    /// Where the job is saved, and what it goes on from unless it has a `restart`.
    pub(crate) folder: Option<PathBuf>,
    /// The time between two checkpoints in `folder`, or without one between a resilient job's cuts.
    pub(crate) period: Option<Duration>,
    pub(crate) locking: Locking,
}

impl CheckpointSettings {
    /// Whether the job has a folder to restart from when its copies in memory are gone.
    pub(crate) fn has_folder(&self) -> bool {
        self.restart.is_some() || self.folder.is_some()
    }

    /// Has `folder` take the place of `restart`, if it has been written since its manifest had the checksum `first`.
    pub(crate) fn prefer_folder_if_written(&mut self, first: Option<u32>) {
        if self.restart.is_some() && self.manifest_checksum() != first {
            self.restart = self.folder.clone();
        }
    }

    /// Tells the checkpoint that is in `folder` now from any other, if there is one.
    pub(crate) fn manifest_checksum(&self) -> Option<u32> {
        std::fs::read(manifest_path(self.folder.as_ref()?)).ok().map(|file| crc32fast::hash(&file))
    }
}
