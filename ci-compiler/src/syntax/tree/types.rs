//! Paths and types as they are written.

use std::fmt;

use crate::source::Span;

/// A name that may be qualified, as `a::b` is.
pub struct Path {
    pub span: Span,
    /// Whether it begins with `::`.
    pub is_global: bool,
    /// Never empty.
    pub segments: Vec<String>,
}

impl Path {
    /// The qualifiers, and the name itself.
    pub fn split(&self) -> (&[String], &str) {
        let (last, qualifiers) = self.segments.split_last().expect("a path is never empty");
        (qualifiers, last)
    }

    /// The qualifiers as a path of their own, if there are any.
    pub fn parent(&self) -> Option<Self> {
        let segments = self.split().0.to_vec();
        (!segments.is_empty()).then_some(Self { segments, ..*self })
    }

    /// The name, if it is not qualified.
    pub fn plain(&self) -> Option<&str> {
        (!self.is_global && self.segments.len() == 1).then(|| self.split().1)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.segments.join("::"))
    }
}

pub struct Type {
    pub span: Span,
    /// C's keywords make one segment, with one space between them.
    pub path: Path,
    pub arguments: Vec<Argument>,
    pub pointers: usize,
    /// Whether it ends in a single `&`. This and `const` matter only to a `[local]` entry.
    pub is_reference: bool,
    pub mutability: Mutability,
    /// Whether it ends in `...`.
    pub is_pack: bool,
}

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
        self.path.plain() == Some(name) && self.pointers == 0
    }

    pub fn is_pointer_to(&self, name: &str) -> bool {
        self.path.plain() == Some(name) && self.pointers == 1
    }
}

/// Without `const`, `&` and its own stars.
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

pub enum Argument {
    /// Or the name of a constant.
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

/// Splits a final `K` or `M` off a number.
pub fn without_unit(number: &str) -> (&str, u32) {
    let strip = |suffix, unit| Some((number.strip_suffix::<[char; 2]>(suffix)?, unit));
    strip(['k', 'K'], 1 << 10).or(strip(['m', 'M'], 1 << 20)).unwrap_or((number, 1))
}
