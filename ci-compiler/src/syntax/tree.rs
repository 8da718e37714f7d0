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
    pub chares: Vec<Chare>,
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
    pub name: Name,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChareKind {
    Main,
    Singleton,
    Array,
    Group,
    NodeGroup,
}

pub struct Entry {
    pub docs: Vec<String>,
    pub attributes: Vec<Name>,
    /// Absent on a constructor.
    pub returns: Option<Type>,
    pub name: Name,
    pub parameters: Vec<Parameter>,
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

/// A type without its `const` and `&`, which mean nothing in a message.
pub struct Type {
    pub span: Span,
    /// A path such as `std::map`, or C's keywords with one space between them.
    pub name: String,
    pub arguments: Vec<Argument>,
    pub pointers: usize,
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
