//! The `.ci` files and headers of a ported project, and the build script that compiles them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use annotate_snippets::Renderer;

use super::needs;
use crate::compilation::{Compilation, Input, Role, Settings};
use crate::error::Cause;
use crate::model::Module;
use crate::preprocess::Define;

/// All paths are relative to the project.
pub struct Interfaces {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// How many modules are empty stand-ins.
    pub placeholders: usize,
    /// The files to compile. The first is the one being ported.
    given: Vec<PathBuf>,
    settings: Settings,
}

impl Interfaces {
    /// Also returns the modules as the project's build script will see them.
    pub fn gather(inputs: &[Input], settings: Settings) -> Result<(Self, Vec<Module>), Cause> {
        let mut interfaces = Self::copy(inputs, settings)?;
        // A file that was only read for an import may have mistakes. Its module is then a stand-in.
        let found = interfaces.given.split_off(1);
        let found: Vec<_> =
            found.iter().filter_map(|it| interfaces.files.remove_entry(it)).collect();
        // Last first, so that each has what it imports.
        found.into_iter().rev().for_each(|(path, contents)| interfaces.admit(path, contents));

        let modules = interfaces.compile()?;
        let unseen = modules.iter().flat_map(|module| &module.imports).filter(|it| !it.is_seen);
        for name in unseen.map(|import| &import.ci_name).collect::<BTreeSet<_>>() {
            let path = PathBuf::from(format!("src/placeholders/{name}.ci"));
            let text = format!(
                "// PLACEHOLDER for a module that was not found. Put its declarations here.\n\
                 module {name} {{}}\n"
            );
            interfaces.files.insert(path.clone(), text.into());
            interfaces.given.push(path);
            interfaces.placeholders += 1;
        }
        // A mapping goes by what the file writes, which may leave out the namespaces around it.
        let mut modules = interfaces.compile()?;
        for omitted in 0.. {
            let renamings = needs::renamings(&modules, omitted);
            if renamings.is_empty() {
                break;
            }
            interfaces.settings.mappings.extend(renamings);
            modules = interfaces.compile()?;
        }
        Ok((interfaces, modules))
    }

    /// The copies keep their places relative to each other, so that each `#include` finds its file.
    fn copy(inputs: &[Input], mut settings: Settings) -> Result<Self, Cause> {
        let dirs = &mut settings.preprocessor.include_dirs;
        dirs.retain(|dir| inputs.iter().any(|input| input.path.starts_with(dir)));
        let parents = inputs.iter().map(|input| normalised(&input.path.join("..")));
        let all: Vec<_> = parents.chain(dirs.iter().map(|dir| normalised(dir))).collect();
        let is_shared = |root: &&Path| all.iter().all(|dir| dir.starts_with(root));
        let root = all[0].ancestors().find(is_shared).unwrap_or(Path::new(""));
        let moved = |path: &Path| -> PathBuf {
            let inside =
                normalised(path).components().skip(root.components().count()).collect::<PathBuf>();
            Path::new("src").components().chain(inside.components()).collect()
        };

        dirs.iter_mut().for_each(|dir| *dir = moved(dir));
        let (mut files, mut given) = (BTreeMap::new(), Vec::new());
        for Input { path, role } in inputs {
            let contents = fs::read(path).map_err(|error| Cause::Read(path.clone(), error))?;
            let is_new = files.insert(moved(path), contents).is_none();
            if is_new && !matches!(role, Role::Included { .. }) {
                given.push(moved(path));
            }
        }
        Ok(Self { files, placeholders: 0, given, settings })
    }

    /// Adds a file to compile, unless the project then fails to.
    fn admit(&mut self, path: PathBuf, contents: Vec<u8>) {
        self.files.insert(path.clone(), contents);
        self.given.push(path.clone());
        if self.compile().is_err() {
            self.files.remove(&path);
            self.given.pop();
        }
    }

    /// In a scratch directory, where nothing is in sight but the project's own files.
    fn compile(&self) -> Result<Vec<Module>, Cause> {
        let scratch =
            tempfile::tempdir().map_err(|error| Cause::Write(std::env::temp_dir(), error))?;
        let inside = |path: &PathBuf| scratch.path().join(path);
        for (path, contents) in &self.files {
            let path = inside(path);
            let written = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, contents));
            written.map_err(|error| Cause::Write(path, error))?;
        }
        let mut settings = self.settings.clone();
        settings.preprocessor.include_dirs.iter_mut().for_each(|dir| *dir = inside(dir));
        let compilation =
            Compilation::run(&self.given.iter().map(inside).collect::<Vec<_>>(), &settings)?;
        let report = compilation.report(&Renderer::plain());
        compilation.modules.ok_or(Cause::Diagnostics(report))
    }

    pub fn build_script(&self) -> String {
        let Settings { preprocessor, mappings, .. } = &self.settings;
        let files = self.given.iter().map(|path| format!(".file({:?})", path.to_string_lossy()));
        let dirs = preprocessor
            .include_dirs
            .iter()
            .map(|dir| format!(".include({:?})", dir.to_string_lossy()));
        let defines = preprocessor.defines.iter();
        let defines = defines.map(|Define { name, value }| format!(".define({name:?}, {value:?})"));
        let mappings = mappings.iter().map(|(ci, rust)| format!(".map_type({ci:?}, {rust:?})"));
        let calls = files.chain(dirs).chain(defines).chain(mappings);
        let calls: String = calls.map(|call| format!("        {call}\n")).collect();
        format!(
            "fn main() -> Result<(), charmeuse_ci::Error> {{\n    charmeuse_ci::Builder::new()\n{calls}        \
             // Remove this once the code inside SDAG is Rust.\n        .cpp_fragments()\n        .compile()\n}}\n"
        )
    }
}

/// Absolute, and without `..`.
fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path::absolute(path).unwrap_or_else(|_| path.to_owned()).components() {
        match component {
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    normal
}
