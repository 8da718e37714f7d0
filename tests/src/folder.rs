//! Listing and copying a checkpoint's folder.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::{TempDir, tempdir};

/// The files in a checkpoint's folder.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(entries.flat_map(|it| if it.is_dir() { files(&it) } else { vec![it] }));
    files.sort();
    files
}

/// A copy of a committed sample, for a test that may change it.
pub fn copy_of(sample: &str) -> TempDir {
    let copy = tempdir().unwrap();
    for file in files(sample.as_ref()) {
        let path = copy.path().join(file.strip_prefix(sample).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::copy(file, path).unwrap();
    }
    copy
}
