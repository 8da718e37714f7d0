//! A checkpoint's folder. Each attempt writes a *generation* of files of its own, and becomes the
//! checkpoint when its *draft* manifest is renamed into place.
//!
//! A lock keeps a second job out, but on NFS and Lustre it may hold only within one host. So nothing here
//! relies on it. The manifest always names a whole generation, because of three rules:
//!
//! 1. A generation's number is random, and so is never used again.
//! 2. Its draft is created before any of its other files, and only then.
//! 3. Whoever removes a generation removes its draft first, so that it can no longer be committed. If the
//!    draft was gone already, the generation stays unless the manifest, read after that, names another.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use super::contents::Manifest;
use super::error::{Error, Result, in_file};
use super::manifest::is_manifest;

const GENERATION: &str = "generation-";
const DRAFT: &str = "manifest-";
const PE_FILE: &str = "pe-";
const MANIFEST: &str = "manifest";

pub(super) fn manifest_path(folder: &Path) -> PathBuf {
    folder.join(MANIFEST)
}

fn draft_path(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{DRAFT}{generation}"))
}

fn generation_path(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{GENERATION}{generation}"))
}

pub(super) fn pe_file_path(folder: &Path, generation: u64, pe: u32) -> PathBuf {
    generation_path(folder, generation).join(format!("{PE_FILE}{pe}"))
}

/// The numbers of the files in `folder` whose names are one of `prefixes` and a number.
fn numbered(folder: &Path, prefixes: &[&str]) -> io::Result<BTreeSet<u64>> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let number = |prefix| name.to_str()?.strip_prefix(prefix)?.parse::<u64>().ok();
        found.extend(prefixes.iter().filter_map(number));
    }
    Ok(found)
}

/// Whether the manifest names another generation than this, or there is no manifest. False if it cannot be
/// read.
fn is_superseded(folder: &Path, generation: u64) -> bool {
    match fs::read(manifest_path(folder)) {
        Ok(file) => {
            Manifest::decode(&file).is_ok_and(|(it, _)| it.contents.generation != generation)
        }
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// Removes a generation unless it is the checkpoint. It leaves files that are not a checkpoint's, and
/// what cannot be removed is tried again by the next attempt.
fn discard(folder: &Path, generation: u64) {
    let is_unused = match fs::remove_file(draft_path(folder, generation)) {
        Ok(()) => true,
        Err(error) => error.kind() == ErrorKind::NotFound && is_superseded(folder, generation),
    };
    if is_unused {
        let path = generation_path(folder, generation);
        for pe in numbered(&path, &[PE_FILE]).into_iter().flatten() {
            _ = fs::remove_file(path.join(format!("{PE_FILE}{pe}")));
        }
        // The release that wrote version 1 kept its draft in the generation.
        _ = (fs::remove_file(manifest_path(&path)), fs::remove_dir(path));
    }
}

fn sync_folder(path: &Path) -> Result {
    match File::open(path).and_then(|folder| folder.sync_all()) {
        // Not every file system can sync a folder.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        outcome => outcome.map_err(in_file(path)),
    }
}

/// A generation that is being written. Dropping it removes it, unless it is the checkpoint.
pub(super) struct Attempt {
    pub(super) folder: PathBuf,
    pub(super) generation: u64,
    /// The generations that were there before this one. Those that came later are other jobs'.
    earlier: BTreeSet<u64>,
    lock: Option<File>,
}

impl Attempt {
    pub(super) fn begin(folder: &Path) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(in_file(folder))?;
        let new = folder.ancestors().take_while(|it| !it.exists()).count();
        fs::create_dir_all(&folder).map_err(in_file(&folder))?;
        folder.ancestors().skip(1).take(new).try_for_each(sync_folder)?;
        let lock = File::open(&folder).map_err(in_file(&folder))?;
        // Any other error means that the file system has no locks, which the module's rules make up for.
        if flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(in_file(&folder)(Error::Locked));
        }
        let mut attempt = Self::begin_unlocked(folder)?;
        attempt.lock = Some(lock);
        Ok(attempt)
    }

    fn begin_unlocked(folder: PathBuf) -> Result<Self> {
        let path = manifest_path(&folder);
        match fs::read(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(in_file(&path)(error)),
            Ok(file) if !is_manifest(&file) => {
                return Err(in_file(&path)(Error::InTheWay));
            }
            _ => {}
        }
        // Earlier generations are removed first, since what killed jobs have left may fill the disk.
        let earlier = numbered(&folder, &[GENERATION, DRAFT]).map_err(in_file(&folder))?;
        earlier.iter().for_each(|&generation| discard(&folder, generation));

        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty())
            .map_err(io::Error::from)
            .map_err(in_file(&folder))?;
        let generation = u64::from_ne_bytes(random);
        let (draft, path) = (draft_path(&folder, generation), generation_path(&folder, generation));
        File::create_new(&draft).map_err(in_file(&draft))?;
        let attempt = Self { folder, generation, earlier, lock: None };
        fs::create_dir(&path).map_err(in_file(&path)).map(|()| attempt)
    }

    /// Replaces `cause` with the real one, if the attempt has failed because another job has removed its files.
    pub(super) fn explain(&self, cause: Error) -> Error {
        let is_overtaken =
            matches!(fs::exists(draft_path(&self.folder, self.generation)), Ok(false));
        if is_overtaken { in_file(&self.folder)(Error::Overtaken) } else { cause }
    }

    /// Makes this generation the checkpoint, once all its files are on disk, and removes the one before.
    pub(super) fn commit(self, manifest: &Manifest) -> Result {
        self.rename_draft(manifest).map_err(|cause| self.explain(cause))?;
        sync_folder(&self.folder)?;
        self.earlier.iter().for_each(|&generation| discard(&self.folder, generation));
        Ok(())
    }

    fn rename_draft(&self, manifest: &Manifest) -> Result {
        let (draft, path) =
            (draft_path(&self.folder, self.generation), manifest_path(&self.folder));
        let write =
            |mut file: File| file.write_all(&manifest.encode()).and_then(|()| file.sync_all());
        File::options().write(true).open(&draft).and_then(write).map_err(in_file(&draft))?;
        sync_folder(&generation_path(&self.folder, self.generation))?;
        sync_folder(&self.folder)?;
        fs::rename(draft, &path).map_err(in_file(&path))
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        discard(&self.folder, self.generation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PE_FILES: u32 = 2;

    /// One job's attempt on a folder that has no lock, a step at a time.
    #[derive(Default)]
    struct Job {
        attempt: Option<Attempt>,
        steps: u32,
        outcome: Option<Result>,
    }

    impl Job {
        const STEPS: u32 = PE_FILES + 2;

        fn step(&mut self, folder: &Path) {
            self.steps += 1;
            let Some(attempt) = self.attempt.take() else {
                if self.steps == 1 {
                    self.attempt = Some(Attempt::begin_unlocked(folder.into()).unwrap());
                }
                return;
            };
            if self.steps == Self::STEPS {
                let manifest = Manifest::empty(attempt.generation);
                self.outcome = Some(attempt.commit(&manifest));
                return;
            }
            match fs::write(pe_file_path(folder, attempt.generation, self.steps - 2), "part") {
                Ok(()) => self.attempt = Some(attempt),
                Err(error) => self.outcome = Some(Err(attempt.explain(error.into()))),
            }
        }

        fn run(folder: &Path) -> Result {
            let mut job = Self::default();
            (0..Self::STEPS).for_each(|_| job.step(folder));
            job.outcome.unwrap()
        }
    }

    #[track_caller]
    fn assert_whole(folder: &Path) {
        let (manifest, _) = Manifest::decode(&fs::read(manifest_path(folder)).unwrap()).unwrap();
        assert!(
            (0..PE_FILES).all(|pe| pe_file_path(folder, manifest.contents.generation, pe).exists())
        );
    }

    #[test]
    fn two_jobs_with_no_lock_leave_a_whole_checkpoint_in_any_order_of_their_steps() {
        for order in (0..1_u32 << (2 * Job::STEPS)).filter(|it| it.count_ones() == Job::STEPS) {
            let (folder, mut jobs) = (tempfile::tempdir().unwrap(), <[Job; 2]>::default());
            Job::run(folder.path()).unwrap();
            for step in 0..2 * Job::STEPS {
                jobs[(order >> step & 1) as usize].step(folder.path());
                assert_whole(folder.path());
            }
            let is_overtaken = |it: &Error| match it {
                Error::InFile { source, .. } => matches!(**source, Error::Overtaken),
                _ => false,
            };
            let failures =
                Vec::from_iter(jobs.into_iter().filter_map(|it| it.outcome.unwrap().err()));
            assert!(failures.len() < 2 && failures.iter().all(is_overtaken));
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "something is left over");
        }
    }

    #[test]
    fn jobs_that_race_with_no_lock_leave_a_whole_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        Job::run(folder.path()).unwrap();
        for _ in 0..30 {
            std::thread::scope(|scope| {
                (0..3).for_each(|_| _ = scope.spawn(|| Job::run(folder.path())));
            });
            assert_whole(folder.path());
        }
    }
}
