//! Finds the names that a file writes both with and without their namespace.
//!
//! Inside `namespace geo`, or after `using namespace geo`, `Point` and `geo::Point` are one type. Two
//! placeholders would make the first ambiguous, so there is one at the root, which `geo` re-exports.

use std::collections::{BTreeSet, HashSet};

use proc_macro2::Ident;

use super::references::{self, Reference};
use crate::model::{Module, Namespace, Path, PathRoot};

/// A path from the root of the ported crate.
pub type CratePath = Vec<Ident>;

/// The re-exports of root items that the ported crate needs, each as a module's path followed by
/// the item's name.
#[derive(Default)]
pub struct Aliases(BTreeSet<CratePath>);

impl Aliases {
    pub fn of(modules: &[Module]) -> Self {
        let mut collector = PathCollector::default();
        for module in modules {
            collector.namespace(&module.root, &mut Vec::new());
            for init in module.inits.iter().filter(|init| init.owner.is_none()) {
                collector.note(&init.path, &Vec::from_iter(&module.root.glob_imports));
            }
        }
        let PathCollector { candidates, needed, declared } = collector;
        let is_alias = |crate_path: &CratePath| {
            needed.contains(&crate_path[..]) && !declared.contains(&crate_path[..])
        };
        Self(candidates.into_iter().filter(is_alias).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &CratePath> {
        self.0.iter()
    }

    /// Follows re-exports, and returns the path at which the item is defined.
    pub fn resolve(&self, mut path: &[Ident]) -> CratePath {
        while let Some(len) = (2..=path.len()).find(|&len| self.0.contains(&path[..len])) {
            path = &path[len - 1..];
        }
        path.to_vec()
    }
}

/// The paths that a walk over the model collects, from which the aliases follow.
#[derive(Default)]
struct PathCollector<'a> {
    /// The paths, other than at the root, where rustc may look for each unqualified name.
    candidates: HashSet<CratePath>,
    /// The paths of the placeholders, and of the modules around them.
    needed: HashSet<&'a [Ident]>,
    /// The paths of chares, messages and namespaces, and of the modules around them. None can be an
    /// alias.
    declared: HashSet<&'a [Ident]>,
}

impl<'a> PathCollector<'a> {
    /// Collects the paths in a namespace. `glob_imports` holds those of the enclosing namespaces.
    fn namespace(&mut self, namespace: &'a Namespace, glob_imports: &mut Vec<&'a Path>) {
        let outer = glob_imports.len();
        glob_imports.extend(&namespace.glob_imports);
        let chares = namespace.chares.iter().map(|chare| &chare.path);
        let messages = namespace.messages.iter().map(|message| &message.path);
        self.declared
            .extend(chares.chain(messages).chain(&namespace.glob_imports).flat_map(prefixes));
        for path in references::within(namespace).iter().flat_map(Reference::undeclared) {
            self.note(path, glob_imports);
        }
        namespace.children.values().for_each(|child| self.namespace(child, glob_imports));
        glob_imports.truncate(outer);
    }

    fn note(&mut self, path: &'a Path, glob_imports: &[&Path]) {
        self.needed.extend(prefixes(path));
        if path.root == PathRoot::Here {
            let inside = |glob: &&Path| [&glob.segments, &path.segments[..1]].concat();
            self.candidates.extend(glob_imports.iter().map(inside));
        }
    }
}

fn prefixes(path: &Path) -> impl Iterator<Item = &[Ident]> {
    (1..=path.segments.len()).map(|len| &path.segments[..len])
}
