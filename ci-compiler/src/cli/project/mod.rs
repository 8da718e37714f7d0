//! Writes a Cargo project to disk: either all of its files or none, and never over an existing
//! file.

mod manifest;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

pub use self::manifest::DependencyFlags;
use crate::error::Cause;

/// The files of a Cargo project that has not been written yet.
pub struct Project {
    /// The package name.
    pub name: String,
    dir: PathBuf,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Project {
    /// Starts a project with `.gitignore` and a manifest. It depends on Charmeuse, on serde, and on
    /// the `extra_crates`, each of which is a line of TOML.
    pub fn new(dir: &Path, flags: DependencyFlags, extra_crates: &[&str]) -> Result<Self, Cause> {
        let name = manifest::package_name(dir);
        let manifest = manifest::text(&name, flags, extra_crates)?;
        let mut project = Self { name, dir: dir.to_owned(), files: Vec::new() };
        project.add("Cargo.toml", manifest);
        project.add(".gitignore", "/target\n");
        Ok(project)
    }

    /// Adds a file. `path` is relative to the project's directory, and must stay inside it.
    pub fn add(&mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) {
        self.files.push((path.into(), contents.into()));
    }

    pub fn write(self) -> Result<(), Cause> {
        for (relative, _) in &self.files {
            let path = self.dir.join(relative);
            if !relative
                .components()
                .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
            {
                return Err(Cause::Write(path, io::Error::other("it is outside the project")));
            }
            // `symlink_metadata` also finds a dangling link, which must not be written through.
            if path.symlink_metadata().is_ok() {
                return Err(Cause::Exists(path));
            }
        }
        let mut created = Rollback::default();
        let result = self.files.iter().try_for_each(|(relative, contents)| {
            let path = self.dir.join(relative);
            created.file(&path, contents).map_err(|error| Cause::Write(path, error))
        });
        result.inspect_err(|_| created.remove())
    }
}

/// The files and directories that have been created, to be removed if a later write fails.
#[derive(Default)]
struct Rollback {
    files: Vec<PathBuf>,
    /// The directories, each after its parent.
    dirs: Vec<PathBuf>,
}

impl Rollback {
    fn file(&mut self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let parents: Vec<_> = path.ancestors().skip(1).collect();
        for dir in parents.into_iter().rev() {
            if !dir.as_os_str().is_empty() && !dir.exists() {
                fs::create_dir(dir)?;
                self.dirs.push(dir.to_owned());
            }
        }
        let mut file = File::create_new(path)?;
        self.files.push(path.to_owned());
        file.write_all(contents)
    }

    /// Removes all that was created. Failures are ignored, since the failed write is the error to
    /// report.
    fn remove(self) {
        for file in self.files {
            let _ = fs::remove_file(file);
        }
        for dir in self.dirs.into_iter().rev() {
            let _ = fs::remove_dir(dir);
        }
    }
}
