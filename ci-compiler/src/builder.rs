//! Runs the phases for a build script, and does all the file handling.

use std::path::{Path, PathBuf};
use std::{env, fs, panic, thread};

use crate::check::{self, Options, TypeMap};
use crate::diagnostic::Diagnostics;
use crate::error::{Cause, Error};
use crate::source::SourceMap;
use crate::{emit, model, syntax};

/// Build scripts are unoptimised, and there syn needs about 50 KB of stack per level of nesting.
/// The deepest input allowed would overflow the stack that some callers have.
const STACK_SIZE: usize = 64 << 20;

/// Compiles several `.ci` files together, or one file with options.
///
/// ```no_run
/// charmeuse_ci::Builder::new()
///     .file("src/solver.ci")
///     .file("src/mesh.ci")
///     .map_type("Real", "f64")
///     .compile()?;
/// # Ok::<(), charmeuse_ci::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing is generated until `compile` is called"]
pub struct Builder {
    files: Vec<PathBuf>,
    mappings: Vec<(String, String)>,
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

    /// Translates the type `ci_name` as `rust_type`, in preference to any built-in translation.
    ///
    /// Mapping a template's name (`std::complex`) keeps its arguments. Mapping an instance
    /// (`std::complex<double>`) replaces the whole type.
    pub fn map_type(mut self, ci_name: impl Into<String>, rust_type: impl Into<String>) -> Self {
        self.mappings.push((ci_name.into(), rust_type.into()));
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
    /// nothing is written.
    pub fn compile(&self) -> Result<(), Error> {
        let result = thread::scope(|scope| {
            let builder = thread::Builder::new().stack_size(STACK_SIZE);
            let compiler = builder.spawn_scoped(scope, || self.run()).map_err(Cause::Thread)?;
            compiler.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        });
        result.map_err(Error::new)
    }

    fn run(&self) -> Result<(), Cause> {
        let out_dir = self.out_dir.clone().or_else(|| env::var_os("OUT_DIR").map(PathBuf::from));
        let out_dir = out_dir.ok_or(Cause::NoOutDir)?.join("charmeuse");
        let options = Options { type_map: self.type_map()?, ..Options::default() };
        let sources = self.read_files()?;

        let mut diagnostics = Diagnostics::default();
        let modules = analyse(&sources, &options, &mut diagnostics);
        let report = diagnostics.render(&sources);
        let Some(modules) = modules else { return Err(Cause::Diagnostics(report)) };
        for line in report.lines() {
            println!("cargo::warning={line}");
        }

        fs::create_dir_all(&out_dir).map_err(|error| Cause::Write(out_dir.clone(), error))?;
        modules.iter().try_for_each(|module| {
            write_if_changed(out_dir.join(format!("{}.rs", module.ci_name)), &emit::module(module))
        })
    }

    fn type_map(&self) -> Result<TypeMap, Cause> {
        let mut type_map = TypeMap::default();
        for (ci_name, rust_type) in &self.mappings {
            let parsed = syn::parse_str(rust_type).map_err(|_| Cause::Mapping {
                ci_name: ci_name.clone(),
                rust_type: rust_type.clone(),
            })?;
            type_map.insert(ci_name, parsed);
        }
        Ok(type_map)
    }

    fn read_files(&self) -> Result<SourceMap, Cause> {
        if self.files.is_empty() {
            return Err(Cause::NoFiles);
        }
        let mut sources = SourceMap::default();
        for path in &self.files {
            println!("cargo::rerun-if-changed={}", path.display());
            let bytes = fs::read(path).map_err(|error| Cause::Read(path.clone(), error))?;
            sources.add(path, &bytes);
        }
        Ok(sources)
    }
}

fn analyse(
    sources: &SourceMap,
    options: &Options,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<model::Module>> {
    let trees: Vec<_> = sources.files().flat_map(|file| syntax::parse(file, diagnostics)).collect();
    diagnostics.gate()?;
    let modules = check::modules(&trees, &[], sources, options, diagnostics);
    diagnostics.gate()?;
    Some(modules)
}

/// Leaves an up-to-date file alone, so that tools which watch it see no change.
fn write_if_changed(path: PathBuf, code: &str) -> Result<(), Cause> {
    if fs::read(&path).is_ok_and(|old| old == code.as_bytes()) {
        return Ok(());
    }
    fs::write(&path, code).map_err(|error| Cause::Write(path, error))
}
