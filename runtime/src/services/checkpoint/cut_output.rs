//! [`CutOutput`]: takes a [cut](super::cut) that all PEs have packed to its folder, or to the keepers.
//!
//! Disk threads do all that touches a file, so the job can go on meanwhile.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;

use charmeuse_net::launch::keepers::MemoryFile;

use super::contents::Manifest;
use super::cut_steps::{CutSteps, Findings, Step};
use super::error::{Error, Result};
use super::folder::{Attempt, Folder};
use super::keeper_link::{KeeperLink, ToKeeper};
use super::settings::CheckpointSettings;
use crate::protocol::recovery::Part;
use crate::scheduler::{PeLocal, part};
use crate::services::files::Disk;

/// What is done once a cut is safe, or has failed for some cause.
type Continuation = Box<dyn FnOnce(Result<(), String>)>;

part! {
    /// The part of the main PE that has a packed cut written. It writes one at a time.
    pub(crate) struct CutOutput {
        uses(disk: Disk, steps: CutSteps) given(settings: CheckpointSettings, keeper: Option<Arc<KeeperLink>>);
        continuation: Cell<Option<Continuation>>,
        /// How many cuts the keepers have been given.
        serial: Cell<u64>,
        pub(super) awaits_keepers: Cell<bool>,
    }
}

impl CutOutput {
    /// Writes the packed images and commits their manifest, in `folder` or else in the keepers' memory.
    pub(super) fn write(
        &self,
        folder: Option<PathBuf>,
        manifest: Manifest,
        then: impl FnOnce(Result<(), String>) + 'static,
    ) {
        self.continuation.set(Some(Box::new(then)));
        match folder {
            Some(folder) => self.write_in(folder, manifest),
            None => self.ask_all(Step::WriteInMemory, |this, written| {
                this.on_disk(|| in_memory(manifest, written), Self::hand_over)
            }),
        }
    }

    fn write_in(&self, path: PathBuf, manifest: Manifest) {
        let locking = self.settings.locking;
        let open = move || {
            let folder = Folder::open(&path, locking)?;
            folder.discard_leftovers().run_alone();
            Attempt::begin(folder)
        };
        self.on_disk(open, |this, attempt| {
            let (folder, generation) = (attempt.folder.path.clone().into(), attempt.generation);
            this.ask_all(Step::Write { folder, generation }, |this, written| {
                this.on_disk(|| commit(attempt, manifest, written), |this, ()| this.finish(Ok(())));
            });
        });
    }

    fn hand_over(&self, file: MemoryFile) {
        let serial = self.serial.replace(self.serial.get() + 1);
        // The manifest goes last, so that no cut is committed while a step is under way.
        self.ask_all(Step::HandOver(serial), move |this, _| {
            this.awaits_keepers.set(true);
            let keeper = this.keeper.as_ref().expect("only a resilient job has cuts in memory");
            keeper.tell(ToKeeper::Packed { serial, part: Part::Manifest, file });
        });
    }

    /// Takes the keepers' word that every piece of the cut has its second copy.
    pub(crate) fn on_committed(&self) {
        self.awaits_keepers.set(false);
        self.finish(Ok(()));
    }

    fn finish(&self, outcome: Result<(), String>) {
        self.continuation.take().expect("a cut is being written")(outcome);
    }

    fn ask_all(&self, step: Step, then: impl FnOnce(&Self, Findings) + 'static) {
        self.steps.ask_all(step, |found| Self::with(|this| then(this, found)));
    }

    /// Has the disk's thread do `work`. If that fails, so does the cut.
    fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        then: impl FnOnce(&Self, T) + Send + 'static,
    ) {
        self.disk.run(
            || work().map_err(|error| error.to_string()),
            |outcome| {
                Self::with(|this| match outcome {
                    Ok(value) => then(this, value),
                    Err(cause) => this.ask_all(Step::Discard, |this, _| this.finish(Err(cause))),
                })
            },
        );
    }
}

/// Lists the images in their manifest, unless some could not be written.
fn complete(
    mut manifest: Manifest,
    Findings { mut images, failures, .. }: Findings,
) -> Result<Manifest> {
    images.sort_by_key(|(pe, _)| *pe);
    manifest.contents.pe_images = images.into_iter().map(|(_, image)| image).collect();
    if failures.is_empty() { Ok(manifest) } else { Err(Error::OnPes(failures)) }
}

fn in_memory(manifest: Manifest, written: Findings) -> Result<MemoryFile> {
    let file = MemoryFile::new()?;
    std::fs::write(file.path(), complete(manifest, written)?.encode())?;
    Ok(file)
}

/// Makes a generation the checkpoint if all its images have been written, and removes what is then unused.
fn commit(mut attempt: Attempt, mut manifest: Manifest, written: Findings) -> Result {
    manifest.contents.generation = attempt.generation;
    let manifest = complete(manifest, written).map_err(|cause| attempt.explain(cause));
    let outcome = manifest.and_then(|manifest| attempt.commit(&manifest));
    attempt.discard_unused().run_alone();
    outcome
}
