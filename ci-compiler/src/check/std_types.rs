//! Translates the built-in and library types of C, C++ and Charm++ into Rust types.

use super::Checker;
use super::encoding::{Encoding, require_plain_data};
use crate::diagnostic::Diagnostic;
use crate::model::{Argument, Container, Primitive, Type};
use crate::syntax::ast::{self, Path};

/// serde implements its traits for arrays up to this length.
const MAX_MARSHALLED_LEN: i64 = 32;

/// The modules of Rust's `std` that have types which can be sent.
const RUST_MODULES: [&str; 16] = [
    "borrow",
    "boxed",
    "cell",
    "cmp",
    "collections",
    "ffi",
    "marker",
    "net",
    "num",
    "ops",
    "option",
    "path",
    "result",
    "sync",
    "time",
    "vec",
];

/// A library template that has a Rust counterpart, such as `std::vector`.
#[derive(Clone, Copy)]
pub enum StdTemplate {
    Container(Container),
    Pair,
    Tuple,
    Array,
    Callback,
    SendBuffer,
}

impl StdTemplate {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "vector" | "CkVec" | "Vec" => Self::Container(Container::Vec),
            "deque" | "list" | "CkQ" => Self::Container(Container::VecDeque),
            "optional" | "Option" => Self::Container(Container::Option),
            "unique_ptr" | "CkPointer" => Self::Container(Container::Box),
            "shared_ptr" => Self::Container(Container::Arc),
            "map" => Self::Container(Container::BTreeMap),
            "set" => Self::Container(Container::BTreeSet),
            "unordered_map" | "CkHashtableT" => Self::Container(Container::HashMap),
            "unordered_set" => Self::Container(Container::HashSet),
            "pair" => Self::Pair,
            "tuple" => Self::Tuple,
            "array" => Self::Array,
            "CkCallback" => Self::Callback,
            "SendBuffer" => Self::SendBuffer,
            _ => return None,
        })
    }

    /// How many arguments the template takes, if that is fixed.
    fn arity(self) -> Option<usize> {
        match self {
            Self::Tuple | Self::Callback => None,
            Self::Container(Container::BTreeMap | Container::HashMap) => Some(2),
            Self::Pair | Self::Array => Some(2),
            Self::Container(_) | Self::SendBuffer => Some(1),
        }
    }
}

impl Checker<'_> {
    pub(super) fn template(
        &mut self,
        ty: &ast::Type,
        template: StdTemplate,
        encoding: Encoding,
    ) -> Result<Type, Diagnostic> {
        let mut arguments = &ty.arguments[..];
        match (template, template.arity()) {
            (StdTemplate::Container(_), Some(arity)) if arguments.len() > arity => {
                let message = "comparators, hashers, allocators and deleters have no effect";
                self.diagnostics.push(Diagnostic::warning(arguments[arity].span(), message));
                arguments = &arguments[..arity];
            }
            (_, Some(arity)) => check_arity(ty, arity)?,
            (_, None) => {}
        }
        let mut all = |encoding| -> Result<Vec<Type>, Diagnostic> {
            arguments
                .iter()
                .map(|argument| self.resolve_nested(as_type(argument)?, encoding))
                .collect()
        };
        Ok(match (template, arguments) {
            (StdTemplate::Container(container), _) => Type::Container(container, all(encoding)?),
            (StdTemplate::Pair, _) => Type::Tuple(all(encoding)?),
            (StdTemplate::Tuple, _) => self.pack(arguments, encoding)?,
            (StdTemplate::Callback, [ast::Argument::Type(only)]) if only.is("void") => {
                Type::Callback(Vec::new())
            }
            (StdTemplate::Callback, _) => Type::Callback(all(Encoding::Serde)?),
            (StdTemplate::SendBuffer, _) => {
                let element = all(Encoding::Raw)?.remove(0);
                Type::SendBuffer(Box::new(require_plain_data(element, as_type(&arguments[0])?)?))
            }
            (StdTemplate::Array, _) => {
                self.array(as_type(&arguments[0])?, &arguments[1], encoding)?
            }
        })
    }

    fn array(
        &mut self,
        element: &ast::Type,
        len: &ast::Argument,
        encoding: Encoding,
    ) -> Result<Type, Diagnostic> {
        let element = self.resolve_nested(element, encoding)?;
        let is_generic =
            matches!(len, ast::Argument::Type(name) if self.scope.binding(&name.path).is_some());
        Ok(match self.constant(len, Primitive::USIZE)? {
            _ if is_generic && encoding == Encoding::Serde => Type::vec(element),
            Argument::Number(len) if encoding == Encoding::Serde => marshalled_array(element, len),
            len => Type::Array(Box::new(element), Box::new(len)),
        })
    }
}

pub fn marshalled_array(element: Type, len: i64) -> Type {
    match len {
        ..=MAX_MARSHALLED_LEN => Type::Array(Box::new(element), Box::new(Argument::Number(len))),
        _ => Type::vec(element),
    }
}

pub fn as_type(argument: &ast::Argument) -> Result<&ast::Type, Diagnostic> {
    match argument {
        ast::Argument::Type(ty) => Ok(ty),
        ast::Argument::Number(number, span) => {
            Err(Diagnostic::error(*span, format!("expected a type, found `{number}`")))
        }
    }
}

pub fn check_arity(ty: &ast::Type, arity: usize) -> Result<(), Diagnostic> {
    if ty.arguments.len() == arity {
        return Ok(());
    }
    let wanted =
        ["no template arguments", "one template argument", "two template arguments"][arity];
    Err(Diagnostic::error(ty.span, format!("`{}` takes {wanted}", ty.path)))
}

/// Returns the name to look up among the library types, if `path` can name one. `std::` is
/// optional, since a header that the compiler never sees may have said `using namespace std`.
pub fn name(path: &Path) -> Option<&str> {
    match path.split() {
        ([], name) => Some(name),
        ([only], name) if only == "std" => Some(name),
        _ => None,
    }
}

/// Whether a type that has no translation belongs to C or to C++'s library, not to the user or to
/// Rust's `std`.
pub fn is_cpp_only(path: &Path) -> bool {
    match &path.segments[..] {
        [keywords] => keywords.contains(' '),
        [first, module, _, ..] => first == "std" && !RUST_MODULES.contains(&module.as_str()),
        segments => segments[0] == "std",
    }
}

/// Whether `name` consists of C's type keywords, as `unsigned long` does.
pub fn is_builtin(name: &str) -> bool {
    name.contains(' ')
        || ["char", "short", "int", "long", "float", "double", "signed", "unsigned"].contains(&name)
}

/// Translates a built-in or library type that takes no template arguments.
pub fn simple(name: &str) -> Option<Type> {
    Some(match name {
        "string" | "String" => Type::String,
        "SectionHandle" | "CkSectionInfo" => Type::SectionHandle,
        "CkQdMsg" => Type::Tuple(Vec::new()),
        "AnyValue" | "CkReductionMsg" | "CkDataMsg" | "CkMessage" | "CkMarshallMsg" => {
            Type::AnyValue
        }
        "CkArrayCreatedMsg" | "CkCheckpointStatusMsg" => Type::AnyValue,
        _ => Type::Primitive(primitive(name)?),
    })
}

/// Translates a numeric type. Sizes are those of 64-bit Linux on every platform, so that all
/// processes agree.
fn primitive(name: &str) -> Option<Primitive> {
    // C allows its keywords in any order.
    let mut words: Vec<_> = name.split(' ').collect();
    words.sort_unstable();
    if words.contains(&"short") || words.contains(&"long") {
        words.retain(|&word| word != "int");
    }
    Primitive::named(match words[..] {
        ["char"] | ["char", "signed"] | ["int8_t" | "CmiInt1"] => "i8",
        ["short"] | ["short", "signed"] | ["int16_t" | "CmiInt2"] => "i16",
        ["int" | "signed"] | ["int", "signed"] | ["int32_t" | "CmiInt4"] => "i32",
        ["long"] | ["long", "long" | "signed"] | ["long", "long", "signed"] => "i64",
        ["int64_t" | "CmiInt8"] => "i64",
        ["char", "unsigned"] | ["uint8_t" | "byte" | "CmiUInt1"] => "u8",
        ["short", "unsigned"] | ["uint16_t" | "CmiUInt2"] => "u16",
        ["unsigned"] | ["int", "unsigned"] | ["uint32_t" | "CmiUInt4"] => "u32",
        ["long", "unsigned"] | ["long", "long", "unsigned"] | ["uint64_t" | "CmiUInt8"] => "u64",
        ["ssize_t" | "ptrdiff_t" | "intptr_t"] => "isize",
        ["size_t" | "uintptr_t"] => "usize",
        ["CmiInt16"] => "i128",
        ["CmiUInt16"] => "u128",
        ["float"] => "f32",
        ["double"] => "f64",
        _ => name,
    })
}
