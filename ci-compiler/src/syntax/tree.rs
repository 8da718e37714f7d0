//! The syntax tree: what a file says, before any name is looked up.

use std::fmt;
use std::rc::Rc;

use crate::source::Span;

pub struct Name {
    pub text: String,
    pub span: Span,
}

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

/// The namespaces around a declaration, outermost first.
pub type Namespace = Rc<[String]>;

pub struct Module {
    pub name: Name,
    pub imports: Vec<Name>,
    /// In source order.
    pub declarations: Vec<(Namespace, Declaration)>,
}

impl Module {
    /// Whether it declares a template chare or message of this qualified name.
    pub fn has_template(&self, path: &str) -> bool {
        self.declarations.iter().any(|(namespace, declaration)| match declaration {
            Declaration::Chare(Chare { name, generics, .. })
            | Declaration::Message(Message { name, generics, .. }) => {
                !generics.is_empty() && path.split("::").eq(namespace.iter().chain([&name.text]))
            }
            _ => false,
        })
    }
}

pub enum Declaration {
    Readonly(Readonly),
    Init(Init),
    Message(Message),
    Chare(Chare),
    /// `extern chare X;` or `chare X;`, which is declared in full somewhere else.
    Forward(String),
    /// `array [1D] X<int>;`
    Instance(Type),
    EntryInstance(EntryInstance),
    /// `using a::B;`
    Using(Path),
    /// `using namespace a;`
    UsingNamespace(Path),
}

/// `initnode` or `initproc`
pub struct Init {
    pub per: Per,
    pub path: Path,
    pub arguments: Vec<Argument>,
}

/// How often a function runs at start-up.
#[derive(Clone, Copy)]
pub enum Per {
    Process,
    Pe,
}

pub struct Readonly {
    pub docs: Vec<String>,
    pub ty: Type,
    /// With the chare that it is declared in, if any.
    pub path: Path,
    pub dimensions: Vec<Dimension>,
}

pub struct Message {
    pub generics: Vec<Generic>,
    pub name: Name,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub ty: Type,
    pub name: Name,
    pub is_array: bool,
}

/// A parameter of a template.
pub struct Generic {
    pub name: Name,
    pub kind: GenericKind,
    pub default: Option<Argument>,
}

pub enum GenericKind {
    Type,
    Pack,
    Constant(Type),
    FunctionPointer,
}

pub struct Chare {
    pub docs: Vec<String>,
    pub generics: Vec<Generic>,
    pub kind: ChareKind,
    pub index: Index,
    pub is_python: bool,
    pub name: Name,
    pub bases: Vec<Type>,
    pub inits: Vec<Init>,
    pub entries: Vec<Entry>,
}

impl Chare {
    pub fn is_constructor(&self, entry: &Entry) -> bool {
        entry.name.text == self.name.text
    }
}

/// `extern entry void X f<int>(int);`
pub struct EntryInstance {
    pub chare: Type,
    pub name: Name,
    pub arguments: Vec<Argument>,

    pub parameters: Vec<Parameter>,
}

pub enum Index {
    /// From `[1D]` to `[6D]`. What is not an array has rank 1.
    Rank(u8),
    Type(Type),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChareKind {
    Main,
    Singleton,
    Array,
    Group,
    NodeGroup,
}

impl ChareKind {
    pub fn is_collection(self) -> bool {
        !matches!(self, Self::Main | Self::Singleton)
    }
}

pub struct Entry {
    pub docs: Vec<String>,
    pub generics: Vec<Generic>,
    pub attributes: Vec<Attribute>,
    /// Absent on a constructor.
    pub returns: Option<Type>,
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub stack_size: Option<Span>,
    /// Present on an SDAG entry.
    pub body: Option<Vec<Statement>>,
}

pub struct Attribute {
    pub name: Name,
    pub settings: Vec<Setting>,
}

/// `maxItems: 64`
pub struct Setting {
    pub key: Name,
    /// Absent unless it is from 1 to `u32::MAX`.
    pub count: Option<u32>,
}

pub struct Parameter {
    pub span: Span,
    pub transfer: Transfer,
    pub ty: Type,
    pub name: Option<Name>,
    pub dimension: Option<Dimension>,
    pub default: Option<Span>,
}

/// How a parameter travels.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    Marshalled,
    /// `nocopy`
    Viewed,
    /// `nocopypost`
    Posted,
}

/// A pair of square brackets after a name.
pub struct Dimension {
    pub span: Span,
    /// Absent if the brackets hold anything but integer arithmetic.
    pub length: Option<Expression>,
}

pub enum Expression {
    Number(i64),
    Name(String),
    Binary(Box<Expression>, Operator, Box<Expression>),
}

#[derive(Clone, Copy)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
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

/// An SDAG statement. Code is not examined yet, so a span stands for it.
pub enum Statement {
    Serial {
        /// The string after the keyword, with its quotes.
        label: Option<Span>,
        /// With its braces.
        block: Span,
    },
    /// Statements in braces of their own, such as one branch of an `overlap`.
    List(Vec<Statement>),
    /// A lone `when` is a case of one.
    Case(Vec<When>),
    If {
        condition: Span,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// `for`, or `while`, which has only the condition.
    Loop {
        start: Option<Start>,
        condition: Option<Span>,
        step: Option<Span>,
        body: Vec<Statement>,
    },
    Forall {
        index: Name,
        low: Span,
        high: Span,
        stride: Span,
        body: Vec<Statement>,
    },
    Overlap(Vec<Statement>),
}

/// The first part of a `for`.
pub enum Start {
    Code(Span),
    Variable { ty: Box<Type>, name: Name, value: Span },
}

pub struct When {
    pub keyword: Span,
    pub triggers: Vec<Trigger>,
    pub body: Vec<Statement>,
}

pub struct Trigger {
    pub entry: Name,
    pub refnum: Option<Span>,
    pub parameters: Vec<Parameter>,
}
