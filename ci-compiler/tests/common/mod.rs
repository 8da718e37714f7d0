use std::fs;

use charmeuse_ci::{Builder, Error};
use tempfile::TempDir;

/// A directory that holds both the input and the output.
pub struct Project(pub TempDir);

impl Project {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Saves `m.ci` and returns a builder for it.
    pub fn builder(&self, source: impl AsRef<[u8]>) -> Builder {
        let path = self.0.path().join("m.ci");
        fs::write(&path, source).unwrap();
        Builder::new().file(path).out_dir(&self.0)
    }

    /// Returns the code of the module `m`, which is empty if there is no such module.
    pub fn generate(&self, builder: Builder) -> Result<String, Error> {
        builder.compile()?;
        Ok(fs::read_to_string(self.0.path().join("charmeuse/m.rs")).unwrap_or_default())
    }
}
