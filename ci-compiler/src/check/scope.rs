//! Resolves names in a scope, and builds the Rust paths by which generated code refers to them.
//!
//! An inherited entry is resolved in its base's scope, but generated beside the derived chare. So
//! lookups use `Checker::scope`, while paths are relative to `Checker::context`.

use std::collections::HashMap;
use std::rc::Rc;

use proc_macro2::Ident;

use super::Checker;
use super::symbols::{DeclContext, Lookup, SymbolId};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Path, PathRoot};
use crate::names;
use crate::syntax::ast::{self, Chare};

/// A lexical scope: a namespace, and the template parameters that are visible in it.
#[derive(Clone)]
pub struct Scope<'a> {
    pub context: DeclContext<'a>,
    /// The argument that each enclosing template's parameter is bound to.
    pub bindings: HashMap<&'a str, Argument>,
}

impl<'a> Scope<'a> {
    pub fn new(context: DeclContext<'a>) -> Self {
        Self { context, bindings: HashMap::new() }
    }

    pub fn binding(&self, path: &ast::Path) -> Option<&Argument> {
        self.bindings.get(path.as_ident()?)
    }
}

impl<'a> Checker<'a> {
    pub(super) fn with_scope<R>(
        &mut self,
        scope: &Rc<Scope<'a>>,
        work: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = std::mem::replace(&mut self.scope, scope.clone());
        let result = work(self);
        self.scope = outer;
        result
    }

    /// Looks up the chare or message `name`, qualified as `path` is, in this module and its
    /// imports.
    pub(super) fn lookup(
        &self,
        path: &ast::Path,
        name: &str,
    ) -> Result<Option<SymbolId>, Diagnostic> {
        Ok(match self.find(path, name) {
            None | Some(Lookup::Unimported(_)) => None,
            Some(Lookup::Found(symbol)) => Some(symbol),
            // A message resolves to the user's struct whichever module declares it, so it is never
            // ambiguous.
            Some(Lookup::Ambiguous(first, _)) if self.symbols[first].chare.is_none() => Some(first),
            Some(Lookup::Ambiguous(first, second)) => {
                let (first, second) = (self.module_of(first), self.module_of(second));
                let message = format!("modules `{first}` and `{second}` both declare `{name}`");
                return Err(
                    Diagnostic::error(path.span, message).help("rename one of the two chares")
                );
            }
        })
    }

    /// Looks up a name that must be a chare. One in a module that is not imported is accepted, with
    /// a warning.
    pub(super) fn find_chare(
        &mut self,
        path: &ast::Path,
        name: &str,
    ) -> Result<Option<(SymbolId, &'a Chare)>, Diagnostic> {
        let symbol = match self.find(path, name) {
            // With an unresolved import, the name more likely refers to a chare of that module.
            Some(Lookup::Unimported(symbol))
                if self.symbols[symbol].chare.is_some() && !self.has_unresolved_import() =>
            {
                let message = format!("`{name}` is in a module that this one does not import");
                let help = format!("add `extern module {};`", self.module_of(symbol));
                self.diagnostics.push(Diagnostic::warning(path.span, message).help(help));
                Some(symbol)
            }
            _ => self.lookup(path, name)?,
        };
        Ok(symbol.and_then(|symbol| Some((symbol, self.symbols[symbol].chare?))))
    }

    fn find(&self, path: &ast::Path, name: &str) -> Option<Lookup> {
        let expanded = self.symbols.expand(self.scope.context, path);
        self.symbols.find(self.scope.context, expanded.as_ref().unwrap_or(path), name)
    }

    fn module_of(&self, symbol: SymbolId) -> &'a str {
        self.symbols.modules.name(self.symbols[symbol].context.module)
    }

    /// Whether the current module has an unresolved import, which may declare any unknown chare.
    pub(super) fn has_unresolved_import(&self) -> bool {
        self.symbols.modules.has_unresolved_import(self.scope.context.module)
    }

    /// Reports an unknown chare. This is only a warning, since Charm++ accepts chares from any
    /// header that the C++ includes.
    pub(super) fn warn_of_missing(&mut self, path: &ast::Path, name: &str, consequence: &str) {
        let warning = Diagnostic::warning(
            path.span,
            format!("cannot find chare `{name}`, {consequence}"),
        )
        .help(
            "name its module with `extern module`, and give that file's folder as an include path",
        );

        let known = self.symbols.chare_names().filter(|known| *known != name);
        let warning = if self.may_suggest() { warning.suggest(name, known) } else { warning };
        self.diagnostics.push(warning);
    }

    /// Returns the path of `name` in the user's Rust module for `namespace`.
    pub(super) fn user_path(
        &self,
        namespace: &[String],
        name: impl IntoIterator<Item = Ident>,
    ) -> Path {
        let segments = namespace.iter().map(|it| names::escaped(it)).chain(name).collect();
        Path { root: PathRoot::Includer(self.context.namespace.len()), segments }
    }

    /// Returns the path of the user's struct for a chare or a message.
    pub(super) fn struct_path(&self, symbol: SymbolId) -> Path {
        let symbol = &self.symbols[symbol];
        self.user_path(symbol.context.namespace, [symbol.name.clone()])
    }

    /// Returns the path of the generated item `name`, for a declaration in `context`.
    pub(super) fn generated_path(&self, context: DeclContext, name: Ident) -> Path {
        if context == self.context {
            return Path { root: PathRoot::Here, segments: vec![name] };
        }
        let mut path = self.user_path(context.namespace, [name]);
        let module = self.symbols.module_name(self.symbols.modules.name(context.module));
        path.segments.insert(0, names::escaped(&module));
        path
    }

    /// Returns the path of an item that no `.ci` file declares, for rustc to resolve: `last`, with
    /// the qualifiers of `parsed`.
    pub(super) fn undeclared_path(&mut self, parsed: &ast::Path, last: Ident) -> Path {
        let expanded = self.symbols.expand(self.scope.context, parsed);
        let parsed = expanded.as_ref().unwrap_or(parsed);
        let qualifiers = parsed.split().0;
        let segments = |qualifiers: &[String]| {
            qualifiers.iter().map(|it| names::escaped(it)).chain([last.clone()]).collect()
        };
        if let [first, rest @ ..] = qualifiers
            && first == "crate"
        {
            return Path { root: PathRoot::Crate, segments: segments(rest) };
        }
        // A relative path would make rustc resolve a namespace to the generated module of that
        // name, not to the user's.
        let base = self.symbols.base_namespace(self.scope.context, parsed);
        if let Some(base) = base.or(parsed.is_global.then(Vec::new)) {
            return self.user_path(&base, segments(qualifiers) as Vec<_>);
        }
        self.import_namespaces();
        Path { root: PathRoot::Here, segments: segments(qualifiers) }
    }

    /// Makes the generated code glob-import the user's modules for the namespaces of the current
    /// scope.
    pub(super) fn import_namespaces(&mut self) {
        let namespace = self.scope.context.namespace;
        for len in 1..=namespace.len() {
            self.glob_imports.insert(self.user_path(&namespace[..len], []));
        }
        // An inherited entry brings along the namespaces that are used around its base.
        if self.scope.context != self.context {
            for (context, path) in self.symbols.used(self.scope.context) {
                self.import_used_namespace(context, path);
            }
        }
    }

    /// Makes the generated code glob-import the user's module for a `using namespace` in `context`.
    pub(super) fn import_used_namespace(&mut self, context: DeclContext, path: &ast::Path) {
        if path.segments[0] == "std" {
            return;
        }
        // The lookup takes the path of an item, so an empty name is added inside the namespace.
        let inside =
            ast::Path { segments: [&path.segments[..], &[String::new()]].concat(), ..*path };
        let base = self.symbols.base_namespace(context, &inside).unwrap_or_default();
        self.glob_imports.insert(self.user_path(&[base, path.segments.clone()].concat(), []));
    }
}
