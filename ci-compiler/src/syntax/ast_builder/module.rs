//! Builds the AST of modules, and of the declarations that nest: namespaces, braced groups and
//! inner modules.

use super::AstBuilder;
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Declaration, Module, Name, Namespace};
use crate::syntax::grammar::{Pair, Rule, children, optional, required};

/// Bounds the depth of the generated modules. The scanner cannot see that `a::b::c` nests.
const MAX_NAMESPACES: usize = 32;

/// The namespace and the `extern` keyword that apply to all the declarations in a pair of braces.
#[derive(Clone, Default)]
struct Enclosing {
    namespace: Namespace,
    is_extern: bool,
}

impl AstBuilder<'_> {
    pub(super) fn module(&mut self, pair: &Pair) {
        let name = self.module_name(pair);
        let mut module = Module { name, imports: Vec::new(), declarations: Vec::new() };
        if let Some(body) = optional(pair, Rule::body) {
            self.declarations(&body, &Enclosing::default(), &mut module);
        }
        self.modules.push(module);
    }

    fn module_name(&mut self, module: &Pair) -> Name {
        let name = self.name(&required(module, Rule::module_name));
        if name.text.contains('-') {
            let error = Diagnostic::error(name.span, "a module's name cannot contain `-`");
            self.diagnostics.push(error.help(format!("write `{}`", name.text.replace('-', "_"))));
        }
        name
    }

    fn declarations(&mut self, body: &Pair, enclosing: &Enclosing, module: &mut Module) {
        self.explain_all(body, Rule::declaration);
        for declaration in children(body, Rule::declaration) {
            let mut enclosing = enclosing.clone();
            enclosing.is_extern |= optional(&declaration, Rule::extern_keyword).is_some();
            let found = self.declaration(&declaration, &enclosing, module);
            let kept = found.into_iter().filter_map(|declaration| match declaration {
                _ if !enclosing.is_extern => Some(declaration),
                // An `extern` declaration generates no code. Its definition elsewhere does.
                Declaration::Chare(chare) => Some(Declaration::Forward(chare.name.text)),
                Declaration::Readonly(_) | Declaration::Init(_) | Declaration::Message(_) => None,
                _ => Some(declaration),
            });
            module.declarations.extend(kept.map(|kept| (enclosing.namespace.clone(), kept)));
        }
    }

    /// Builds one declaration. The contents of a nested one are added to `module` directly, and not
    /// returned.
    fn declaration(
        &mut self,
        outer: &Pair,
        enclosing: &Enclosing,
        module: &mut Module,
    ) -> Vec<Declaration> {
        let pair = outer.clone().into_inner().next_back().expect("a declaration has a kind");
        match pair.as_rule() {
            Rule::module => {
                module.imports.push(self.module_name(&pair));
                if !enclosing.is_extern && optional(&pair, Rule::body).is_some() {
                    self.module(&pair);
                }
            }
            Rule::namespace => self.namespace(&pair, enclosing, module),
            Rule::body => self.declarations(&pair, enclosing, module),
            Rule::accel_block => self.reject(&pair, "`accelblock` declarations"),
            Rule::using => {
                let path = self.path(&required(&pair, Rule::path));
                return vec![match optional(&pair, Rule::namespace_keyword) {
                    Some(_) => Declaration::UsingNamespace(path),
                    None => Declaration::Using(path),
                }];
            }
            Rule::chare => return self.chare(outer, &pair),
            Rule::entry_instance => {
                return vec![Declaration::EntryInstance(self.entry_instance(&pair))];
            }
            _ => return self.leaf(outer, &pair).into_iter().collect(),
        }
        Vec::new()
    }

    fn namespace(&mut self, pair: &Pair, enclosing: &Enclosing, module: &mut Module) {
        let path = self.path(&required(pair, Rule::path));
        if enclosing.namespace.len() + path.segments.len() > MAX_NAMESPACES {
            let message = format!("namespaces are nested more than {MAX_NAMESPACES} deep");
            return self.diagnostics.push(Diagnostic::error(path.span, message));
        }
        let namespace = enclosing.namespace.iter().cloned().chain(path.segments).collect();
        let inside = Enclosing { namespace, ..*enclosing };
        self.declarations(&required(pair, Rule::body), &inside, module);
    }
}
