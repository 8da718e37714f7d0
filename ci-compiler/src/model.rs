//! The checked program: names are Rust's, types are resolved, and everything can be emitted.

use std::fmt;
use std::path::Path;

use proc_macro2::Ident;

use crate::names;
pub use crate::syntax::tree::{ChareKind, Operator, Transfer};

pub struct Module {
    pub ci_name: String,
    pub origin: Origin,
    /// The modules named by `extern module`.
    pub imports: Vec<Ident>,
    pub readonlies: Vec<Readonly>,
    pub chares: Vec<Chare>,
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
    pub constructor: Method,
    pub entries: Vec<Method>,
}

/// A constructor or an entry.
pub struct Method {
    pub declared: Declared,
    pub parameters: Vec<Parameter>,
}

impl Method {
    /// The parameters that travel in the given way, in order.
    pub fn sent_as(&self, transfer: Transfer) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(move |parameter| parameter.transfer == transfer)
    }

    pub fn has_post_entry(&self) -> bool {
        self.sent_as(Transfer::Posted).next().is_some()
    }

    pub fn can_be_callback(&self) -> bool {
        self.parameters.iter().all(|parameter| matches!(parameter.shape, Shape::Value))
    }

    /// A name for a generated variable that none of the parameters has.
    pub fn local(&self, name: &str) -> Ident {
        names::variable(name, |name| self.parameters.iter().any(|other| other.name == *name))
    }
}

pub struct Parameter {
    pub ci_name: String,
    pub name: Ident,
    /// For an array, the type of one element.
    pub ty: Type,
    pub shape: Shape,
    pub transfer: Transfer,
}

pub enum Shape {
    /// One value, always marshalled.
    Value,
    /// An array, with its length if the sender can compute that from the other parameters.
    Array(Option<Length>),
}

pub enum Length {
    Literal(i64),
    Parameter(Ident),
    Binary(Box<Length>, Operator, Box<Length>),
}

pub enum Type {
    Primitive(Primitive),
    String,
    Container(Container, Vec<Type>),
    Tuple(Vec<Type>),
    Array(Box<Type>, Box<Argument>),
    Proxy(Proxy),
    /// A callback, with the types of the values that it carries.
    Callback(Vec<Type>),
    SendBuffer(Box<Type>),
    /// The command line, which only a main chare's constructor takes.
    Args,
    /// A type that only rustc can look up.
    User(Box<syn::Type>, Vec<Argument>),
}

impl Type {
    /// Whether the type is known to be `Copy` and small.
    pub fn is_copy(&self) -> bool {
        matches!(self, Self::Primitive(_) | Self::Proxy(_) | Self::Callback(_))
    }
}

pub enum Argument {
    Type(Type),
    Number(i64),
    Bool(bool),
}

/// One of Rust's numeric types, or `bool`.
#[derive(Clone, Copy)]
pub struct Primitive(&'static str);

impl Primitive {
    pub fn named(name: &str) -> Option<Self> {
        const ALL: [&str; 15] = [
            "bool", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32",
            "u64", "u128", "usize",
        ];
        ALL.into_iter().find(|&known| known == name).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn is_integer(self) -> bool {
        self.0.starts_with(['i', 'u'])
    }

    pub fn is_number(self) -> bool {
        self.0 != "bool"
    }
}

#[derive(Clone, Copy)]
pub enum Container {
    Vec,
    VecDeque,
    Option,
    BTreeMap,
    BTreeSet,
    HashMap,
    HashSet,
}

pub struct Proxy {
    /// The chare's module, unless that is the one being emitted.
    pub module: Option<Ident>,
    pub chare: Ident,
    /// `CProxyElement_X`, as against `CProxy_X`.
    pub is_element: bool,
}
