//! [`Builder`], the interface that a build script uses to compile `.ci` files into `OUT_DIR`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use annotate_snippets::Renderer;

use crate::check::FragmentLanguage;
use crate::compilation::{self, Compilation, Settings};
use crate::emit;
use crate::error::{Cause, Error};
use crate::preprocess::Define;

/// Compiles several `.ci` files together, or one file with options.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let (mesh, out_dir) = (folder.path().join("mesh.ci"), folder.path());
/// # std::fs::write(&mesh, "module mesh { readonly Real spacing[DIMENSIONS]; };")?;
/// // The file holds `module mesh { readonly Real spacing[DIMENSIONS]; };`.
/// charmeuse_ci::Builder::new()
///     .file(&mesh)
///     .define("DIMENSIONS", "3")
///     .map_type("Real", "f64")
///     .out_dir(out_dir) // A build script leaves this out, and gets Cargo's `OUT_DIR`.
///     .compile()?;
///
/// let code = std::fs::read_to_string(out_dir.join("charmeuse/mesh.rs"))?;
/// assert!(code.contains("[f64; 3]"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is generated until `compile` is called"]
pub struct Builder {
    files: Vec<PathBuf>,
    settings: Settings,
    out_dir: Option<PathBuf>,
}

impl Builder {
    /// Starts with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file. `extern module` finds the modules of every file added, in any order.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.files.push(path.as_ref().to_owned());
        self
    }

    /// Adds several files.
    pub fn files(self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        paths.into_iter().fold(self, Self::file)
    }

    /// Adds a directory to [search](crate#finding-files) for `#include` files, and for the `m.ci`
    /// of an `extern module m` that no added file declares. The command's option for this is
    /// `-I DIR`.
    pub fn include(mut self, dir: impl AsRef<Path>) -> Self {
        self.settings.preprocessor.include_dirs.push(dir.as_ref().to_owned());
        self
    }

    /// Begins every file with `#define name value`. The command's option for this is `-D NAME`,
    /// `-D NAME=VALUE` or, for a macro with parameters, `-D 'F(x)=x'`.
    pub fn define(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.preprocessor.defines.push(Define { name: name.into(), value: value.into() });
        self
    }

    /// Says that the code inside SDAG is C++. Each piece of it becomes a trait method to implement.
    pub fn cpp_fragments(mut self) -> Self {
        self.settings.fragments = FragmentLanguage::Cpp;
        self
    }

    /// Has the method for a block of C++ take each `CkSectionInfo` and `Checkpointed` that is the first parameter of an
    /// enclosing `when` or entry. Charm++ has no such parameters, so the C++ does not mention them.
    pub fn pass_implicit_parameters(mut self) -> Self {
        self.settings.passes_implicit_parameters = true;
        self
    }

    /// Translates the type `ci_name` as `rust_type`, in preference to any built-in translation.
    ///
    /// | call | effect |
    /// |---|---|
    /// | `map_type("Real", "f64")` | translates one type |
    /// | `map_type("std::complex", "num::Complex")` | translates a template, and keeps its arguments |
    /// | `map_type("std::complex<double>", "[f64; 2]")` | translates one instance of a template as a whole |
    pub fn map_type(mut self, ci_name: impl Into<String>, rust_type: impl Into<String>) -> Self {
        self.settings.mappings.push((ci_name.into(), rust_type.into()));
        self
    }

    /// Adds `bounds`, such as `T: Copy + Default`, to all that is generated for a template chare or
    /// message. They are needed if the struct has them, or if SDAG code relies on them.
    pub fn bound(mut self, template: impl Into<String>, bounds: impl Into<String>) -> Self {
        self.settings.bounds.push((template.into(), bounds.into()));
        self
    }

    /// Uses `path` in place of Cargo's `OUT_DIR`.
    pub fn out_dir(mut self, path: impl AsRef<Path>) -> Self {
        self.out_dir = Some(path.as_ref().to_owned());
        self
    }

    /// Writes each module `m` to `charmeuse/m.rs` in the output directory.
    ///
    /// Warnings, and the files to watch, go to standard output as instructions for Cargo.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read or written, or if the input has mistakes, in which case
    /// nothing is written. The error displays as the full report.
    pub fn compile(&self) -> Result<(), Error> {
        compilation::on_large_stack(|| self.run()).map_err(Error::new)
    }

    fn run(&self) -> Result<(), Cause> {
        let out_dir = self.out_dir.clone().or_else(|| env::var_os("OUT_DIR").map(PathBuf::from));
        let out_dir = out_dir.ok_or(Cause::NoOutDir)?.join("charmeuse");
        if self.files.is_empty() {
            return Err(Cause::NoFiles);
        }
        let compilation = Compilation::run(&self.files, &self.settings)?;
        for file in &compilation.files {
            println!("cargo::rerun-if-changed={}", file.path.display());
        }

        let report = compilation.report(&Renderer::plain());
        let Some(modules) = compilation.modules else { return Err(Cause::Diagnostics(report)) };
        for line in report.lines() {
            println!("cargo::warning={line}");
        }

        fs::create_dir_all(&out_dir).map_err(|error| Cause::Write(out_dir.clone(), error))?;
        let mut files = modules.iter().flat_map(emit::files);
        files.try_for_each(|(name, code)| {
            write_if_changed(out_dir.join(format!("{name}.rs")), &code)
        })
    }
}

/// Leaves an up-to-date file alone, so that tools which watch it see no change.
fn write_if_changed(path: PathBuf, code: &str) -> Result<(), Cause> {
    if fs::read(&path).is_ok_and(|old| old == code.as_bytes()) {
        return Ok(());
    }
    fs::write(&path, code).map_err(|error| Cause::Write(path, error))
}
