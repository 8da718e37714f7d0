//! Looks up names, and spells the paths by which generated code reaches them.
//!
//! An inherited entry is read in its base's scope but generated beside the derived chare, so where
//! a name is looked up and where its path will stand are two things.

use std::collections::HashMap;
use std::rc::Rc;

use proc_macro2::Ident;

use super::Checker;
use super::program::{Found, ItemId, Place};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Path, Root};
use crate::names;
use crate::syntax::tree::{self, Chare};

#[derive(Clone)]
pub struct Scope<'a> {
    pub place: Place<'a>,
    /// What the parameters of the templates around stand for.
    pub bindings: HashMap<&'a str, Argument>,
}

impl<'a> Scope<'a> {
    pub fn new(place: Place<'a>) -> Self {
        Self { place, bindings: HashMap::new() }
    }

    pub fn binding(&self, path: &tree::Path) -> Option<&Argument> {
        self.bindings.get(path.plain()?)
    }
}

impl<'a> Checker<'a> {
    pub(super) fn within<R>(
        &mut self,
        scope: &Rc<Scope<'a>>,
        work: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = std::mem::replace(&mut self.scope, scope.clone());
        let result = work(self);
        self.scope = outer;
        result
    }

    /// The chare or message `name`, qualified as `path` is, if the module imports it.
    pub(super) fn item(&self, path: &tree::Path, name: &str) -> Result<Option<ItemId>, Diagnostic> {
        Ok(match self.find(path, name) {
            None | Some(Found::Unimported(_)) => None,
            Some(Found::Item(item)) => Some(item),
            // A message is the user's struct, whichever module declares it.
            Some(Found::Ambiguous(first, _)) if self.program[first].chare.is_none() => Some(first),
            Some(Found::Ambiguous(first, second)) => {
                let (first, second) = (self.module_of(first), self.module_of(second));
                let message = format!("modules `{first}` and `{second}` both declare `{name}`");
                return Err(
                    Diagnostic::error(path.span, message).help("rename one of the two chares")
                );
            }
        })
    }

    /// Where only a chare will do, one that is not imported is taken too, with a warning.
    pub(super) fn find_chare(
        &mut self,
        path: &tree::Path,
        name: &str,
    ) -> Result<Option<(ItemId, &'a Chare)>, Diagnostic> {
        let item = match self.find(path, name) {
            // A module out of sight would be the likelier home of the name.
            Some(Found::Unimported(item))
                if self.program[item].chare.is_some() && !self.may_be_unseen() =>
            {
                let message = format!("`{name}` is in a module that this one does not import");
                let help = format!("add `extern module {};`", self.module_of(item));
                self.diagnostics.push(Diagnostic::warning(path.span, message).help(help));
                Some(item)
            }
            _ => self.item(path, name)?,
        };
        Ok(item.and_then(|item| Some((item, self.program[item].chare?))))
    }

    fn find(&self, path: &tree::Path, name: &str) -> Option<Found> {
        let expanded = self.program.expand(self.scope.place, path);
        self.program.find(self.scope.place, expanded.as_ref().unwrap_or(path), name)
    }

    fn module_of(&self, item: ItemId) -> &'a str {
        self.program.modules.name(self.program[item].place.module)
    }

    /// Whether a chare that is not found may be in an imported module that is out of sight.
    pub(super) fn may_be_unseen(&self) -> bool {
        self.program.modules.imports_unseen(self.scope.place.module)
    }

    /// Only a warning, since Charm++ takes chares from any header that the C++ includes.
    pub(super) fn warn_of_missing(&mut self, path: &tree::Path, name: &str, consequence: &str) {
        let warning = Diagnostic::warning(
            path.span,
            format!("cannot find chare `{name}`, {consequence}"),
        )
        .help(
            "name its module with `extern module`, and give that file's folder as an include path",
        );

        let known = self.program.chare_names().filter(|known| *known != name);
        let warning = if self.may_suggest() { warning.suggest(name, known) } else { warning };
        self.diagnostics.push(warning);
    }

    /// `name` in the user's module for `namespace`.
    pub(super) fn users(
        &self,
        namespace: &[String],
        name: impl IntoIterator<Item = Ident>,
    ) -> Path {
        let segments = namespace.iter().map(|it| names::escaped(it)).chain(name).collect();
        Path { root: Root::Includer(self.place.namespace.len()), segments }
    }

    /// The user's struct for a chare or a message.
    pub(super) fn struct_of(&self, item: ItemId) -> Path {
        let item = &self.program[item];
        self.users(item.place.namespace, [item.name.clone()])
    }

    /// What is generated as `name` for a declaration at `place`.
    pub(super) fn generated(&self, place: Place, name: Ident) -> Path {
        if place == self.place {
            return Path { root: Root::Here, segments: vec![name] };
        }
        let mut path = self.users(place.namespace, [name]);
        let module = self.program.module_name(self.program.modules.name(place.module));
        path.segments.insert(0, names::escaped(&module));
        path
    }

    /// A name that only rustc can look up: `last`, qualified as `written` is.
    pub(super) fn undeclared(&mut self, written: &tree::Path, last: Ident) -> Path {
        let expanded = self.program.expand(self.scope.place, written);
        let written = expanded.as_ref().unwrap_or(written);
        let qualifiers = written.split().0;
        let segments = |qualifiers: &[String]| {
            qualifiers.iter().map(|it| names::escaped(it)).chain([last.clone()]).collect()
        };
        if let [first, rest @ ..] = qualifiers
            && first == "crate"
        {
            return Path { root: Root::Crate, segments: segments(rest) };
        }
        // Left to rustc, a namespace would be taken for the generated module of that name.
        let anchor = self.program.anchor(self.scope.place, written);
        if let Some(anchor) = anchor.or(written.is_global.then(Vec::new)) {
            return self.users(&anchor, segments(qualifiers) as Vec<_>);
        }
        self.open_namespaces();
        Path { root: Root::Here, segments: segments(qualifiers) }
    }

    /// Brings the user's modules for the namespaces of the scope into that of the generated code.
    pub(super) fn open_namespaces(&mut self) {
        let namespace = self.scope.place.namespace;
        for len in 1..=namespace.len() {
            self.globs.insert(self.users(&namespace[..len], []));
        }
        // An inherited entry brings along the namespaces that are used around its base.
        if self.scope.place != self.place {
            for (place, path) in self.program.used(self.scope.place) {
                self.open_used(place, path);
            }
        }
    }

    /// The same for the namespace that a `using namespace` at `place` names.
    pub(super) fn open_used(&mut self, place: Place, path: &tree::Path) {
        if path.segments[0] == "std" {
            return;
        }
        // A namespace is anchored as the names inside it are.
        let inside =
            tree::Path { segments: [&path.segments[..], &[String::new()]].concat(), ..*path };
        let anchor = self.program.anchor(place, &inside).unwrap_or_default();
        self.globs.insert(self.users(&[anchor, path.segments.clone()].concat(), []));
    }
}
