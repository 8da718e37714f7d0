//! The checked program: names are Rust's, types are resolved, and everything can be emitted.

mod chare;
mod generics;
mod method;
pub mod sdag;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use proc_macro2::Ident;

pub use self::chare::{Chare, Use};
pub use self::generics::{Bound, Generic, Generics};
pub use self::method::{
    CallbackValue, Constructor, Entry, Length, LocalEntry, Manner, Method, Parameter, Returns,
    Role, Shape, Value,
};
pub use self::types::{Argument, Container, Destination, Path, Primitive, Proxy, Root, Type};
pub use crate::syntax::tree::{ChareKind, Memory, Mutability, Operator, Per, Transfer};

pub struct Module {
    pub ci_name: String,
    /// What `include_ci!` takes.
    pub name: String,
    pub origin: Origin,
    pub imports: Vec<Import>,
    /// Those of the namespaces and the chares too, in source order.
    pub inits: Vec<Init>,
    pub root: Namespace,
}

/// A module that `extern module` names.
pub struct Import {
    pub ci_name: String,
    pub name: Ident,
    pub origin: Origin,
    /// Whether the compiler has read its declarations.
    pub is_seen: bool,
}

#[derive(Default)]
pub struct Namespace {
    /// The user's modules in which its names are looked up, beside those of the outer namespaces.
    pub globs: BTreeSet<Path>,
    pub readonlies: Vec<Readonly>,
    pub messages: Vec<Message>,
    pub chares: Vec<Chare>,
    pub instances: Vec<Instance>,
    pub children: BTreeMap<Ident, Namespace>,
}

impl Namespace {
    /// Visits this one, and then those inside it.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children.values().for_each(|child| child.visit(visit));
    }
}

/// A function that runs at start-up.
pub struct Init {
    pub per: Per,
    pub ci_name: String,
    /// The chare that it belongs to, in which case `path` is just its name.
    pub owner: Option<Type>,
    pub path: Path,
    pub arguments: Vec<Argument>,
    pub origin: Origin,
}

/// An instance of a template chare or entry.
pub struct Instance {
    /// The generated function that registers it.
    pub register: Path,
    pub arguments: Vec<Argument>,
    pub origin: Origin,
}

pub struct Message {
    pub origin: Origin,
    /// Of the user's struct.
    pub path: Path,
    pub generics: Generics,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: Ident,
    pub origin: Origin,
    /// For an array, the type of one element.
    pub ty: Type,
    pub is_array: bool,
}

/// Where something was declared. Displays as `src/post.ci:12`.
pub struct Origin {
    pub path: String,
    pub line: usize,
}

impl Origin {
    /// `post.ci:12`
    pub fn short(&self) -> String {
        let file = std::path::Path::new(&self.path).file_name().unwrap_or_default();
        format!("{}:{}", file.display(), self.line)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.line)
    }
}

/// What readonlies, chares and methods have in common.
pub struct Declared {
    pub ci_name: String,
    pub name: Ident,
    pub docs: Vec<String>,
    pub origin: Origin,
}

pub struct Readonly {
    pub declared: Declared,
    pub ty: Type,
}
