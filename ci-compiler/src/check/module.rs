//! Checks a module, namespace by namespace.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use super::Checker;
use super::imports::ModuleId;
use super::scope::Scope;
use super::symbols::DeclContext;
use crate::diagnostic::Diagnostic;
use crate::model::{Import, Init, Module, Namespace, Type};
use crate::names;
use crate::syntax::ast::{self, Declaration, Name};

impl<'a> Checker<'a> {
    pub(super) fn module(&mut self, module: ModuleId, parsed: &'a ast::Module) -> Module {
        // A namespace may be opened several times.
        let mut by_namespace = BTreeMap::<&[String], Vec<_>>::new();
        for (namespace, declaration) in &parsed.declarations {
            by_namespace.entry(namespace).or_default().push(declaration);
        }
        let mut root = Namespace::default();
        for (namespace, declarations) in by_namespace {
            let names = namespace.iter().map(|name| names::escaped(name));
            let checked =
                names.fold(&mut root, |outer, name| outer.children.entry(name).or_default());
            self.enter(DeclContext { module, namespace });
            self.namespace(&declarations, checked);
        }

        self.enter(DeclContext { module, namespace: &[] });
        let inits = self.inits(module, parsed);
        root.glob_imports.append(&mut self.glob_imports);
        let mut seen = HashSet::from([&parsed.name.text]);
        let imports = parsed.imports.iter().filter(|name| seen.insert(&name.text));
        let imports = imports.map(|name| self.import(name)).collect();
        let (ci_name, origin) = (parsed.name.text.clone(), self.origin(parsed.name.span));
        Module { name: self.symbols.module_name(&ci_name), ci_name, origin, imports, inits, root }
    }

    fn enter(&mut self, context: DeclContext<'a>) {
        (self.context, self.scope) = (context, Rc::new(Scope::new(context)));
    }

    fn namespace(&mut self, declarations: &[&'a Declaration], checked: &mut Namespace) {
        let mut readonlies = Vec::new();
        for declaration in declarations {
            let instance = match declaration {
                Declaration::Instance(ty) => self.chare_instance(ty),
                Declaration::EntryInstance(instance) => self.entry_instance(instance),
                _ => Ok(None),
            };
            checked.instances.extend(self.diagnostics.report(instance).flatten());
            match declaration {
                Declaration::Readonly(readonly) => readonlies.push(readonly),
                Declaration::Message(message) => checked.messages.push(self.message(message)),
                Declaration::Chare(chare) => {
                    let symbol = self.symbols.declared(self.context, &chare.name);
                    checked.chares.extend(symbol.map(|symbol| self.chare(symbol, chare)));
                }
                Declaration::UsingNamespace(path) => self.import_used_namespace(self.context, path),
                _ => {}
            }
        }
        checked.readonlies = self.readonlies(&readonlies);
        checked.glob_imports.append(&mut self.glob_imports);
    }

    /// Resolves the module's `initnode` and `initproc` functions, as one list so that they run in
    /// source order. Those of template chares are registered with each instance instead.
    fn inits(&mut self, module: ModuleId, parsed: &'a ast::Module) -> Vec<Init> {
        let mut inits = Vec::new();
        for (namespace, declaration) in &parsed.declarations {
            let context = DeclContext { module, namespace };
            let (parsed, inside) = match declaration {
                Declaration::Init(init) => (std::slice::from_ref(init), None),
                Declaration::Chare(chare)
                    if chare.generics.is_empty() && !chare.inits.is_empty() =>
                {
                    let Some(symbol) = self.symbols.declared(context, &chare.name) else {
                        continue;
                    };
                    (
                        &chare.inits[..],
                        Some((chare, Type::Declared(self.struct_path(symbol), Vec::new()))),
                    )
                }
                _ => continue,
            };
            let inside = inside.as_ref().map(|(chare, ty)| (*chare, ty));
            self.with_scope(&Rc::new(Scope::new(context)), |this| {
                inits.extend(parsed.iter().filter_map(|init| this.init(init, inside)));
            });
        }
        inits
    }

    /// Checks an `extern module`. An unresolved one is assumed to be in another crate, and gets a
    /// warning only if it looks like a misspelling of a known module.
    fn import(&mut self, name: &Name) -> Import {
        let modules = &self.symbols.modules;
        let is_resolved = modules.contains(&name.text);
        let importer = modules.name(self.context.module);
        if !is_resolved && self.may_suggest() {
            let mut known =
                modules.iter().map(|(_, it)| &it.name.text).filter(|it| *it != importer);
            let is_close = |known: &&String| {
                strsim::osa_distance(&known.to_lowercase(), &name.text.to_lowercase()) <= 1
            };
            self.diagnostics.extend(known.find(is_close).map(|known| {
                Diagnostic::warning(name.span, format!("cannot find module `{}`", name.text))
                    .help(format!("did you mean `{known}`?"))
            }));
        }
        let rust_name = names::escaped(&self.symbols.module_name(&name.text));
        Import {
            ci_name: name.text.clone(),
            name: rust_name,
            origin: self.origin(name.span),
            is_resolved,
        }
    }
}
