//! Gathers the `.ci` files and headers of a ported project, and writes the build script that
//! compiles them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{self, Component, Path, PathBuf};

use annotate_snippets::Renderer;

use super::amendments::Amendment;
use super::edit::{self, Edit};
use super::missing;
use crate::compilation::{Compilation, Input, InputKind, Settings};
use crate::diagnostic::Diagnostics;
use crate::error::Cause;
use crate::model::Module;
use crate::preprocess::Define;

/// The `.ci` files and headers to copy into the project, by paths relative to its root.
pub struct Interfaces {
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// How many imported modules were not found, and are replaced by empty ones.
    pub placeholders: usize,
    /// The files to compile. The first is the one being ported.
    given: Vec<PathBuf>,
    /// The path of each file's copy, by that of the original.
    copies: BTreeMap<PathBuf, PathBuf>,
    settings: Settings,
}

impl Interfaces {
    /// Collects the files that `inputs` lists.
    pub fn gather(inputs: &[Input], settings: Settings) -> Result<Self, Cause> {
        let mut interfaces = Self::copy(inputs, settings)?;
        // A file that was only read for an import may have errors. An empty module then replaces
        // it.
        let found = interfaces.given.split_off(1);
        let found: Vec<_> =
            found.iter().filter_map(|it| interfaces.files.remove_entry(it)).collect();
        // Files are added in reverse order of discovery, so that each finds its own imports.
        found.into_iter().rev().for_each(|(path, contents)| interfaces.try_add(path, contents));

        let modules = interfaces.compile()?;
        let unresolved =
            modules.iter().flat_map(|module| &module.imports).filter(|it| !it.is_resolved);
        for name in unresolved.map(|import| &import.ci_name).collect::<BTreeSet<_>>() {
            let path = PathBuf::from(format!("src/placeholders/{name}.ci"));
            let text = format!(
                "// PLACEHOLDER for a module that was not found. Put its declarations here.\n\
                 module {name} {{}}\n"
            );
            interfaces.files.insert(path.clone(), text.into());
            interfaces.given.push(path);
            interfaces.placeholders += 1;
        }
        // A mapping matches a type as it is spelt, and a spelling may omit enclosing namespaces. So
        // each round maps the spellings that omit one more.
        let mut modules = interfaces.compile()?;
        for omitted in 0.. {
            let renamings = missing::renamings(&modules, omitted);
            if renamings.is_empty() {
                break;
            }
            interfaces.settings.mappings.extend(renamings);
            modules = interfaces.compile()?;
        }
        Ok(interfaces)
    }

    /// Makes the amendments that can be made and that leave the project free of errors. Returns a warning for each, made or
    /// not.
    pub fn amend(&mut self, amendments: &[Amendment]) -> Diagnostics {
        let (originals, mut made) = (self.files.clone(), Vec::new());
        let mut warnings = Diagnostics::default();
        for amendment in amendments {
            let is_made = amendment.edits.as_ref().is_some_and(|edits| {
                let (before, all) = (self.files.clone(), [&made[..], edits].concat());
                let is_made = self.edit(&originals, &all).is_some() && self.compile().is_ok();
                match is_made {
                    true => made = all,
                    false => self.files = before,
                }
                is_made
            });
            warnings.push(amendment.warning(is_made));
        }
        warnings
    }

    /// Replaces files by their edited texts. Returns `None` if one of them is not in the project.
    fn edit(&mut self, originals: &BTreeMap<PathBuf, Vec<u8>>, edits: &[Edit]) -> Option<()> {
        for Edit { file, .. } in edits {
            let path = self.copies.get(&file.location)?;
            let line_end = if originals.get(path)?.contains(&b'\r') { "\r\n" } else { "\n" };
            self.files
                .insert(path.clone(), edit::apply(file, edits).replace('\n', line_end).into());
        }
        Some(())
    }

    /// Reads the files. The copies keep their relative paths, so that each `#include` finds its
    /// file.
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
        for Input { path, kind } in inputs {
            let contents = fs::read(path).map_err(|error| Cause::Read(path.clone(), error))?;
            let is_new = files.insert(moved(path), contents).is_none();
            if is_new && *kind == InputKind::Compiled {
                given.push(moved(path));
            }
        }
        let copies = inputs.iter().map(|input| (input.path.clone(), moved(&input.path))).collect();
        Ok(Self { files, placeholders: 0, given, copies, settings })
    }

    /// Adds a file to compile, and removes it again if the project then has errors.
    fn try_add(&mut self, path: PathBuf, contents: Vec<u8>) {
        self.files.insert(path.clone(), contents);
        self.given.push(path.clone());
        if self.compile().is_err() {
            self.files.remove(&path);
            self.given.pop();
        }
    }

    /// Compiles the project's files in a scratch directory, where no other file can be found. Returns the modules as the
    /// project's build script will see them.
    pub fn compile(&self) -> Result<Vec<Module>, Cause> {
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
             // Remove these two once the code inside SDAG is Rust.\n        .cpp_fragments()\n        \
             .pass_implicit_parameters()\n        .compile()\n}}\n"
        )
    }
}

/// Makes `path` absolute, and removes each `..` without following links.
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
