//! The syntax tree: what a file says, before any name is looked up.

mod sdag;
mod types;

use std::rc::Rc;

pub use self::sdag::{Start, Statement, Trigger, When};
pub use self::types::{Argument, Mutability, Path, Type, without_unit};
use crate::source::Span;

pub struct Name {
    pub text: String,
    pub span: Span,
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
    pub memory: Memory,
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
    /// `nocopypost` or `nocopydevice`
    Posted,
}

/// Where a parameter's data can be.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Host,
    /// `nocopydevice`
    Anywhere,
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
