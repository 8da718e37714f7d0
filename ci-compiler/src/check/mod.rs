//! From syntax trees to the model.
//!
//! Checking goes on after a mistake, leaving the faulty part out, so that one run reports them all.

mod attributes;
mod chare;
mod code;
mod entry;
mod init;
mod parameter;
mod proxies;
mod script;
mod std_types;
mod triggers;
mod types;
mod unique;

use proc_macro2::Ident;

use self::proxies::Proxies;
pub use self::types::TypeMap;
use self::types::Types;
use self::unique::Unique;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::{Argument, Declared, Module, Origin, Readonly, Type};
use crate::names;
use crate::source::{SourceMap, Span};
use crate::syntax::tree::{self, Expression, Name};

/// Bounds the depth of a readonly's type, which is emitted recursively.
const MAX_DIMENSIONS: usize = 8;

/// The user's choices.
#[derive(Default)]
pub struct Options {
    pub type_map: TypeMap,
    pub fragments: Fragments,
}

/// The language of the code inside SDAG.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fragments {
    /// It is pasted into the generated code.
    #[default]
    Rust,
    /// It is not examined, and each piece becomes a method for the user to write.
    Cpp,
}

/// Checks the given `trees`. Those `found` for their imports only supply declarations.
pub fn modules(
    trees: &[tree::Module],
    _found: &[tree::Module],
    sources: &SourceMap,
    Options { type_map, .. }: &Options,
    diagnostics: &mut Diagnostics,
) -> Vec<Module> {
    let mut unique = Unique::new("module");
    let mut modules = Vec::new();
    for tree in trees {
        diagnostics.report(unique.claim(&tree.name, &names::escaped(&tree.name.text)));
        let types = Types { sources, type_map, proxies: Proxies::new(tree, trees) };
        modules.push(Checker { sources, types, diagnostics }.module(tree, trees));
    }
    modules
}

/// Checks one module.
struct Checker<'a> {
    sources: &'a SourceMap,
    types: Types<'a>,
    diagnostics: &'a mut Diagnostics,
}

impl Checker<'_> {
    fn module(&mut self, module: &tree::Module, all: &[tree::Module]) -> Module {
        let mut imports = Vec::new();
        for name in &module.imports {
            let import = self.diagnostics.report(import(name, all));
            imports.extend(import.filter(|import| !imports.contains(import)));
        }

        let mut unique = Unique::new("readonly");
        let mut readonlies = Vec::new();
        for readonly in &module.readonlies {
            let name = names::readonly(&readonly.name.text);
            self.diagnostics.report(unique.claim(&readonly.name, &name));
            let declared = self.declared(&readonly.name, name, &readonly.docs);
            let ty = self.diagnostics.report(self.readonly_type(readonly));
            readonlies.extend(ty.map(|ty| Readonly { declared, ty }));
        }

        let mut unique = Unique::new("chare");
        let mut chares = Vec::new();
        for chare in &module.chares {
            let name = names::chare(&chare.name.text);
            self.diagnostics.report(unique.claim(&chare.name, &name));
            chares.extend(self.chare(chare, name));
        }

        let (ci_name, origin) = (module.name.text.clone(), self.origin(module.name.span));
        Module { ci_name, origin, imports, readonlies, inits: self.inits(module), chares }
    }

    fn readonly_type(&self, readonly: &tree::Readonly) -> Result<Type, Diagnostic> {
        if let Some(extra) = readonly.dimensions.get(MAX_DIMENSIONS) {
            let message = format!("a readonly has at most {MAX_DIMENSIONS} dimensions");
            return Err(Diagnostic::error(extra.span, message));
        }
        let element = self.types.marshalled(&readonly.ty)?;
        readonly.dimensions.iter().rev().try_fold(element, |element, dimension| {
            let Some(Expression::Number(len)) = dimension.length else {
                let constructs = "readonly arrays whose size is not a literal";
                return Err(
                    Diagnostic::unsupported(dimension.span, constructs).help("use a `std::vector`")
                );
            };
            types::check_marshalled_len(len, dimension.span)?;
            Ok(Type::Array(Box::new(element), Box::new(Argument::Number(len))))
        })
    }

    fn declared(&self, ci_name: &Name, name: Ident, docs: &[String]) -> Declared {
        let origin = self.origin(ci_name.span);
        Declared { ci_name: ci_name.text.clone(), name, docs: docs.to_vec(), origin }
    }

    fn origin(&self, span: Span) -> Origin {
        let (path, line) = self.sources.locate(span);
        Origin { path: path.to_owned(), line }
    }
}

fn import(name: &Name, all: &[tree::Module]) -> Result<Ident, Diagnostic> {
    let known = || all.iter().map(|module| &module.name.text);
    if known().any(|known| *known == name.text) {
        return Ok(names::escaped(&name.text));
    }
    Err(Diagnostic::error(name.span, format!("cannot find module `{}`", name.text))
        .help("give the file that declares it to the same `charmeuse_ci::Builder`")
        .suggest(&name.text, known()))
}
