//! The types that a [`Schema`] is made of.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The name that generated code gives the enum of a chare's SDAG variables. Each of its fields is an
/// `Option`, which serde would quietly make `None` if it had not been saved.
pub(super) const SDAG_SCOPE: &str = "charmeuse::SdagScope";

/// The description of some values. Checkpoints hold it, so it must stay as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) usages: Vec<LabelledType>,
}

impl Schema {
    /// The schema of no values.
    pub(crate) const EMPTY: &Self = &Self { types: Vec::new(), usages: Vec::new() };

    /// A usage's label and type, if there is such a usage.
    #[inline]
    pub(super) fn usage(&self, usage: u32) -> Option<(&str, &Type)> {
        let usage = self.usages.get(usage as usize)?;
        Some((&usage.label, self.types.get(usage.type_number as usize)?))
    }

    /// Whether some value is of a struct or an enum that serde knows by this name.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.types.iter().any(|it| it.name == name)
    }
}

/// The kinds of value in serde's data model. The contents of a variant are a value of one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Form {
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

impl Form {
    /// Whether two types of this form can differ in their name or their number of fields.
    #[inline(always)]
    pub(super) fn has_name_or_len(self) -> bool {
        use Form::{Enum, Newtype, Struct, Tuple, TupleStruct, UnitStruct};
        matches!(self, UnitStruct | Newtype | Tuple | TupleStruct | Struct | Enum)
    }
}

/// The description of one type in a checkpoint's schema.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Type {
    pub(super) form: Form,
    /// The name that serde has for a struct or an enum. It is empty for any other form.
    pub(super) name: Cow<'static, str>,
    /// What `type_name` said of the first such value.
    pub(super) rust_name: Cow<'static, str>,
    /// The type's fields or the variants that occur; or its elements; or its keys and then its values.
    pub(super) parts: Vec<Part>,
    /// For an enum, the index that is written for each of `parts`, in ascending order.
    pub(super) variants: Vec<u32>,
}

/// A position within a [`Type`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Part {
    /// The usage of the first value in this position, if there has been one.
    pub(super) usage: Option<u32>,
    /// How many values, at all depths, came before the first here that has another usage.
    pub(super) varies_from: Option<u64>,
    /// Whether those differ in their labels, and not only in their types.
    pub(super) has_other_labels: bool,
}

/// One *usage* of a type: that type under the name of a field or variant. The label is empty where there
/// is no such name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LabelledType {
    pub(super) label: Cow<'static, str>,
    pub(super) type_number: u32,
}
