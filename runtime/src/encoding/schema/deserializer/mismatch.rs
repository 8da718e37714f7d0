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
    match form {
        Form::Newtype if is_element_label(name) => format!("a buffer {name}"),
        Form::UnitStruct => format!("the unit struct `{name}`"),
        Form::Newtype => format!("the newtype `{name}`"),
        Form::TupleStruct => format!("the tuple struct `{name}`"),
        Form::Struct => format!("the struct `{name}`"),
        Form::Enum => format!("the enum `{name}`"),
        Form::Option => format!("the option `{rust_name}`"),
        Form::Seq => format!("the sequence `{rust_name}`"),
        Form::Tuple => format!("the tuple `{rust_name}`"),
        Form::Map => format!("the map `{rust_name}`"),
        Form::Bytes => "a string of bytes".into(),
        Form::Str => "`String`".into(),
        Form::Unit => "`()`".into(),
        Form::I64 | Form::U64 if matches!(&*rust_name, "isize" | "usize") => {
            format!("`{rust_name}`")
        }
        // The other forms are named after Rust's primitive types.
        _ => format!("`{form:?}`").to_lowercase(),
    }
}
