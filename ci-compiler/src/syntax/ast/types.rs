//! The AST of paths, types and template arguments.

use std::fmt;

use crate::source::Span;

/// A name that may be qualified, as `a::b` is.
pub struct Path {
    pub span: Span,
    /// Whether the path begins with `::`.
    pub is_global: bool,
    /// The parts between `::`, of which there is at least one.
    pub segments: Vec<String>,
}

impl Path {
    /// Splits the path into its qualifiers and its last segment.
    pub fn split(&self) -> (&[String], &str) {
        let (last, qualifiers) = self.segments.split_last().expect("a path is never empty");
        (qualifiers, last)
    }

    /// Returns the qualifiers as a path of their own, if there are any.
    pub fn parent(&self) -> Option<Self> {
        let segments = self.split().0.to_vec();
        (!segments.is_empty()).then_some(Self { segments, ..*self })
    }

    /// Returns the name, if it is not qualified.
    pub fn as_ident(&self) -> Option<&str> {
        (!self.is_global && self.segments.len() == 1).then(|| self.split().1)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.segments.join("::"))
    }
}

/// A C++ type as it is written.
pub struct Type {
    pub span: Span,
    /// The type's name. Keywords such as `unsigned long` form one segment, with single spaces.
    pub path: Path,
    pub arguments: Vec<Argument>,
    pub pointers: usize,
    /// Whether the type ends in a single `&`. This and `const` matter only to a `[local]` entry.
    pub is_reference: bool,
    pub mutability: Mutability,
    /// Whether the type is a pack expansion, which ends in `...`.
    pub is_pack: bool,
}

/// Whether a type is `const`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mutability {
    Const,
    Mutable,
}

impl Type {
    pub fn named(path: Path, arguments: Vec<Argument>) -> Self {
        Self {
            span: path.span,
            path,
            arguments,
            pointers: 0,
            is_reference: false,
            mutability: Mutability::Mutable,
            is_pack: false,
        }
    }

    pub fn is(&self, name: &str) -> bool {
        self.path.as_ident() == Some(name) && self.pointers == 0
    }

    pub fn is_pointer_to(&self, name: &str) -> bool {
        self.path.as_ident() == Some(name) && self.pointers == 1
    }
}

/// Formats the type without `const`, `&` and its outermost `*`s.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |argument: &Argument| match argument {
            Argument::Type(ty) => format!("{ty}{}", "*".repeat(ty.pointers)),
            Argument::Number(number, _) => number.to_string(),
        };
        let arguments: Vec<_> = self.arguments.iter().map(spell).collect();
        match arguments[..] {
            [] => self.path.fmt(f),
            _ => write!(f, "{}<{}>", self.path, arguments.join(", ")),
        }
    }
}

/// A template argument as it is written.
pub enum Argument {
    /// A type or the name of a constant, which the parser cannot tell apart.
    Type(Type),
    Number(i64, Span),
}

impl Argument {
    pub fn span(&self) -> Span {
        match *self {
            Self::Type(Type { span, .. }) | Self::Number(_, span) => span,
        }
    }
}

/// Splits a final `K` or `M` off a number, and returns the digits and the multiplier.
pub fn without_unit(number: &str) -> (&str, u32) {
    let strip = |suffix, unit| Some((number.strip_suffix::<[char; 2]>(suffix)?, unit));
    strip(['k', 'K'], 1 << 10).or(strip(['m', 'M'], 1 << 20)).unwrap_or((number, 1))
}
