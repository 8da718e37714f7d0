//! Values in postcard's format with a [`Schema`] beside them, so that a changed program reads them
//! correctly or not at all.
//!
//! The schema is recorded while the values are written, from the calls that their `Serialize` makes.
//! It therefore fits hand-written and generic implementations and every serde attribute, and it says
//! nothing of what no value has: an unused variant, or the elements of sequences that are all empty.
//!
//! Each [`Type`] is listed once. It has a [`Part`] for each of its fields or variants, or for its
//! elements, which says what type all values in that position have. If a hand-written `Serialize` puts
//! a value of a second type there, the part *varies*: from that value on, each one in that position
//! is preceded by the number of its [`LabelledType`]. So is each outermost value. Writer and reader both
//! count the values that they pass, at all depths, to agree on where a part begins to vary.

mod builder;
mod deserializer;
mod document;
mod serializer;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub(crate) use builder::SchemaBuilder;
pub(crate) use deserializer::Input;
pub(crate) use document::Document;
use serde::{Deserialize, Serialize};
pub(crate) use serializer::write;

/// The name that generated code gives the enum of a chare's SDAG variables. Each of its fields is an
/// `Option`, which serde would quietly make `None` if it had not been saved.
const SDAG_SCOPE: &str = "charmeuse::SdagScope";

/// The description of some values. Checkpoints hold it, so it must stay as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schema {
    types: Vec<Type>,
    usages: Vec<LabelledType>,
}

impl Schema {
    /// Whether some value is of a struct or an enum that serde knows by this name.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.types.iter().any(|it| it.name == name)
    }
}

/// The kinds of value in serde's data model. The contents of a variant are a value of one of these.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Form {
    Bool,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F32,
    F64,
    Char,
    Str,
    Bytes,
    Option,
    Unit,
    UnitStruct,
    Newtype,
    Seq,
    Tuple,
    TupleStruct,
    Map,
    Struct,
    Enum,
}

#[derive(Clone, Serialize, Deserialize)]
struct Type {
    form: Form,
    /// The name that serde has for a struct or an enum. It is empty for any other form.
    name: Cow<'static, str>,
    /// What `type_name` said of the first such value.
    rust_name: Cow<'static, str>,
    /// The type's fields or the variants that occur; or its elements; or its keys and then its values.
    parts: Vec<Part>,
    /// For an enum, the index that is written for each of `parts`, in ascending order.
    variants: Vec<u32>,
}

/// A position within a [`Type`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Part {
    /// The usage of the first value in this position, if there has been one.
    usage: Option<u32>,
    /// How many values, at all depths, came before the first here that has another usage.
    varies_from: Option<u64>,
    /// Whether those differ in their labels, and not only in their types.
    has_other_labels: bool,
}

/// One *usage* of a type: that type under the name of a field or variant. The label is empty where there
/// is no such name.
#[derive(Clone, Serialize, Deserialize)]
struct LabelledType {
    label: Cow<'static, str>,
    type_number: u32,
}
