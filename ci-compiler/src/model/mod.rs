//! The model, the compiler's intermediate representation: what `check` produces and `emit`
//! consumes.
//!
//! Names are valid Rust identifiers and types are resolved, so emitting a model cannot fail.

mod chare;
mod generics;
mod method;
pub mod sdag;
mod types;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use proc_macro2::Ident;

pub use self::chare::{Chare, Syntax};
pub use self::generics::{Bound, Generic, Generics, TypeUse};
pub use self::method::{
    CallbackValue, Constructor, DefaultValue, DeliveryMode, Entry, EntryKind, Length, LocalEntry,
    Method, Parameter, ReturnType, Shape,
};
pub use self::types::{Argument, Container, Destination, Path, PathRoot, Primitive, Proxy, Type};
pub use crate::syntax::ast::{ChareKind, InitScope, Memory, Mutability, Operator, Transfer};

/// A checked `.ci` module, which becomes one Rust module.
pub struct Module {
    pub ci_name: String,
    /// The module's Rust name, which `include_ci!` takes.
    pub name: String,
    pub origin: SourceLine,
    pub imports: Vec<Import>,
    /// The start-up functions of all its namespaces and non-template chares, in source order.
    pub inits: Vec<Init>,
    pub root: Namespace,
}

/// A module that `extern module` names.
pub struct Import {
    pub ci_name: String,
    pub name: Ident,
    pub origin: SourceLine,
    /// Whether the compiler has read the module's declarations.
    pub is_resolved: bool,
}

/// The declarations of one C++ namespace, or of a module's top level.
#[derive(Default)]
pub struct Namespace {
    /// The user's modules that its generated code glob-imports, beside those of the enclosing
    /// namespaces.
    pub glob_imports: BTreeSet<Path>,
    pub readonlies: Vec<Readonly>,
    pub messages: Vec<Message>,
    pub chares: Vec<Chare>,
    pub instances: Vec<Instance>,
    pub children: BTreeMap<Ident, Namespace>,
}

impl Namespace {
    /// Visits this namespace, and then those inside it.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children.values().for_each(|child| child.visit(visit));
    }
}

/// An `initnode` or `initproc` function, which runs at start-up.
pub struct Init {
    pub scope: InitScope,
    pub ci_name: String,
    /// The chare that the function belongs to, if any. `path` is then only the function's name.
    pub owner: Option<Type>,
    pub path: Path,
    pub arguments: Vec<Argument>,
    pub origin: SourceLine,
}

/// An explicit instantiation of a template chare or entry.
pub struct Instance {
    /// The generated function that registers the instance.
    pub register: Path,
    pub arguments: Vec<Argument>,
    pub origin: SourceLine,
}

/// A `message` declaration, whose struct the user defines.
pub struct Message {
    pub origin: SourceLine,
    /// The path of the user's struct.
    pub path: Path,
    pub generics: Generics,
    pub fields: Vec<Field>,
}

/// A field that a message's struct must have.
pub struct Field {
    pub name: Ident,
    pub origin: SourceLine,
    /// The field's type or, for an array, that of one element.
    pub ty: Type,
    pub is_array: bool,
}

/// A file and a line in the user's `.ci` source. It displays as `src/post.ci:12`.
pub struct SourceLine {
    pub path: String,
    pub line: usize,
}

impl SourceLine {
    /// Formats the line without its directory, as in `post.ci:12`.
    pub fn short(&self) -> String {
        let file = std::path::Path::new(&self.path).file_name().unwrap_or_default();
        format!("{}:{}", file.display(), self.line)
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path, self.line)
    }
}

/// The names, doc comment and source line of a readonly, a chare or a method.
pub struct DeclarationInfo {
    pub ci_name: String,
    pub name: Ident,
    pub docs: Vec<String>,
    pub origin: SourceLine,
}

/// A checked `readonly` variable.
pub struct Readonly {
    pub declared: DeclarationInfo,
    pub ty: Type,
    /// Whether `get` returns a copy of the value, and not a handle to it.
    pub is_copied: bool,
}
