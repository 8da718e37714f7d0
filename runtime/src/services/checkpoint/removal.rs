//! [`Removal`]: the deletion of generations that can never be the checkpoint, which the processes share out.
//!
//! A process deletes the files whose numbers are its own, modulo the number of processes. In a job of unchanged
//! size those are the files that it wrote, and after any change each file still falls to one process.

use std::ffi::OsString;
use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

use super::paths::{FileKind, generation_path, manifest_path};

/// Some generations to delete, with a list of their files. Other files in their folders are not a checkpoint's,
/// and stay. What cannot be deleted is tried again by the next attempt.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Removal {
    folder: OsString,
    generations: Vec<u64>,
    files: Vec<FileRun>,
}

/// Files with consecutive numbers. A whole generation is one run, so a removal is short in a job of any size.
#[derive(Clone, Serialize, Deserialize)]
struct FileRun {
    generation: u64,
    kind: FileKind,
    numbers: RangeInclusive<u32>,
}

impl Removal {
    pub(super) fn list(folder: &Path, generations: Vec<u64>) -> Self {
        let mut files = Vec::new();
        for &generation in &generations {
            for kind in FileKind::ALL {
                let numbers = kind.list(folder, generation).into_iter().flatten();
                let runs = RangeInclusiveSet::from_iter(numbers.map(|number| number..=number));
                files.extend(runs.into_iter().map(|numbers| FileRun { generation, kind, numbers }));
            }
        }
        Self { folder: folder.into(), generations, files }
    }

    pub(super) fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// Deletes the files that fall to one of `processes` processes.
    pub(super) fn remove_share(&self, process: u32, processes: u32) {
        for FileRun { generation, kind, numbers } in &self.files {
            let others = (process + processes - numbers.start() % processes) % processes;
            for number in numbers.clone().skip(others as usize).step_by(processes as usize) {
                _ = fs::remove_file(kind.path(self.folder.as_ref(), *generation, number));
            }
        }
    }

    /// Deletes the generations' own folders, once every share of their files is gone.
    pub(super) fn finish(&self) {
        for &generation in &self.generations {
            let path = generation_path(self.folder.as_ref(), generation);
            // The release that wrote version 1 kept its draft in the generation.
            _ = (fs::remove_file(manifest_path(&path)), fs::remove_dir(path));
        }
    }

    /// Deletes everything, with no other process's help.
    pub(super) fn run_alone(&self) {
        self.remove_share(0, 1);
        self.finish();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_process_deletes_its_own_files_and_a_share_of_those_with_no_writer() {
        let numbers = [0, 1, 2, 3, 4, 7, 8, 20, u32::MAX];
        for kind in FileKind::ALL {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            fs::create_dir(generation_path(folder, 5)).unwrap();
            numbers.iter().for_each(|&it| fs::write(kind.path(folder, 5, it), "").unwrap());
            let removal = Removal::list(folder, vec![5]);
            assert_eq!(removal.files.len(), 4);
            for process in 0..3 {
                removal.remove_share(process, 3);
                let left = BTreeSet::from_iter(numbers.into_iter().filter(|it| it % 3 > process));
                assert_eq!(kind.list(folder, 5).unwrap(), left);
            }
            removal.finish();
            assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
        }
    }
}
