//! Finds and parses the files of imported modules that no given file declares.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::loader::Loader;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::source::Span;
use crate::syntax::ast::Module;

/// Parses `m.ci` for each `extern module m` that is not yet declared, transitively, and returns the
/// modules found.
///
/// A missing file is not an error: the module may be another crate's.
pub fn find(given: &[Module], loader: &mut Loader, diagnostics: &mut Diagnostics) -> Vec<Module> {
    let mut declared: HashSet<_> = given.iter().map(|module| module.name.text.clone()).collect();
    let mut wanted: VecDeque<_> = given.iter().flat_map(imports).collect();
    let mut tried = HashSet::new();
    let mut found = Vec::new();
    while let Some((name, span)) = wanted.pop_front() {
        if declared.contains(&name) {
            continue;
        }
        let Some(path) = search(&name, span, loader) else { continue };
        if !tried.insert(path.clone()) {
            continue;
        }
        for module in diagnostics.report(load(&path, &name, span, loader)).unwrap_or_default() {
            if declared.insert(module.name.text.clone()) {
                wanted.extend(imports(&module));
                found.push(module);
            }
        }
    }
    found
}

fn imports(module: &Module) -> impl Iterator<Item = (String, Span)> {
    module.imports.iter().map(|name| (name.text.clone(), name.span))
}

fn search(name: &str, import: Span, loader: &Loader) -> Option<PathBuf> {
    let importer = loader.sources.file_of(loader.sources.trace(import).span);
    let dirs = loader.options.dirs_from(importer);
    dirs.map(|dir| dir.join(format!("{name}.ci"))).find(|path| path.is_file())
}

fn load(
    path: &Path,
    name: &str,
    import: Span,
    loader: &mut Loader,
) -> Result<Vec<Module>, Diagnostic> {
    let left_out = |reason: String| {
        let path = path.display();
        Diagnostic::warning(import, format!("`{path}` is not used for this import: {reason}"))
    };
    let mut own = Diagnostics::default();
    let modules = loader.load(path, &mut own).map_err(|error| left_out(error.to_string()))?;
    if own.has_error() {
        return Err(left_out("it has errors".to_owned()).help("`charmeuse-ci check` shows them"));
    }
    if modules.iter().all(|module| module.name.text != name) {
        return Err(left_out(format!("it does not declare module `{name}`")));
    }
    Ok(modules)
}
