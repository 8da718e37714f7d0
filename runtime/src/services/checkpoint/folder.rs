//! A checkpoint's folder. Each attempt writes a *generation* of files of its own, and becomes the
//! checkpoint when its manifest is renamed into place.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::manifest::{Manifest, is_manifest};
use super::{Result, about};

const GENERATION: &str = "generation-";
const PART: &str = "pe-";
const MANIFEST: &str = "manifest";

pub(super) fn manifest_path(folder: &Path) -> PathBuf {
    folder.join(MANIFEST)
}

fn generation_path(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{GENERATION}{generation}"))
}

pub(super) fn part_path(folder: &Path, generation: u64, pe: u32) -> PathBuf {
    generation_path(folder, generation).join(format!("{PART}{pe}"))
}

/// What in `folder` is named by `prefix` and a number.
fn numbered(folder: &Path, prefix: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let number =
            entry.file_name().to_str().and_then(|it| it.strip_prefix(prefix)?.parse().ok());
        found.extend(number.map(|number| (number, entry.path())));
    }
    Ok(found)
}

/// Leaves what is not a checkpoint's. What cannot be removed is tried again by the next one.
fn remove_generation(path: &Path) {
    numbered(path, PART).into_iter().flatten().for_each(|(_, part)| _ = fs::remove_file(part));
    _ = (fs::remove_file(manifest_path(path)), fs::remove_dir(path));
}

fn sync_folder(path: &Path) -> Result {
    match File::open(path).and_then(|folder| folder.sync_all()) {
        // Not every file system can.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        outcome => outcome.map_err(about(path)),
    }
}

/// A generation that is being written. Dropping it removes it, unless it has been committed.
pub(super) struct Attempt {
    pub(super) folder: PathBuf,
    pub(super) generation: u64,
    is_committed: bool,
    _lock: File,
}

impl Attempt {
    pub(super) fn begin(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(about(folder))?;
        let new = folder.ancestors().take_while(|it| !it.exists()).count();
        fs::create_dir_all(&folder).map_err(about(&folder))?;
        folder.ancestors().skip(1).take(new).try_for_each(sync_folder)?;
        let lock = File::open(&folder).map_err(about(&folder))?;
        // Any other error is that of a file system with no locks.
        if flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(about(&folder)("another job is writing a checkpoint there"));
        }

        let (generations, path) =
            (numbered(&folder, GENERATION).map_err(about(&folder))?, manifest_path(&folder));
        let current = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            Err(error) => return Err(about(&path)(error)),
            Ok(file) if is_manifest(&file) => {
                Manifest::decode(&file).map(|it| it.contents.generation)
            }
            Ok(_) => {
                return Err(about(&path)("it is in the way, and is not a checkpoint's manifest"));
            }
        };
        // What killed jobs have left may fill the disk. Under a manifest that cannot be read, all stays.
        let stale =
            generations.iter().filter(|(number, _)| current.as_ref().is_ok_and(|it| it != number));
        stale.for_each(|(_, path)| remove_generation(path));

        let last = generations.iter().map(|(number, _)| *number).chain(current).max().unwrap_or(0);
        let (generation, path) =
            (last.wrapping_add(1), generation_path(&folder, last.wrapping_add(1)));
        fs::create_dir(&path).map_err(about(&path))?;
        Ok(Self { folder, generation, is_committed: false, _lock: lock })
    }

    /// Makes this the checkpoint, once all its parts are on disk, and removes the one before.
    pub(super) fn commit(mut self, manifest: &Manifest) -> Result {
        let own = generation_path(&self.folder, self.generation);
        let (draft, path) = (manifest_path(&own), manifest_path(&self.folder));
        let write =
            |mut file: File| file.write_all(&manifest.encode()).and_then(|()| file.sync_all());
        File::create_new(&draft).and_then(write).map_err(about(&draft))?;
        sync_folder(&own).and_then(|()| sync_folder(&self.folder))?;
        fs::rename(draft, &path).map_err(about(&path))?;
        self.is_committed = true;
        sync_folder(&self.folder)?;
        let all = numbered(&self.folder, GENERATION).into_iter().flatten();
        all.filter(|(_, path)| *path != own).for_each(|(_, path)| remove_generation(&path));
        Ok(())
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.is_committed {
            remove_generation(&generation_path(&self.folder, self.generation));
        }
    }
}
