//! Finds the names that a file writes both with and without their namespace.
//!
//! Inside `namespace geo`, or after `using namespace geo`, `Point` and `geo::Point` are one type. Two
//! placeholders would make the first ambiguous, so there is one at the root, which `geo` re-exports.

use std::collections::{BTreeSet, HashSet};

use proc_macro2::Ident;

use super::mentions::{self, Mention};
use super::needs::Home;
use crate::model::{Module, Namespace, Path, Root};

/// Each is a module of the ported crate, and then a name that it takes from the root.
#[derive(Default)]
pub struct Aliases(BTreeSet<Home>);

impl Aliases {
    pub fn of(modules: &[Module]) -> Self {
        let mut survey = Survey::default();
        for module in modules {
            survey.namespace(&module.root, &mut Vec::new());
            for init in module.inits.iter().filter(|init| init.owner.is_none()) {
                survey.note(&init.path, &Vec::from_iter(&module.root.globs));
            }
        }
        let Survey { candidates, needed, declared } = survey;
        let is_alias = |home: &Home| needed.contains(&home[..]) && !declared.contains(&home[..]);
        Self(candidates.into_iter().filter(is_alias).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Home> {
        self.0.iter()
    }

    /// Where what `path` names is defined.
    pub fn resolve(&self, mut path: &[Ident]) -> Home {
        while let Some(len) = (2..=path.len()).find(|&len| self.0.contains(&path[..len])) {
            path = &path[len - 1..];
        }
        path.to_vec()
    }
}

#[derive(Default)]
struct Survey<'a> {
    /// Where rustc looks for each unqualified name, other than at the root.
    candidates: HashSet<Home>,
    /// The paths of the placeholders, and of the modules around them.
    needed: HashSet<&'a [Ident]>,
    /// The same for chares, messages and namespaces, which stay where they are.
    declared: HashSet<&'a [Ident]>,
}

impl<'a> Survey<'a> {
    /// `globs` are those of the namespaces around it.
    fn namespace(&mut self, namespace: &'a Namespace, globs: &mut Vec<&'a Path>) {
        let outer = globs.len();
        globs.extend(&namespace.globs);
        let chares = namespace.chares.iter().map(|chare| &chare.path);
        let messages = namespace.messages.iter().map(|message| &message.path);
        self.declared.extend(chares.chain(messages).chain(&namespace.globs).flat_map(prefixes));
        for path in mentions::within(namespace).iter().flat_map(Mention::undeclared) {
            self.note(path, globs);
        }
        namespace.children.values().for_each(|child| self.namespace(child, globs));
        globs.truncate(outer);
    }

    fn note(&mut self, path: &'a Path, globs: &[&Path]) {
        self.needed.extend(prefixes(path));
        if path.root == Root::Here {
            let inside = |glob: &&Path| [&glob.segments, &path.segments[..1]].concat();
            self.candidates.extend(globs.iter().map(inside));
        }
    }
}

fn prefixes(path: &Path) -> impl Iterator<Item = &[Ident]> {
    (1..=path.segments.len()).map(|len| &path.segments[..len])
}
