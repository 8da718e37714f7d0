//! [`KeeperLink`]: what the PEs of a resilient job have of their process's [keeper](crate::protocol::recovery).

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc;

use charmeuse_net::launch::keepers::MemoryFile;
use parking_lot::Mutex;

use crate::protocol::recovery::{Occasion, Outcome, Part};

/// What a PE tells its keeper.
pub(crate) enum ToKeeper {
    /// A part of the cut with this serial number is whole.
    Packed { serial: u64, part: Part, file: MemoryFile },
    /// The job has taken a cut and stands still. The program may have asked for a number of processes.
    Paused(Option<u32>),
    /// The cut for a resize has failed, for this cause.
    CannotPause(String),
    /// The process is about to end in this way. Only the first of these counts.
    Ending(Outcome),
}

/// The way to one compute process's keeper, and the files that are on their way from it and to it.
pub(crate) struct KeeperLink {
    to_keeper: mpsc::Sender<ToKeeper>,
    pub(super) occasion: Occasion,
    /// The parts of a cut that this process restarts from, until it has done so.
    given: Mutex<BTreeMap<Part, MemoryFile>>,
    /// The file in which this process's PEs are writing their images.
    images: Mutex<Option<MemoryFile>>,
}

impl KeeperLink {
    /// Makes the link, and the queue of what the PEs tell.
    pub(crate) fn new(
        occasion: Occasion,
        given: BTreeMap<Part, MemoryFile>,
    ) -> (Self, mpsc::Receiver<ToKeeper>) {
        let (to_keeper, told) = mpsc::channel();
        (Self { to_keeper, occasion, given: given.into(), images: Mutex::default() }, told)
    }

    pub(crate) fn tell(&self, news: ToKeeper) {
        _ = self.to_keeper.send(news);
    }

    /// The path of each part that the process has been given.
    pub(super) fn given_paths(&self) -> BTreeMap<Part, PathBuf> {
        self.given.lock().iter().map(|(&part, file)| (part, file.path())).collect()
    }

    pub(super) fn release_given(&self) {
        self.given.lock().clear();
    }

    /// The file for this process's images, which the first PE to ask makes.
    pub(super) fn images(&self) -> io::Result<MemoryFile> {
        let mut images = self.images.lock();
        let file = images.take().map_or_else(MemoryFile::new, Ok)?;
        Ok(images.insert(file).clone())
    }

    /// Takes that file, unless another PE has.
    pub(super) fn take_images(&self) -> Option<MemoryFile> {
        self.images.lock().take()
    }
}
