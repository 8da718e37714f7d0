//! The C and C++ types that have a counterpart in Rust.

use crate::model::{Container, Primitive};

/// A type that takes template arguments.
#[derive(Clone, Copy)]
pub enum Template {
    Container(Container),
    Pair,
    Tuple,
    Array,
    Callback,
    SendBuffer,
}

impl Template {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "std::vector" | "Vec" => Self::Container(Container::Vec),
            "std::deque" | "std::list" => Self::Container(Container::VecDeque),
            "std::optional" | "Option" => Self::Container(Container::Option),
            "std::map" => Self::Container(Container::BTreeMap),
            "std::set" => Self::Container(Container::BTreeSet),
            "std::unordered_map" => Self::Container(Container::HashMap),
            "std::unordered_set" => Self::Container(Container::HashSet),
            "std::pair" => Self::Pair,
            "std::tuple" => Self::Tuple,
            "std::array" => Self::Array,
            "CkCallback" => Self::Callback,
            "SendBuffer" => Self::SendBuffer,
            _ => return None,
        })
    }

    /// How many arguments it takes, if that is fixed.
    pub fn arity(self) -> Option<usize> {
        match self {
            Self::Tuple | Self::Callback => None,
            Self::Container(Container::BTreeMap | Container::HashMap) => Some(2),
            Self::Pair | Self::Array => Some(2),
            Self::Container(_) | Self::SendBuffer => Some(1),
        }
    }
}

/// Sizes are those of 64-bit Linux on every platform, so that all processes agree.
pub fn primitive(name: &str) -> Option<Primitive> {
    let name = name.strip_prefix("std::").unwrap_or(name);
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
        ["float"] => "f32",
        ["double"] => "f64",
        _ => name,
    })
}
