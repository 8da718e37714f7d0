//! Modules, and the declarations that nest: namespaces, braced groups and modules again.

use super::Reader;
use crate::diagnostic::Diagnostic;
use crate::syntax::grammar::{Pair, Rule, children, optional, required};
use crate::syntax::tree::{Declaration, Module, Name, Namespace};

/// Bounds the depth of the generated modules. The scanner cannot see that `a::b::c` nests.
const MAX_NAMESPACES: usize = 32;

/// What the declarations in a pair of braces inherit.
#[derive(Clone, Default)]
struct Surroundings {
    namespace: Namespace,
    is_extern: bool,
}

impl Reader<'_> {
    pub(super) fn module(&mut self, pair: &Pair) {
        let name = self.module_name(pair);
        let mut module = Module { name, imports: Vec::new(), declarations: Vec::new() };
        if let Some(body) = optional(pair, Rule::body) {
            self.declarations(&body, &Surroundings::default(), &mut module);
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

    fn declarations(&mut self, body: &Pair, around: &Surroundings, module: &mut Module) {
        self.explain_all(body, Rule::declaration);
        for declaration in children(body, Rule::declaration) {
            let mut around = around.clone();
            around.is_extern |= optional(&declaration, Rule::extern_keyword).is_some();
            let found = self.declaration(&declaration, &around, module);
            let kept = found.into_iter().filter_map(|declaration| match declaration {
                _ if !around.is_extern => Some(declaration),
                // These are generated where they are declared without `extern`.
                Declaration::Chare(chare) => Some(Declaration::Forward(chare.name.text)),
                Declaration::Readonly(_) | Declaration::Init(_) | Declaration::Message(_) => None,
                _ => Some(declaration),
            });
            module.declarations.extend(kept.map(|kept| (around.namespace.clone(), kept)));
        }
    }

    /// What nests goes straight into `module`.
    fn declaration(
        &mut self,
        outer: &Pair,
        around: &Surroundings,
        module: &mut Module,
    ) -> Vec<Declaration> {
        let pair = outer.clone().into_inner().next_back().expect("a declaration has a kind");
        match pair.as_rule() {
            Rule::module => {
                module.imports.push(self.module_name(&pair));
                if !around.is_extern && optional(&pair, Rule::body).is_some() {
                    self.module(&pair);
                }
            }
            Rule::namespace => self.namespace(&pair, around, module),
            Rule::body => self.declarations(&pair, around, module),
            Rule::accel_block => self.refuse(&pair, "`accelblock` declarations"),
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
            _ => return self.small(outer, &pair).into_iter().collect(),
        }
        Vec::new()
    }

    fn namespace(&mut self, pair: &Pair, around: &Surroundings, module: &mut Module) {
        let path = self.path(&required(pair, Rule::path));
        if around.namespace.len() + path.segments.len() > MAX_NAMESPACES {
            let message = format!("namespaces are nested more than {MAX_NAMESPACES} deep");
            return self.diagnostics.push(Diagnostic::error(path.span, message));
        }
        let namespace = around.namespace.iter().cloned().chain(path.segments).collect();
        let inside = Surroundings { namespace, ..*around };
        self.declarations(&required(pair, Rule::body), &inside, module);
    }
}
