//! Semantic analysis: resolves the names and types of the AST, checks it, and builds the
//! [`model`](crate::model).
//!
//! Checking continues after an error, and leaves the faulty part out, so that one run reports all
//! errors. The model is valid only if none was reported.

mod attributes;
mod chare;
mod constructor;
mod cpp_fragment;
mod defaults;
mod duplicates;
mod encoding;
mod entry;
mod hierarchy;
mod imports;
mod init;
mod instance;
mod members;
mod message;
mod module;
mod moves;
mod name_allocator;
mod parameter;
mod readonly;
mod resume;
mod rust_fragment;
mod scope;
mod sdag;
mod signature;
mod std_types;
mod symbols;
mod templates;
mod triggers;
mod type_map;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use proc_macro2::Ident;

use self::duplicates::DuplicateChecker;
use self::imports::ModuleGraph;
use self::members::MemberCache;
use self::scope::Scope;
use self::symbols::{DeclContext, SymbolTable};
pub use self::type_map::TypeMap;
use self::types::SizeBudget;
#[cfg(feature = "cli")]
pub use self::{hierarchy::ARRAY_MAPS, parameter::is_section_info};
use crate::diagnostic::Diagnostics;
use crate::model::{DeclarationInfo, Module, Path, SourceLine};
use crate::source::{SourceMap, Span};
use crate::syntax::ast::{self, Name};

/// Limits how many errors get a "did you mean", since each takes time in proportion to the input.
const MAX_SUGGESTIONS: usize = 100;

/// The `Builder` settings that affect checking, in parsed form.
#[derive(Default)]
pub struct Options {
    pub type_map: TypeMap,
    /// The user's `where` predicates, by the qualified name of the template that they apply to.
    pub bounds: HashMap<String, Vec<syn::WherePredicate>>,
    pub fragments: FragmentLanguage,
    /// Whether the stub of a C++ block takes the section handles and checkpoints' outcomes in scope, mentioned or not.
    pub passes_implicit_parameters: bool,
}

/// The language of the code inside SDAG.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FragmentLanguage {
    /// The code is copied into the generated code.
    #[default]
    Rust,
    /// The code is not parsed, and each fragment becomes a trait method for the user to write.
    Cpp,
}

/// Checks the modules in `asts` and returns their models. The `found` modules were read for
/// imports, and only supply declarations.
pub fn modules(
    asts: &[ast::Module],
    found: &[ast::Module],
    sources: &SourceMap,
    options: &Options,
    diagnostics: &mut Diagnostics,
) -> Vec<Module> {
    let mut unique = DuplicateChecker::new("module");
    diagnostics.extend(asts.iter().filter_map(|ast| unique.declare(&ast.name).err()));
    let symbols = &SymbolTable::new(ModuleGraph::new(asts.iter().chain(found)), diagnostics);
    let Some((module, _)) = symbols.modules.iter().next() else { return Vec::new() };
    let context = DeclContext { module, namespace: &[] };
    let mut checker = Checker {
        sources,
        options,
        symbols,
        diagnostics,
        context,
        scope: Rc::new(Scope::new(context)),
        glob_imports: BTreeSet::new(),
        budget: SizeBudget::FULL,
        member_cache: MemberCache::default(),
        suggestions: 0,
    };
    symbols.modules.iter().take(asts.len()).map(|(id, ast)| checker.module(id, ast)).collect()
}

/// The state of semantic analysis. Each file of this module adds the methods for one construct.
struct Checker<'a> {
    sources: &'a SourceMap,
    options: &'a Options,
    symbols: &'a SymbolTable<'a>,
    diagnostics: &'a mut Diagnostics,
    /// The module and namespace in which the code for the current declaration will be generated.
    context: DeclContext<'a>,
    /// The scope in which names are looked up. For an inherited entry, this is the base's.
    scope: Rc<Scope<'a>>,
    /// The user's Rust modules that the code generated in `context` must glob-import.
    glob_imports: BTreeSet<Path>,
    budget: SizeBudget,
    member_cache: MemberCache<'a>,
    /// How many errors have asked for a "did you mean".
    suggestions: usize,
}

impl Checker<'_> {
    fn declared(&self, ci_name: &Name, name: Ident, docs: &[String]) -> DeclarationInfo {
        let origin = self.origin(ci_name.span);
        DeclarationInfo { ci_name: ci_name.text.clone(), name, docs: docs.to_vec(), origin }
    }

    fn origin(&self, span: Span) -> SourceLine {
        let (path, line) = self.sources.locate(span);
        SourceLine { path: path.to_owned(), line }
    }

    fn may_suggest(&mut self) -> bool {
        self.suggestions += 1;
        self.suggestions <= MAX_SUGGESTIONS
    }
}
