//! The names of the files in a checkpoint's folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

const GENERATION: &str = "generation-";
const DRAFT: &str = "manifest-";

pub(super) fn manifest_path(folder: &Path) -> PathBuf {
    folder.join("manifest")
}

pub(super) fn draft_path(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{DRAFT}{generation}"))
}

pub(super) fn generation_path(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{GENERATION}{generation}"))
}

/// The generations that have a draft or files in `folder`.
pub(super) fn generations(folder: &Path) -> io::Result<BTreeSet<u64>> {
    numbered(folder, &[GENERATION, DRAFT])
}

/// What each of a generation's numbered files belongs to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum FileKind {
    /// A PE, in versions 1 and 2 of the format.
    Pe,
    Process,
}

impl FileKind {
    pub(super) const ALL: [Self; 2] = [Self::Pe, Self::Process];

    fn prefix(self) -> &'static str {
        match self {
            Self::Pe => "pe-",
            Self::Process => "process-",
        }
    }

    pub(super) fn path(self, folder: &Path, generation: u64, number: u32) -> PathBuf {
        generation_path(folder, generation).join(format!("{}{number}", self.prefix()))
    }

    /// The numbers of a generation's files of this kind.
    pub(super) fn list(self, folder: &Path, generation: u64) -> io::Result<BTreeSet<u32>> {
        numbered(&generation_path(folder, generation), &[self.prefix()])
    }
}

/// The numbers of the files in `folder` whose names are one of `prefixes` and a number.
fn numbered<N: std::str::FromStr + Ord>(
    folder: &Path,
    prefixes: &[&str],
) -> io::Result<BTreeSet<N>> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let number = |prefix| name.to_str()?.strip_prefix(prefix)?.parse::<N>().ok();
        found.extend(prefixes.iter().filter_map(number));
    }
    Ok(found)
}
