//! The checked program: names are Rust's, types are resolved, and everything can be emitted.

mod method;
pub mod sdag;
mod types;

use std::fmt;
use std::path::Path;

use proc_macro2::Ident;

pub use self::method::{
    CallbackValue, Entry, Length, LocalEntry, Manner, Method, Parameter, Returns, Role, Shape,
};
use self::sdag::Script;
pub use self::types::{Argument, Container, Destination, Primitive, Proxy, Type, UserType};
pub use crate::syntax::tree::{ChareKind, Mutability, Operator, Per, Transfer};

pub struct Module {
    pub ci_name: String,
    pub origin: Origin,
    /// The modules named by `extern module`.
    pub imports: Vec<Ident>,
    pub readonlies: Vec<Readonly>,
    /// Those of the chares too, in source order.
    pub inits: Vec<Init>,
    pub chares: Vec<Chare>,
}

/// A function that runs at start-up.
pub struct Init {
    pub per: Per,
    pub ci_name: String,
    pub path: syn::Path,
    pub origin: Origin,
}

/// Where something was declared. Displays as `src/post.ci:12`.
pub struct Origin {
    pub path: String,
    pub line: usize,
}

impl Origin {
    /// `post.ci:12`
    pub fn short(&self) -> String {
        let file = Path::new(&self.path).file_name().unwrap_or_default();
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

pub struct Chare {
    pub declared: Declared,
    pub kind: ChareKind,
    /// `usize` for anything but an array.
    pub index: Type,
    /// Whether this is a group that places the elements of arrays.
    pub is_array_map: bool,
    pub constructor: Method,
    pub entries: Vec<Entry>,
    pub local_entries: Vec<LocalEntry>,
    /// Present if any entry is a trigger or has an SDAG body.
    pub script: Option<Script>,
}

impl Chare {
    /// The triggers with their numbers, in order.
    pub fn triggers(&self) -> impl Iterator<Item = (usize, &Method)> {
        self.entries.iter().filter_map(|entry| match entry.role {
            Role::Trigger(number) => Some((number, &entry.method)),
            _ => None,
        })
    }

    /// The SDAG entries with their numbers, in order.
    pub fn sdag_entries(&self) -> impl Iterator<Item = (usize, &Method)> {
        self.entries.iter().filter_map(|entry| match entry.role {
            Role::Sdag(number) => Some((number, &entry.method)),
            _ => None,
        })
    }
}
