//! Checks a module, namespace by namespace.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use super::Checker;
use super::imports::ModuleId;
use super::program::Place;
use super::scope::Scope;
use crate::diagnostic::Diagnostic;
use crate::model::{Import, Init, Module, Namespace, Type};
use crate::names;
use crate::syntax::tree::{self, Declaration, Name};

impl<'a> Checker<'a> {
    pub(super) fn module(&mut self, module: ModuleId, written: &'a tree::Module) -> Module {
        // A namespace may be opened several times.
        let mut by_namespace = BTreeMap::<&[String], Vec<_>>::new();
        for (namespace, declaration) in &written.declarations {
            by_namespace.entry(namespace).or_default().push(declaration);
        }
        let mut root = Namespace::default();
        for (namespace, declarations) in by_namespace {
            let names = namespace.iter().map(|name| names::escaped(name));
            let checked =
                names.fold(&mut root, |outer, name| outer.children.entry(name).or_default());
            self.enter(Place { module, namespace });
            self.namespace(&declarations, checked);
        }

        self.enter(Place { module, namespace: &[] });
        let inits = self.inits(module, written);
        root.globs.append(&mut self.globs);
        let mut seen = HashSet::from([&written.name.text]);
        let imports = written.imports.iter().filter(|name| seen.insert(&name.text));
        let imports = imports.map(|name| self.import(name)).collect();
        let (ci_name, origin) = (written.name.text.clone(), self.origin(written.name.span));
        Module { name: self.program.module_name(&ci_name), ci_name, origin, imports, inits, root }
    }

    fn enter(&mut self, place: Place<'a>) {
        (self.place, self.scope) = (place, Rc::new(Scope::new(place)));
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
                    let item = self.program.declared(self.place, &chare.name);
                    checked.chares.extend(item.map(|item| self.chare(item, chare)));
                }
                Declaration::UsingNamespace(path) => self.open_used(self.place, path),
                _ => {}
            }
        }
        checked.readonlies = self.readonlies(&readonlies);
        checked.globs.append(&mut self.globs);
    }

    /// All but those of templates are registered together, which keeps them in source order.
    fn inits(&mut self, module: ModuleId, written: &'a tree::Module) -> Vec<Init> {
        let mut inits = Vec::new();
        for (namespace, declaration) in &written.declarations {
            let place = Place { module, namespace };
            let (written, inside) = match declaration {
                Declaration::Init(init) => (std::slice::from_ref(init), None),
                Declaration::Chare(chare)
                    if chare.generics.is_empty() && !chare.inits.is_empty() =>
                {
                    let Some(item) = self.program.declared(place, &chare.name) else { continue };
                    (
                        &chare.inits[..],
                        Some((chare, Type::Declared(self.struct_of(item), Vec::new()))),
                    )
                }
                _ => continue,
            };
            let inside = inside.as_ref().map(|(chare, ty)| (*chare, ty));
            self.within(&Rc::new(Scope::new(place)), |this| {
                inits.extend(written.iter().filter_map(|init| this.init(init, inside)));
            });
        }
        inits
    }

    /// A module that is out of sight is taken to be another crate's, unless it looks misspelt.
    fn import(&mut self, name: &Name) -> Import {
        let modules = &self.program.modules;
        let is_seen = modules.contains(&name.text);
        let importer = modules.name(self.place.module);
        if !is_seen && self.may_suggest() {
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
        let rust_name = names::escaped(&self.program.module_name(&name.text));
        Import {
            ci_name: name.text.clone(),
            name: rust_name,
            origin: self.origin(name.span),
            is_seen,
        }
    }
}
