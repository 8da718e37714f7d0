//! The syntax tree: what a file says, before any name is looked up.

use crate::source::Span;

pub struct Name {
    pub text: String,
    pub span: Span,
}

pub struct Module {
    pub name: Name,
    pub imports: Vec<Name>,
    pub readonlies: Vec<Readonly>,
    pub inits: Vec<Init>,
    pub chares: Vec<Chare>,
}

/// `initnode` or `initproc`
pub struct Init {
    pub per: Per,
    /// Never empty.
    pub path: Vec<Name>,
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
    pub name: Name,
    pub dimensions: Vec<Dimension>,
}

pub struct Chare {
    pub docs: Vec<String>,
    pub kind: ChareKind,
    pub index: Index,
    pub name: Name,
    /// `group M : CkArrayMap`
    pub is_array_map: bool,
    pub inits: Vec<Init>,
    pub entries: Vec<Entry>,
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
    /// A path such as `std::map`, or C's keywords with one space between them.
    pub name: String,
    pub arguments: Vec<Argument>,
    pub pointers: usize,
    /// Whether it ends in a single `&`. This and `const` matter only to a `[local]` entry.
    pub is_reference: bool,
    pub mutability: Mutability,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mutability {
    Const,
    Mutable,
}

impl Type {
    pub fn is_void(&self) -> bool {
        self.name == "void" && self.pointers == 0
    }

    pub fn is_pointer_to(&self, name: &str) -> bool {
        self.name == name && self.pointers == 1
    }
}

pub enum Argument {
    Type(Type),
    Number(i64),
}

/// An SDAG statement. Code is not examined yet, so a span stands for it.
pub enum Statement {
    /// A block of code, with its braces.
    Serial(Span),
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
    Variable { ty: Type, name: Name, value: Span },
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
