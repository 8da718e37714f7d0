#![allow(dead_code, reason = "each test file uses a part of this")]

#[cfg(feature = "cli")]
pub mod command;

use std::fs;
use std::path::PathBuf;

use charmeuse_ci::{Builder, Error};
use tempfile::TempDir;

/// A directory that holds both the input and the output.
pub struct Project(pub TempDir);

impl Project {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Saves a file, and makes the directories that lead to it.
    pub fn save(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Saves `m.ci` and returns a builder for it.
    pub fn builder(&self, source: impl AsRef<[u8]>) -> Builder {
        Builder::new().file(self.save("m.ci", source)).out_dir(&self.0)
    }

    /// Returns the code of the module `m`, which is empty if there is no such module.
    pub fn generate(&self, builder: Builder) -> Result<String, Error> {
        builder.compile()?;
        Ok(fs::read_to_string(self.0.path().join("charmeuse/m.rs")).unwrap_or_default())
    }
}
