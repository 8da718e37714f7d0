//! Resolved types.

use proc_macro2::Ident;
use quote::ToTokens;

use super::Mutability;

#[derive(PartialEq)]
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
    SectionHandle,
    /// A section handle that the multicast fills in.
    SectionInfo,
    /// This and `Slice` occur only in `[local]` entries.
    Reference(Mutability, Box<Type>),
    Slice(Box<Type>),
    /// The command line, which only a main chare's constructor takes.
    Args,
    /// A type that only rustc can look up.
    User(UserType, Vec<Argument>),
}

impl Type {
    pub const USIZE: Self = Self::Primitive(Primitive("usize"));
    pub const BOOL: Self = Self::Primitive(Primitive("bool"));

    /// Whether the type is known to be `Copy` and small.
    pub fn is_copy(&self) -> bool {
        match self {
            Self::Proxy(proxy) => proxy.destination != Destination::Section,
            other => matches!(other, Self::Primitive(_) | Self::Callback(_)),
        }
    }
}

/// Two are equal if they are spelt alike.
pub struct UserType(pub Box<syn::Type>);

impl PartialEq for UserType {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_token_stream().to_string() == other.0.to_token_stream().to_string()
    }
}

#[derive(PartialEq)]
pub enum Argument {
    Type(Type),
    Number(i64),
    Bool(bool),
}

/// One of Rust's numeric types, or `bool`.
#[derive(Clone, Copy, PartialEq)]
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

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Vec,
    VecDeque,
    Option,
    BTreeMap,
    BTreeSet,
    HashMap,
    HashSet,
}

#[derive(PartialEq)]
pub struct Proxy {
    /// The chare's module, unless that is the one being emitted.
    pub module: Option<Ident>,
    pub chare: Ident,
    pub destination: Destination,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// `CProxy_X`
    Whole,
    /// `CProxyElement_X`
    Element,
    /// `CProxySection_X`
    Section,
}
