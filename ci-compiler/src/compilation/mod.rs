//! The compiler's driver, which runs the phases from reading files to a checked model.

mod imports;
mod loader;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::{panic, thread};

use annotate_snippets::Renderer;

use self::loader::Loader;
use crate::check::{self, FragmentLanguage, TypeMap};
use crate::diagnostic::{self, Diagnostic, Diagnostics};
use crate::error::Cause;
use crate::source::SourceMap;
use crate::{model, preprocess};

/// Build scripts are unoptimised, and there syn needs about 50 KB of stack per level of nesting.
/// The deepest input allowed would overflow the stack that some callers have.
const STACK_SIZE: usize = 64 << 20;

/// The options of one compilation. They are kept as text, because syn's types are not `Send`.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub preprocessor: preprocess::Options,
    /// `.ci` types, and the Rust types to translate them as.
    pub mappings: Vec<(String, String)>,
    /// Templates, and the contents of a `where` clause for each.
    pub bounds: Vec<(String, String)>,
    pub fragments: FragmentLanguage,
    pub passes_implicit_parameters: bool,
}

impl Settings {
    fn check_options(&self) -> Result<check::Options, Cause> {
        let mut type_map = TypeMap::default();
        for (ci_name, rust_type) in &self.mappings {
            let parsed = syn::parse_str(rust_type).map_err(|_| Cause::Mapping {
                ci_name: ci_name.clone(),
                rust_type: rust_type.clone(),
            })?;
            type_map.insert(ci_name, parsed);
        }
        let mut bounds = HashMap::<_, Vec<_>>::new();
        for (template, text) in &self.bounds {
            let clause: syn::WhereClause = syn::parse_str(&format!("where {text}"))
                .map_err(|_| Cause::Bounds(text.clone()))?;
            bounds.entry(template.clone()).or_default().extend(clause.predicates);
        }
        let Self { fragments, passes_implicit_parameters, .. } = *self;
        Ok(check::Options { type_map, bounds, fragments, passes_implicit_parameters })
    }
}

/// A file that a compilation read.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub path: PathBuf,
    pub kind: InputKind,
}

/// Why a file was read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputKind {
    /// It was given to the compiler, or found for an `extern module`.
    Compiled,
    /// An `#include` named it.
    Included,
}

/// The result of running the phases up to and including semantic analysis.
pub struct Compilation {
    pub sources: SourceMap,
    /// The errors and warnings, in source order.
    pub diagnostics: Vec<Diagnostic>,
    /// The modules of the given files, or `None` if there is an error.
    pub modules: Option<Vec<model::Module>>,
    /// The syntax trees of the given modules, and then of those found for imports.
    #[cfg(feature = "cli")]
    pub asts: Vec<crate::syntax::ast::Module>,
    /// Every file that was read.
    pub files: Vec<Input>,
}

impl Compilation {
    /// Compiles the files together. Call this, and emit its result, inside [`on_large_stack`].
    pub fn run(paths: &[PathBuf], settings: &Settings) -> Result<Self, Cause> {
        let options = settings.check_options()?;
        let mut loader = Loader::new(&settings.preprocessor);
        let mut diagnostics = Diagnostics::default();
        let mut given = Vec::new();
        for path in paths {
            let asts = loader.load(path, &mut diagnostics);
            given.extend(asts.map_err(|error| Cause::Read(path.clone(), error))?);
        }

        let (mut modules, mut found) = (None, Vec::new());
        if !diagnostics.has_error() {
            found = imports::find(&given, &mut loader, &mut diagnostics);
            let checked =
                check::modules(&given, &found, &loader.sources, &options, &mut diagnostics);
            modules = (!diagnostics.has_error()).then_some(checked);
        }
        let is_unknown = |name: &&String| !given.iter().any(|module| module.has_template(name));
        if let Some(name) =
            options.bounds.keys().filter(is_unknown).min().filter(|_| modules.is_some())
        {
            return Err(Cause::NoTemplate(name.clone()));
        }
        let Loader { sources, files, .. } = loader;
        given.append(&mut found);
        Ok(Self {
            diagnostics: diagnostics.finish(&sources),
            sources,
            modules,
            #[cfg(feature = "cli")]
            asts: given,
            files,
        })
    }

    /// Renders the diagnostics for the user. The result is empty if there are none.
    pub fn report(&self, renderer: &Renderer) -> String {
        diagnostic::report(&self.diagnostics, &self.sources, renderer)
    }
}

/// Runs `work` on a thread whose stack fits any input that the limits allow.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, Cause> + Send) -> Result<T, Cause> {
    thread::scope(|scope| join(spawn(scope, work)?))
}

/// Starts a thread like that of [`on_large_stack`].
pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<thread::ScopedJoinHandle<'scope, T>, Cause> {
    thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, work).map_err(Cause::Thread)
}

/// Waits for a thread, and passes on its panic if it has one.
pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
