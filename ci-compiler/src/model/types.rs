//! The model of resolved types, template arguments and Rust paths.

use std::rc::Rc;

use proc_macro2::Ident;

use super::Mutability;

/// A Rust type that a `.ci` type has been resolved to.
#[derive(Clone, PartialEq, Eq, Hash)]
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
    /// A reference. Only `[local]` entries have references and slices.
    Reference(Mutability, Box<Type>),
    Slice(Box<Type>),
    /// The command line, which only a main chare's constructor takes.
    Args,
    /// One of Charm++'s messages that hold a value of any type.
    AnyValue,
    /// A template's parameter.
    Generic(Ident),
    /// The user's struct for a chare or a message.
    Declared(Path, Vec<Argument>),
    /// A type that no `.ci` file declares, and that rustc resolves.
    User(Path, Vec<Argument>),
    /// A type given as Rust source text, such as one from `Builder::map_type`.
    Verbatim(Rc<str>, Vec<Argument>),
}

impl Type {
    pub const USIZE: Self = Self::Primitive(Primitive::USIZE);
    pub const BOOL: Self = Self::Primitive(Primitive::BOOL);

    pub fn vec(element: Self) -> Self {
        Self::Container(Container::Vec, vec![element])
    }

    pub fn boxed(value: Self) -> Self {
        Self::Container(Container::Box, vec![value])
    }

    /// Whether the type is known to be `Copy` and small.
    pub fn is_copy(&self) -> bool {
        match self {
            Self::Proxy(proxy) => proxy.destination != Destination::Section,
            other => matches!(other, Self::Primitive(_) | Self::Callback(_)),
        }
    }

    /// Whether the type is a `Vec`, a `String` or a `Box`, or a name that only rustc can resolve.
    pub fn may_be_one_allocation(&self) -> bool {
        matches!(
            self,
            Self::String
                | Self::Container(Container::Vec | Container::Box, _)
                | Self::User(..)
                | Self::Verbatim(..)
        )
    }

    /// Returns the template arguments of a named type, or the length of an array.
    pub fn arguments(&self) -> &[Argument] {
        match self {
            Self::Proxy(Proxy { arguments, .. })
            | Self::Declared(_, arguments)
            | Self::User(_, arguments)
            | Self::Verbatim(_, arguments) => arguments,
            Self::Array(_, len) => std::slice::from_ref(len),
            _ => &[],
        }
    }

    /// Returns the types directly nested in a built-in type.
    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Container(_, parts) | Self::Tuple(parts) | Self::Callback(parts) => &parts[..],
            Self::Array(part, _)
            | Self::SendBuffer(part)
            | Self::Reference(_, part)
            | Self::Slice(part) => std::slice::from_ref(&**part),
            _ => &[],
        }
    }

    /// Visits this type and all those within it.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        let arguments = self.arguments().iter().filter_map(Argument::as_type);
        self.parts().iter().chain(arguments).for_each(|part| part.visit(visit));
    }

    /// Whether the type depends on any template parameter.
    pub fn is_generic(&self) -> bool {
        self.has_generic(|_| true)
    }

    pub fn has_generic(&self, is_wanted: impl Fn(&Ident) -> bool) -> bool {
        let is_constant = |it: &Argument| matches!(it, Argument::Generic(name) if is_wanted(name));
        let mut is_found = false;
        self.visit(&mut |part| {
            is_found |= matches!(part, Self::Generic(name) if is_wanted(name))
                || part.arguments().iter().any(is_constant);
        });
        is_found
    }
}

/// A Rust path, which is valid only in the namespace whose generated code it was built for.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path {
    pub root: PathRoot,
    pub segments: Vec<Ident>,
}

/// The module that a [`Path`] is relative to.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum PathRoot {
    /// The path starts with a name that is in scope.
    Here,
    /// The module that calls `include_ci!`, from inside this many namespaces.
    Includer(usize),
    Crate,
}

/// A resolved template argument.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Argument {
    Type(Type),
    Number(i64),
    Bool(bool),
    /// A template's constant parameter.
    Generic(Ident),
    /// A constant of the user's.
    Constant(Path, Primitive),
}

impl Argument {
    pub fn as_type(&self) -> Option<&Type> {
        if let Self::Type(ty) = self { Some(ty) } else { None }
    }
}

/// One of Rust's numeric types, or `bool`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Primitive(&'static str);

impl Primitive {
    pub const USIZE: Self = Self("usize");
    pub const I64: Self = Self("i64");
    pub const BOOL: Self = Self("bool");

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

    pub fn is_float(self) -> bool {
        self.0.starts_with('f')
    }

    /// Converts `value` to this integer type as C does, by wrapping.
    pub fn wrap(self, value: i128) -> i128 {
        let unused = 128 - self.0[1..].parse().unwrap_or(64);
        match self.0.starts_with('u') {
            true => ((value as u128) << unused >> unused).try_into().unwrap_or(i128::MAX),
            false => value << unused >> unused,
        }
    }
}

/// A generic type of Rust's standard library that a C++ template is translated to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Container {
    Vec,
    VecDeque,
    Option,
    Box,
    Arc,
    BTreeMap,
    BTreeSet,
    HashMap,
    HashSet,
}

/// A proxy type, such as `CProxy_X<int>`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    /// The path of the generated proxy struct.
    pub path: Path,
    pub arguments: Vec<Argument>,
    pub destination: Destination,
    /// Whether a file that the compiler has read declares the chare.
    pub is_resolved: bool,
}

/// What a proxy type addresses: a whole chare or collection, one element, or a section.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Destination {
    /// `CProxy_X`
    Whole,
    /// `CProxyElement_X`
    Element,
    /// `CProxySection_X`
    Section,
}
