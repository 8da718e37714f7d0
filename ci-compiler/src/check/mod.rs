//! From syntax trees to the model.
//!
//! Checking goes on after a mistake, leaving the faulty part out, so that one run reports them all.

mod attributes;
mod chare;
mod claims;
mod code;
mod constructor;
mod cpp;
mod defaults;
mod entry;
mod imports;
mod init;
mod instance;
mod lineage;
mod members;
mod message;
mod module;
mod parameter;
mod program;
mod readonly;
mod scope;
mod script;
mod signature;
mod std_types;
mod templates;
mod triggers;
mod type_map;
mod types;
mod unique;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use proc_macro2::Ident;

use self::imports::Modules;
use self::members::MemberLists;
use self::program::{Place, Program};
use self::scope::Scope;
pub use self::type_map::TypeMap;
use self::types::Budget;
use self::unique::Unique;
use crate::diagnostic::Diagnostics;
use crate::model::{Declared, Module, Origin, Path};
use crate::source::{SourceMap, Span};
use crate::syntax::tree::{self, Name};

/// A suggestion takes time in proportion to the input, so only the first mistakes get one.
const MAX_SUGGESTIONS: usize = 100;

/// The user's choices.
#[derive(Default)]
pub struct Options {
    pub type_map: TypeMap,
    /// By the qualified names of templates.
    pub bounds: HashMap<String, Vec<syn::WherePredicate>>,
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
    found: &[tree::Module],
    sources: &SourceMap,
    options: &Options,
    diagnostics: &mut Diagnostics,
) -> Vec<Module> {
    let mut unique = Unique::new("module");
    diagnostics.extend(trees.iter().filter_map(|tree| unique.claim(&tree.name).err()));
    let program = &Program::new(Modules::new(trees.iter().chain(found)), diagnostics);
    let Some((module, _)) = program.modules.iter().next() else { return Vec::new() };
    let place = Place { module, namespace: &[] };
    let mut checker = Checker {
        sources,
        options,
        program,
        diagnostics,
        place,
        scope: Rc::new(Scope::new(place)),
        globs: BTreeSet::new(),
        budget: Budget::FULL,
        member_lists: MemberLists::default(),
        suggestions: 0,
    };
    program.modules.iter().take(trees.len()).map(|(id, tree)| checker.module(id, tree)).collect()
}

struct Checker<'a> {
    sources: &'a SourceMap,
    options: &'a Options,
    program: &'a Program<'a>,
    diagnostics: &'a mut Diagnostics,
    /// Where the code that is being checked will be generated.
    place: Place<'a>,
    /// Where its names are looked up.
    scope: Rc<Scope<'a>>,
    /// The user's modules that `place` needs in scope.
    globs: BTreeSet<Path>,
    budget: Budget,
    member_lists: MemberLists<'a>,
    suggestions: usize,
}

impl Checker<'_> {
    fn declared(&self, ci_name: &Name, name: Ident, docs: &[String]) -> Declared {
        let origin = self.origin(ci_name.span);
        Declared { ci_name: ci_name.text.clone(), name, docs: docs.to_vec(), origin }
    }

    fn origin(&self, span: Span) -> Origin {
        let (path, line) = self.sources.locate(span);
        Origin { path: path.to_owned(), line }
    }

    fn may_suggest(&mut self) -> bool {
        self.suggestions += 1;
        self.suggestions <= MAX_SUGGESTIONS
    }
}
