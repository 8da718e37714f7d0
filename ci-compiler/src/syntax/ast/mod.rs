//! The abstract syntax tree (AST): what a file declares, before any name is resolved.

mod sdag;
mod types;

use std::rc::Rc;

pub use self::sdag::{ForInit, Statement, Trigger, When};
pub use self::types::{Argument, Mutability, Path, Type, without_unit};
use crate::source::Span;

/// An identifier and its span.
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// The namespaces around a declaration, outermost first.
pub type Namespace = Rc<[String]>;

/// A `module` or `mainmodule` declaration.
pub struct Module {
    pub name: Name,
    pub imports: Vec<Name>,
    /// The declarations in source order, each with its namespace.
    pub declarations: Vec<(Namespace, Declaration)>,
}

impl Module {
    /// Whether the module declares a template chare or message of this qualified name.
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

/// A declaration directly inside a module or a namespace.
pub enum Declaration {
    Readonly(Readonly),
    Init(Init),
    Message(Message),
    Chare(Chare),
    /// `extern chare X;` or `chare X;`, which is declared in full somewhere else.
    Forward(String),
    /// An instantiation of a template chare, such as `array [1D] X<int>;`.
    Instance(Type),
    EntryInstance(EntryInstance),
    /// `using a::B;`
    Using(Path),
    /// `using namespace a;`
    UsingNamespace(Path),
}

/// An `initnode` or `initproc` declaration.
pub struct Init {
    pub scope: InitScope,
    pub path: Path,
    pub arguments: Vec<Argument>,
}

/// Whether a start-up function runs once in each process or once on each PE.
#[derive(Clone, Copy)]
pub enum InitScope {
    Process,
    Pe,
}

/// A `readonly` declaration.
pub struct Readonly {
    pub docs: Vec<String>,
    pub ty: Type,
    /// The variable's name, qualified by its chare if it is declared in one.
    pub path: Path,
    pub dimensions: Vec<Dimension>,
}

/// A `message` declaration.
pub struct Message {
    pub generics: Vec<Generic>,
    pub name: Name,
    pub fields: Vec<Field>,
}

/// A field in a `message` declaration.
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

/// What a template parameter stands for.
pub enum GenericKind {
    Type,
    Pack,
    Constant(Type),
    FunctionPointer,
}

/// A `chare`, `mainchare`, `array`, `group` or `nodegroup` declaration with a body.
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

/// An instantiation of an entry template, such as `extern entry void X f<int>(int);`.
pub struct EntryInstance {
    pub chare: Type,
    pub name: Name,
    pub arguments: Vec<Argument>,
    pub parameters: Vec<Parameter>,
}

/// The index type of a chare array.
pub enum Index {
    /// `[1D]` to `[6D]`. A chare that is not an array has rank 1.
    Rank(u8),
    Type(Type),
}

/// The keyword that a chare is declared with. `Singleton` is plain `chare`.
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

/// An `entry` declaration: a constructor or an entry method.
pub struct Entry {
    pub docs: Vec<String>,
    pub generics: Vec<Generic>,
    pub attributes: Vec<Attribute>,
    /// The return type, which a constructor does not have.
    pub returns: Option<Type>,
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub stack_size: Option<Span>,
    /// Whether it has a name of its own in Rust, which tells it from a constructor with the same parameters.
    pub is_named_in_rust: bool,
    /// The SDAG body, if the entry has one.
    pub body: Option<Vec<Statement>>,
}

/// An entry attribute, such as `sync` or `aggregate(maxItems: 64)`.
pub struct Attribute {
    pub name: Name,
    pub settings: Vec<Setting>,
}

/// One setting of an attribute, such as `maxItems: 64`.
pub struct Setting {
    pub key: Name,
    /// The value, or `None` if it is not from 1 to `u32::MAX`.
    pub count: Option<u32>,
}

/// A parameter of an entry or of a `when` clause.
pub struct Parameter {
    pub span: Span,
    pub transfer: Transfer,
    pub memory: Memory,
    pub ty: Type,
    pub name: Option<Name>,
    pub dimension: Option<Dimension>,
    pub default: Option<Span>,
}

/// How a parameter's data is sent: serialised with the message, or by one of the zero-copy APIs.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    Marshalled,
    /// `nocopy`: the receiver borrows the data.
    NoCopy,
    /// `nocopypost` or `nocopydevice`: the data goes into a buffer that the receiver posts.
    Posted,
}

/// The kinds of memory that a parameter's data may be in.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Host,
    /// Host or device memory, for a `nocopydevice` parameter.
    HostOrDevice,
}

/// The square brackets after an array's name.
pub struct Dimension {
    pub span: Span,
    /// The length, or `None` if the brackets hold anything but integer arithmetic.
    pub length: Option<Expression>,
}

/// An array length, as integer arithmetic over numbers and names.
pub enum Expression {
    Number(i64),
    Name(String),
    Binary(Box<Expression>, Operator, Box<Expression>),
}

/// A binary operator in an array length.
#[derive(Clone, Copy)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}
