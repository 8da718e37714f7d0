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
//!
//! After rule 3 nothing can make the generation the checkpoint, so any process may delete its files at any time.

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
use super::paths::{draft_path, generation_path, generations, manifest_path};
use super::removal::Removal;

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

/// Applies rule 3 to some generations, and returns the removal of those that are not the checkpoint.
fn discard(folder: &Path, generations: impl IntoIterator<Item = u64>) -> Removal {
    let is_unused = |&generation: &u64| match fs::remove_file(draft_path(folder, generation)) {
        Ok(()) => true,
        Err(error) => error.kind() == ErrorKind::NotFound && is_superseded(folder, generation),
    };
    Removal::list(folder, generations.into_iter().filter(is_unused).collect())
}

fn sync_folder(path: &Path) -> Result {
    match File::open(path).and_then(|folder| folder.sync_all()) {
        // Not every file system can sync a folder.
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(()),
        outcome => outcome.map_err(in_file(path)),
    }
}

/// What a job does about another's lock on a folder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Locking {
    /// Its checkpoint fails.
    #[default]
    Respected,
    /// It writes all the same, since the lock may be held for good by a process that it has given up.
    Ignored,
}

/// A folder that this job is about to write a checkpoint in.
pub(super) struct Folder {
    pub(super) path: PathBuf,
    /// The generations that were there before this job's. Those that came later are other jobs'.
    earlier: BTreeSet<u64>,
    _lock: Option<File>,
}

impl Folder {
    /// Creates the folder if it has to, and locks it.
    pub(super) fn open(folder: &Path, locking: Locking) -> Result<Self> {
        let folder = std::path::absolute(folder).map_err(in_file(folder))?;
        let new = folder.ancestors().take_while(|it| !it.exists()).count();
        fs::create_dir_all(&folder).map_err(in_file(&folder))?;
        folder.ancestors().skip(1).take(new).try_for_each(sync_folder)?;
        let lock = File::open(&folder).map_err(in_file(&folder))?;
        // Any other error means that the file system has no locks, which the module's rules make up for.
        if flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
            && locking == Locking::Respected
        {
            return Err(in_file(&folder)(Error::Locked));
        }
        Self::with_lock(folder, Some(lock))
    }

    fn with_lock(folder: PathBuf, _lock: Option<File>) -> Result<Self> {
        let path = manifest_path(&folder);
        match fs::read(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(in_file(&path)(error)),
            Ok(file) if !is_manifest(&file) => {
                return Err(in_file(&path)(Error::InTheWay));
            }
            _ => {}
        }
        let earlier = generations(&folder).map_err(in_file(&folder))?;
        Ok(Self { path: folder, earlier, _lock })
    }

    /// The removal of what killed jobs have left. It is run before an attempt begins, as that may fill the disk.
    pub(super) fn discard_leftovers(&self) -> Removal {
        discard(&self.path, self.earlier.iter().copied())
    }
}

/// A generation that is being written. Dropping it removes it, unless it is the checkpoint.
pub(super) struct Attempt {
    pub(super) folder: Folder,
    pub(super) generation: u64,
    is_committed: bool,
}

impl Attempt {
    pub(super) fn begin(folder: Folder) -> Result<Self> {
        let mut random = [0; 8];
        getrandom(&mut random, GetRandomFlags::empty())
            .map_err(io::Error::from)
            .map_err(in_file(&folder.path))?;
        let generation = u64::from_ne_bytes(random);
        let (draft, path) =
            (draft_path(&folder.path, generation), generation_path(&folder.path, generation));
        File::create_new(&draft).map_err(in_file(&draft))?;
        let attempt = Self { folder, generation, is_committed: false };
        fs::create_dir(&path).map_err(in_file(&path)).map(|()| attempt)
    }

    /// Replaces `cause` with the real one, if the attempt has failed because another job has removed its files.
    pub(super) fn explain(&self, cause: Error) -> Error {
        let is_overtaken =
            matches!(fs::exists(draft_path(&self.folder.path, self.generation)), Ok(false));
        if is_overtaken { in_file(&self.folder.path)(Error::Overtaken) } else { cause }
    }

    /// Makes this generation the checkpoint, once all its files are on disk.
    pub(super) fn commit(&mut self, manifest: &Manifest) -> Result {
        self.rename_draft(manifest).map_err(|cause| self.explain(cause))?;
        sync_folder(&self.folder.path).map(|()| self.is_committed = true)
    }

    /// The removal of what the attempt leaves unused: the checkpoint before, or after a failure its own files.
    pub(super) fn discard_unused(&self) -> Removal {
        let earlier = self.folder.earlier.iter().copied().filter(|_| self.is_committed);
        discard(&self.folder.path, earlier.chain([self.generation]))
    }

    fn rename_draft(&self, manifest: &Manifest) -> Result {
        let (draft, path) =
            (draft_path(&self.folder.path, self.generation), manifest_path(&self.folder.path));
        let write =
            |mut file: File| file.write_all(&manifest.encode()).and_then(|()| file.sync_all());
        File::options().write(true).open(&draft).and_then(write).map_err(in_file(&draft))?;
        sync_folder(&generation_path(&self.folder.path, self.generation))?;
        sync_folder(&self.folder.path)?;
        fs::rename(draft, &path).map_err(in_file(&path))
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        discard(&self.folder.path, [self.generation]).run_alone();
    }
}

#[cfg(test)]
mod tests {
    use super::super::paths::FileKind;
    use super::*;

    /// How far one job's attempt has got on a folder that has no lock. It writes two files.
    #[derive(Default)]
    enum Stage {
        #[default]
        New,
        Opened(Folder, Removal),
        Written(Attempt, u32),
        Ended(Attempt, Removal),
        Done,
    }

    #[derive(Default)]
    struct Job {
        stage: Stage,
        outcome: Option<Result>,
    }

    impl Job {
        const STEPS: u32 = 5;

        fn step(&mut self, path: &Path) {
            self.stage = match std::mem::take(&mut self.stage) {
                Stage::New => {
                    let folder = Folder::with_lock(path.into(), None).unwrap();
                    let leftovers = folder.discard_leftovers();
                    Stage::Opened(folder, leftovers)
                }
                Stage::Opened(folder, leftovers) => {
                    leftovers.run_alone();
                    self.write(Attempt::begin(folder).unwrap(), 0)
                }
                Stage::Written(attempt, 0) => self.write(attempt, 1),
                Stage::Written(mut attempt, _) => {
                    let outcome = attempt.commit(&Manifest::empty(attempt.generation));
                    self.end(attempt, outcome)
                }
                Stage::Ended(_attempt, unused) => {
                    unused.run_alone();
                    Stage::Done
                }
                Stage::Done => Stage::Done,
            };
        }

        fn write(&mut self, attempt: Attempt, process: u32) -> Stage {
            let path = FileKind::Process.path(&attempt.folder.path, attempt.generation, process);
            match fs::write(path, "images") {
                Ok(()) => Stage::Written(attempt, process),
                Err(error) => {
                    let cause = attempt.explain(error.into());
                    self.end(attempt, Err(cause))
                }
            }
        }

        fn end(&mut self, attempt: Attempt, outcome: Result) -> Stage {
            self.outcome = Some(outcome);
            let unused = attempt.discard_unused();
            Stage::Ended(attempt, unused)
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
        let files = FileKind::Process.list(folder, manifest.contents.generation).unwrap();
        assert_eq!(files, [0, 1].into());
    }

    #[test]
    fn two_jobs_with_no_lock_leave_a_whole_checkpoint_in_any_order_of_their_steps() {
        // The jobs are alike, so it is enough that job 0 takes the first step.
        for order in
            (0..1_u32 << (2 * Job::STEPS)).step_by(2).filter(|it| it.count_ones() == Job::STEPS)
        {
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
            // If both have listed the folder before either had a draft, only the next attempt finds both.
            if order >> 1 & 1 == 1 {
                Job::run(folder.path()).unwrap();
            }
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
