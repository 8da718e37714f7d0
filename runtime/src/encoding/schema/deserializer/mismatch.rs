//! Comparing a saved type with the one that it is read as, and saying how they differ.

use charmeuse_memory::{is_element_label, short_name};
use serde::de::Error as _;

use crate::encoding::codec::Error;
use crate::encoding::schema::{Form, Type};

/// Whether two results of `type_name` are the same but for modules and references. The wrappers that
/// serde derives for `serialize_with` and `deserialize_with` hide the type, and count as the same as any.
pub(super) fn is_same_rust_type(saved: &str, now: &str) -> bool {
    let saved = saved.trim_start_matches('&');
    saved == now
        || saved.contains("::__SerializeWith")
        || now.contains("::__DeserializeWith")
        || (!now.is_empty() && plain(saved) == plain(now))
}

/// Whether a result of `type_name` is a set or a heap. Serde reads any sequence as one of those, which
/// loses the order of its elements, and in a set the repeated ones.
pub(super) fn is_set(rust_name: &str) -> bool {
    let outermost = rust_name.split('<').next().unwrap_or_default();
    outermost.ends_with("Set") || outermost.ends_with("Heap")
}

fn plain(rust_name: &str) -> String {
    short_name(rust_name).replace('&', "")
}

/// The error for a value of the type `saved` that is asked for with another form or name.
#[cold]
pub(super) fn mismatch(saved: &Type, form: Form, name: &str, rust_name: &str) -> Error {
    let now = describe(form, name, rust_name);
    Error::custom(format_args!("it was saved as {}, and is now {now}", saved.describe()))
}

/// The error for a struct, a tuple or a sequence of which too much or too little was read.
#[cold]
pub(super) fn other_length(saved: &Type, len: usize, rust_name: &str) -> Error {
    Error::custom(format_args!(
        "it was saved as {} of length {len}, and is now `{}`, which has another length",
        saved.describe(),
        plain(rust_name)
    ))
}

impl Type {
    pub(super) fn describe(&self) -> String {
        describe(self.form, &self.name, &self.rust_name)
    }
}

fn describe(form: Form, name: &str, rust_name: &str) -> String {
    let rust_name = plain(rust_name);
    let primitive = match form {
        Form::Newtype if is_element_label(name) => return format!("a buffer {name}"),
        Form::UnitStruct => return format!("the unit struct `{name}`"),
        Form::Newtype => return format!("the newtype `{name}`"),
        Form::TupleStruct => return format!("the tuple struct `{name}`"),
        Form::Struct => return format!("the struct `{name}`"),
        Form::Enum => return format!("the enum `{name}`"),
        Form::Option => return format!("the option `{rust_name}`"),
        Form::Seq => return format!("the sequence `{rust_name}`"),
        Form::Tuple => return format!("the tuple `{rust_name}`"),
        Form::Map => return format!("the map `{rust_name}`"),
        Form::Bytes => return "a string of bytes".into(),
        Form::I64 | Form::U64 if matches!(&*rust_name, "isize" | "usize") => &rust_name,
        Form::Bool => "bool",
        Form::I8 => "i8",
        Form::I16 => "i16",
        Form::I32 => "i32",
        Form::I64 => "i64",
        Form::I128 => "i128",
        Form::U8 => "u8",
        Form::U16 => "u16",
        Form::U32 => "u32",
        Form::U64 => "u64",
        Form::U128 => "u128",
        Form::F32 => "f32",
        Form::F64 => "f64",
        Form::Char => "char",
        Form::Str => "String",
        Form::Unit => "()",
    };
    format!("`{primitive}`")
}
